"""Rows from all over a log, from early to late. The gate judges a log by these."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from clickrate.kernels.compiling import Array
from clickrate.schema import Schema
from clickrate.training.data.parsed_log import ParsedLog
from clickrate.training.data.split import HELD_OUT, LEFT_OUT, Split, uniform
from clickrate.values.cells import Cells, compacted
from clickrate.values.reports import Outcomes

# The log in order of time, cut into stretches: finer at its end, where clicks are late.
STRETCH_EDGES = np.array([*np.arange(40) / 40, 0.99, 0.9975, 1])
LAST_TENTH = 36  # the stretch that it starts with
_ROWS_A_CLASS, _CELLS_A_CLASS = 30_000, 2_000_000
_SAMPLE_DRAW, _ORDER_DRAW, _EVEN_DRAW = -2, -3, -4  # those of the split are not negative


@dataclass(frozen=True)
class LogSample:
    """Clicks are drawn more often than other rows, so that a log with rare clicks still shows them."""

    rows: Array  # their numbers in the log
    cells: Cells
    labels: Array
    weights: Array  # how many real impressions each row stands for
    evenly_drawn: Array  # whether the row is also in a sample that favours neither class
    held_out: Array
    fifths: Array
    stretches: Array  # by time, or else by the order of the files
    seconds: Array | None  # None where the rows have no time, or all the same
    in_file_order: bool  # which then stands in for time, unless the file is sorted by its label
    log_rows: int  # of a report, its impressions

    def by_stretch(self, values: Array | float) -> Array:
        return np.bincount(self.stretches, self.weights * values, len(STRETCH_EDGES) - 1)

    def field_rows(self, latest: bool) -> Array:
        return np.flatnonzero(self.evenly_drawn & (self.stretches >= LAST_TENTH * latest))


def draw_sample(parsed: ParsedLog, split: Split, schema: Schema, logged_negatives: float) -> LogSample:
    counts, changes = np.zeros(2), 0
    for rows in _rows_in_use(parsed, split):
        labels = parsed.labels[rows]
        counts += parsed.class_weights(rows) if parsed.is_report else np.bincount(labels, minlength=2)
        changes += int(np.count_nonzero(np.diff(labels)))
    chances = np.minimum(min(_ROWS_A_CLASS, _CELLS_A_CLASS // len(schema.fields)) / counts, 1)
    drawn = [_draw(parsed, rows, chances) for rows in _rows_in_use(parsed, split)]
    rows, labels = map(np.concatenate, zip(*drawn, strict=True))
    if parsed.is_report:  # each impression has its own luck
        identities = np.arange(len(rows))
        evenly_drawn = uniform(identities, _EVEN_DRAW) * chances[labels] < chances.min()
    else:
        identities, evenly_drawn = rows, uniform(rows, _SAMPLE_DRAW) < chances.min()

    seconds = None if split.time_column is None else parsed.cells.words[rows, split.time_column].view(np.float64)
    if seconds is not None and not (seconds > np.nanmin(seconds, initial=np.inf)).any():
        seconds = None
    mixed = changes >= 0.4 * counts.prod() / counts.sum()  # a fifth of what chance gives
    in_file_order = seconds is None and mixed and not parsed.is_report  # a report is in the order of its keys
    if not in_file_order:
        times = np.zeros(len(rows)) if seconds is None else np.nan_to_num(seconds, nan=-np.inf)
        order = np.lexsort([uniform(identities, _ORDER_DRAW), times])
        rows, labels, evenly_drawn = rows[order], labels[order], evenly_drawn[order]
        seconds = None if seconds is None else seconds[order]
    stands_for = 1 / chances[labels]
    return LogSample(
        rows=rows,
        cells=compacted(schema.fields, parsed.cells.take(rows)),
        labels=labels,
        weights=stands_for if parsed.is_report else parsed.impressions(rows, logged_negatives) * stands_for,
        evenly_drawn=evenly_drawn,
        held_out=split.roles[rows] == HELD_OUT,
        fifths=split.fifths[rows],
        stretches=STRETCH_EDGES.searchsorted((np.cumsum(stands_for) - stands_for / 2) / stands_for.sum()) - 1,
        seconds=seconds,
        in_file_order=bool(in_file_order),
        log_rows=int(counts.sum()),
    )


def _rows_in_use(parsed: ParsedLog, split: Split) -> Iterator[Array]:
    return (chunk.start + np.flatnonzero(split.roles[chunk] != LEFT_OUT) for chunk in parsed.chunks())


def _draw(parsed: ParsedLog, rows: Array, chances: Array) -> tuple[Array, Array]:
    """(rows, labels). From a report it draws impressions, so a row may come many times, and with either label."""
    if not parsed.is_report:
        rows = rows[uniform(rows, _SAMPLE_DRAW) < chances[parsed.labels[rows]]]
        return rows, parsed.labels[rows]
    places, labels, counts = Outcomes.of(parsed.clicks[rows], parsed.weights[rows])
    times = (counts * chances[labels] + uniform(2 * rows[places] + labels, _SAMPLE_DRAW)).astype(np.int64)
    return rows[places].repeat(times), labels.repeat(times)
