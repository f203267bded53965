"""The first layer's inputs, straight from the embedding table.

Gathering rows and picking pair products out of a Gram matrix is where a stock export spends half its time, so the
served graphs start after it. This restates FieldEmbedding and InnerProduct; every export proves that they agree.
columns.py gives the order of the inputs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from clickrate.encoding.encoder import Encoded
from clickrate.first_layer.columns import input_width
from clickrate.kernels.compiling import Array, as_int, inlined, kernel, prefetch, read_only
from clickrate.kernels.simd import (
    BYTE_ZERO,
    LANES,
    add_product,
    add_scaled,
    add_to,
    in_whole_vectors,
    load,
    repeated,
    store,
    store_first,
    transpose,
    zeros,
)

# The kernel takes LANES rows at a time, a row to a lane. Its scratch holds, from these offsets:
_TILE = 0  # LANES vectors on their way through a transposition
_RING = LANES * LANES  # the last 2 * LANES inputs, which wait there to fill a tile
_FIELDS = 3 * LANES * LANES  # (slots, D) embeddings
_AT_ONCE = 4  # products that are summed side by side, which hides the latency of each sum


class Form(NamedTuple):
    """How inputs are stored: as float32, or as simd.py stores them in int16 or uint8."""

    dtype: type
    gains: Sequence[float] = ()  # for uint8: what each is multiplied by first; the context's, then the items'


FLOATS = Form(np.float32)


class Embedder:
    def __init__(self, table: Array, vectors: Array, list_slots: Array, pairs: bool, form: Form = FLOATS) -> None:
        """table (rows, D); vectors (2, F, D), which multiply a slot's two values."""
        self._table, self._pairs, self.width = read_only(table.reshape(-1)), pairs, table.shape[1]
        self._dtype, self._gains = np.dtype(form.dtype), np.array([*form.gains, *[0] * LANES], np.float32)
        slots, self._padded_width = vectors.shape[1], in_whole_vectors(self.width)
        self._vectors = np.pad(
            vectors.transpose(1, 0, 2), [(0, 0), (0, 0), (0, self._padded_width - self.width)]
        ).ravel()
        self.bag_columns = np.full(slots, -1)
        self.bag_columns[list_slots] = np.arange(len(list_slots))
        self._scratch_size = _FIELDS + ((slots + _AT_ONCE) * self.width + LANES + 1) * LANES
        self._no_bags = np.empty(0, np.float32)

    def pool(self, encoded: Encoded) -> Array:
        """(bags, padded D), flat."""
        if not encoded.bags.size:
            return self._no_bags
        pooled = np.zeros((encoded.bags.max() + 1) * self._padded_width, np.float32)
        add_weighted_rows(
            self._table, self.width, self._padded_width, encoded.members, encoded.weights, encoded.owners, pooled
        )
        return pooled

    def inputs(
        self, encoded: Encoded, pooled: Array, rows: range, split: int = 0, shared: bool = False, crossed: bool = True
    ) -> tuple[Array, ...]:
        """(inputs,); or with a `split`, (those of the slots after it, those of the slots before it).

        `shared` says that the slots before it are the same in every row, and gives one row of their inputs.
        Without `crossed`, the products across the split are left out.
        """
        count, width, pairs, slots = len(rows), self.width, self._pairs, len(self.bag_columns)
        of_slots, combined = input_width(slots - split, width, split * crossed, pairs), encoded.combined
        items: Array = np.empty((count, of_slots if combined is None else of_slots + combined.shape[1]), self._dtype)
        context: Array = np.empty((1 if shared else count, input_width(split, width, 0, pairs)), self._dtype)
        _fill(
            self._table, width, self._vectors, self.bag_columns, encoded.ids, encoded.values, encoded.bags, pooled,
            rows.start, split, crossed, pairs, np.zeros(self._scratch_size, np.float32), self._dtype.itemsize,
            self._gains, context.view(np.uint8), items.view(np.uint8),
        )  # fmt: skip
        if combined is not None:
            own = combined[rows.start : rows.stop]
            items[:, of_slots:] = own if self._dtype.itemsize > 1 else self._as_bytes(own)
        return (items, context) if split else (items,)

    def _as_bytes(self, last_inputs: Array) -> Array:
        gains = self._gains[-LANES - last_inputs.shape[1] : -LANES]
        rounded: Array = np.minimum(np.maximum(np.rint(last_inputs * gains), -BYTE_ZERO) + BYTE_ZERO, 255)
        return rounded


@kernel
def add_weighted_rows(
    source: Array, width: int, target_width: int, rows: Array, weights: Array, target_rows: Array, target: Array
) -> None:
    for index in range(len(rows)):
        prefetch(source, rows[min(index + 8, len(rows) - 1)] * width)
        for lane in range(0, width, LANES):
            vector = load(source, rows[index] * width + lane)
            add_to(target, target_rows[index] * target_width + lane, weights[index], vector)


