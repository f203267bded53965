"""Rows with an index, which never change. A change to a table is a new segment, so it costs what its own rows do."""

import secrets
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy import uint64

from clickrate.encoding.vocabulary import empty_vocabulary, find, insert, prefetch_key
from clickrate.kernels.compiling import Array, Word, as_int, inlined, kernel, read_only
from clickrate.kernels.hashing import mix
from clickrate.tables.rows import Rows, Texts, gathered
from clickrate.values.cells import MISSING
from clickrate.values.spelling import VARIANT_BITS

# Places that are no row.
UNSEARCHED, NO_ROW = -1, -2
EXACT, ANY_VARIANT = uint64(0), uint64(2**VARIANT_BITS - 1)  # the bits of a key that a search ignores
_DELETED = uint64(2**63)  # on a row's number in the index
_AHEAD = 12
_NO_TIMES = read_only(np.empty(0))


@inlined
def _index_key(cell: Word) -> Word:
    """As in the vocabulary, the spellings of a value that differ by case or by trailing zeros lie side by side."""
    return mix(cell >> uint64(VARIANT_BITS)) & ~ANY_VARIANT | (ANY_VARIANT + uint64(1)) | cell & ANY_VARIANT


@kernel
def _index_keys(cells: Array, keys: Array) -> None:
    for row in range(len(cells)):
        keys[row] = uint64(0) if cells[row] == MISSING else _index_key(cells[row])


def index_keys(cells: Array) -> Array:
    """Of the cells of a key column. A missing key is 0."""
    keys = np.empty(len(cells), uint64)
    _index_keys(np.ascontiguousarray(cells), keys)
    return keys


@dataclass(frozen=True, eq=False)
class Segment:
    """It has the last word on each of its keys. In a timed table it holds all their rows, by key and then by time."""

    index: Array  # a hash table as in encoding/vocabulary.py, from a key to its last row
    texts: Texts
    history: Array | None  # (rows, 2) uint64: each row's key, and the bits of its time
    name: str = field(default_factory=lambda: secrets.token_hex(7))

    @classmethod
    def of(cls, rows: Rows) -> "Segment":
        """Where rows have the same key, and time, the last one counts."""
        history = None
        if rows.times is not None:
            order = np.lexsort((rows.times, rows.keys))
            keys, times = rows.keys[order], rows.times[order]
            is_last = np.append((keys[1:] != keys[:-1]) | (times[1:] != times[:-1]), True)[: len(keys)]
            rows = rows.take(order[is_last])
            history = read_only(np.stack([keys[is_last], times[is_last].view(uint64)], 1))
        index = empty_vocabulary(3 * len(rows.keys) // 2 + 1)
        index[insert(index, rows.keys), 1] = np.arange(len(rows.keys), dtype=uint64) | ~rows.texts.present * _DELETED
        return cls(read_only(index), rows.texts, history)

    def __len__(self) -> int:
        return len(self.texts.starts) - 1

    def rows(self, without: "Segment | None" = None) -> Rows:
        """Less those whose key the other segment has."""
        if self.history is None:
            keys, numbers = self.index[self.index[:, 0] != 0].T
            rows = Rows(keys.copy(), None, gathered([self.texts], (numbers & ~_DELETED).astype(np.int64)))
        else:
            rows = Rows(self.history[:, 0].copy(), self.history[:, 1].view(np.float64), self.texts)
        return rows if without is None else rows.take(np.flatnonzero(without.last_rows(rows.keys) < 0))

    def first_rows(self, last: Array) -> Array:
        """In a timed segment: where the rows of the keys start that end at `last`."""
        first = np.empty_like(last)
        _first_rows(self.history, last, first)
        return first

    def last_rows(self, keys: Array, ignored_bits: Word = EXACT) -> Array:
        """Deletions too. Negative for a key that it does not have."""
        rows = np.full(len(keys), UNSEARCHED)
        _search(self.index, self.index, keys, _NO_TIMES, ignored_bits, 0, True, rows)
        return rows

    def search(self, keys: Array, ignored_bits: Word, first: int, places: Array, times: Array | None = None) -> None:
        """Settle the places that are UNSEARCHED and whose key it has. Its own rows are numbered from `first`."""
        if times is None or self.history is None:
            _search(self.index, self.index, keys, _NO_TIMES, ignored_bits, first, False, places)
        else:
            _search(self.index, self.history, keys, read_only(times.view()), ignored_bits, first, False, places)


@kernel
def _search(
    index: Array, history: Array, keys: Array, times: Array, ignored: Word, first: int, deletions: bool, places: Array
) -> None:
    for row in range(min(_AHEAD, len(keys))):
        prefetch_key(index, keys[row])
    for row in range(len(keys)):
        prefetch_key(index, keys[min(row + _AHEAD, len(keys) - 1)])
        if places[row] == UNSEARCHED and keys[row]:
            entry = find(index, keys[row], ignored)
            if index[entry, 0]:
                place = as_int(index[entry, 1] & ~_DELETED)
                if len(times):
                    place = _rows_until(history, place, times[row]) - 1
                    place = place if place >= 0 and history[place, 0] == index[entry, 0] else -1
                elif index[entry, 1] & _DELETED and not deletions:
                    place = -1
                places[row] = first + place if place >= 0 else NO_ROW


@inlined
def _rows_until(history: Array, last: int, time: float) -> int:
    """How many rows have a lower key than row `last`, or have its key and hold at this time or before."""
    key, low, high = history[last, 0], 0, last + 1
    while low < high:
        middle = (low + high) // 2
        if history[middle, 0] < key or uint64(history[middle, 1]).view(np.float64) <= time:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _first_rows(history: Any, last: Array, first: Array) -> None:
    for index in range(len(last)):
        first[index] = _rows_until(history, last[index], np.nan)
