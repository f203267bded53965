"""From a trained model to the files of a version, each checked against torch."""
