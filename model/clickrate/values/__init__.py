"""From a raw value to a cell. Nothing here is fitted to a log."""
