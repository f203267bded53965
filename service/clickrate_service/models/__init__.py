"""Watching MODELS, and the versions that a worker has loaded from it."""
