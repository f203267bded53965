"""A learner takes many small steps, and each may pass where their sum would not. So each is also held to an anchor.

The anchor is the last version that `train` made, or that was promoted against the gate's advice. Its figures are handed
from version to version.

A learner changes which ads are shown, so the click rate and the spread of the scores may move far for good reasons.
They count as drift only as far as the steps have also moved them on the very same rows.
"""

import math
from collections.abc import Iterator

import numpy as np

from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid
from clickrate.publishing.gate.clicks import LEAST_LEAD, WHOLE
from clickrate.publishing.gate.fields import (
    MORE_MISSING,
    OTHER_SCALE,
    has_other_scale,
    is_new_leak,
    left_out_of_requests,
)
from clickrate.training.data.exposure import Exposure
from clickrate.training.trained_model import TrainedModel
from clickrate.versions.manifest import Anchor, Drift, LogProfile, Manifest

_POOLED_CLICKS = 400  # the click rate of a small turn is pooled with those before it
_ORDINARY = math.log(WHOLE.ordinary)
_FOLLOWING = 0.3  # the share of a change for good reasons that the reference takes up in a turn
_TELLING_SPREAD = 0.3


def advanced(trained: TrainedModel, live: Manifest, ours: Array, theirs: Array) -> Anchor | None:
    """The live version's anchor after this step. `ours` and `theirs` are the two versions' logits of the sample."""
    sample, profile, anchor = trained.sample, trained.record.profile, live.release.anchor if live.release else None
    assert profile
    weights, slots = sample.weights, np.log(Exposure.of(trained.schema, trained.record.position).factors(sample.cells))
    levels = [math.log(np.average(sigmoid(logits), weights=weights)) for logits in (ours, theirs)]
    spreads = [math.log(np.cov(logits - slots, aweights=weights) + 1e-12) / 2 for logits in (ours, theirs)]
    if not anchor:
        if not (own := live.training.profile):
            return None
        level, spread = Drift(reference=math.log(own.click_rate)), Drift(reference=spreads[1])
        anchor = Anchor(version=live.version, profile=own, level=level, spread=spread)
    carried = min(anchor.recent_clicks, max(_POOLED_CLICKS - profile.clicks, 0))
    clicks = carried + profile.clicks
    rate = clicks / (profile.clicks / profile.click_rate + (carried / anchor.recent_rate if carried else 0))
    changes = {
        "recent_clicks": clicks,
        "recent_rate": rate,
        "level": _after(anchor.level, math.log(rate), levels[0] - levels[1]),
        "spread": _after(anchor.spread, spreads[0], spreads[0] - spreads[1]),
    }
    return anchor.model_copy(update=changes)


def _after(drift: Drift, now: float, step: float) -> Drift:
    change = now - drift.reference
    moved = float(np.clip(drift.moved + step, min(change, 0), max(change, 0)))
    explained = change - moved
    return Drift(reference=drift.reference + _FOLLOWING * explained * (abs(explained) > _ORDINARY), moved=moved)


def drift_faults(anchor: Anchor, trained: TrainedModel, live: Manifest) -> Iterator[str]:
    """`anchor` is the `advanced` one."""
    since, moved = f"step by step since {anchor.version}", anchor.level.moved
    assert trained.record.profile
    chance = WHOLE.deviations * math.sqrt(1 / anchor.recent_clicks + 1 / max(anchor.profile.clicks, 1))
    if abs(moved) > max(math.log(WHOLE.far), _ORDINARY + chance):
        yield (
            f"its click rate is {anchor.recent_rate:.2%}, and has moved by a factor of {math.exp(moved):.2f} {since}, "
            f"as if clicks were {'missing' if moved < 0 else 'inflated'}"
        )
    if anchor.spread.moved < math.log(LEAST_LEAD) and anchor.spread.reference > math.log(_TELLING_SPREAD):
        yield (
            f"the spread of its scores has shrunk to {math.exp(anchor.spread.moved):.0%} {since}, "
            "as if clicks were joined to the wrong rows"
        )
    rows, unchecked = len(trained.sample.field_rows(False)), left_out_of_requests(trained, live)
    for name in (name for name in trained.schema.names if name not in unchecked):
        if fault := _field_fault(name, trained.record.profile, anchor.profile, rows):
            yield f"{name} {fault}, having changed {since}"


def _field_fault(name: str, profile: LogProfile, earlier: LogProfile, rows: int) -> str | None:
    now, befores = profile.fields[name], [each[name] for each in (earlier.fields, earlier.latest_fields) if each]
    missing, before = now.missing + now.placeholders, max(each.missing + each.placeholders for each in befores)
    if missing - 3 * math.sqrt(max(missing * (1 - missing), 0) / max(rows, 1)) > before + MORE_MISSING:
        return f"is missing in {missing:.0%} of the rows, and was in {before:.0%}"
    if is_new_leak(profile.entropy_left[name], earlier.entropy_left[name], profile.clicks, earlier.clicks):
        return f"alone explains {1 - profile.entropy_left[name]:.0%} of which rows are clicked"
    if name in earlier.follow_time:
        return None
    scales = [np.array(each.magnitudes) for each in befores if each.magnitudes]
    if (
        now.magnitudes
        and scales
        and all(has_other_scale(np.array(now.magnitudes), each, OTHER_SCALE) for each in scales)
    ):
        spans = [f"between {each[0]:g} and {each[-1]:g}" for each in (now.magnitudes, scales[0])]
        return f"has changed scale: most values lie {spans[0]}, and lay {spans[1]}"
    if (now.commonest or 0) > 0.9 and (befores[0].commonest or 1) < 0.2:
        return f"holds one value in {now.commonest:.0%} of the rows, and held many"
    return None
