"""The first layer's inputs, straight from the embedding table.

Gathering rows and picking pair products out of a Gram matrix is where a stock export spends half its time, so the
served graphs start after it. This restates FieldEmbedding and InnerProduct; every export proves that they agree.

For a run of n slots a row of inputs is their embeddings, transposed to (D, n), then the inner product of each
slot with every slot before it, in the order of nn/products.py.
"""

from typing import Any

import numpy as np
from numpy import uint64

from clickrate.compiled import LANES, Array, kernel, multiply_lanes, prefetch
from clickrate.features.encoder import Encoded

_NOTHING = np.empty(0, np.float32)


def input_width(slots: int, width: int, earlier_slots: int, pairs: bool) -> int:
    return slots * width + pairs * (slots * earlier_slots + slots * (slots - 1) // 2)


class Embedder:
    def __init__(self, table: Array, vectors: Array, list_slots: Array, pairs: bool) -> None:
        """table (rows, D); vectors (2, F, D), which multiply a slot's two values."""
        self._table, self._pairs = table.view(), pairs
        self._table.flags.writeable = False  # as when mapped, so that the kernel is compiled once
        self._vectors = np.ascontiguousarray(vectors)
        self._bag_columns = np.full(vectors.shape[1], -1)
        self._bag_columns[list_slots] = np.arange(len(list_slots))
        self._no_bags = np.empty((0, table.shape[1]), np.float32)

    def pool(self, encoded: Encoded) -> Array:
        """(bags, D)"""
        if not encoded.bags.size:
            return self._no_bags
        pooled = np.zeros((encoded.bags.max() + 1, self._table.shape[1]), np.float32)
        _pool(self._table, encoded.members, encoded.weights, encoded.owners, pooled)
        return pooled

    def inputs(self, encoded: Encoded, pooled: Array, rows: range, slots: range, earlier: Array | None = None) -> Array:
        """`earlier`: the inputs of the slots before these, one row or as many; else their products are left out."""
        count = len(rows)
        width = input_width(len(slots), self._table.shape[1], 0 if earlier is None else slots.start, self._pairs)
        flat = np.empty(count * width + LANES, np.float32)  # the last lanes read and write past the end
        before: Any = _NOTHING if earlier is None else earlier.base  # flat, and with its spare lanes
        stride = earlier.shape[1] if earlier is not None and len(earlier) > 1 else 0
        _fill(
            self._table, self._vectors, self._bag_columns, encoded.ids, encoded.values, encoded.bags, pooled,
            rows.start, count, slots.start, len(slots), self._pairs, before, stride, flat, width,
        )  # fmt: skip
        return flat[:-LANES].reshape(count, width)


@kernel
def _pool(table: Array, members: Array, weights: Array, owners: Array, pooled: Array) -> None:
    for index in range(len(members)):
        prefetch(table, members[min(index + 8, len(members) - 1)] * table.shape[1])
        for at in range(table.shape[1]):
            pooled[uint64(owners[index]), at] += weights[index] * table[uint64(members[index]), at]


@kernel
def _fill(
    table: Array,
    vectors: Array,
    bag_columns: Array,
    ids: Array,
    values: Array,
    bags: Array,
    pooled: Array,
    first_row: int,
    rows: int,
    first_slot: int,
    slots: int,
    pairs: bool,
    earlier: Array,
    earlier_stride: int,
    out: Array,
    width: int,
) -> None:
    depth, earlier_slots = table.shape[1], first_slot if len(earlier) else 0
    for index in range(rows):
        row, start, next_row = (
            uint64(first_row + index),
            index * width,
            uint64(min(first_row + index + 1, len(ids) - 1)),
        )
        for offset in range(slots):
            slot = uint64(first_slot + offset)
            prefetch(table, ids[next_row, slot] * depth)
            prefetch(table, ids[next_row, slot] * depth + depth - 1)
            source, magnitude, rate = uint64(ids[row, slot]), values[row, 0, slot], values[row, 1, slot]
            for at in range(depth):
                scaled = magnitude * vectors[0, slot, at] + rate * vectors[1, slot, at]
                out[uint64(start + at * slots + offset)] = table[source, at] + scaled
            if bag_columns[slot] >= 0:
                for at in range(depth):
                    out[uint64(start + at * slots + offset)] += pooled[bags[row, bag_columns[slot]], at]
        if not pairs:
            continue
        to = start + depth * slots  # lanes past a run's end are overwritten by the next run
        for offset in range(slots):
            for lane in range(0, earlier_slots, LANES):
                at = index * earlier_stride + lane
                multiply_lanes(out, to + lane, out, start + offset, slots, earlier, at, earlier_slots, depth)
            to += earlier_slots
            for lane in range(0, offset, LANES):
                multiply_lanes(out, to + lane, out, start + offset, slots, out, start + lane, slots, depth)
            to += offset
