"""From a click log to a trained, measured model."""
