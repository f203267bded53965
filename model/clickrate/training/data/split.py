"""Which rows are learned from, held out, or dropped by down-sampling."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from clickrate.discovery.event_time import likeness_to_event_time
from clickrate.encoding.counting import FIFTHS
from clickrate.errors import DataError
from clickrate.kernels.compiling import Array, kernel
from clickrate.kernels.hashing import salted
from clickrate.options import Options
from clickrate.schema import Schema
from clickrate.training.data.copies import Twins
from clickrate.training.data.learned_rows import contains
from clickrate.training.data.parsed_log import ParsedLog
from clickrate.training.data.scratch import ScratchArray
from clickrate.training.data.visits import Visits

TRAIN, HELD_OUT, LEFT_OUT = range(3)
MAX_HELD_OUT = 1_000_000
MIN_ROWS = 10
FROM_VALID = "from --valid"
_SAMPLE_ROWS = 1_000_000
_HOLD_OUT_DRAW, _FIFTH_DRAW, _KEEP_DRAW = range(3)


class TooFewRowsError(DataError):
    """More of the same log may do."""


@dataclass(frozen=True)
class Split:
    roles: Array  # by row
    fifths: Array
    kept: Array  # False for a negative that down-sampling dropped; it is still counted and validated on
    held_out: Array  # row numbers
    training_rows: int  # kept ones
    epoch_rows: int  # the same, but that a report's large rows come several times
    distinct_rows: float  # of those, with copies counted once. Of a report, its impressions
    class_weights: Array  # (2,) the summed weights of unclicked and clicked training rows, kept or not
    mean_weight: float
    described: str
    time_column: int | None  # the field that says when a row happened
    visits: Visits | None  # of a report

    def visited(self, rows: Array) -> Array:
        """Each as often as an epoch learns from it."""
        return rows.repeat(self.visits(rows)) if self.visits else rows

    def rows_of(self, role: int, parsed: ParsedLog) -> Iterator[Array]:
        return (chunk.start + np.flatnonzero(self.roles[chunk] == role) for chunk in parsed.chunks())


@kernel
def _draw(rows: Array, salt: int, out: Array) -> None:
    for index in range(len(rows)):
        out[index] = (salted(salted(rows[index], 0), salt) >> np.uint64(11)) / 2.0**53


def uniform(rows: Array, salt: int) -> Array:
    """A number in [0, 1) for each row, the same whenever it is asked for."""
    out = np.empty(len(rows))
    _draw(rows.astype(np.uint64, copy=False), salt, out)
    return out


def event_time_column(parsed: ParsedLog, schema: Schema) -> int | None:
    sample, from_tables = parsed.spread(_SAMPLE_ROWS), schema.filled_columns
    times = {
        column: parsed.cells.words[sample, column].view(np.float64)
        for column, field in enumerate(schema.fields)
        if field.holds_time and column not in from_tables
    }
    usable = [column for column, seconds in times.items() if np.isnan(seconds).mean() < 0.5]
    return max(usable, key=lambda column: likeness_to_event_time(times[column]), default=None)


class _Holdout:
    """The latest rows where there is a timestamp, else a random share of each class."""

    def __init__(self, parsed: ParsedLog, twins: Twins, column: int | None, options: Options) -> None:
        self.parsed, self.twins, self.column, self.seed = parsed, twins, column, options.seed
        sample, share = parsed.spread(_SAMPLE_ROWS), min(options.holdout, MAX_HELD_OUT / len(parsed.labels))
        keys, labels = self._keys(sample), parsed.labels[sample]
        groups = [keys, keys] if self.column is not None else [keys[labels == label] for label in (0, 1)]
        self.thresholds = np.array([_threshold(group, share) for group in groups])

    def _keys(self, rows: Array) -> Array:
        jitter = uniform(self.twins.identities(rows, self.parsed), 3 * self.seed + _HOLD_OUT_DRAW)
        if self.column is None:
            return jitter
        seconds: Array = np.nan_to_num(self.parsed.cells.words[rows, self.column].view(np.float64), nan=-np.inf)
        return seconds + jitter

    def __call__(self, rows: Array) -> Array:
        held: Array = self._keys(rows) >= self.thresholds[self.parsed.labels[rows]]
        return held


def _threshold(keys: Array, share: float) -> float:
    count = min(max(round(share * len(keys)), 1), len(keys) - 1)
    return float(np.partition(keys, -count)[-count]) if count > 0 else np.inf


def _leave_out_rows_that_training_has(parsed: ParsedLog) -> None:
    """Of those from --valid."""
    given = slice(parsed.ends[0], None)
    ranked, chunks = np.sort(parsed.hashes[given]), (parsed.hashes[chunk] for chunk in parsed.chunks(parsed.ends[0]))
    shared = np.unique(np.concatenate([hashes[contains(ranked, hashes)] for hashes in chunks]))
    parsed.weights[given][contains(shared, parsed.hashes[given])] = 0


def split_rows(parsed: ParsedLog, schema: Schema, options: Options, twins: Twins) -> Split:
    if parsed.ends[0] < MIN_ROWS:
        raise TooFewRowsError(f"training needs at least {MIN_ROWS} rows, and the log has {parsed.ends[0]}")
    if not parsed.weights[: parsed.ends[0]].any():
        raise DataError("every training row has a weight of zero, or no impressions")
    time_column = event_time_column(parsed, schema)
    holdout = _Holdout(parsed, twins, time_column, options) if len(parsed.ends) == 1 else None
    if twins.copied and not twins.repetitive and not holdout:
        _leave_out_rows_that_training_has(parsed)
    held_out, training_rows, kept_weight, class_weights = [], 0, 0.0, np.zeros(2)
    visits, epoch_rows = Visits.of(parsed) if parsed.is_report else None, 0
    with closing(ScratchArray(options.scratch, np.uint8, 3)) as marks:
        for chunk in parsed.chunks():
            rows, labels, weights = np.arange(chunk.start, chunk.stop), parsed.labels[chunk], parsed.weights[chunk]
            held = holdout(rows) if holdout else rows >= parsed.ends[0]
            roles = np.where(weights > 0, np.where(held, HELD_OUT, TRAIN), LEFT_OUT)
            kept = (labels == 1) | (uniform(rows, 3 * options.seed + _KEEP_DRAW) < options.keep_negatives)
            fifths = uniform(twins.identities(rows, parsed), 3 * options.seed + _FIFTH_DRAW) * FIFTHS
            marks.append(np.stack([roles, fifths, kept], 1))
            training = roles == TRAIN
            held_out.append(rows[roles == HELD_OUT])
            training_rows += int((training & kept).sum())
            epoch_rows += int(visits(rows[training]).sum() if visits else (training & kept).sum())
            kept_weight += float(weights[training & kept].sum(dtype=np.float64))
            class_weights += parsed.class_weights(rows[training])
        all_roles, fifths, all_kept = marks.mapped().T

    if not class_weights.all():
        lacking = "clicked" if class_weights[0] else "unclicked"
        whole = not parsed.class_weights(np.arange(parsed.ends[0])).all()
        where = "the log has" if whole else "the rows left for training have"
        raise TooFewRowsError(f"{schema.label}: {where} a single class, with no {lacking} row; a model needs both")
    if not any(map(len, held_out)):
        raise TooFewRowsError("no validation row is left: each has a weight of 0, or is among the training rows too")
    described = "a random share" if time_column is None else f"the latest by {schema.fields[time_column].name}"
    mean_weight = kept_weight / epoch_rows
    return Split(
        all_roles,
        fifths,
        all_kept.view(bool),
        np.concatenate(held_out),
        training_rows,
        epoch_rows,
        (kept_weight if visits else training_rows) / twins.times,
        class_weights,
        mean_weight,
        described if holdout else FROM_VALID,
        time_column,
        visits,
    )
