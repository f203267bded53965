"""Combinations of two or three slots, such as an address and a phone model, that have a click rate of their own.

A combination's value is a cell made from those of its parts. It is counted and looked up as a category is, in a table
numbered after the slots'. It has no embedding: its frequency and click rate go straight into the first layer.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import uint64

from clickrate.encoding.lookup import COLUMN, COMPONENTS, KIND, TABLE, VARIANT_BITS, slot_key
from clickrate.encoding.vocabulary import fitted_payload, prefetch_key, unpacked
from clickrate.field_kinds import CATEGORY_SLOT
from clickrate.kernels.compiling import Array, as_int, inlined, kernel
from clickrate.kernels.hashing import mix
from clickrate.schema import Schema
from clickrate.values.cells import MISSING

MOST_PARTS = 3
MOST_VALUES = 2**22  # of all combinations together
_BLOCK_ROWS = 64


class Combinations(NamedTuple):
    parts: Array  # (C, 1 + MOST_PARTS, 9): the combination as a row of `slots`, then its parts'. Column -1 is no part

    @classmethod
    def of(cls, slots: Array, chosen: Sequence[Sequence[int]]) -> "Combinations":
        parts = np.zeros((len(chosen), 1 + MOST_PARTS, slots.shape[1]), np.int64)
        parts[:, :, COLUMN], parts[:, 0, KIND] = -1, CATEGORY_SLOT
        parts[:, 0, TABLE] = len(slots) + np.arange(len(chosen))
        for combination, members in zip(parts, chosen, strict=True):
            combination[1 : 1 + len(members)] = slots[list(members)]
        return cls(parts)

    @property
    def width(self) -> int:
        """How many inputs they give the first layer."""
        return 2 * len(self.parts)

    @property
    def columns(self) -> Array:
        """The fields that they read."""
        columns: Array = np.unique(self.parts[:, :, COLUMN])[1:]
        return columns

    def names(self, schema: Schema) -> list[str]:
        def name(column: int, kind: int) -> str:
            field = schema.fields[column]
            return field.name + next((suffix for suffix, own in field.slot_kinds.items() if own == kind), "")

        return [
            " x ".join(name(column, kind) for column, kind in parts if column >= 0)
            for parts in self.parts[:, :, [COLUMN, KIND]].tolist()
        ]

    def cells(self, words: Array) -> Array:
        """(C, B)"""
        cells = np.empty((len(self.parts), len(words)), uint64)
        _combine_all(words, self.parts, cells)
        return cells

    def look_up(self, words: Array, vocabulary: Array, fifths: Array) -> Array:
        """(B, 2 C) float32: the frequency and the click rate of each combination's value; 0 for an unseen one."""
        values = np.empty((len(words), 2 * len(self.parts)), np.float32)
        _look_up(words, self.parts, vocabulary, fifths, np.empty(_BLOCK_ROWS, uint64), values)
        return values


NO_COMBINATIONS = Combinations(np.zeros((0, 1 + MOST_PARTS, COMPONENTS + 1), np.int64))


@inlined
def _combine(words: Array, parts: Array, cells: Array) -> None:
    """Missing is a value like any other. All fractions are one value, and so are all spellings of an id."""
    for row in range(len(cells)):
        cells[row] = 0
    for part in range(1, len(parts)):
        if parts[part, COLUMN] >= 0:
            column, spelling = uint64(parts[part, COLUMN]), uint64(parts[part, VARIANT_BITS] + 1)
            for row in range(len(cells)):
                cell = words[row, column]
                value = uint64(1) if cell == MISSING else slot_key(cell, part, parts) >> spelling
                cells[row] = mix(cells[row] + value)


@kernel
def _combine_all(words: Array, parts: Array, cells: Array) -> None:
    for combination in range(len(parts)):
        _combine(words, parts[combination], cells[combination])


@kernel
def _look_up(words: Array, parts: Array, vocabulary: Array, fifths: Array, scratch: Array, values: Array) -> None:
    for start in range(0, len(words), _BLOCK_ROWS):
        keys = scratch[: len(words) - start]
        for combination in range(len(parts)):
            own = parts[combination]
            _combine(words[start:], own, keys)
            for index in range(len(keys)):
                keys[index] = slot_key(keys[index], 0, own)
                prefetch_key(vocabulary, keys[index])
            for index in range(len(keys)):
                fifth = as_int(fifths[start + index]) if len(fifths) else 0
                _, rate, frequency = unpacked(fitted_payload(vocabulary, keys[index], uint64(1), fifth))
                values[start + index, 2 * combination], values[start + index, 2 * combination + 1] = frequency, rate
