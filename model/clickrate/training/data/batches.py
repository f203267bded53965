"""Shuffled, masked, encoded batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from clickrate.encoding.encoder import Encoded
from clickrate.encoding.fitting import FittedVocabulary
from clickrate.field_kinds import LIST_CELL, NUMBER_CELL
from clickrate.kernels.compiling import Array
from clickrate.schema import Schema
from clickrate.training.data.exposure import Exposure
from clickrate.training.data.parsed_log import LIST_WORDS, ParsedLog
from clickrate.training.data.split import TRAIN, Split
from clickrate.values.cells import MASKED, MISSING, Cells

# A window is thousands of blocks from all over the log, shuffled row by row. A block is one read from the disk,
# and a window fits the page cache, whatever the size of the log.
_BLOCK_ROWS, _WINDOW_BLOCKS = 256, 4096
_MASKED_SHARE = 0.01
# Times the variance of a label, so as not to drown rare clicks. Any more, and a small network learns little else.
_HEIGHT_WEIGHT, _MOST_HEIGHT_WEIGHT = 6, 0.4


class Batch(NamedTuple):
    encoded: Encoded
    labels: Array  # float32. Of a report, click rates: their loss is the mean of that of the impressions
    weights: Array
    slots: Array | None  # (3, B) float32: each row's factor, its height, and how much guessing that height counts


def shuffled_rows(split: Split, seed: int) -> Iterator[Array]:
    """Training rows, epoch after epoch."""
    total = len(split.roles)
    for epoch in count():
        rng = np.random.default_rng([seed, epoch])
        blocks = rng.permutation(-(-total // _BLOCK_ROWS))
        for window in np.array_split(blocks, -(-len(blocks) // _WINDOW_BLOCKS)):
            rows = (np.sort(window)[:, None] * _BLOCK_ROWS + np.arange(_BLOCK_ROWS)).ravel()
            rows = rows[rows < total]
            yield rng.permutation(split.visited(rows[(split.roles[rows] == TRAIN) & split.kept[rows]]))


def in_batches(runs: Iterable[Array], size: int) -> Iterator[Array]:
    """All of one size, so that no batch is a lone row, and every process gets an equal share."""
    left = np.empty(0, np.int64)
    for run in runs:
        rows = np.concatenate([left, run])
        whole = len(rows) - len(rows) % size
        yield from rows[:whole].reshape(-1, size)
        left = rows[whole:]


@dataclass(frozen=True)
class BatchMaker:
    parsed: ParsedLog
    split: Split
    schema: Schema
    fitted: FittedVocabulary
    exposure: Exposure
    height_gain: float = 1.0

    def encode(self, cells: Cells, rows: Array) -> Encoded:
        """With click rates that leave out each row's own fifth, and so its own label."""
        return self.fitted.by_fifth.encode(cells, None, self.split.fifths[rows])

    def __call__(self, rows: Array, rng: np.random.Generator) -> Batch:
        cells = self.parsed.cells.take(rows)
        slots = None if self.exposure.column is None else self._slots(cells, rows)
        self._mask(cells.words, rng)
        labels, weights = self.parsed.clicks[rows], self.parsed.weights[rows]
        if self.split.visits:
            labels, weights = labels / weights, (weights / self.split.visits(rows)).astype(np.float32)
        weights = weights / np.float32(self.split.mean_weight)
        return Batch(self.encode(cells, rows), labels.astype(np.float32), weights, slots)

    def _slots(self, cells: Cells, rows: Array) -> Array:
        heights, shares = self.exposure.heights_of(cells), self.split.class_weights / self.split.class_weights.sum()
        chosen = ~np.isnan(heights) & (True if self.parsed.shuffled is None else self.parsed.shuffled[rows] == 0)
        weight = self.height_gain * min(_HEIGHT_WEIGHT * shares.prod(), _MOST_HEIGHT_WEIGHT)
        return np.stack([self.exposure.factors(cells), np.nan_to_num(heights), weight * chosen]).astype(np.float32)

    def _mask(self, words: Array, rng: np.random.Generator) -> None:
        """Teach every field's missing and unseen rows, also where the log has no such value."""
        kinds = np.array([field.traits.cell for field in self.schema.fields])
        words.flat[rng.integers(words.size, size=rng.binomial(words.size, _MASKED_SHARE / 2))] = MISSING
        cells = rng.integers(words.size, size=rng.binomial(words.size, _MASKED_SHARE))
        columns, chosen = cells % len(kinds), words.flat[cells]
        # The next float up is in the same bucket, but is no whole number, so it has no row of its own.
        nudged = np.where(np.isfinite(chosen.view(np.float64)), chosen | np.uint64(1), chosen)
        masked_lists = (1 + LIST_WORDS * columns).astype(np.uint64)
        is_vector = np.array([field.holds_vector for field in self.schema.fields])  # it is never unseen
        words.flat[cells] = np.select(
            [is_vector[columns], kinds[columns] == NUMBER_CELL, kinds[columns] == LIST_CELL],
            [chosen, nudged, masked_lists],
            MASKED,
        )
