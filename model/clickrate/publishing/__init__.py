"""From a trained model to a version in MODELS, and whether it may serve."""
