"""The body of each command. cli.py has their flags."""
