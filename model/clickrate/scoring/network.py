"""Encoded rows to logits, through whichever graph is fastest for them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clickrate.encoding.encoder import Encoded
from clickrate.first_layer.columns import input_width
from clickrate.first_layer.forward import Embedder
from clickrate.kernels.compiling import Array

Graph = Callable[..., Array]  # (items) or (items, context) -> logits; see export/graphs.py
_COPY_IN_PRODUCTS = 26  # measured: writing one weight of a request's own matrix takes as long as this many products


def inputs_with_own_weights(items: int, width: int) -> int:
    """How many of the folded graph's inputs go through the matrix that it makes for each run.

    The embeddings must. Their pair products go along, which saves a second multiplication, unless they are more.
    """
    embeddings, all_inputs = (input_width(items, width, 0, pairs) for pairs in (False, True))
    return all_inputs if all_inputs <= 2 * embeddings else embeddings


@dataclass(frozen=True)
class Network:
    embedder: Embedder
    context_slots: int
    general: Graph
    folded: Graph | None
    max_rows: int  # of one run: more would fall out of the cache, and the runtime would keep the memory
    always_fold: bool = False  # to check the folded graph
    tail: Graph | None = None  # of the first layer's sums

    @cached_property
    def _fold_from_rows(self) -> int:
        """From here on, leaving out the context-item products saves what making a run's own weights costs."""
        items, width = len(self.embedder.bag_columns) - self.context_slots, self.embedder.width
        copying = _COPY_IN_PRODUCTS * inputs_with_own_weights(items, width)
        return 0 if self.always_fold else width + copying // (items * self.context_slots)

    def logits(self, encoded: Encoded) -> Array:
        rows, split, pooled = len(encoded.ids), self.context_slots, self.embedder.pool(encoded)
        shared = 0 < split <= encoded.shared_slots
        runs = -(-rows // (self.max_rows * (2 if shared else 1)))  # a shared context halves a row, or better
        folded = self.folded if shared and rows >= runs * self._fold_from_rows else None
        graph, logits = folded or self.general, []
        for run in range(runs):
            part = range(run * rows // runs, (run + 1) * rows // runs)
            logits.append(graph(*self.embedder.inputs(encoded, pooled, part, split, shared, not folded)))
        return logits[0] if runs == 1 else np.concatenate([np.empty(0, np.float32), *logits])
