"""The first layer taken apart by slot, for sums of which some terms are known ahead."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from clickrate.encoding.combinations import NO_COMBINATIONS
from clickrate.encoding.encoder import Encoder
from clickrate.encoding.lookup import COLUMN
from clickrate.first_layer.forward import Embedder
from clickrate.kernels.compiling import Array, read_only
from clickrate.kernels.matrices import padded
from clickrate.values.cells import Cells


class FirstLayer:
    """Of a PNN whose only product is the inner one. A row of `weights` is what one input adds to each unit."""

    def __init__(self, weights: Array, bias: Array, encoder: Encoder, table: Array, vectors: Array) -> None:
        self.encoder, self.table, self.vectors, self.width = encoder, table, vectors, table.shape[1]
        self.weights, self.bias = padded(np.pad(weights, [(0, 1), (0, 0)])), padded(bias[None])[0]

    @cached_property
    def flat_weights(self) -> Array:
        return read_only(self.weights.reshape(-1))

    @property
    def combined_weights(self) -> Array:
        return self.weights[-1 - self.encoder.combinations.width : -1]

    def embedding_rows(self, slots: Array) -> Array:
        """(D, slots)"""
        rows: Array = np.arange(self.width)[:, None] + slots * self.width
        return rows

    def pair_rows(self, slots: Array, others: Array) -> Array:
        """(slots, others). A slot has no product with itself, and gets a row of zeros."""
        later, earlier = np.maximum.outer(slots, others), np.minimum.outer(slots, others)
        first = len(self.encoder.slots) * self.width
        return np.where(later == earlier, len(self.weights) - 1, first + later * (later - 1) // 2 + earlier)

    def inner_pair_rows(self, slots: Array) -> Array:
        """Of their products with each other, in the order of columns.py."""
        rows: Array = self.pair_rows(slots, slots)[np.tril_indices(len(slots), -1)]
        return rows


class SlotGroup:
    """The slots of some fields, encoded and embedded as if the network had no others."""

    def __init__(self, layer: FirstLayer, columns: set[int], pairs: bool) -> None:
        whole = replace(layer.encoder, combinations=NO_COMBINATIONS)
        self.slots = slots = np.flatnonzero(np.isin(whole.slots[:, COLUMN], list(columns)))
        self.encoder = replace(whole, slots=whole.slots[slots], edges=whole.edges[slots], scaling=whole.scaling[slots])
        self._embedder = Embedder(layer.table, layer.vectors[:, slots], self.encoder.list_slots, pairs)

    def inputs(self, cells: Cells, tally: Array | None = None) -> Array:
        """(rows, inputs), in the order of columns.py."""
        if not len(self.slots):
            return np.empty((len(cells.words), 0), np.float32)
        encoded = self.encoder.encode(cells, tally)
        return self._embedder.inputs(encoded, self._embedder.pool(encoded), range(len(cells.words)))[0]
