"""Which of a span's rows have feedback that can be learned from."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from clickrate.kernels.compiling import Array
from clickrate.served.joined import Joined
from clickrate.served.learner_status import Usual
from clickrate.served.stretches import Stretch, broken_stretches, is_suspect

_NEWEST_SHARE = 0.2  # of a turn in what is usual
_MISSED_REQUESTS, _MISSED_ROWS = 20, 30
_STRAY_SHARE, _STRAY_CLICKS = 0.05, 20  # of clicks without `shown`, fewer than either do no harm


@dataclass(frozen=True)
class Health:
    sound: Array  # a boolean for each row
    faults: list[str]
    suspect: bool = False  # the sound rows look broken too, but are too few to tell
    lacks_shown: bool = False
    ends_broken: bool = False
    stray_clicks: int = 0  # came without `shown`, and are not sound for that alone


def health_of(joined: Joined, usual: Usual | None, click_rate: float | None, was_broken: bool) -> Health:
    """Clicks are held to the scores that were served, to what is `usual`, and to the live version's `click_rate`."""
    counts = joined.counts
    if counts.lacks_shown or counts.clicks_not_shown <= max(_STRAY_SHARE * counts.clicks, _STRAY_CLICKS):
        return _health_in_time(joined, usual, click_rate, was_broken)
    # The unclicked rows of their requests are absent, so these clicks would inflate every score.
    kept = ~_without_shown(joined.rows)
    health, sound = _health_in_time(joined.only(kept), usual, click_rate, was_broken), kept.copy()
    sound[kept] = health.sound
    return replace(health, sound=sound, stray_clicks=int((~kept).sum()))


def _without_shown(rows: Array) -> Array:
    found: Array = rows["clicked"] & np.isnan(rows["position"])
    return found


def _health_in_time(joined: Joined, usual: Usual | None, click_rate: float | None, was_broken: bool) -> Health:
    rows = joined.rows
    sound = np.ones(len(rows), bool)
    if not len(rows):
        return Health(sound, [])
    clicked, ctr = rows["clicked"].astype(np.float64), rows["ctr"]
    known = [ctr, *([np.full(len(rows), click_rate)] if click_rate else [])]
    known += [ctr * usual.clicks_over_predicted, np.full(len(rows), usual.click_rate)] if usual else []
    expected, times = np.array(known), np.ascontiguousarray(rows["time"])
    stretches = broken_stretches(clicked, expected, was_broken)
    for stretch in stretches:  # by time, as a cursor cannot part rows that were served at once
        sound[times.searchsorted(times[stretch.first]) : times.searchsorted(times[stretch.stop - 1], "right")] = False
    mended = sound.any() and stretches and _without_shown(rows)[sound].sum() < clicked[sound].sum() / 2
    if joined.counts.lacks_shown and not mended:
        return Health(np.zeros(len(rows), bool), ['clicks come without "shown"'], lacks_shown=True, ends_broken=True)
    faults = [_in_words(stretch, times) for stretch in stretches]
    return Health(sound, faults, is_suspect(clicked[sound], expected[:, sound]), ends_broken=not sound[-1])


def lacks_feedback(unanswered_requests: int, usual: Usual | None) -> bool:
    """Callers may show only a few of the results that they ask for."""
    return unanswered_requests >= max(_MISSED_REQUESTS, _MISSED_ROWS / usual.rows_a_request if usual else 0)


def usual_after(earlier: Usual | None, learned: Array, joined: Joined) -> Usual:
    clicks = int(learned["clicked"].sum())
    newest = {
        "click_rate": clicks / len(learned),
        "clicks_over_predicted": clicks / max(float(learned["ctr"].sum()), 1e-9),
        "rows_a_request": len(joined.rows) / joined.counts.requests,
    }
    before = dict(earlier) if earlier else newest
    return Usual(**{name: before[name] + _NEWEST_SHARE * (newest[name] - before[name]) for name in newest})


def clock_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _in_words(stretch: Stretch, times: Array) -> str:
    cause = "missing or late" if stretch.clicks < stretch.expected else 'inflated, or "shown" were missing'
    return (
        f"the {stretch.stop - stretch.first:,} rows served from {clock_time(times[stretch.first])} to "
        f"{clock_time(times[stretch.stop - 1])} have {stretch.clicks:,} clicks where {stretch.expected:,.0f} are "
        f"expected, as if clicks were {cause}"
    )
