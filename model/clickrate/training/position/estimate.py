"""Each slot's factor. Rows whose slot was drawn at random decide it, as far as they go."""

import numpy as np

from clickrate.kernels.compiling import Array
from clickrate.options import Options
from clickrate.schema import Schema
from clickrate.training.data.parsed_log import ParsedLog
from clickrate.training.data.split import Split
from clickrate.training.position.evidence import Drawn, slot_counts
from clickrate.versions.manifest import PositionRecord

_MAX_SLOTS = 128
_LEAST_FACTOR = 1e-3
_NEWTON_STEPS = 50
# Priors on log factors, as (slope, its spread, each slot's own spread). In all rows they fall with the log of the
# slot's number. In shuffled rows they follow those of all rows, but fall less, as a log puts better ads higher.
_BY_DEPTH, _BY_ALL_ROWS = (0.0, 1.0, 0.5), (0.85, 0.4, 0.1)


def estimate_positions(
    parsed: ParsedLog, split: Split, schema: Schema, options: Options, earlier: PositionRecord | None, decay: float
) -> PositionRecord | None:
    """`earlier` is of the version being continued, whose evidence counts `decay` times."""
    if (column := schema.position_column) is None:
        return None
    samples = [Drawn.of(parsed, split, options.logged_negatives)]
    if parsed.shuffled is not None:
        samples.append(Drawn.of(parsed, split, options.logged_negatives, parsed.shuffled))
    logged = [each.cells.words[:, column].view(np.float64) for each in samples]
    numbers = _numbers(np.concatenate([*logged, earlier.numbers if earlier else []]))
    counts = np.zeros((2, len(numbers) + 1, 2))  # of all rows and of shuffled ones; the last slot is the missing one
    if earlier:
        places = _places(numbers, np.append(earlier.numbers, np.nan))
        for own, carried in zip(counts, (earlier.all_rows, earlier.shuffled_rows), strict=True):
            np.add.at(own, places, decay * np.array(carried))
    for own, drawn, values in zip(counts, samples, logged, strict=False):
        own[:] = slot_counts(drawn, schema, _places(numbers, values), own)

    all_rows, shuffled = counts
    depth = np.log1p(numbers - numbers[0])
    usual_depth = np.average(depth, weights=all_rows[:-1, 1] + 1e-9)
    logs = _smoothed(all_rows, np.append(depth, usual_depth), *_BY_DEPTH)
    if shuffled[:-1, 0].any():
        measured = _smoothed(shuffled[:-1], logs[:-1], *_BY_ALL_ROWS)
        before, after = ((all_rows[:-1, 1] + 1e-9) @ np.exp(each) for each in (logs[:-1], measured))
        logs = np.append(measured, logs[-1] + np.log(after / before))
    factors = np.exp(logs - logs[:-1].max()).clip(_LEAST_FACTOR, 1)
    return PositionRecord(
        numbers=numbers.tolist(),
        factors=factors[:-1].tolist(),
        missing_factor=factors[-1],
        all_rows=all_rows.tolist(),
        shuffled_rows=shuffled.tolist(),
    )


def _numbers(logged: Array) -> Array:
    """The slots that get a factor of their own."""
    logged = logged[~np.isnan(logged)].clip(-1e30, 1e30)
    numbers = np.unique(logged)
    if len(numbers) > _MAX_SLOTS:
        numbers = np.unique(np.quantile(logged, np.linspace(0, 1, _MAX_SLOTS), method="nearest"))
    return numbers if len(numbers) else np.ones(1)


def _places(numbers: Array, logged: Array) -> Array:
    """Of the nearest of `numbers`; after them for a missing one."""
    return np.where(np.isnan(logged), len(numbers), ((numbers[1:] + numbers[:-1]) / 2).searchsorted(logged))


def _smoothed(counts: Array, trend: Array, slope: float, slope_spread: float, own_spread: float) -> Array:
    """Log factors, up to a constant: a Poisson regression on the trend, with a shrunk term for each slot."""
    (clicks, expected), size = counts.T, len(counts)
    design = np.column_stack([np.ones(size), trend - np.average(trend, weights=expected + 1e-9), np.eye(size)])
    precision = np.array([1e-2, slope_spread**-2, *[own_spread**-2] * size])
    level = np.log((clicks.sum() + 0.5) / (expected @ np.exp(slope * design[:, 1]) + 0.5))
    prior = np.array([level, slope, *np.zeros(size)])
    fitted = prior.copy()
    for _ in range(_NEWTON_STEPS):
        means = expected * np.exp(design @ fitted)
        gradient = design.T @ (means - clicks) + precision * (fitted - prior)
        step = np.linalg.solve((design.T * means) @ design + np.diag(precision), gradient)
        fitted -= step / max(abs(design @ step).max(), 1)
        if abs(step).max() < 1e-8:
            break
    logs: Array = design @ fitted
    return logs
