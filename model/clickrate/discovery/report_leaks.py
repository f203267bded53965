"""Find a column of a report that was worked out from its clicks, such as their rate or their conversions."""

import re

import numpy as np

from clickrate.kernels.compiling import Array
from clickrate.schema import Field
from clickrate.values.cells import MISSING

_TOTAL_NAME = re.compile(r"(?i)((n|num|total)[\W_]?)?(conversions|purchases|installs|orders|sales|spend|revenue)")
_ENOUGH_ROWS = 30
_NOISE_LEFT = 0.3
LEAST_SURPRISE = 14  # minus the log of the chance: under one in a million


def report_giveaway(field: Field, words: Array, clicks: Array, impressions: Array) -> str | None:
    shown = impressions > 0
    words, clicks, impressions = words[shown], clicks[shown], impressions[shown]
    if not clicks.any():
        return None
    is_set = (words != MISSING) & ((words != 0) | (not field.holds_number))  # 0 is the cell of the number 0
    if is_set.any() and clicks[is_set].all():
        # Large rows all have clicks, and so may those of a value that is merely clicked often.
        own_rate = max(clicks[is_set].sum() / impressions[is_set].sum(), (clicks / impressions)[is_set].mean())
        rate = min(own_rate, (1 + clicks.sum() / impressions.sum()) / 2)
        surprise = -np.log1p(-((1 - rate) ** impressions[is_set])).sum()
        if (surprise > LEAST_SURPRISE and not is_set.all()) or (
            field.holds_number and _TOTAL_NAME.fullmatch(field.name)
        ):
            return "it is set only in rows that have clicks"
    if field.holds_number:
        numbers = words.view(np.float64)
        rows = np.isfinite(numbers) & (impressions > 1)
        numbers, clicks, impressions = numbers[rows].clip(-1e38, 1e38), clicks[rows], impressions[rows]
        if any(_knows_the_luck(each, clicks, impressions) for each in (numbers, numbers / impressions)):
            return "it follows each row's clicks more closely than their chance allows"
    return None


def _knows_the_luck(numbers: Array, clicks: Array, impressions: Array) -> bool:
    """Even a row's true probability would miss its click rate by the binomial noise."""
    rates = clicks / impressions
    if ((rates > 0) & (rates < 1)).sum() < _ENOUGH_ROWS:
        return False
    x, y = ((each - np.average(each, weights=impressions)) * np.sqrt(impressions) for each in (numbers, rates))
    noise = (rates * (1 - rates) * impressions / (impressions - 1)).sum()
    return bool(x @ x > 0 and (x @ y) ** 2 / (x @ x) > y @ y - _NOISE_LEFT * noise and y @ y > _NOISE_LEFT * noise)
