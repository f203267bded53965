"""Rows from all over a log, and the profile that a version keeps of them. The gate judges a log by these."""

from dataclasses import dataclass

import numpy as np

from clickrate.encoding.counting import FIFTHS
from clickrate.kernels.compiling import Array
from clickrate.schema import Field, Schema
from clickrate.training.data.parsed_log import ParsedLog
from clickrate.training.data.split import HELD_OUT, LEFT_OUT, Split, uniform
from clickrate.values.cells import MISSING, Cells, compacted
from clickrate.versions.manifest import FieldProfile, LogProfile

# The log in order of time, cut into stretches: finer at its end, where clicks are late.
STRETCH_EDGES = np.array([*np.arange(40) / 40, 0.99, 0.9975, 1])
LAST_TENTH = 36  # the stretch that it starts with
MAGNITUDE_QUANTILES = np.arange(1, 10) / 10
_ENOUGH_NUMBERS = 100
_BUCKETS = 32
_ROWS_A_CLASS, _CELLS_A_CLASS = 30_000, 2_000_000
_SAMPLE_DRAW, _ORDER_DRAW = -2, -3  # those of the split are not negative


@dataclass(frozen=True)
class LogSample:
    """Clicks are drawn more often than other rows, so that a log with rare clicks still shows them."""

    cells: Cells
    labels: Array
    weights: Array  # how many real impressions each row stands for
    evenly_drawn: Array  # whether the row is also in a sample that favours neither class
    held_out: Array
    fifths: Array
    stretches: Array  # by time, or else by the order of the files
    seconds: Array | None  # None where the rows have no time, or all the same

    def by_stretch(self, values: Array | float) -> Array:
        return np.bincount(self.stretches, self.weights * values, len(STRETCH_EDGES) - 1)

    def field_rows(self, latest: bool) -> Array:
        return np.flatnonzero(self.evenly_drawn & (self.stretches >= LAST_TENTH * latest))


def draw_sample(parsed: ParsedLog, split: Split, schema: Schema, logged_negatives: float) -> LogSample:
    counts, changes = np.zeros(2), 0
    for chunk in parsed.chunks():
        labels = parsed.labels[chunk][split.roles[chunk] != LEFT_OUT]
        counts, changes = counts + np.bincount(labels, minlength=2), changes + int(np.count_nonzero(np.diff(labels)))
    chances = np.minimum(min(_ROWS_A_CLASS, _CELLS_A_CLASS // len(schema.fields)) / counts, 1)
    drawn = []
    for chunk in parsed.chunks():
        rows = chunk.start + np.flatnonzero(split.roles[chunk] != LEFT_OUT)
        drawn.append(rows[uniform(rows, _SAMPLE_DRAW) < chances[parsed.labels[rows]]])
    rows = np.concatenate(drawn)
    labels, cells = parsed.labels[rows], compacted(schema.fields, parsed.cells.take(rows))

    seconds = None if split.time_column is None else cells.words[:, split.time_column].view(np.float64)
    if seconds is not None and not (seconds > np.nanmin(seconds, initial=np.inf)).any():
        seconds = None
    if seconds is not None:
        order = np.lexsort([uniform(rows, _ORDER_DRAW), np.nan_to_num(seconds, nan=-np.inf)])
    elif changes < 0.4 * counts.prod() / counts.sum():  # a fifth of what chance gives: sorted by its label
        order = np.argsort(uniform(rows, _ORDER_DRAW))
    else:
        order = np.arange(len(rows))
    stretches, stands_for = np.empty(len(rows), np.int64), 1 / chances[labels]
    middles = np.cumsum(stands_for[order]) - stands_for[order] / 2
    stretches[order] = STRETCH_EDGES.searchsorted(middles / stands_for.sum()) - 1
    return LogSample(
        cells=cells,
        labels=labels,
        weights=parsed.impressions(rows, logged_negatives) * stands_for,
        evenly_drawn=uniform(rows, _SAMPLE_DRAW) < chances.min(),
        held_out=split.roles[rows] == HELD_OUT,
        fifths=split.fifths[rows],
        stretches=stretches,
        seconds=seconds,
    )


def profile_of(sample: LogSample, schema: Schema) -> LogProfile:
    def fields(latest: bool) -> dict[str, FieldProfile]:
        words = sample.cells.words[sample.field_rows(latest)]
        return {field.name: _field_profile(field, words[:, at]) for at, field in enumerate(schema.fields) if len(words)}

    shown = sample.by_stretch(1)
    return LogProfile(
        fields=fields(False),
        latest_fields={} if sample.seconds is None else fields(True),
        clicks=int(sample.labels.sum()),
        entropy_left={field.name: _entropy_left(sample, field, at) for at, field in enumerate(schema.fields)},
        click_rates=(sample.by_stretch(sample.labels) / np.where(shown > 0, shown, 1)).tolist(),
    )


def single_values(field: Field, words: Array, heap: Array) -> Array:
    """The cells, with its first member standing for a list."""
    if not field.holds_list:
        return words
    values, present = words.copy(), words != MISSING
    values[present] = heap[words[present] + np.uint64(1)]
    return values


def magnitudes(numbers: Array) -> list[float]:
    numbers = numbers[np.isfinite(numbers) & (numbers != 0)].clip(-1e38, 1e38)
    return [float(f"{each:.4g}") for each in np.quantile(numbers, MAGNITUDE_QUANTILES)] if len(numbers) else []


def _field_profile(field: Field, words: Array) -> FieldProfile:
    numbers = words.view(np.float64)
    telling = field.holds_number and np.count_nonzero(numbers[words != MISSING]) >= _ENOUGH_NUMBERS
    return FieldProfile(missing=(words == MISSING).mean(), magnitudes=magnitudes(numbers) if telling else [])


def _entropy_left(sample: LogSample, field: Field, column: int) -> float:
    """With the classes weighted alike, so that it does not move with the click rate. A row's own fifth is left out."""
    values, clicked = single_values(field, sample.cells.words[:, column], sample.cells.heap), sample.labels == 1
    if clicked.all() or not clicked.any():
        return 1.0
    if field.holds_time:
        values = values == MISSING
    elif field.holds_number:
        ranked = np.sort(numbers := values.view(np.float64))
        edges = ranked[np.arange(_BUCKETS) * len(ranked) // _BUCKETS]
        values = np.where(values == MISSING, -1, edges.searchsorted(numbers) + edges.searchsorted(numbers, "right"))
    groups = np.unique(values, return_inverse=True)[1]
    cells, imagined, shares = groups * FIFTHS + sample.fifths, 2 / min(clicked.sum(), (~clicked).sum()), []
    for rows in (~clicked, clicked):
        counts = np.bincount(cells[rows], minlength=(groups.max() + 1) * FIFTHS).reshape(-1, FIFTHS)
        shares.append((counts.sum(1, keepdims=True) - counts).ravel()[cells] / rows.sum() + imagined)
    bits = np.log2((shares[0] + shares[1]) / np.where(clicked, shares[1], shares[0]))
    return min(round(float(bits[clicked].mean() + bits[~clicked].mean()) / 2, 4), 1.0)
