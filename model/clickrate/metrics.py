"""How good scores are. Everything takes logits, 0/1 labels and, optionally, row weights.

Of a report, it takes the outcomes (see values/reports.py): the weights then count impressions, and `report_rows` says
which row of the report each comes from.
"""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel

from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid

_CALIBRATION_BINS = 10
_Z_95 = 1.959964


class Figures(BaseModel):
    """None where a figure needs both classes and the rows have one."""

    rows: int
    impressions: int | None = None  # of a report
    clicks: int
    auc: float | None
    log_loss: float
    normalized_entropy: float | None  # log loss over that of always predicting these rows' click rate
    calibration: float | None  # predicted over observed clicks
    calibration_error: float
    mean_ctr: float
    group_auc: float | None = None

    def __str__(self) -> str:
        parts = {"AUC": self.auc, "log loss": self.log_loss, "predicted/observed": self.calibration}
        return ", ".join(f"{name} {value:.4f}" for name, value in parts.items() if value is not None)


@dataclass(frozen=True)
class Scored:
    """Labelled rows, and a model's logits for them."""

    logits: Array
    labels: Array
    weights: Array
    report_rows: Array | None = None

    @property
    def rows(self) -> int:
        return len(self.labels if self.report_rows is None else np.unique(self.report_rows))

    @property
    def mean_ctr(self) -> float:
        return float(np.average(sigmoid(self.logits), weights=self.weights))

    def take(self, rows: Array) -> "Scored":
        report_rows = None if self.report_rows is None else self.report_rows[rows]
        return Scored(self.logits[rows], self.labels[rows], self.weights[rows], report_rows)

    def rescaled(self, slope: float, shift: float) -> "Scored":
        return replace(self, logits=slope * self.logits + shift)

    def gain_over(self, logit: float) -> float:
        """In log loss, over always predicting that."""
        constant = np.full(len(self.labels), logit)
        return log_loss(constant, self.labels, self.weights) - log_loss(self.logits, self.labels, self.weights)


def row_losses(logits: Array, labels: Array) -> Array:
    losses: Array = np.logaddexp(0, np.where(labels == 1, -logits, logits).astype(np.float64))
    return losses


def log_loss(logits: Array, labels: Array, weights: Array | None = None) -> float:
    return float(np.average(row_losses(logits, labels), weights=weights))


def _share_below(scores: Array, others: Array, weights: Array | None) -> Array:
    """For each score, the share of `others` that it beats; a tie counts half."""
    if weights is None:
        ranked = np.sort(others)
        return (ranked.searchsorted(scores, "left") + ranked.searchsorted(scores, "right")) / (2 * len(ranked))
    order = np.argsort(others)
    ranked, below = others[order], np.concatenate([[0], np.cumsum(weights[order], dtype=np.float64)])
    shares: Array = (below[ranked.searchsorted(scores, "left")] + below[ranked.searchsorted(scores, "right")]) / (
        2 * below[-1]
    )
    return shares


def auc(logits: Array, labels: Array, weights: Array | None = None) -> float | None:
    clicked = labels == 1
    click_weights, other_weights = (None, None) if weights is None else (weights[clicked], weights[~clicked])
    if (
        clicked.all()
        or not clicked.any()
        or any(each is not None and not each.any() for each in (click_weights, other_weights))
    ):
        return None
    return float(np.average(_share_below(logits[clicked], logits[~clicked], other_weights), weights=click_weights))


def group_auc(logits: Array, labels: Array, groups: Array, counts: Array | None = None) -> float | None:
    """The mean AUC within groups that have both classes, weighted by their rows, or by their `counts` of them."""
    group, ranks = (np.unique(values, return_inverse=True)[1] for values in (groups, logits))
    keys, clicked = group * (len(logits) + 1) + ranks, labels == 1  # by group, then by score
    times = np.ones(len(labels)) if counts is None else counts
    rows, clicks = np.bincount(group, times), np.bincount(group, clicked * times)
    skips = rows - clicks
    mixed = (clicks > 0) & (skips > 0)
    if not mixed.any():
        return None
    below = _share_below(keys[clicked], keys[~clicked], None if counts is None else counts[~clicked])
    beaten = below * skips.sum() - (np.cumsum(skips) - skips)[group[clicked]]
    wins = np.bincount(group[clicked], beaten * times[clicked], len(rows))
    return float(np.average(wins[mixed] / (clicks * skips)[mixed], weights=rows[mixed]))


