"""Whether a log's clicks can be trusted. Each check gives its evidence as a sentence, or None.

A check has two bounds. What it measures must lie beyond the `far` one, and beyond the `ordinary` one by more than
chance explains. So a large log is not refused for a small change, nor a small log for its noise.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid
from clickrate.publishing.gate.creep import lineage
from clickrate.training.calibration import shift_to_mean
from clickrate.training.data.sample import LAST_TENTH, STRETCH_EDGES, LogSample
from clickrate.training.data.split import FROM_VALID
from clickrate.versions.manifest import Manifest, Training


class _Bounds(NamedTuple):
    """On clicks over expected clicks, and on its inverse."""

    far: float
    ordinary: float
    deviations: float  # more where many parts of the log are tried


WHOLE = _Bounds(1.45, 1.25, 3)
_LATEST = _Bounds(1.75, 1.25, 3.5)
_STRETCH = _Bounds(4, 2, 4.5)
_STALLED = _Bounds(10, 2, 3.5)
_GIVEN = _Bounds(3, 1.5, 3.5)
LEAST_LEAD = 0.6  # of the one that the live version predicts for the rows that it scores high
_STRETCHES = len(STRETCH_EDGES) - 1
_ALL = slice(0, _STRETCHES)
_LATER_HALF = int(STRETCH_EDGES.searchsorted(0.5))


def stalled_clicks(sample: LogSample, record: Training) -> str | None:
    """With no version to ask: the latest rows have next to no clicks, or those of --valid are unlike the rest."""
    starts = _latest_starts(sample) if _shows_time(record) else []
    parts = [(sample.stretches >= start, _STALLED) for start in starts]
    for rows, bounds in [*parts, (sample.held_out, _GIVEN if record.held_out == FROM_VALID else _STALLED)]:
        if rows.all() or not rows.any():
            continue
        rate, others = (np.average(sample.labels[part], weights=sample.weights[part]) for part in (rows, ~rows))
        shown = sample.weights[rows].sum() / _weight_of_a_click(sample)
        if (rate < others or bounds is _GIVEN) and _beyond(
            rate * shown, others * shown, bounds, sample.labels[~rows].sum()
        ):
            where = "the validation rows" if rows is sample.held_out else _described(sample, rows)
            cause = "their clicks had not been joined yet" if rate < others else "their clicks were inflated"
            return f"{where} have a click rate of {_percent(rate)}, and the others of {_percent(others)}, as if {cause}"
    return None


def unexpected_click_rate(sample: LogSample, logits: Array, record: Training, live: Manifest) -> str | None:
    """A rate is unexpected if it is far both from the live version's scores and from the rate in its own log."""
    unit, profile, ctr = _weight_of_a_click(sample), live.training.profile, sigmoid(logits)
    shown, observed, predicted = (sample.by_stretch(each) / unit for each in (1, sample.labels, ctr))
    live_clicks = profile.clicks if profile else live.training.validation.clicks * 10

    def far(part: slice, expected: Array, bounds: _Bounds) -> bool:
        others = observed.sum() - observed[part].sum(), expected.sum() - expected[part].sum()
        level = others[0] / others[1] if part != _ALL and others[1] > 0 else 1  # a part is held to the rest
        clicks, usual, rows = observed[part].sum(), level * expected[part].sum(), shown[part].sum()
        # Where most rows are clicked, a rate has no room to double, so the other rows are counted too.
        of_the_rest = _Bounds(1.7 * bounds.far, 1.4 * bounds.ordinary, bounds.deviations)
        rest_is_far = clicks > usual and _beyond(max(rows - clicks, 0), rows - usual, of_the_rest, live_clicks)
        return rest_is_far or _beyond(clicks, usual, bounds, live_clicks)

    def unexpected(part: slice, bounds: _Bounds) -> bool:
        known = [shown * profile.click_rates] if profile else []
        known += [shown * earlier.click_rate for earlier in lineage(live)[:-1] if part == _ALL]  # a fault being mended
        return far(part, predicted, bounds) and all(far(part, each, bounds._replace(deviations=0)) for each in known)

    def sentence(where: str, rate: float, expected: float) -> str:
        return (
            f"{where} have a click rate of {_percent(rate)}, where {live.version} predicts {_percent(expected)}, "
            f"as if clicks were {'missing or late' if rate < expected else 'inflated or inverted'}"
        )

    if found := [part for part, bounds in _parts(sample, record) if unexpected(part, bounds)]:
        part = max(
            found, key=lambda part: abs(observed[part].sum() - predicted[part].sum()) / predicted[part].sum() ** 0.5
        )
        rows = (sample.stretches >= part.start) & (sample.stretches < part.stop)
        return sentence(
            _described(sample, rows), *(each[part].sum() / shown[part].sum() for each in (observed, predicted))
        )
    # Given validation rows set the level of the scores, however few they are.
    if record.held_out == FROM_VALID and sample.held_out.any():
        weights = sample.weights * sample.held_out / unit
        if _beyond(weights @ sample.labels, weights @ ctr, WHOLE, live.training.validation.clicks):
            return sentence("the validation rows", *(weights @ each / weights.sum() for each in (sample.labels, ctr)))
    return None


