"""Find a column that gives the label away: one filled in after the click, or derived from it."""

import numpy as np

from clickrate.errors import DataError, quoted
from clickrate.field_kinds import FIELD_KINDS
from clickrate.kernels.compiling import Array
from clickrate.options import SchemaOptions
from clickrate.schema import Field, Schema
from clickrate.values.cells import MISSING, Cells

_ENOUGH_OF_EACH_CLASS = 10
_PERFECT = 0.99  # the share of each class that a giveaway gets right


def refuse_leaks(schema: Schema, cells: Cells, labels: Array, options: SchemaOptions, inherited: Schema | None) -> None:
    """A field whose kind the user declared, or that the live version has, is trusted."""
    clicked = labels == 1
    if min(clicked.sum(), (~clicked).sum()) < _ENOUGH_OF_EACH_CLASS:
        return
    trusted = [*(name for kind in FIELD_KINDS for name in options.columns_of_kind(kind)), *(options.fields or ())]
    trusted = [name.strip().casefold() for name in (*trusted, *(inherited.names if inherited else ()))]
    for column, field in enumerate(schema.fields):
        how = None if field.name.casefold() in trusted else _giveaway(field, cells.words[:, column], clicked)
        if how:
            name = field.name if field.name.isidentifier() else quoted(field.name)
            raise DataError(
                f"{name} gives the label away: {how}. A model that reads it would be useless on live traffic. "
                f"Pass --ignore {name}, or --{field.kind} {name} if it really is known before the click"
            )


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
