"""How often each value was shown and clicked, by fold. Memory follows the vocabulary, not the rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clickrate.compiled import Array, as_int, inlined, kernel
from clickrate.features.cells import MISSING, Cells
from clickrate.features.lookup import COLUMN, KIND, LIST, slot_key
from clickrate.features.vocabulary import expect, expect_beside, find, insert
from clickrate.versions.files import COUNTS

FOLDS = 5
_ROWS_AT_ONCE = 1024  # their cells stay in the cache while each field goes through them
_MAX_LOAD = 0.75


@dataclass(frozen=True)
class History:
    """What a version keeps of its counts, so that training can continue from it. One entry a value."""

    keys: Array
    slots: Array
    counts: Array  # (values, 2) float32: shown, clicked
    totals: Array  # (2,) the same, of all rows

    def decayed(self, factor: float, expire_below: float) -> "History":
        counts = self.counts * np.float32(factor)
        alive = counts[:, 0] >= expire_below
        return History(self.keys[alive], self.slots[alive], counts[alive], self.totals * factor)

    def save(self, folder: Path) -> None:
        np.savez(folder / COUNTS, **vars(self))

    @classmethod
    def load(cls, folder: Path) -> "History":
        with np.load(folder / COUNTS) as arrays:
            return cls(**arrays)


class Counter:
    def __init__(self, slots: Array, history: History | None = None) -> None:
        self.slots, self.history = slots, history
        self.table = np.zeros((1, 2), np.uint64)  # the payload is the slot
        self.counts = np.zeros((1, FOLDS, 2), np.uint32)  # by place: shown, clicked
        self.totals = history.totals.copy() if history else np.zeros(2)
        self._size = 0
        if history:
            self._reserve(len(history.keys))
            self.table[insert(self.table, history.keys), 1] = history.slots
            self._size = len(history.keys)

    def add(self, cells: Cells, labels: Array, folds: Array) -> None:
        self.totals += len(labels), labels.sum()
        list_columns = self.slots[self.slots[:, KIND] == LIST, COLUMN]
        for start in range(0, len(labels), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            words = cells.words[rows]
            offsets = words[:, list_columns]
            self._reserve(len(words) * len(self.slots) + int(cells.heap[offsets[offsets != MISSING]].sum()))
            self._size += _count(words, cells.heap, labels[rows], folds[rows], self.slots, self.table, self.counts)

    def _reserve(self, more: int) -> None:
        if self._size + more < _MAX_LOAD * len(self.table):
            return
        used, capacity = np.flatnonzero(self.table[:, 0]), int(2.5 * (self._size + more)) + 1
        table, counts = np.zeros((capacity, 2), np.uint64), np.zeros((capacity, FOLDS, 2), np.uint32)
        places = insert(table, self.table[used, 0])
        table[places, 1], counts[places] = self.table[used, 1], self.counts[used]
        self.table, self.counts = table, counts


@inlined
def _count_key(key: int, slot: int, label: int, fold: int, table: Array, counts: Array) -> bool:
    """True if the key is new."""
    if key == 0:
        return False
    place = find(table, key)
    new: bool = table[place, 0] == 0
    table[place, 0], table[place, 1] = key, slot
    counts[place, fold, 0] += 1
    counts[place, fold, 1] += label
    return new


@kernel
def _count(words: Array, heap: Array, labels: Array, folds: Array, slots: Array, table: Array, counts: Array) -> int:
    added = 0
    for slot in range(len(slots)):
        column = slots[slot, COLUMN]
        for row in range(len(words)):
            cell = words[row, column]
            if slots[slot, KIND] != LIST:
                ahead = slot_key(words[min(row + 16, len(words) - 1), column], slot, slots)
                expect(table, ahead)
                expect_beside(table, ahead, counts)
                added += _count_key(slot_key(cell, slot, slots), slot, labels[row], folds[row], table, counts)
            elif cell != MISSING:
                for member in range(as_int(heap[cell])):
                    key = slot_key(heap[as_int(cell) + 1 + 2 * member], slot, slots)
                    added += _count_key(key, slot, labels[row], folds[row], table, counts)
    return added
