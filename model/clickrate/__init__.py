"""From a click log to a running click-through-rate service."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from clickrate.errors import ClickrateError, needs_train_extra

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it when first imported

if TYPE_CHECKING:
    from clickrate.estimator import PNNClassifier
    from clickrate.scoring.scorer import Scorer

__all__ = ["ClickrateError", "PNNClassifier", "Scorer"]
_LAZY = {"PNNClassifier": "clickrate.estimator", "Scorer": "clickrate.scoring.scorer"}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'clickrate' has no attribute {name!r}")
    with needs_train_extra(name):
        return getattr(import_module(_LAZY[name]), name)
