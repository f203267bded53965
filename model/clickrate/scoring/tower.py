"""The layers of nn/tower.py, for kernels/matrices.py to run. Loading a version proves that they agree."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from clickrate.kernels.compiling import Array
from clickrate.version_files import DENSE_WEIGHTS

_EPSILON = np.float32(1e-5)  # of torch's batch norm
_FIRST_WEIGHTS = ("linear.weight", "products.inner.linear.weight", "combined.weight")
Layer = tuple[Array, Array]  # weights (inputs, units) and bias


def is_plain(options: Mapping[str, Any], pairs: bool) -> bool:
    """Whether inner products are followed by nothing but ReLU layers."""
    return pairs and (options["product"], options["activation"], options["residual"]) == ("inner", "relu", False)


def read_layers(folder: Path) -> list[Layer]:
    """From the first, whose inputs are in the order of _FIRST_WEIGHTS, to the output. Batch norms are folded in."""
    with np.load(folder / DENSE_WEIGHTS) as saved:
        dense = dict(saved)
    first = [dense[name].T for name in _FIRST_WEIGHTS if name in dense]
    layers = [(np.concatenate(first), dense["linear.bias"])]
    hidden = sorted({int(name.split(".")[1]) for name in dense if name.startswith("hidden.")})
    for module in [*(f"hidden.{index}" for index in hidden), "output"]:
        weight, bias = dense[f"{module}.weight"], dense[f"{module}.bias"]
        if f"{module}.running_var" in dense:
            gain, (weights, before) = weight / np.sqrt(dense[f"{module}.running_var"] + _EPSILON), layers.pop()
            layers.append((weights * gain, (before - dense[f"{module}.running_mean"]) * gain + bias))
        else:
            layers.append((weight.T, bias))
    return layers
