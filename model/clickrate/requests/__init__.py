"""From a JSON request to cells, within limits."""
