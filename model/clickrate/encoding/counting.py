"""How often each value was shown and clicked, by fifth. Memory follows the vocabulary, not the rows."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy import uint64

from clickrate.encoding.lookup import COLUMN, KIND, TABLE, prefetched_keys, slot_key
from clickrate.encoding.vocabulary import empty_vocabulary, find, insert
from clickrate.field_kinds import LIST_SLOT, VECTOR_SLOT
from clickrate.kernels.compiling import Array, Word, as_int, inlined, kernel, prefetch, prefetch_run
from clickrate.values.cells import MISSING, Cells
from clickrate.version_files import COUNTS

FIFTHS = 5
_ROWS_AT_ONCE = 2048
_BLOCK_ROWS = 128  # their cells stay in the cache while each field goes through them


@dataclass(frozen=True)
class ValueCounts:
    """What a version keeps of its counts, so that training can continue from it. One entry a value."""

    keys: Array
    tables: Array
    # (values, 2) float32: shown and clicked, in the field that owns the table. A lower slot is only part of a showing.
    counts: Array
    borrowed: Array  # float32: the other part, and showings in other fields. They earn a row, but move no click rate
    totals: Array  # (2,) shown and clicked, of all rows

    @cached_property
    def uses(self) -> Array:
        uses: Array = self.counts[:, 0] + self.borrowed
        return uses

    def take(self, values: Array) -> "ValueCounts":
        return ValueCounts(
            self.keys[values], self.tables[values], self.counts.take(values, 0), self.borrowed[values], self.totals
        )

    def joined(self, others: "ValueCounts") -> "ValueCounts":
        """With other values, and with its own totals."""
        arrays = ("keys", "tables", "counts", "borrowed")
        return replace(self, **{name: np.concatenate([getattr(self, name), getattr(others, name)]) for name in arrays})

    def decayed(self, factor: float, expire_below: float) -> "ValueCounts":
        scale = np.float32(factor)
        older = ValueCounts(self.keys, self.tables, self.counts * scale, self.borrowed * scale, self.totals * factor)
        return older.take(np.flatnonzero(older.uses >= expire_below))

    def save(self, folder: Path) -> None:
        np.savez(folder / COUNTS, **{each.name: getattr(self, each.name) for each in fields(self)})

    @classmethod
    def load(cls, folder: Path) -> "ValueCounts":
        with np.load(folder / COUNTS) as saved:
            arrays = dict(saved)
        if "slots" in arrays:  # format 1
            arrays |= {"tables": arrays.pop("slots"), "borrowed": np.zeros(len(arrays["keys"]), np.float32)}
        return cls(**arrays)


class Counter:
    """Values are numbered as they appear, so the frequent ones lie together, and are found at the first probe."""

    def __init__(self, slots: Array, earlier: ValueCounts | None = None, wide: bool = False) -> None:
        self.slots = slots
        self._earlier = earlier or ValueCounts(
            np.empty(0, uint64),
            np.empty(0, np.int32),
            np.empty((0, 2), np.float32),
            np.empty(0, np.float32),
            np.zeros(2),
        )
        self._totals, self._size = self._earlier.totals.copy(), len(self._earlier.keys)
        self._keys, self._tables = self._earlier.keys, self._earlier.tables
        # By value: shown, clicked. Wide ones hold parts of a showing, and a report's impressions, which may pass 2**32.
        self.counts = np.zeros((self._size, FIFTHS, 2), np.float64 if wide else np.uint32)
        self._borrowed = self._earlier.borrowed.astype(np.float64)
        self._numbers = empty_vocabulary(1)  # the payload is the value's number

    def add(
        self,
        cells: Cells,
        rows: Array,
        clicks: Array,
        fifths: Array,
        shown: Array | None = None,
        exposures: Array | None = None,
    ) -> None:
        """Count these rows of the cells, which have these clicks and fifths.

        Only a report's are `shown` many times. `exposures` are what those showings are worth, given their slot.
        """
        shown = np.ones(len(rows), np.uint8) if shown is None else shown
        exposures = shown if exposures is None else exposures
        self._totals += exposures.sum(), clicks.sum()
        list_columns, scratch = self.slots[self.slots[:, KIND] == LIST_SLOT, COLUMN], np.empty(2 * _BLOCK_ROWS, uint64)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            offsets = cells.words[rows[part, None], list_columns]
            self._reserve(len(offsets) * len(self.slots) + int(cells.heap[offsets[offsets != MISSING]].sum()))
            self._size = _count(
                *cells, rows[part], shown[part], exposures[part], clicks[part], fifths[part], self.slots, scratch,
                self._numbers, self._size, self._keys, self._tables, self.counts, self._borrowed,
            )  # fmt: skip

    def value_counts(self) -> ValueCounts:
        """Of every value, over all fifths, with the earlier counts."""
        counts = np.zeros((self._size, 2), np.float32)
        counts[: len(self._earlier.keys)] = self._earlier.counts
        _add_fifths(self.counts, counts)
        keys, tables, borrowed = (array[: self._size] for array in (self._keys, self._tables, self._borrowed))
        totals = np.array([self._totals.max(), self._totals[1]])  # by luck, low slots may get more clicks than looks
        return ValueCounts(keys, tables, counts, borrowed.astype(np.float32), totals)

    def _reserve(self, more: int) -> None:
        if self._size + more <= len(self._keys):
            return
        room = 2 * (self._size + more)
        self._keys, self._tables, self.counts, self._borrowed = (
            _extended(array[: self._size], room) for array in (self._keys, self._tables, self.counts, self._borrowed)
        )
        self._numbers = empty_vocabulary(3 * room // 2)
        self._numbers[insert(self._numbers, self._keys[: self._size]), 1] = np.arange(self._size)


def _extended(array: Array, length: int) -> Array:
    longer = np.zeros((length, *array.shape[1:]), array.dtype)  # pages cost nothing until they are written
    longer[: len(array)] = array
    return longer


@kernel
def _add_fifths(by_fifth: Array, counts: Array) -> None:
    for value in range(len(counts)):
        for fifth in range(FIFTHS):
            counts[value, 0] += by_fifth[value, fifth, 0]
            counts[value, 1] += by_fifth[value, fifth, 1]


@inlined
def _number(key: Word, table: int, numbers: Array, size: int, keys: Array, tables: Array) -> tuple[Word, int]:
    """(the key's number, how many values there are now)"""
    place = uint64(find(numbers, key))
    if numbers[place, 0] != 0:
        return numbers[place, 1], size
    numbers[place, 0], numbers[place, 1], keys[size], tables[size] = key, size, key, table
    return uint64(size), size + 1


@inlined
def _add(counts: Array, borrowed: Array, owns: bool, value: Word, outcomes: tuple[Array, ...], index: int) -> None:
    shown, exposure, clicks, fifth = outcomes[0][index], outcomes[1][index], outcomes[2][index], outcomes[3][index]
    if owns:
        counts[value, fifth, 0] += exposure
        counts[value, fifth, 1] += clicks
        if exposure != shown:
            borrowed[value] += shown - exposure
    else:
        borrowed[value] += shown


@kernel
def _count(
    words: Array, heap: Array, rows: Array, shown: Array, exposures: Array, clicks: Array, fifths: Array, slots: Array,
    scratch: Array, numbers: Array, size: int, keys: Array, tables: Array, counts: Array, borrowed: Array,
) -> int:  # fmt: skip
    """Three passes over a field's block, each of which prefetches what the next will read. Gives the new size."""
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        outcomes = shown[start:], exposures[start:], clicks[start:], fifths[start:]
        cells = scratch[_BLOCK_ROWS:][: len(block)]
        for slot in range(len(slots)):
            column, table = uint64(slots[slot, COLUMN]), slots[slot, TABLE]
            owns = table == slot
            for ahead in range(start + _BLOCK_ROWS + slot, min(start + 2 * _BLOCK_ROWS, len(rows)), len(slots)):
                prefetch_run(words, rows[ahead] * words.shape[1], words.shape[1])
            if slots[slot, KIND] == VECTOR_SLOT:
                continue
            if slots[slot, KIND] == LIST_SLOT:
                for index in range(len(block)):
                    cell = words[block[index], column]
                    for member in range(0 if cell == MISSING else as_int(heap[cell])):
                        key = slot_key(heap[as_int(cell) + 1 + 2 * member], slot, slots)
                        if key != 0:
                            value, size = _number(key, table, numbers, size, keys, tables)
                            _add(counts, borrowed, owns, value, outcomes, index)
                continue
            for index in range(len(block)):
                cells[index] = words[uint64(block[index]), column]
            prefetched_keys(cells, slot, slots, numbers, scratch)
            for index in range(len(block)):
                if scratch[index] != 0:
                    value, size = _number(scratch[index], table, numbers, size, keys, tables)
                    prefetch(counts, 2 * (FIFTHS * as_int(value) + fifths[start + index]))
                    scratch[index] = value + uint64(1)
            for index in range(len(block)):
                if scratch[index] != 0:
                    value = scratch[index] - uint64(1)
                    _add(counts, borrowed, owns, value, outcomes, index)
    return size
