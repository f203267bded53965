"""Whether a canary does better than the live version, on the requests that chance divided between them."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import BaseModel

from clickrate.kernels.compiling import Array
from clickrate.metrics import Interval
from clickrate.served.joined import Joined

_FEWEST_GROUPS, _FEWEST_CLICKS = 30, 10  # on each side. With fewer, the interval's normal shape does not hold


class Arm(BaseModel):
    version: str
    keys: int  # or requests, where they have no key
    rows: int
    clicks: int


class Trial(BaseModel):
    live: Arm
    canary: Arm
    # The canary's less the live version's. None where there is too little to tell.
    click_rate: Interval | None = None
    log_loss: Interval | None = None
    winner: Literal["canary", "live"] | None = None
    verdict: str


def trials(joined: Joined, losses: Array) -> Iterator[Trial]:
    """`losses` has each row's log loss."""
    layouts = joined.layouts
    pairs = [layout.trial and layout.trial[:2] for layout in layouts]
    shares = np.array([layout.trial[2] if layout.trial else 0 for layout in layouts])
    for live, canary in dict.fromkeys(filter(None, pairs)):
        chosen = np.array([pair == (live, canary) for pair in pairs])[joined.rows["layout"]]
        if len(rows := joined.rows[chosen]):
            in_canary = np.array([layout.version == canary for layout in layouts])[rows["layout"]]
            yield judged(
                live, canary, in_canary, shares[rows["layout"]], rows["group"], rows["clicked"], losses[chosen]
            )


def judged(
    live: str, canary: str, in_canary: Array, shares: Array, groups: Array, clicked: Array, losses: Array
) -> Trial:
    """Each array has a value a row. `shares` are the canary's share when the row was served."""
    arms = [
        Arm(version=name, keys=len(np.unique(groups[own])), rows=own.sum(), clicks=clicked[own].sum())
        for name, own in ((live, ~in_canary), (canary, in_canary))
    ]
    comparison, pooled = _Comparison(in_canary, shares, groups), float(clicked.mean())
    if min(comparison.groups) < _FEWEST_GROUPS or min(comparison.rows) * min(pooled, 1 - pooled) < _FEWEST_CLICKS:
        needed = f"{_FEWEST_GROUPS} keys, and rows for about {_FEWEST_CLICKS} clicks"
        return Trial(live=arms[0], canary=arms[1], verdict=f"Too early to tell: each version needs {needed}.")
    gain, base = comparison.difference(clicked.astype(np.float64)), arms[0].clicks / arms[0].rows or pooled
    winner: Literal["canary", "live"] | None = "canary" if gain.low > 0 else "live" if gain.high < 0 else None
    outcome = {"canary": "The canary is better", "live": "The canary is worse", None: "No clear difference"}[winner]
    verdict = (
        f"{outcome}: its click rate differs from the live version's by {gain.difference / base:+.1%} "
        f"(95% interval {gain.low / base:+.1%} to {gain.high / base:+.1%})."
    )
    loss = comparison.difference(losses)
    return Trial(live=arms[0], canary=arms[1], click_rate=gain, log_loss=loss, winner=winner, verdict=verdict)


class _Comparison:
    """Rows are compared only with those served at the same share, or a change of share at a busy hour would mislead."""

    def __init__(self, in_canary: Array, shares: Array, groups: Array) -> None:
        distinct, period = np.unique(shares, return_inverse=True)
        self._cell, self._group = 2 * period + in_canary, np.unique(groups, return_inverse=True)[1]
        sizes = np.bincount(self._cell, minlength=2 * len(distinct)).reshape(-1, 2)  # (periods, versions)
        weights = sizes.prod(1) / sizes.sum(1)
        self._sizes = np.maximum(sizes, 1).ravel()
        self._weights = np.outer(weights / (weights.sum() or 1), [-1, 1]).ravel()
        compared = [(in_canary == side) & (weights[period] > 0) for side in (False, True)]
        self.rows = [int(own.sum()) for own in compared]
        self.groups = [len(np.unique(self._group[own])) for own in compared]

    def difference(self, values: Array) -> Interval:
        """A key's rows move together, so each key is one observation. Its pull is that of leaving it out."""
        cell, sizes, weights = self._cell, self._sizes, self._weights
        means = np.bincount(cell, values, len(sizes)) / sizes
        _, own, own_sizes = np.unique(self._group * len(sizes) + cell, return_inverse=True, return_counts=True)
        others = np.maximum(sizes[cell] - own_sizes[own], 1)
        pulls = np.bincount(self._group, weights[cell] * (values - means[cell]) / others)
        independent = values.var() * (weights**2 / sizes).sum()  # a side with few clicks may look too steady
        return Interval.around(float(weights @ means), max(float(pulls @ pulls), independent))
