"""A file for each format that a log can have."""
