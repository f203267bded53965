"""`clickrate learn`: from the served log to new versions, turn after turn."""