def misplaced_clicks(sample: LogSample, logits: Array, record: Training, live: Manifest) -> str | None:
    """A calibrated version is right about which rows get more clicks, also where it knows few of their values."""
    parts = [(sample.stretches >= 0, LEAST_LEAD), *((sample.stretches >= start, 0.4) for start in (30, LAST_TENTH))]
    for rows, far in parts[: None if _shows_time(record) else 1]:
        labels, weights, scores = sample.labels[rows], sample.weights[rows], logits[rows].astype(np.float64)
        if labels.all() or not labels.any():
            continue
        rate, spread = np.average(labels, weights=weights), scores - np.average(scores, weights=weights)
        ctr = sigmoid(scores + shift_to_mean(scores, weights, rate))
        if not (predicted := (weights * ctr) @ spread) > 1e-9 * weights.sum():
            continue
        found = (weights * labels) @ spread / predicted
        variance = _weight_of_a_click(sample) * (weights * ctr * (1 - ctr)) @ spread**2
        # The live version's own slope was set on its validation rows, and is no surer than they are.
        doubt = np.sqrt(variance * (1 + labels.sum() / max(live.training.validation.clicks, 1))) / predicted
        if found < far and found + 3 * doubt < 0.9:
            high, low = (
                [np.average(each[half], weights=weights[half]) for each in (labels, sigmoid(scores))]
                for half in (spread > 0, spread <= 0)
            )
            return (
                f"of {_described(sample, rows)}, those that {live.version} scores high ({_percent(high[1])}) are "
                f"clicked at {_percent(high[0])}, and those that it scores low ({_percent(low[1])}) at "
                f"{_percent(low[0])}, as if clicks or values had been joined to the wrong rows"
            )
    return None


def _shows_time(record: Training) -> bool:
    """By a timestamp, or by the order of files that no field or label has been sorted by."""
    return bool(record.profile and record.profile.latest_fields)


def _parts(sample: LogSample, record: Training) -> Iterator[tuple[slice, _Bounds]]:
    yield _ALL, WHOLE
    if not _shows_time(record):
        yield from ((slice(start, _STRETCHES), _STALLED) for start in _latest_starts(sample))
        return
    yield from ((slice(start, _STRETCHES), _LATEST) for start in _latest_starts(sample))
    for length in (1, 2, 4, 8):
        for start in range(40 - length):
            yield slice(start, start + length), _STRETCH


def _latest_starts(sample: LogSample) -> list[int]:
    """The longest part first, and none too short to move the validation rows."""
    held_out = min(sample.held_out[sample.evenly_drawn].mean(), 0.1)
    starts = (_STRETCHES - 1, _STRETCHES - 2, 39, 38, LAST_TENTH, 32, 28, _LATER_HALF)
    return [start for start in starts if 1 - STRETCH_EDGES[start] >= held_out / 5][::-1]


def _beyond(observed: float, expected: float, bounds: _Bounds, clicks_behind_expectation: float) -> bool:
    """Both are counts of clicks."""
    if expected / bounds.far <= observed <= expected * bounds.far:
        return False
    bound = max(expected * bounds.ordinary if observed > expected else expected / bounds.ordinary, 1e-9)
    deviance = 2 * (observed * np.log(max(observed, 1e-9) / bound) - (observed - bound))
    return bool(deviance >= bounds.deviations**2 * (1 + bound / max(clicks_behind_expectation, 1)))


def _weight_of_a_click(sample: LogSample) -> float:
    """Dividing by it turns a sum of weighted clicks into a count that is as noisy."""
    weights = sample.weights[sample.labels == 1]
    return float(weights @ weights / weights.sum()) if len(weights) else 1.0


def _described(sample: LogSample, rows: Array) -> str:
    if rows.all():
        return "the log's rows"
    first, last = sample.stretches[rows].min(), sample.stretches[rows].max()
    share = _percent(STRETCH_EDGES[last + 1] - STRETCH_EDGES[first])
    part = f"the last {share} of the rows" if last == sample.stretches.max() else f"{share} of the rows"
    seconds = np.empty(0) if sample.seconds is None else sample.seconds[rows]
    if not len(seconds := seconds[(seconds > 1e8) & (seconds < 1e10)]):  # else they are no dates
        return part
    start, end = (f"{datetime.fromtimestamp(each, UTC):%Y-%m-%d %H:%M}" for each in (seconds.min(), seconds.max()))
    return f"{part} ({start} to {end} UTC)"


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
