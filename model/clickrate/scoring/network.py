"""Encoded rows to logits, through whichever graph is fastest for them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clickrate.compiled import Array
from clickrate.features.encoder import Encoded
from clickrate.scoring.inputs import Embedder

Graph = Callable[..., Array]  # (items) or (items, context) -> logits; see export/graphs.py
FOLD_FROM_ROWS = 16  # below this, making the request's own weights costs more than it saves


@dataclass(frozen=True)
class Network:
    embedder: Embedder
    context_slots: int
    general: Graph
    folded: Graph | None
    max_rows: int  # of one run: more would fall out of the cache, and the runtime would keep the memory
    fold_from_rows: int = FOLD_FROM_ROWS

    def logits(self, encoded: Encoded) -> Array:
        (rows, slots), inputs, pooled = encoded.ids.shape, self.embedder.inputs, self.embedder.pool(encoded)
        split, logits = self.context_slots, np.empty(rows, np.float32)
        shared = 0 < split <= encoded.shared_slots
        folded = self.folded if shared and rows >= self.fold_from_rows else None
        context = inputs(encoded, pooled, range(1), range(split))[0] if folded else None
        runs = -(-rows // (self.max_rows * (2 if folded else 1)))
        for run in range(runs):
            part = range(run * rows // runs, (run + 1) * rows // runs)
            if folded:
                result = folded(*inputs(encoded, pooled, part, range(split, slots)), context)
            else:
                result = self.general(*inputs(encoded, pooled, part, range(slots), split, shared))
            logits[part.start : part.stop] = result
        return logits


def sigmoid(logits: Array) -> Array:
    probabilities: Array = 1 / (1 + np.exp(-np.maximum(logits, -700, dtype=np.float64)))
    return probabilities
