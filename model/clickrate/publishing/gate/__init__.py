"""Whether a new version may serve."""
