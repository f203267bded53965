"""The HTTP transport: paths, headers and connections."""
