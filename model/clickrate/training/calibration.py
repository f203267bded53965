"""A slope and a shift for the logit, fitted on held-out rows and shrunk toward no change."""

import numpy as np

from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid
from clickrate.training.data.exposure import InSlots

# How far a trained model is expected to be off, before any held-out click is seen.
_SLOPE_SPREAD, _SHIFT_SPREAD = 0.1, 0.2
_CONTINUED_SLOPE_SPREAD = 0.03  # its parent was calibrated
_NEWTON_STEPS = 12


def calibration_of(
    training: InSlots, validation: InSlots, base_logit: float, max_drift: float, continued: bool = False
) -> tuple[float, float]:
    """(slope, shift). Averaged weights miss the training rows' click rate by a few percent, so that is mended first."""
    level = shift_to_mean(training.network_logits, training.exposures, sigmoid(np.array([base_logit])).item())
    if continued:  # its level rests on earlier rows too, so a few new ones move it only as far as they are sure
        clicks = training.weights * training.labels
        squares = clicks @ training.weights if training.report_rows is None else clicks.sum()
        level *= max(0.0, 1 - squares / max((level * clicks.sum()) ** 2, 1e-12))
    logits, labels, weights = validation.network_logits + level, validation.labels, validation.weights
    spread = _CONTINUED_SLOPE_SPREAD if continued else _SLOPE_SPREAD
    slope, shift = calibrate(logits, labels, weights, max_drift, validation.report_rows, validation.factors, spread)
    return slope, shift + slope * level


def calibrate(
    logits: Array,
    labels: Array,
    weights: Array,
    max_drift: float = np.inf,
    report_rows: Array | None = None,
    factors: Array | float = 1.0,
    slope_spread: float = _SLOPE_SPREAD,
) -> tuple[float, float]:
    """(slope, shift). The mean logit moves by `max_drift` at most. `factors` are those of the rows' slots."""
    weights, labels = weights.astype(np.float64) * factors, labels / factors  # a click in a low slot stands for several
    scores = sigmoid(logits)
    # The noise of a weighted sum of clicks, in the units in which `weights` count as rows.
    spread = scores * (1 - scores) + 1e-12
    if report_rows is None:
        weights *= (weights @ spread) / (weights**2 @ (spread + scores * (1 / factors - 1)))
    else:  # the impressions of a row share what the model misses about it
        misses = np.bincount(report_rows, weights * (labels - scores))
        weights *= (weights @ spread) / max(misses @ misses, weights @ spread)
    slope = _slope(logits.astype(np.float64), labels, weights, slope_spread)

    observed = (min(weights @ labels, weights.sum()) + 0.5) / (weights.sum() + 1)
    wanted, noise = shift_to_mean(logits, weights, observed), 1 / (weights @ spread)
    # The model's own mean rests on all the training rows. It moves only for a gap that chance does not explain.
    trusted = max(0.0, 1 - 2 * noise / max(wanted**2, 1e-12)) * _SHIFT_SPREAD**2 / (_SHIFT_SPREAD**2 + noise)
    mean = float(np.average(sigmoid(logits + np.clip(trusted * wanted, -max_drift, max_drift)), weights=weights))
    return slope, shift_to_mean(slope * logits, weights, mean)


def _slope(logits: Array, labels: Array, weights: Array, spread: float) -> float:
    centred = np.stack([logits - np.average(logits, weights=weights), np.ones(len(logits))])
    change, precision = np.zeros(2), np.diag([spread**-2, _SHIFT_SPREAD**-2])
    for _ in range(_NEWTON_STEPS):
        scores = sigmoid(logits + change @ centred)
        gradient = centred @ (weights * (scores - labels)) + precision @ change
        curvature = (centred * (weights * scores * (1 - scores))) @ centred.T + precision
        change -= (step := np.linalg.solve(curvature, gradient).clip(-0.25, 0.25))
        if abs(step).max() < 1e-6:
            break
    return max(1 + float(change[0]), 0.05)  # never turn the ranking over


def shift_to_mean(logits: Array, weights: Array, mean: float) -> float:
    """What to add to the logits for the mean score to be `mean`."""
    shift = 0.0
    for _ in range(4 * _NEWTON_STEPS):
        scores = sigmoid(logits + shift)
        gap = np.average(scores, weights=weights) - mean
        step = float(np.clip(gap / (np.average(scores * (1 - scores), weights=weights) + 1e-300), -1, 1))
        shift -= step
        if abs(step) < 1e-6:
            break
    return shift