@inlined
def _store_tile(scratch: Array, column: int, gain: Any, out: Array) -> None:
    left = out.shape[1] - column
    for row in range(min(len(out), LANES)):
        prefetch(out, row * out.shape[1] + column + 4 * LANES)  # too many streams for the CPU to follow by itself
        inputs = add_product(zeros(), gain, load(scratch, _TILE + row * LANES))
        if left >= LANES:
            store(out, row * out.shape[1] + column, inputs)
        else:
            store_first(out, row * out.shape[1] + column, left, inputs)


@kernel
def _send(scratch: Array, column: int, size: int, gains: Array, out: Array) -> int:
    """A tile of the ring's inputs, from `column` on, to the first rows of `out`. Gives the next column."""
    transpose(scratch, _in_ring(column), LANES, _TILE, LANES)
    if size == 1:
        _store_tile(scratch, column, load(gains, column), out)
    elif size == 2:
        _store_tile(scratch, column, repeated(1), out.view(np.int16))
    else:
        _store_tile(scratch, column, repeated(1), out.view(np.float32))
    return column + LANES


@inlined
def _in_ring(column: int) -> int:
    return _RING + (column & (2 * LANES - 1)) * LANES


@kernel
def _write_inputs(
    scratch: Array, width: int, first: int, stop: int, earliest: int, pairs: bool, size: int, gains: Array, out: Array
) -> None:
    """Those of the slots `first` to `stop`, with their products with the slots from `earliest` on."""
    made, sent, stride = 0, 0, width * LANES
    for at in range(_FIELDS, _FIELDS + stride, LANES):
        for slot in range(first, stop):
            store(scratch, _in_ring(made), load(scratch, at + slot * stride))
            made += 1
            if made - sent == LANES:
                sent = _send(scratch, sent, size, gains, out)
    for slot in range(first, stop if pairs else first):
        for earlier in range(earliest, slot, _AT_ONCE):
            a = b = c = d = zeros()
            for step in range(width):
                at = _FIELDS + step * LANES
                own, others = load(scratch, at + slot * stride), at + earlier * stride
                a, b = add_product(a, own, load(scratch, others)), add_product(b, own, load(scratch, others + stride))
                c = add_product(c, own, load(scratch, others + 2 * stride))
                d = add_product(d, own, load(scratch, others + 3 * stride))
            for offset, product in enumerate((a, b, c, d)):  # those past the slot are overwritten
                store(scratch, _in_ring(made + offset), product)
            made += min(_AT_ONCE, slot - earlier)
            if made - sent >= LANES:
                sent = _send(scratch, sent, size, gains, out)
    if sent < made:
        _send(scratch, sent, size, gains, out)


@kernel
def _fill(
    table: Array, width: int, vectors: Array, bag_columns: Array, ids: Array, values: Array, bags: Array,
    pooled: Array, first_row: int, split: int, crossed: bool, pairs: bool, spare: Array, size: int, gains: Array,
    context: Array, items: Array,
) -> None:  # fmt: skip
    """The outputs come as bytes, `size` to an input, so that one compiled kernel serves every form."""
    padded, slots, last_row = in_whole_vectors(width), ids.shape[1], len(ids) - 1
    scratch = spare[-(as_int(spare.ctypes.data) // 4) % LANES :]  # from a cache line on
    item_gains = gains[context.shape[1] if size == 1 else 0 :]
    for start in range(0, len(items), LANES):
        has_context = start < len(context)  # a shared one stays in the scratch
        for slot in range(0 if has_context else split, slots):
            at, bag_column = uint64(slot), bag_columns[slot]
            for lane in range(0, width, LANES):
                first = load(vectors, 2 * slot * padded + lane)
                second = load(vectors, (2 * slot + 1) * padded + lane)
                for index in range(min(len(items) - start, LANES)):
                    row = uint64(first_row + start + index)
                    ahead = ids[uint64(min(first_row + start + index + LANES, last_row)), at] * width + lane
                    prefetch(table, ahead)
                    prefetch(table, ahead + LANES - 1)
                    field = add_scaled(load(table, ids[row, at] * width + lane), values[row, 0, at], first)
                    field = add_scaled(field, values[row, 1, at], second)
                    if bag_column >= 0:
                        field = add_scaled(field, 1, load(pooled, bags[row, uint64(bag_column)] * padded + lane))
                    store(scratch, _TILE + index * LANES, field)
                # What lies past the width lands on the next slot, which comes later.
                transpose(scratch, _TILE, LANES, _FIELDS + (slot * width + lane) * LANES, LANES)
        if has_context:
            _write_inputs(scratch, width, 0, split, 0, pairs, size, gains, context[start:])
        _write_inputs(scratch, width, split, slots, 0 if crossed else split, pairs, size, item_gains, items[start:])
