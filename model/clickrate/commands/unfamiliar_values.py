"""Say when a field is far more often unseen or missing than in validation: its scores are then quietly worse."""

import logging
from bisect import bisect_left

import numpy as np

from clickrate.encoding.lookup import MISSING_TALLY, UNSEEN_TALLY
from clickrate.errors import quoted
from clickrate.kernels.compiling import Array
from clickrate.logs.log import Batch
from clickrate.scoring.scorer import Scorer
from clickrate.values.cells import Cells

log = logging.getLogger(__name__)
_ROWS_A_BATCH = 2048  # a tally of every row would take the scorer's threads away
_FEWEST_ROWS = 5
_MORE, _ODDS_RATIO = 0.1, 5


class UnfamiliarValues:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer, schema, training = scorer, scorer.schema, scorer.manifest.training
        self._fields = [field for field in schema.fields for _ in field.slots]
        self._tally, self._rows, self._tried = scorer.encoder.new_tally(), 0, 0
        self._usual = np.ones_like(self._tally)  # nothing is far above 1
        for slot, (name, field) in enumerate(zip(schema.slots, self._fields, strict=True)):
            if name == field.slots[0]:
                self._usual[slot, MISSING_TALLY] = training.missing_rates[name]
                if not field.holds_time:  # another weekday is no fault
                    self._usual[slot, UNSEEN_TALLY] = training.unseen_rates[name]
        self._examples: dict[tuple[int, int], str] = {}

    def add(self, batch: Batch, cells: Cells) -> None:
        rows = np.sort(np.random.default_rng(0).permutation(len(batch))[:_ROWS_A_BATCH])
        tally = self._count(cells, rows)
        self._tally += tally * len(batch) / len(rows)
        self._rows, self._tried = self._rows + len(batch), self._tried + len(rows)
        for slot, kind in np.argwhere(_is_far(tally / len(rows), self._usual)).tolist():
            if (slot, kind) not in self._examples:
                row = self._first(cells, rows, slot, kind)
                value = f"{quoted(batch.as_written[self._fields[slot].name][row].as_py())} " * (kind == UNSEEN_TALLY)
                self._examples[slot, kind] = f"{value}at {batch.place(row)}"

    def warn(self) -> None:
        for (slot, kind), example in sorted(self._examples.items()):
            share, usual = self._tally[slot, kind] / self._rows, self._usual[slot, kind]
            chance = 3 * np.sqrt(usual * (1 - usual) / self._tried)
            if share * self._tried >= _FEWEST_ROWS and _is_far(share - chance, usual):
                name, how = self._fields[slot].name, "unseen" if kind == UNSEEN_TALLY else "missing"
                rates = f"{share:.0%} of these rows, and was in {usual:.0%} of the validation rows"
                log.warning("%s is %s in %s; for example %s", name, how, rates, example)

    def _count(self, cells: Cells, rows: Array) -> Array:
        self._scorer.encoder.encode(cells.take(rows), tally := self._scorer.encoder.new_tally())
        return tally

    def _first(self, cells: Cells, rows: Array, slot: int, kind: int) -> int:
        def found_by(last: int) -> bool:
            return bool(self._count(cells, rows[: last + 1])[slot, kind] > 0)

        return int(rows[bisect_left(range(len(rows) - 1), True, key=found_by)])


def _is_far(share: Array, usual: Array) -> Array:
    far: Array = (share > usual + _MORE) & (share * (1 - usual) > _ODDS_RATIO * usual * (1 - share))
    return far
