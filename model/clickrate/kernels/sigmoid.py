"""From logits to probabilities."""

import numpy as np

from clickrate.kernels.compiling import Array, kernel


def sigmoid(logits: Array) -> Array:
    """As float64."""
    probabilities = np.empty(len(logits))
    if not _sigmoid(logits, probabilities):
        raise ArithmeticError("the network gave NaN")
    return probabilities


@kernel
def _sigmoid(logits: Array, probabilities: Array) -> bool:
    """One call, where NumPy would make five: their fixed cost is most of a small request's."""
    total = 0.0
    for index in range(len(logits)):
        probabilities[index] = 1 / (1 + np.exp(-np.maximum(np.float64(logits[index]), -700.0)))
        total += probabilities[index]
    return total >= 0
