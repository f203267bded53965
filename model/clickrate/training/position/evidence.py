"""What a log shows of each slot: its clicks, against those that its rows would have got in the best slot."""

from typing import NamedTuple

import numpy as np

from clickrate.kernels.compiling import Array
from clickrate.schema import Schema
from clickrate.training.data.parsed_log import ParsedLog
from clickrate.training.data.profile import is_quantity, single_values
from clickrate.training.data.split import TRAIN, Split, uniform
from clickrate.values.cells import Cells

_ROWS_A_CLASS, _CELLS_A_CLASS = 250_000, 2_500_000
_DRAW = -6
_BUCKETS = 16
_ROUNDS = 12
_IMAGINED_CLICKS = 4  # a value's effect counts half once it has earned so many


class Drawn(NamedTuple):
    """Training rows, with their counts scaled to be about as noisy as real ones."""

    cells: Cells
    clicks: Array
    impressions: Array

    @classmethod
    def of(cls, parsed: ParsedLog, split: Split, logged_negatives: float, only: Array | None = None) -> "Drawn":
        """`only` marks the rows to draw from. Clicks are drawn more often, as they may be rare."""
        parts = [rows if only is None else rows[only[rows] > 0] for rows in split.rows_of(TRAIN, parsed)]
        counts = sum(np.bincount(parsed.labels[rows], minlength=2) for rows in parts)
        most = min(_ROWS_A_CLASS, _CELLS_A_CLASS // parsed.cells.words.shape[1])
        chances = np.minimum(most / np.maximum(counts, 1), 1)
        rows = np.concatenate([rows[uniform(rows, _DRAW) < chances[parsed.labels[rows]]] for rows in parts])
        stands_for = 1 / chances[parsed.labels[rows]]
        impressions = parsed.impressions(rows, logged_negatives) * stands_for
        clicks = parsed.clicks[rows] * (stands_for if parsed.is_report else impressions)
        each_click = stands_for if parsed.is_report else clicks
        unit = clicks @ each_click / clicks.sum() if clicks.any() else float(split.mean_weight)
        return cls(parsed.cells.take(rows), clicks / unit, impressions / unit)


def slot_counts(drawn: Drawn, schema: Schema, slots: Array, earlier: Array) -> Array:
    """(slots, 2): clicks, and clicks expected of the same rows in a slot of factor 1, added to the `earlier` ones.

    `slots` numbers each row's. The expectation is a product of one effect for each field, fitted along with the
    slots', so that a slot is not credited with the kind of ad or page that it tends to hold.
    """
    if not len(slots):
        return earlier
    groupings = list(_groupings(drawn.cells, schema))
    group_clicks = [np.bincount(groups, drawn.clicks) + _IMAGINED_CLICKS for groups in groupings]
    effects = [np.ones(len(each)) for each in group_clicks]
    expected, clicks = drawn.impressions.copy(), earlier[:, 0] + np.bincount(slots, drawn.clicks, len(earlier))
    factors = (earlier[:, 0] + 1) / (earlier[:, 1] + 1)
    for _ in range(_ROUNDS):
        expected *= (drawn.clicks.sum() + 0.5) / (expected @ factors[slots])
        factors = (clicks + 1) / (earlier[:, 1] + np.bincount(slots, expected, len(earlier)) + 1)
        seen = factors[slots]
        for groups, observed, effect in zip(groupings, group_clicks, effects, strict=True):
            change = observed / (np.bincount(groups, expected * seen) + _IMAGINED_CLICKS * effect)
            effect *= change
            expected *= change[groups]
    return np.column_stack([clicks, earlier[:, 1] + np.bincount(slots, expected, len(earlier))])


def _groupings(cells: Cells, schema: Schema) -> list[Array]:
    groupings = []
    for column, field in enumerate(schema.fields):
        if column != schema.position_column:
            values = single_values(field, cells.words[:, column], cells.heap)
            if is_quantity(field) or field.holds_time:
                ranked = np.sort(numbers := values.view(np.float64))
                values = ranked[np.arange(_BUCKETS) * len(ranked) // _BUCKETS].searchsorted(numbers)
            groupings.append(np.unique(values, return_inverse=True)[1])
    return groupings