def reliability(
    logits: Array, labels: Array, weights: Array | None = None, counted: bool = False
) -> tuple[Array, Array, Array]:
    """(weight, mean score, click rate) of ten equally filled bins of score. `counted`: the weights count rows."""
    shares = np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS
    edges = (
        np.quantile(logits, shares, weights=weights, method="inverted_cdf") if counted else np.quantile(logits, shares)
    )
    bins, scale = edges.searchsorted(logits), 1 if weights is None else weights
    total, predicted, observed = (
        np.bincount(bins, each) for each in (weights, sigmoid(logits) * scale, labels * scale)
    )
    filled = total > 0
    return total[filled], predicted[filled] / total[filled], observed[filled] / total[filled]


def measure(
    logits: Array,
    labels: Array,
    weights: Array | None = None,
    groups: Array | None = None,
    report_rows: Array | None = None,
) -> Figures:
    counts = None if report_rows is None else weights
    total, predicted, observed = reliability(logits, labels, weights, counted=counts is not None)
    mean_ctr, rate = (float(np.average(each, weights=total)) for each in (predicted, observed))
    loss = log_loss(logits, labels, weights)
    return Figures(
        rows=len(labels if report_rows is None else np.unique(report_rows)),
        impressions=None if counts is None else int(counts.sum()),
        clicks=int(labels.sum() if counts is None else counts @ labels),
        auc=auc(logits, labels, weights),
        log_loss=loss,
        normalized_entropy=loss / -(rate * np.log(rate) + (1 - rate) * np.log1p(-rate)) if 0 < rate < 1 else None,
        calibration=mean_ctr / rate if rate else None,
        calibration_error=float(np.average(abs(predicted - observed), weights=total)),
        mean_ctr=mean_ctr,
        group_auc=None if groups is None else group_auc(logits, labels, groups, counts),
    )


@dataclass(frozen=True)
class Interval:
    """A difference, and its 95% interval."""

    difference: float
    low: float
    high: float

    @classmethod
    def around(cls, mean: float, variance: float) -> "Interval":
        margin = _Z_95 * float(np.sqrt(variance))
        return cls(float(mean), float(mean - margin), float(mean + margin))

    def __str__(self) -> str:
        return f"{self.difference:+.5f} (95% interval {self.low:+.5f} to {self.high:+.5f})"


def _sum_of_means(
    values: Array, parts: list[Array], weights: Array | None, report_rows: Array | None
) -> tuple[list[float], float]:
    """The weighted mean of each part of the values, and the variance of their sum.

    The impressions of a report's row share whatever a model misses about that row, so each row is one observation.
    Few rows may agree by luck, so the variance is no less than that of independent impressions.
    """
    means, variance, pulls = [], 0.0, np.zeros(len(values))
    for part in parts:
        own = np.ones(part.sum()) if weights is None else weights[part]
        total = own.sum(dtype=np.float64)
        shares = own / total
        means.append(float(shares @ values[part]))
        deviations = values[part] - means[-1]
        pulls[part] = shares * deviations
        if report_rows is None:
            variance += float(shares**2 @ deviations**2) * len(own) / max(len(own) - 1, 1)
        else:
            variance += float(shares @ deviations**2) / max(total - 1, 1)
    if report_rows is not None:
        by_row = np.bincount(np.unique(report_rows, return_inverse=True)[1], pulls)
        variance = max(variance, float(by_row @ by_row) * len(by_row) / max(len(by_row) - 1, 1))
    return means, variance


def log_loss_difference(
    logits: Array, baseline: Array, labels: Array, weights: Array | None = None, report_rows: Array | None = None
) -> Interval:
    differences = row_losses(logits, labels) - row_losses(baseline, labels)
    (mean,), variance = _sum_of_means(differences, [np.ones(len(labels), bool)], weights, report_rows)
    return Interval.around(mean, variance)


def auc_difference(
    logits: Array, baseline: Array, labels: Array, weights: Array | None = None, report_rows: Array | None = None
) -> Interval | None:
    """DeLong's paired interval."""
    if auc(logits, labels, weights) is None:
        return None
    classes, differences = [labels == 1, labels == 0], np.empty(len(labels))
    for own, sign in zip(classes, (1, -1), strict=True):  # an unclicked row gains by ranking lower
        other_weights = None if weights is None else weights[~own]
        ours, theirs = (_share_below(each[own], each[~own], other_weights) for each in (logits, baseline))
        differences[own] = sign * (ours - theirs)
    means, variance = _sum_of_means(differences, classes, weights, report_rows)
    return Interval.around(means[0], variance)
