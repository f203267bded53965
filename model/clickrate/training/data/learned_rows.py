"""Which rows a version learned from, as hashes of their fields, so that it is never judged on one of them."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np

from clickrate.kernels.compiling import Array, as_int, kernel
from clickrate.kernels.hashing import mix, salted
from clickrate.schema import Schema
from clickrate.values.cells import MISSING, Cells
from clickrate.version_files import LEARNED_ROWS

_MAX_HASHES = 2_000_000
_DROPPED_BITS, _HALF_OF_DROPPED = np.uint64(29), np.uint64(2**28)  # of a fraction: a copy of a file may hold float32s


@kernel
def _hash_rows(words: Array, heap: Array, salts: Array, is_list: Array, is_rounded: Array, hashes: Array) -> None:
    numbers = words.view(np.float64)
    for row in range(len(words)):
        for column in range(len(salts)):
            cell = words[row, column]
            if is_list[column] and cell != MISSING:
                start, cell = as_int(cell), np.uint64(0)
                for at in range(start + 1, start + 1 + 2 * as_int(heap[start])):
                    cell = mix(cell ^ heap[at])
            elif is_rounded[column] and numbers[row, column] != np.floor(numbers[row, column]):
                cell = (cell + _HALF_OF_DROPPED) >> _DROPPED_BITS
            hashes[row] += salted(cell, salts[column])


def row_hashes(schema: Schema, cells: Cells) -> Array:
    """The label stays out: choosing rows by it would bias what is measured on them."""
    salts = np.array([zlib.crc32(name.encode()) for name in schema.names])
    is_rounded = np.array([each.holds_number and each.readings >= 2 for each in schema.fields])
    hashes = np.zeros(len(cells.words), np.uint64)
    _hash_rows(
        cells.words, cells.heap, salts, np.array([each.holds_list for each in schema.fields]), is_rounded, hashes
    )
    return hashes


@dataclass(frozen=True)
class LearnedRows:
    """Of a long log it keeps a sample: the hashes up to `limit`."""

    learned: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # sorted
    limit: Array = field(default_factory=lambda: np.array(2**64 - 1, np.uint64))
    # Where most rows have twins, a hash names a kind of row and not a row, and no one label can be memorised.
    repetitive: Array = field(default_factory=lambda: np.array(False))
    # Held-out rows that were learned from after measuring, with the logits that they got before that.
    measured: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # sorted
    measured_logits: Array = field(default_factory=lambda: np.empty(0, np.float32))

    @property
    def is_sample(self) -> bool:
        return int(self.limit) < 2**64 - 1

    @property
    def rows(self) -> float:
        """About how many distinct rows it stands for."""
        return len(self.learned) * 2**64 / (int(self.limit) + 1)

    def adding(self, hashes: Iterable[Array], rows: int, repetitive: bool = False) -> "LearnedRows":
        limit = np.minimum(self.limit, hash_limit(rows))
        learned = np.sort(np.concatenate([chunk[chunk <= limit] for chunk in chain([self.learned], hashes)]))
        learned = learned[np.append(True, learned[1:] != learned[:-1])[: len(learned)]][:_MAX_HASHES]
        return LearnedRows(
            learned, np.asarray(learned[-1] if len(learned) == _MAX_HASHES else limit), np.array(repetitive)
        )

    def thinned_to(self, room: int) -> "LearnedRows":
        if len(self.learned) <= room:
            return self
        return replace(self, learned=self.learned[:room], limit=np.asarray(self.learned[room - 1]))

    def after_refit(self, hashes: Array, logits: Array) -> "LearnedRows":
        fair, grown = self.surely_unseen(hashes), self.adding([hashes], len(hashes))
        order = np.argsort(hashes[fair])
        return LearnedRows(grown.learned, grown.limit, self.repetitive, hashes[fair][order], logits[fair][order])

    def has_learned(self, hashes: Array) -> Array:
        seen: Array = contains(self.learned, hashes) & ~self.repetitive
        return seen

    def surely_unseen(self, hashes: Array) -> Array:
        """Rows outside the sample count as unseen only if the sample shows no overlap at all."""
        seen = self.has_learned(hashes)
        unseen: Array = ~seen & ((hashes <= self.limit) | ~seen.any())
        return unseen

    def logits_before_learning(self, hashes: Array) -> Array:
        """NaN for a row that was not measured."""
        logits: Array = np.append(self.measured_logits, np.float32("nan"))[_places(self.measured, hashes)]
        return logits

    def save(self, folder: Path) -> None:
        np.savez(folder / LEARNED_ROWS, **vars(self))

    @classmethod
    def load(cls, folder: Path) -> "LearnedRows":
        with np.load(folder / LEARNED_ROWS) as arrays:
            return cls(**arrays)


def hash_limit(rows: int) -> np.uint64:
    """Of so many rows, those whose hash is at most this make a sample that fits a ledger."""
    return np.uint64((2**64 - 1) * _MAX_HASHES // max(rows, _MAX_HASHES))


def contains(ranked: Array, hashes: Array) -> Array:
    found: Array = _places(ranked, hashes) >= 0
    return found


def _places(ranked: Array, hashes: Array) -> Array:
    """-1 where absent."""
    if not len(ranked):
        return np.full(len(hashes), -1)
    places = ranked.searchsorted(hashes).clip(max=len(ranked) - 1)
    return np.where(ranked[places] == hashes, places, -1)
