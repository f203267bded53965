"""Whether a new version may serve: first whether its log can be trusted, then whether the model is better."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clickrate.encoding.counting import ValueCounts
from clickrate.errors import VersionError
from clickrate.kernels.compiling import Array
from clickrate.metrics import Scored, log_loss, log_loss_difference
from clickrate.publishing.gate.clicks import misplaced_clicks, stalled_clicks, unexpected_click_rate
from clickrate.publishing.gate.fields import field_faults, new_leaks
from clickrate.scoring.scorer import Model, Scorer
from clickrate.training.calibration import shift_to_mean
from clickrate.training.data.learned_rows import LearnedRows, row_hashes
from clickrate.training.trained_model import Evidence, TrainedModel
from clickrate.values.cells import Cells

_ENOUGH_ROWS = 30  # for a normal interval
_ENOUGH_CLICKS = 10
_SLIVER = 1 / 4
_FAULTS_NAMED = 3
_IN_MEMORY_NAMES = ("label", "sample_weight")  # what PNNClassifier calls columns that came without a name


class Verdict(NamedTuple):
    passed: bool
    reason: str


def judge(trained: TrainedModel, served: Model, live_folder: Path | None) -> Verdict:
    """`served` has the published weights. Where no version is live, the one being continued vouches for the log."""
    reference_folder = live_folder or trained.parent_folder
    try:
        reference = Scorer(reference_folder, device="cpu") if reference_folder else None
    except VersionError as error:
        return Verdict(False, f"it cannot be compared with the live version: {error}")
    if reference and (change := _changed_task(trained, reference)):
        return Verdict(False, change)
    sample = trained.sample
    theirs = _logits(reference, trained, sample.cells) if reference else np.empty(0)
    faults = _log_faults(trained, reference, theirs) if reference else filter(None, [stalled_clicks(sample)])
    if named := list(islice(faults, _FAULTS_NAMED)):
        return Verdict(False, f"its log looks broken: {'; '.join(named)}")
    if damage := _refit_damage(trained.evidence):
        return Verdict(False, damage)
    if not (reference and live_folder):
        return Verdict(True, "it is the first")
    losses = [log_loss(logits, sample.labels, sample.weights) for logits in (served.logits(sample.cells), theirs)]
    return _compare(trained, reference, fits_its_log=losses[0] < losses[1])


def _changed_task(trained: TrainedModel, live: Scorer) -> str | None:
    now, before = trained.schema, live.schema
    unnamed = [
        name
        for schema, record in ((now, trained.record), (before, live.manifest.training))
        for name in (schema.label, schema.weight)
        if name and not record.inputs and name.rstrip("_") in _IN_MEMORY_NAMES
    ]
    for role, ours, theirs in (("label", now.label, before.label), ("weight column", now.weight, before.weight)):
        if ours != theirs and not (ours and theirs and {ours, theirs} & set(unnamed)):
            return f"the {role} changed: it was {theirs or 'absent'}, and is {ours or 'absent'}"
    changes = now.changes_from(before)
    return f"the fields changed: {changes}" if changes else None


def _log_faults(trained: TrainedModel, live: Scorer, logits: Array) -> Iterator[str]:
    """A broken field also upsets the live version's `logits` on the sample, so it is named in their place."""
    assert trained.record.profile
    faults = [*new_leaks(trained.record.profile, live), *field_faults(trained, live)]
    checks = (check(trained.sample, logits, live.manifest) for check in (unexpected_click_rate, misplaced_clicks))
    yield from faults or islice(filter(None, checks), 1)


def _refit_damage(evidence: Evidence) -> str | None:
    """The recorded figures are from before the refit, and the published weights from after it."""
    for before, after in evidence.refit_effects:
        difference = log_loss_difference(after, before.logits, before.labels, before.weights)
        loss = log_loss(before.logits, before.labels, before.weights)
        if len(after) >= _ENOUGH_ROWS and difference.low > max(before.gain_over(evidence.base_logit) / 3, 0.02 * loss):
            return f"the refit damaged it: on {len(after):,} rows, its log loss moved by {difference}"
    return None


def _compare(trained: TrainedModel, live: Scorer, fits_its_log: bool) -> Verdict:
    """`fits_its_log` better than the live version does, as any model that has learned something will."""
    evidence, record = trained.evidence, trained.record
    rows, usual_rows = trained.state.counts.totals[0], ValueCounts.load(live.folder).totals[0]
    if not record.continues and rows < _SLIVER * usual_rows:
        return Verdict(False, f"it learned from only {rows:,.0f} rows, and {live.version} from {usual_rows:,.0f}")

    learned_rows, hashes = LearnedRows.load(live.folder), row_hashes(trained.schema, evidence.cells)
    theirs = learned_rows.logits_before_learning(hashes)
    new_to_live = learned_rows.surely_unseen(hashes) & np.isnan(theirs)
    theirs[new_to_live] = _logits(live, trained, evidence.cells.take(new_to_live))
    fair = evidence.unseen & ~np.isnan(theirs)
    if fair.sum() < _ENOUGH_ROWS:
        return Verdict(
            False, f"it cannot be compared with {live.version}, as only {fair.sum()} validation rows are new to both"
        )
    scored, theirs = evidence.scored.take(fair), theirs[fair]
    ours, labels, weights = scored.logits, scored.labels, scored.weights
    difference = log_loss_difference(ours, theirs, labels, weights)
    if difference.low > 0 and trained.options.calibrate and not record.valid_inputs and 0 < labels.mean() < 1:
        # Its level was set on the training rows. The latest rows may have another, which only the refit then learned.
        rate = np.average(labels, weights=weights)
        levelled = [logits + shift_to_mean(logits, weights, rate) for logits in (ours, theirs)]
        difference = log_loss_difference(levelled[0], levelled[1], labels, weights)
    compared = f"on {fair.sum():,} rows that neither learned from, its log loss less {live.version}'s is {difference}"
    if difference.low > 0:
        return Verdict(False, f"it is worse: {compared}")

    # A model that has learned nothing beats the base rate by a hair half of the time, and on a handful of clicks a
    # good one may lose to it.
    needed = max(Scored(theirs, labels, weights).gain_over(evidence.base_logit) / 20, 0.001 * record.base_log_loss)
    unlucky = record.validation.clicks < _ENOUGH_CLICKS and fits_its_log
    if record.base_log_loss - record.validation.log_loss <= needed and not unlucky:
        return Verdict(False, f"it {no_better_than_base_rate(trained)}; {compared}")
    return Verdict(True, compared)


def no_better_than_base_rate(trained: TrainedModel) -> str:
    return (
        f"does not beat the base rate: its validation log loss is {trained.record.validation.log_loss:.4f}, and "
        f"always predicting the average click rate gives {trained.record.base_log_loss:.4f}"
    )


def _logits(other: Scorer, trained: TrainedModel, cells: Cells) -> Array:
    """Another version may have the same fields in another order."""
    in_its_order = [trained.schema.names.index(name) for name in other.schema.names]
    return other.logits(Cells(cells.words.take(in_its_order, 1), cells.heap))
