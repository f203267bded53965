"""The embedding table while it is being trained."""
