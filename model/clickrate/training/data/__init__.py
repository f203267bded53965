"""The rows of a training run: parsed once, split, sampled and batched."""
