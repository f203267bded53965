"""`clickrate demo`."""
