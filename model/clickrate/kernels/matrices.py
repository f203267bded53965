"""A matrix product whose rows are read where they lie, so that fetching them from memory overlaps the arithmetic."""

from typing import Any

import numpy as np
from numba.core.registry import cpu_target
from numpy import uint64

from clickrate.kernels.compiling import Array, as_int, inlined, kernel, prefetch
from clickrate.kernels.simd import LANES, add_product, add_scaled, load, repeated, store

TILE_ROWS = 6  # with one vector of sums each, they fill the registers of AVX2
_TWO_VECTORS = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]


@inlined
def _tile(rows: Array, first: int, width: int) -> Any:
    """Where its rows start. Past the last row, that one again."""
    last = len(rows) - 1
    return (
        uint64(rows[min(first, last)] * width), uint64(rows[min(first + 1, last)] * width),
        uint64(rows[min(first + 2, last)] * width), uint64(rows[min(first + 3, last)] * width),
        uint64(rows[min(first + 4, last)] * width), uint64(rows[min(first + 5, last)] * width),
    )  # fmt: skip


@inlined
def _started(source: Array, tile: Any, at: int, bias: Any) -> Any:
    at = uint64(at)  # type: ignore[assignment]
    return (
        add_scaled(bias, 1, load(source, tile[0] + at)), add_scaled(bias, 1, load(source, tile[1] + at)),
        add_scaled(bias, 1, load(source, tile[2] + at)), add_scaled(bias, 1, load(source, tile[3] + at)),
        add_scaled(bias, 1, load(source, tile[4] + at)), add_scaled(bias, 1, load(source, tile[5] + at)),
    )  # fmt: skip


@inlined
def _stepped(sums: Any, source: Array, tile: Any, at: Any, weights: Any) -> Any:
    return (
        add_product(sums[0], repeated(source[tile[0] + at]), weights),
        add_product(sums[1], repeated(source[tile[1] + at]), weights),
        add_product(sums[2], repeated(source[tile[2] + at]), weights),
        add_product(sums[3], repeated(source[tile[3] + at]), weights),
        add_product(sums[4], repeated(source[tile[4] + at]), weights),
        add_product(sums[5], repeated(source[tile[5] + at]), weights),
    )


@inlined
def _store(sums: Any, out: Array, first: int, column: int) -> None:
    for row in range(min(len(out) - first, TILE_ROWS)):
        store(out, (first + row) * out.shape[1] + column, sums[row])


@kernel
def multiply_rows(
    starts: Array, start_width: int, start_rows: Array, inputs: Array, width: int, rows: Array, weights: Array,
    bias: Array, out: Array,
) -> None:  # fmt: skip
    """out = starts[start_rows] + bias + inputs[rows] @ weights. The rows of `starts` are prefetched, whole.

    `starts` and `inputs` are flat, with so many floats to a row. A row of `weights` (K, N) is whole vectors.
    """
    depth, columns = weights.shape
    share = -(-start_width // columns) * LANES  # of the next tile's rows, to prefetch with each vector of columns
    for first in range(0, len(rows), TILE_ROWS):
        tile, column, fetched = _tile(rows, first, width), 0, 0
        start_tile, next_tile = _tile(start_rows, first, start_width), _tile(start_rows, first + TILE_ROWS, start_width)
        while column < columns:
            two = _TWO_VECTORS and column + LANES < columns
            for at in range(fetched, min(fetched + share * (1 + two), start_width), LANES):
                for start in next_tile:
                    prefetch(starts, as_int(start) + at)
            fetched += share * (1 + two)
            sums = _started(starts, start_tile, column, load(bias, column))
            if two:
                more = _started(starts, start_tile, column + LANES, load(bias, column + LANES))
                for step in range(depth):
                    sums = _stepped(sums, inputs, tile, uint64(step), load(weights, step * columns + column))
                    more = _stepped(more, inputs, tile, uint64(step), load(weights, step * columns + column + LANES))
                _store(more, out, first, column + LANES)
            else:
                for step in range(depth):
                    sums = _stepped(sums, inputs, tile, uint64(step), load(weights, step * columns + column))
            _store(sums, out, first, column)
            column += LANES * (1 + two)


def multiply(inputs: Array, weights: Array, starts: Array | None = None, out: Array | None = None) -> Array:
    """starts + inputs @ weights, on this thread alone, where NumPy would wake a pool."""
    count, columns = len(inputs), weights.shape[1]
    out = np.empty((count, columns), np.float32) if out is None else out
    rows, zeros = np.arange(count), np.zeros(columns, np.float32)
    flat, width = (zeros, 0) if starts is None else (starts.ravel(), columns)
    multiply_rows(flat, width, rows, inputs.ravel(), inputs.shape[1], rows, weights, zeros, out)
    return out
