"""Rows of a side table. They hold text, not cells, so that every version can read them by its own rules."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import uint64

from clickrate.kernels.compiling import Array, as_int, kernel, prefetch, prefetch_run, read_only

BETWEEN_CELLS = b"\xff"  # no UTF-8 holds this byte


class Texts(NamedTuple):
    """Row i is text[starts[i]:starts[i + 1]]: its key, then its other cells. It may lack the last ones.

    An empty row stands for no row: one that is deleted, or was not found.
    """

    text: Array  # uint8, read-only
    starts: Array  # int64, read-only

    @classmethod
    def empty(cls, count: int) -> "Texts":
        return cls(read_only(np.empty(0, np.uint8)), read_only(np.zeros(count + 1, np.int64)))

    @property
    def present(self) -> Array:
        return np.diff(self.starts) > 0

    def row(self, index: int) -> bytes:
        return self.text[self.starts[index] : self.starts[index + 1]].tobytes()


def gathered(sources: Sequence[Texts], places: Array) -> Texts:
    """`places` count through all the sources' rows. A negative one gives an empty row."""
    starts, first = np.zeros(len(places) + 1, np.int64), 0
    for source in sources:
        first = _measure(source.starts, places, first, starts)
    text, first = np.empty(_accumulate(starts), np.uint8), 0
    for source in sources:
        first = _copy(*source, places, first, text, starts)
    return Texts(read_only(text), read_only(starts))


@kernel
def _measure(source: Array, places: Array, first: int, lengths: Array) -> int:
    for index in range(len(places)):
        prefetch(source, places[min(index + 16, len(places) - 1)] - first)
        row = places[index] - first
        if 0 <= row < len(source) - 1:
            lengths[index + 1] = source[row + 1] - source[row]
    return first + len(source) - 1


@kernel
def _accumulate(lengths: Array) -> int:
    for index in range(1, len(lengths)):
        lengths[index] += lengths[index - 1]
    return as_int(lengths[-1])


@kernel
def _copy(source: Array, source_starts: Array, places: Array, first: int, text: Array, starts: Array) -> int:
    for index in range(len(places)):
        row, ahead = places[index] - first, places[min(index + 8, len(places) - 1)] - first
        if 0 <= ahead < len(source_starts) - 1:
            prefetch_run(source, source_starts[ahead], min(source_starts[ahead + 1] - source_starts[ahead], 256))
        if 0 <= row < len(source_starts) - 1:
            start, target = uint64(source_starts[row]), uint64(starts[index])
            for at in range(uint64(starts[index + 1] - starts[index])):
                text[target + at] = source[start + at]
    return first + len(source_starts) - 1


def same_rows(one: Texts, other: Texts) -> Array:
    same = np.empty(len(one.starts) - 1, bool)
    _compare(*one, *other, same)
    return same


@kernel
def _compare(text: Array, starts: Array, other: Array, other_starts: Array, same: Array) -> None:
    for row in range(len(same)):
        size, at = starts[row + 1] - starts[row], 0
        if size == other_starts[row + 1] - other_starts[row]:
            while at < size and text[starts[row] + at] == other[other_starts[row] + at]:
                at += 1
            same[row] = at == size
        else:
            same[row] = False


class Rows(NamedTuple):
    keys: Array  # from `index_keys`
    times: Array | None  # in a timed table: the second from which each row holds
    texts: Texts

    def take(self, rows: Array) -> "Rows":
        return Rows(self.keys[rows], None if self.times is None else self.times[rows], gathered([self.texts], rows))


def concatenated(parts: Sequence[Rows]) -> Rows:
    """Among timed rows, one without a time has always held."""
    keys = np.concatenate([part.keys for part in parts])
    times = None
    if any(part.times is not None for part in parts):
        times = np.concatenate(
            [np.full(len(part.keys), -np.inf) if part.times is None else part.times for part in parts]
        )
    return Rows(keys, times, gathered([part.texts for part in parts], np.arange(len(keys))))
