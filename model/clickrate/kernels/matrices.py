"""A matrix product that does two things that a library's cannot.

It reads rows where they lie, so that fetching them from memory overlaps the arithmetic. And it skips the inputs that
are 0 in a whole tile of rows: candidates that share a context leave much the same ReLU units idle.
"""

from typing import Any

import numpy as np
from numba.core.registry import cpu_target
from numpy import uint64

from clickrate.kernels.compiling import Array, aligned_zeros, as_int, inlined, kernel, prefetch
from clickrate.kernels.simd import LANES, add_product, add_scaled, in_whole_vectors, load, maximum, repeated, store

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
def _store(sums: Any, floor: Any, out: Array, first: int, column: int) -> None:
    for row in range(min(len(out) - first, TILE_ROWS)):
        store(out, (first + row) * out.shape[1] + column, maximum(sums[row], floor))


@inlined
def _used_steps(inputs: Array, tile: Any, depth: int, steps: Array) -> int:
    """List the inputs that are not 0 in all the tile's rows, and give their number."""
    bits, count = inputs.view(np.uint32), 0
    for step in range(uint64(depth)):
        first = bits[tile[0] + step] | bits[tile[1] + step] | bits[tile[2] + step]
        steps[step] = first | bits[tile[3] + step] | bits[tile[4] + step] | bits[tile[5] + step]
    for step in range(uint64(depth)):
        used = steps[step] != 0
        steps[uint64(count)] = step
        count += used
    return count


@kernel
def multiply_rows(
    starts: Array, start_width: int, start_rows: Array, inputs: Array, width: int, rows: Array, weights: Array,
    bias: Array, floor: float, steps: Array, out: Array,
) -> None:  # fmt: skip
    """out = max(starts[start_rows] + bias + inputs[rows] @ weights, floor). The rows of `starts` are prefetched, whole.

    `starts` and `inputs` are flat, with so many floats to a row. A row of `weights` (K, N) is whole vectors.
    `steps` is scratch of K uint32s.
    """
    (depth, columns), floors = weights.shape, repeated(floor)
    share = -(-start_width // columns) * LANES  # of the next tile's rows, to prefetch with each vector of columns
    for first in range(0, len(rows), TILE_ROWS):
        tile, column, fetched = _tile(rows, first, width), 0, 0
        start_tile, next_tile = _tile(start_rows, first, start_width), _tile(start_rows, first + TILE_ROWS, start_width)
        used = steps[: _used_steps(inputs, tile, depth, steps)]
        while column < columns:
            two = _TWO_VECTORS and column + LANES < columns
            for at in range(fetched, min(fetched + share * (1 + two), start_width), LANES):
                for start in next_tile:
                    prefetch(starts, as_int(start) + at)
            fetched += share * (1 + two)
            sums = _started(starts, start_tile, column, load(bias, column))
            if two:
                more = _started(starts, start_tile, column + LANES, load(bias, column + LANES))
                for index in range(len(used)):
                    step, at = uint64(used[index]), as_int(used[index]) * columns + column
                    sums = _stepped(sums, inputs, tile, step, load(weights, at))
                    more = _stepped(more, inputs, tile, step, load(weights, at + LANES))
                _store(more, floors, out, first, column + LANES)
            else:
                for index in range(len(used)):
                    step, at = uint64(used[index]), as_int(used[index]) * columns + column
                    sums = _stepped(sums, inputs, tile, step, load(weights, at))
            _store(sums, floors, out, first, column)
            column += LANES * (1 + two)


class Product:
    """A matrix of weights with the scratch to multiply by it, so for one thread at a time."""

    def __init__(self, weights: Array, bias: Array | None = None, floor: float = -np.inf) -> None:
        """A `floor` of 0 is the ReLU."""
        self.weights, self._floor, self._steps = padded(weights), floor, np.empty(len(weights), np.uint32)
        self._zeros = np.zeros(self.weights.shape[1], np.float32)
        self._bias = self._zeros if bias is None else padded(bias[None])[0]

    def __call__(self, inputs: Array, starts: Array | None = None, out: Array | None = None) -> Array:
        """The columns of `inputs` past the weights' rows are ignored."""
        out = np.empty((len(inputs), len(self._zeros)), np.float32) if out is None else out
        flat, width = (self._zeros, 0) if starts is None else (starts.ravel(), len(self._zeros))
        rows = np.arange(len(inputs))
        multiply_rows(
            flat,
            width,
            rows,
            inputs.ravel(),
            inputs.shape[1],
            rows,
            self.weights,
            self._bias,
            self._floor,
            self._steps,
            out,
        )
        return out

    def of_stored(self, floats: Array, width: int, rows: Array, bias: Array, out: Array) -> None:
        """Of some rows of `floats`, each of which holds its starts and then its inputs."""
        multiply_rows(
            floats, width, rows, floats[len(bias) :], width, rows, self.weights, bias, self._floor, self._steps, out
        )


def padded(matrix: Array) -> Array:
    """A copy whose rows are whole vectors, and start on cache lines."""
    rows, columns = len(matrix), in_whole_vectors(matrix.shape[1])
    copy = aligned_zeros(rows * columns, np.float32).reshape(rows, columns)
    copy[:, : matrix.shape[1]] = matrix
    return copy
