"""The scoring service, and the `clickrate` command."""
