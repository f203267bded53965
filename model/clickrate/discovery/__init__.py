"""What a log's columns are: its label, its fields and their kinds, and its leaks."""
