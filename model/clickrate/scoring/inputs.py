"""The first layer's inputs, straight from the embedding table.

Gathering rows and picking pair products out of a Gram matrix is where a stock export spends half its time, so the
served graphs start after it. This restates FieldEmbedding and InnerProduct; every export proves that they agree.

For a run of n slots a row of inputs is their embeddings, transposed to (D, n), then the inner product of each
slot with every slot before it, in the order of nn/products.py.
"""

import numpy as np
from numpy import uint64

from clickrate.compiled import Array, as_int, inlined, kernel, prefetch, read_only
from clickrate.features.encoder import Encoded
from clickrate.lanes import LANES, add_scaled, in_whole_vectors, load, store, transpose, zeros

_AT_ONCE = 8  # slots whose products are summed side by side, which hides the latency of each sum


def input_width(slots: int, width: int, earlier_slots: int, pairs: bool) -> int:
    return slots * width + pairs * (slots * earlier_slots + slots * (slots - 1) // 2)


class Embedder:
    def __init__(self, table: Array, vectors: Array, list_slots: Array, pairs: bool, dtype: type = np.float32) -> None:
        """table (rows, D); vectors (2, F, D), which multiply a slot's two values; dtype, that of the inputs."""
        self._table, self._pairs, self._width, self._dtype = read_only(table.reshape(-1)), pairs, table.shape[1], dtype
        slots, self._padded_width = vectors.shape[1], in_whole_vectors(self._width)
        self._vectors = np.pad(
            vectors.transpose(1, 0, 2), [(0, 0), (0, 0), (0, self._padded_width - self._width)]
        ).ravel()
        self.bag_columns = np.full(slots, -1)
        self.bag_columns[list_slots] = np.arange(len(list_slots))
        self._scratch_size = in_whole_vectors(slots) * (2 * self._padded_width + in_whole_vectors(slots)) + 2 * LANES
        self._no_bags = np.empty(0, np.float32)

    def pool(self, encoded: Encoded) -> Array:
        """(bags, padded D), flat."""
        if not encoded.bags.size:
            return self._no_bags
        pooled = np.zeros((encoded.bags.max() + 1) * self._padded_width, np.float32)
        add_weighted_rows(
            self._table, self._width, self._padded_width, encoded.members, encoded.weights, encoded.owners, pooled
        )
        return pooled

    def inputs(
        self, encoded: Encoded, pooled: Array, rows: range, slots: range, split: int = 0, shared: bool = False
    ) -> tuple[Array, ...]:
        """(inputs,) of these slots; or with a `split`, (those of the slots after it, those of the slots before it).

        `shared` says that the slots before it are the same in every row, and gives one row of their inputs.
        """
        count, context_rows = len(rows), 1 if shared else len(rows)
        item_width = input_width(len(slots) - split, self._width, split, self._pairs)
        context_width = input_width(split, self._width, 0, self._pairs)
        # The last vector of a row is written past its end, and overwritten by the next row.
        items: Array = np.empty(count * item_width + LANES, self._dtype)
        context: Array = np.empty(context_rows * context_width + LANES, self._dtype)
        _fill(
            self._table, self._width, self._vectors, self.bag_columns, encoded.ids, encoded.values, encoded.bags,
            pooled, rows.start, count, slots.start, len(slots), split, shared, self._pairs,
            np.zeros(self._scratch_size, np.float32), context, items,
        )  # fmt: skip
        own = items[:-LANES].reshape(count, item_width)
        return (own, context[:-LANES].reshape(context_rows, context_width)) if split else (own,)


@kernel
def add_weighted_rows(
    source: Array, width: int, target_width: int, rows: Array, weights: Array, target_rows: Array, target: Array
) -> None:
    for index in range(len(rows)):
        prefetch(source, rows[min(index + 8, len(rows) - 1)] * width)
        for lane in range(0, width, LANES):
            to = target_rows[index] * target_width + lane
            store(target, to, add_scaled(load(target, to), weights[index], load(source, rows[index] * width + lane)))


@inlined
def _multiply(scratch: Array, columns: int, gram: int, stride: int, width: int, first: int, stop: int) -> None:
    """Rows first to stop of the Gram matrix, up to its diagonal, from the (D, stride) embeddings at `columns`."""
    for slot in range(first - first % _AT_ONCE, stop, _AT_ONCE):
        for lane in range(0, min(slot + _AT_ONCE, stop) - 1, LANES):
            a = b = c = d = e = f = g = h = zeros()
            for row in range(width):
                others, own = (
                    load(scratch, columns + row * stride + lane),
                    scratch[uint64(columns + row * stride + slot) :],
                )
                a, b = add_scaled(a, own[0], others), add_scaled(b, own[1], others)
                c, d = add_scaled(c, own[2], others), add_scaled(d, own[3], others)
                e, f = add_scaled(e, own[4], others), add_scaled(f, own[5], others)
                g, h = add_scaled(g, own[6], others), add_scaled(h, own[7], others)
            for offset, products in enumerate((a, b, c, d, e, f, g, h)):
                store(scratch, gram + (slot + offset) * stride + lane, products)


@inlined
def _append(out: Array, to: int, scratch: Array, at: int, count: int) -> int:
    lane = 0
    while lane < count:
        store(out, to + lane, load(scratch, at + lane))
        lane += LANES
    return to + count


@inlined
def _append_inputs(
    out: Array,
    to: int,
    scratch: Array,
    columns: int,
    gram: int,
    stride: int,
    width: int,
    first: int,
    stop: int,
    pairs: bool,
) -> int:
    for row in range(width):
        to = _append(out, to, scratch, columns + row * stride + first, stop - first)
    for slot in range(first, stop if pairs else first):
        to = _append(out, to, scratch, gram + slot * stride, slot)
    return to


@kernel
def _fill(
    table: Array, width: int, vectors: Array, bag_columns: Array, ids: Array, values: Array, bags: Array,
    pooled: Array, first_row: int, rows: int, first_slot: int, slots: int, split: int, shared: bool, pairs: bool,
    scratch: Array, context: Array, items: Array,
) -> None:  # fmt: skip
    padded, stride = (width + LANES - 1) // LANES * LANES, (slots + LANES - 1) // LANES * LANES
    embeddings = -(as_int(scratch.ctypes.data) // 4) % LANES  # on a cache line: (stride, padded), then its transpose
    columns, gram = embeddings + stride * padded, embeddings + 2 * stride * padded
    context_end = items_end = 0
    for index in range(rows):
        row, ahead = uint64(first_row + index), uint64(min(first_row + index + 2, len(ids) - 1))
        first = split if shared and index else 0
        for offset in range(first, slots):
            slot = uint64(first_slot + offset)
            prefetch(table, ids[ahead, slot] * width)
            prefetch(table, ids[ahead, slot] * width + width - 1)
            lane, directions = 0, 2 * (first_slot + offset) * padded
            while lane < width:
                field = load(table, ids[row, slot] * width + lane)
                field = add_scaled(field, values[row, 0, slot], load(vectors, directions + lane))
                field = add_scaled(field, values[row, 1, slot], load(vectors, directions + padded + lane))
                if bag_columns[slot] >= 0:
                    field = add_scaled(field, 1, load(pooled, bags[row, bag_columns[slot]] * padded + lane))
                store(scratch, embeddings + offset * padded + lane, field)
                lane += LANES
        for tile in range(first - first % LANES, slots, LANES):
            for lane in range(0, width, LANES):
                transpose(scratch, embeddings + tile * padded + lane, padded, columns + lane * stride + tile, stride)
        if pairs:
            _multiply(scratch, columns, gram, stride, width, first, slots)
        if first < split:
            context_end = _append_inputs(context, context_end, scratch, columns, gram, stride, width, 0, split, pairs)
        items_end = _append_inputs(items, items_end, scratch, columns, gram, stride, width, split, slots, pairs)
