"""Find the columns that give the label away: those filled in after the click, or derived from it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clickrate.discovery.report_leaks import LEAST_SURPRISE, report_giveaway
from clickrate.errors import DataError, quoted
from clickrate.field_kinds import FIELD_KINDS
from clickrate.kernels.compiling import Array
from clickrate.metrics import auc
from clickrate.options import SchemaOptions
from clickrate.schema import Field, Schema
from clickrate.values.cells import MISSING, Cells

_ENOUGH_OF_EACH_CLASS = 10
_PERFECT = 0.99  # the share of each class that a giveaway gets right
_STRAYS = 0.02  # of the rows in which an after-effect is set, those whose click was lost
_FEWEST_SET = 8
_LEAKING_AUC, _ENOUGH_TO_RANK, _MANY_CLICKS = 0.97, 20, 500
_ROWS_AT_ONCE = 2**18


class LabelledCells(NamedTuple):
    cells: Cells
    clicks: Array
    impressions: Array | None  # of a report


def refuse_leaks(
    schema: Schema, log: LabelledCells, sample: Array, options: SchemaOptions, inherited: Schema | None
) -> None:
    """`sample` are rows from all over the log. A field that the user declared, or the live version has, is trusted."""
    trusted = [*(name for kind in FIELD_KINDS for name in options.columns_of_kind(kind)), *(options.fields or ())]
    trusted = [name.strip().casefold() for name in (*trusted, *(inherited.names if inherited else ()))]
    found = [(field, how) for field, how in _giveaways(schema, log, sample, trusted) if how]
    if not found:
        return
    names = [field.name if field.name.isidentifier() else quoted(field.name) for field, _ in found]
    causes = "; ".join(f"{name} gives the label away: {how}" for name, (_, how) in zip(names, found, strict=True))
    declared = " ".join(f"--{field.kind} {name}" for name, (field, _) in zip(names, found, strict=True))
    it, it_is = ("it", "it really is") if len(found) == 1 else ("them", "they really are")
    raise DataError(
        f"{causes}. A model that reads {it} would be useless on live traffic. "
        f"Pass --ignore {','.join(names)}, or {declared} if {it_is} known before the click"
    )


def _giveaways(
    schema: Schema, log: LabelledCells, sample: Array, trusted: list[str]
) -> Iterator[tuple[Field, str | None]]:
    words, clicks = log.cells.take(sample).words, log.clicks[sample]
    clicked = clicks > 0
    # Where the sample has few clicks, all the log's are few enough to rank.
    ranked = None if clicked.sum() >= _MANY_CLICKS else np.union1d(sample, np.flatnonzero(log.clicks))
    for column, field in enumerate(schema.fields):
        if field.name.casefold() in trusted or field.kind == "key":  # no score depends on a key itself
            continue
        own, whole = np.ascontiguousarray(words[:, column]), log.cells.words[:, column]
        if log.impressions is not None:
            yield field, report_giveaway(field, own, clicks, log.impressions[sample])
        elif (~clicked).sum() >= _ENOUGH_OF_EACH_CLASS:
            to_rank = (own, clicks) if ranked is None else (whole[ranked], log.clicks[ranked])
            yield (
                field,
                (
                    (_giveaway(field, own, clicked) if clicked.sum() >= _ENOUGH_OF_EACH_CLASS else None)
                    or _set_only_after_clicks(field, own[~clicked], whole, log.clicks)
                    or _ranks_clicks(field, *to_rank)
                ),
            )


def _set_only_after_clicks(field: Field, unclicked: Array, whole: Array, labels: Array) -> str | None:
    """A purchase follows few of the clicks, so a field that barely varies in `unclicked` rows is tried on all rows."""
    present = np.sort(unclicked[unclicked != MISSING])
    placeholders = [MISSING] if field.holds_list or not len(present) else [MISSING, present[len(present) // 2]]
    for placeholder in placeholders:
        if (present != placeholder).sum() > _STRAYS * len(unclicked):
            continue
        counts = np.zeros(2)
        for start in range(0, len(whole), _ROWS_AT_ONCE):
            cells, own_labels = (each[start : start + _ROWS_AT_ONCE] for each in (whole, labels))
            counts += np.bincount(own_labels[(cells != MISSING) & (cells != placeholder)], minlength=2)
        strays, clicks = counts
        rate, rows = np.count_nonzero(labels) / len(labels), counts.sum()
        if clicks < _FEWEST_SET or strays > _STRAYS * min(rows, clicks * (1 - rate) / rate):
            continue
        # Chernoff's bound on the chance that so many of them are clicked.
        surprise = clicks * np.log(clicks / rows / rate) + strays * np.log(max(strays, 1) / rows / (1 - rate))
        if surprise > LEAST_SURPRISE:
            but = f", but for {strays:,.0f} others" * bool(strays)
            return f"it is set only in clicked rows ({clicks:,.0f} of them{but})"
    return None


def _ranks_clicks(field: Field, words: Array, labels: Array) -> str | None:
    if not field.holds_number or min(labels.sum(), (labels == 0).sum()) < _ENOUGH_TO_RANK:
        return None
    missing = words == MISSING
    for gap in (-np.inf, np.inf)[: 1 + bool(missing.any())]:
        area = auc(np.where(missing, gap, words.view(np.float64)), labels) or 0.5
        if (area := max(area, 1 - area)) >= _LEAKING_AUC:
            return f"it alone ranks the clicks with an AUC of {area:.3f}"
    return None


def _giveaway(field: Field, words: Array, clicked: Array) -> str | None:
    def tells(guess: Array) -> bool:
        wrong = max((~guess[clicked]).mean(), guess[~clicked].mean())
        # Where clicks are rare, a rule can find them all and still be wrong on most of the rows that it picks.
        return bool(wrong <= 1 - _PERFECT and clicked[guess].mean() > 0.9)

    missing = words == MISSING
    if tells(~missing) or tells(missing):
        return f"it is {'empty' if missing[clicked].mean() > 0.5 else 'filled in'} only in clicked rows"
    if field.holds_list:
        return None
    values, inverse = np.unique(words, return_inverse=True)
    if tells(inverse != np.bincount(inverse[~clicked]).argmax()):
        return "it holds one placeholder in unclicked rows, and something else in clicked ones"
    if field.holds_number:
        numbers = words.view(np.float64)
        present = numbers[clicked & ~missing]
        low, high = np.quantile(present, [0.005, 0.995], method="nearest") if len(present) else (np.nan, np.nan)
        if tells(numbers >= low) or tells(numbers <= high):
            return "one threshold on it separates clicked rows from the rest"
    if len(values) * _ENOUGH_OF_EACH_CLASS <= len(words):  # else values are pure merely because they are rare
        other_clicks = np.bincount(inverse, clicked)[inverse] - clicked
        if tells(2 * other_clicks > np.bincount(inverse)[inverse] - 1):
            return "its value alone says whether a row was clicked"
    return None
