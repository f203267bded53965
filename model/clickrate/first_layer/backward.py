"""The gradients of forward.py."""

import numpy as np
from numpy import uint64

from clickrate.encoding.encoder import Encoded
from clickrate.first_layer.forward import add_weighted_rows
from clickrate.kernels.compiling import Array, aligned_zeros, inlined, kernel, prefetch, prefetch_run
from clickrate.kernels.simd import (
    LANES,
    add_scaled,
    add_to,
    in_whole_vectors,
    load,
    load_first,
    store,
    transpose,
    zeros,
)


def backward(
    inputs: Array, gradients: Array, encoded: Encoded, rows: slice, bag_columns: Array, table_shape: tuple[int, int]
) -> tuple[Array, Array]:
    """From those of the `inputs` of these rows to those of (the table, the slots' vectors)."""
    (ids, values, bags, members, weights, owners), (table_rows, width) = encoded.arrays[:6], table_shape
    slots, padded = ids.shape[1], in_whole_vectors(width)
    stride = in_whole_vectors(slots)
    of_table, of_vectors, of_bags, scratch = (
        aligned_zeros(size, np.float32)
        for size in (table_rows * width, 2 * slots * padded, bags.size * padded, stride * (3 * padded + stride))
    )
    _backward(
        inputs,
        gradients,
        ids[rows],
        values[rows],
        bags[rows],
        bag_columns,
        width,
        scratch,
        of_table,
        of_vectors,
        of_bags,
    )
    if len(members):
        add_weighted_rows(of_bags, padded, width, owners, weights, members, of_table)
    return of_table.reshape(table_rows, width), of_vectors.reshape(2, slots, padded)[..., :width]


@inlined
def _by_field(row: Array, fields: int, width: int, stride: int, padded: int, scratch: Array, to: int) -> None:
    """The (D, F) start of a row, as (stride, padded) with zeros around it. It passes through the scratch's start."""
    for at in range(width):
        for lane in range(0, fields, LANES):
            store(scratch, at * stride + lane, load_first(row, at * fields + lane, fields - lane))
    for tile in range(0, fields, LANES):
        for lane in range(0, width, LANES):
            transpose(scratch, lane * stride + tile, stride, to + tile * padded + lane, padded)


@inlined
def _pass_on(scratch: Array, pairs: int, embeddings: int, sums: int, fields: int, stride: int, padded: int) -> None:
    """The gradient of <f_i, f_j> passes f_j to f_i, and f_i to f_j. Four later fields at once share their loads."""
    for later in range(0, fields, 4):
        own, scales = embeddings + later * padded, scratch[uint64(pairs + later * stride) :]
        first, second = load(scratch, own), load(scratch, own + padded)
        third, fourth = load(scratch, own + 2 * padded), load(scratch, own + 3 * padded)
        a = b = c = d = zeros()
        for earlier in range(later + 3):
            w, x = scales[uint64(earlier)], scales[uint64(earlier + stride)]
            y, z = scales[uint64(earlier + 2 * stride)], scales[uint64(earlier + 3 * stride)]
            other, total = load(scratch, embeddings + earlier * padded), load(scratch, sums + earlier * padded)
            a, b = add_scaled(a, w, other), add_scaled(b, x, other)
            c, d = add_scaled(c, y, other), add_scaled(d, z, other)
            total = add_scaled(add_scaled(total, w, first), x, second)
            store(scratch, sums + earlier * padded, add_scaled(add_scaled(total, y, third), z, fourth))
        for offset, total in enumerate((a, b, c, d)):
            add_to(scratch, sums + (later + offset) * padded, 1, total)


@kernel
def _backward(
    inputs: Array, gradients: Array, ids: Array, values: Array, bags: Array, bag_columns: Array, width: int,
    scratch: Array, of_table: Array, of_vectors: Array, of_bags: Array,
) -> None:  # fmt: skip
    """Lanes past the width hold 0 throughout, so adding a vector to a row of the table leaves the next row alone."""
    fields = ids.shape[1]
    padded, stride = in_whole_vectors(width), in_whole_vectors(fields)
    embeddings, sums, pairs = stride * padded, 2 * stride * padded, 3 * stride * padded
    for row in range(len(ids)):
        gradient, pair = gradients[row], width * fields
        ahead = min(row + 1, len(ids) - 1)
        prefetch_run(inputs, ahead * inputs.shape[1], pair)
        _by_field(inputs[row], fields, width, stride, padded, scratch, embeddings)
        _by_field(gradient, fields, width, stride, padded, scratch, sums)
        for later in range(1, fields):  # a (stride, stride) matrix that is 0 from its diagonal on
            for lane in range(0, later, LANES):
                store(scratch, pairs + later * stride + lane, load_first(gradient, pair + lane, later - lane))
            prefetch(gradients, ahead * gradients.shape[1] + later * gradients.shape[1] // fields)
            prefetch_run(of_table, ids[row, later] * width, LANES)
            pair += later
        for lane in range(0, width, LANES):
            _pass_on(scratch, pairs, embeddings + lane, sums + lane, fields, stride, padded)
            for field in range(fields):
                total = load(scratch, sums + field * padded + lane)
                add_to(of_table, ids[row, field] * width + lane, 1, total)
                add_to(of_vectors, field * padded + lane, values[row, 0, field], total)
                add_to(of_vectors, (fields + field) * padded + lane, values[row, 1, field], total)
                if bag_columns[field] >= 0:
                    add_to(of_bags, bags[row, bag_columns[field]] * padded + lane, 1, total)
