"""The HTTP service, and the `clickrate` command."""
