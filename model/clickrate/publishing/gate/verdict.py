"""Whether a new version may serve: first whether its log can be trusted, then whether the model is better."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clickrate.encoding.counting import ValueCounts
from clickrate.errors import VersionError
from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid
from clickrate.metrics import Figures, Scored, log_loss, log_loss_difference, measure
from clickrate.publishing.gate.clicks import misplaced_clicks, stalled_clicks, unexpected_click_rate
from clickrate.publishing.gate.creep import crept_fault, lineage
from clickrate.publishing.gate.drift import advanced, drift_faults
from clickrate.publishing.gate.fields import field_faults, left_out_of_requests, new_leaks
from clickrate.publishing.gate.slots import as_logged, difference_without_position, in_our_slots
from clickrate.scoring.model import Model
from clickrate.scoring.scorer import Scorer
from clickrate.training.calibration import shift_to_mean
from clickrate.training.data.learned_rows import LearnedRows, contains, row_hashes
from clickrate.training.data.split import FROM_VALID
from clickrate.training.trained_model import Evidence, TrainedModel, only_gains_position
from clickrate.values.cells import Cells
from clickrate.versions.manifest import Anchor, Training

BROKEN_LOG = "its log looks broken"
_ENOUGH_ROWS = 30  # for a normal interval
_ENOUGH_REPORT_ROWS = 10
_ENOUGH_CLICKS = 10
_SLIVER = 1 / 4
_FAULTS_NAMED = 3
_IN_MEMORY_NAMES = ("label", "sample_weight")  # what PNNClassifier calls columns that came without a name


class Verdict(NamedTuple):
    passed: bool
    reason: str
    anchor: Anchor | None = None  # for a learner's next turn
    before: Figures | None = None  # the live version's, on a learner's rows


def judge_turn(trained: TrainedModel, served: Model, live: Scorer, doubt: str | None) -> Verdict:
    """Of a learner's version, against the one that it continues. A `doubt` is what it holds against the rows."""
    sample, schema = trained.sample, trained.schema
    ours = as_logged(served, trained.record, schema, sample.cells)
    theirs = as_logged(live, live.manifest.training, schema, sample.cells)
    before = measure(theirs, sample.labels, sample.weights)
    before.rows, before.clicks = sample.log_rows, round(float(sample.weights @ sample.labels))
    anchor = advanced(trained, live.manifest, ours, theirs)
    faults = [doubt] if doubt else list(_log_faults(trained, live, theirs))
    if faults := faults or (list(drift_faults(anchor, trained, live.manifest)) if anchor else []):
        return Verdict(False, f"{BROKEN_LOG}: {'; '.join(faults[:_FAULTS_NAMED])}", None, before)
    if damage := _refit_damage(trained.evidence):
        return Verdict(False, damage, None, before)
    return _compare(trained, served, live, trained.evidence.cells, True)._replace(anchor=anchor, before=before)


def judge(trained: TrainedModel, served: Model, live_folder: Path | None) -> Verdict:
    """`served` has the published weights. Where no version is live, the one being continued vouches for the log."""
    reference_folder = live_folder or trained.parent_folder
    try:
        reference = Scorer(reference_folder, device="cpu") if reference_folder else None
    except VersionError as error:
        return Verdict(False, f"it cannot be compared with the live version: {error}")
    if reference and (change := _changed_task(trained, reference)):
        return Verdict(False, change)
    sample, own_cells = trained.sample, trained.evidence.cells
    if reference and trained.as_live_reads and not trained.as_live_reads.schema.changes_from(reference.schema):
        trained = trained.as_live_reads.applied_to(trained)
    if reference and reference.schema.readings != trained.schema.readings:
        return Verdict(False, f"it cannot be compared with {reference.version}, which reads values by older rules")
    if reference and (changes := trained.schema.changes_from(reference.schema)):
        return Verdict(False, f"the fields changed: {changes}")
    theirs = (
        as_logged(reference, reference.manifest.training, trained.schema, trained.sample.cells)
        if reference
        else np.empty(0)
    )
    faults = (
        _log_faults(trained, reference, theirs) if reference else filter(None, [stalled_clicks(sample, trained.record)])
    )
    if named := list(islice(faults, _FAULTS_NAMED)):
        return Verdict(False, f"{BROKEN_LOG}: {'; '.join(named)}")
    if damage := _refit_damage(trained.evidence):
        return Verdict(False, damage)
    if not (reference and live_folder):
        return Verdict(True, "it is the first")
    ours = as_logged(served, trained.record, served.schema, sample.cells)
    fits_its_log = log_loss(ours, sample.labels, sample.weights) < log_loss(theirs, sample.labels, sample.weights)
    return _compare(trained, served, reference, own_cells, fits_its_log)


def _changed_task(trained: TrainedModel, live: Scorer) -> str | None:
    now, before = trained.schema, live.schema
    unnamed = [
        name
        for schema, record in ((now, trained.record), (before, live.manifest.training))
        for name in (schema.label, schema.weight)
        if name and not record.inputs and name.rstrip("_") in _IN_MEMORY_NAMES
    ]
    for role, ours, theirs in (
        ("label", now.label, before.label),
        ("weight column", now.weight, before.weight),
        ("impressions column", now.impressions, before.impressions),
    ):
        if ours != theirs and not (ours and theirs and {ours, theirs} & set(unnamed)):
            return f"the {role} changed: it was {theirs or 'absent'}, and is {ours or 'absent'}"
    if lost := {use.key for use in before.tables} - {use.key for use in now.tables}:
        return f"it would no longer fill in requests from the table of {', '.join(sorted(lost))}"
    changes = now.changes_from(before)
    return f"the fields changed: {changes}" if changes and not only_gains_position(now, before) else None


def _log_faults(trained: TrainedModel, live: Scorer, logits: Array) -> Iterator[str]:
    """A broken field also upsets the live version's `logits` on the sample, so it is named in their place."""
    sample, record = trained.sample, trained.record
    assert record.profile
    level = np.average(sigmoid(logits), weights=sample.weights) / record.profile.click_rate
    faults = [*new_leaks(record.profile, live), *field_faults(trained, live, scores_are_off=not 0.8 < level < 1.25)]
    if not faults:
        checks = (check(sample, logits, record, live.manifest) for check in (unexpected_click_rate, misplaced_clicks))
        unchecked = left_out_of_requests(trained, live.manifest)
        crept = (
            None if trained.is_turn else crept_fault(record.profile, live.manifest, unchecked)
        )  # a learner has its anchor
        faults = list(filter(None, [next(filter(None, checks), None) or crept]))
    yield from faults


def _refit_damage(evidence: Evidence) -> str | None:
    """The recorded figures are from before the refit, and the published weights from after it."""
    for before, after in evidence.refit_effects:
        difference = log_loss_difference(after, before.logits, before.labels, before.weights, before.report_rows)
        loss = log_loss(before.logits, before.labels, before.weights)
        if before.rows >= _ENOUGH_ROWS and difference.low > max(before.gain_over(evidence.base_logit) / 3, 0.02 * loss):
            return f"the refit damaged it: on {before.rows:,} rows, its log loss moved by {difference}"
    return None


def _compare(trained: TrainedModel, served: Model, live: Scorer, own_cells: Cells, fits_its_log: bool) -> Verdict:
    """`fits_its_log` better than the live version does, as any model that has learned something will.

    `own_cells` are those of the evidence as `served` reads them.
    """
    evidence, record = trained.evidence, trained.record
    if not record.continues and (sliver := _sliver(trained, live)):
        return Verdict(False, sliver)

    learned_rows, hashes = LearnedRows.load(live.folder), row_hashes(trained.schema, evidence.cells)
    theirs = learned_rows.logits_before_learning(hashes)
    new_to_live = (learned_rows.surely_unseen(hashes) & np.isnan(theirs)) | trained.is_turn
    theirs[new_to_live] = as_logged(live, live.manifest.training, trained.schema, evidence.cells.take(new_to_live))
    fair = (evidence.unseen | trained.is_turn) & ~np.isnan(theirs)
    scored, theirs = evidence.scored.take(fair), theirs[fair]
    if not _is_enough(scored):
        return Verdict(
            False, f"it cannot be compared with {live.version}, as only {scored.rows} validation rows are new to both"
        )
    ours, labels, weights = scored.logits, scored.labels, scored.weights
    ranking = None
    if record.position:  # both get the same factors, so that only what they know of the rows themselves is compared
        live_in_slots = in_our_slots(live, served, trained.schema, evidence.cells.take(fair), theirs, scored)
        theirs, ranking = live_in_slots.logits, difference_without_position(scored, live_in_slots)
    difference = log_loss_difference(ours, theirs, labels, weights, scored.report_rows)
    if difference.low > 0 and trained.options.calibrate and record.held_out != FROM_VALID and 0 < labels.mean() < 1:
        # Its level was set on the training rows. The latest rows may have another, which only the refit then learned.
        rate = np.average(labels, weights=weights)
        levelled = [logits + shift_to_mean(logits, weights, rate) for logits in (ours, theirs)]
        difference = log_loss_difference(levelled[0], levelled[1], labels, weights, scored.report_rows)
    which = "that neither learned from"
    if difference.low > 0 and trained.schema.impressions and learned_rows.repetitive and record.refitted:
        # A report's rows come again, and the live version knows them by yesterday's clicks. Let this one know them too.
        known = contains(learned_rows.learned, hashes[fair]) & new_to_live[fair]
        ours, ranking = np.where(known, as_logged(served, record, served.schema, own_cells.take(fair)), ours), None
        difference = log_loss_difference(ours, theirs, labels, weights, scored.report_rows)
        which = "that both or neither learned from"
    compared = f"on {scored.rows:,} rows {which}, its log loss less {live.version}'s is {difference}"
    compared += f", and without position {ranking}" if ranking else ""
    if difference.low > 0 or (ranking and ranking.low > 0):
        return Verdict(False, f"it is worse: {compared}")

    if leak := _too_good(record, Scored(theirs, labels, weights), live):
        return Verdict(False, leak)

    # A model that has learned nothing beats the base rate by a hair half of the time, and on a handful of clicks a
    # good one may lose to it. A turn is too short to tell, and need only be no worse.
    live_gain = scored.base_log_loss(evidence.base_logit) - log_loss(theirs, labels, weights)
    needed = max(live_gain / 20, 0.001 * record.base_log_loss)
    unlucky = trained.is_turn or (record.validation.clicks < _ENOUGH_CLICKS and fits_its_log)
    if record.base_log_loss - record.validation.log_loss <= needed and not unlucky:
        return Verdict(False, f"it {no_better_than_base_rate(trained)}; {compared}")
    return Verdict(True, compared)


def _sliver(trained: TrainedModel, live: Scorer) -> str | None:
    """After --from, a version stands on the rows of many runs. A third of those will do."""
    recent_rows = np.median([each.rows for each in lineage(live.manifest)] or [live.manifest.training.rows])
    rows, usual_rows = trained.sample.log_rows, max(recent_rows, ValueCounts.load(live.folder).totals[0] / 3)
    unit = "impressions" if trained.schema.impressions else "rows"
    return (
        f"it learned from only {rows:,.0f} {unit}, where {usual_rows:,.0f} are usual"
        if rows < _SLIVER * usual_rows
        else None
    )


def _is_enough(scored: Scored) -> bool:
    """A report may have few rows, however much traffic it sums."""
    if scored.report_rows is None:
        return scored.rows >= _ENOUGH_ROWS
    return bool(scored.rows >= _ENOUGH_REPORT_ROWS and scored.weights.sum() >= _ENOUGH_ROWS)


def _too_good(record: Training, theirs: Scored, live: Scorer) -> str | None:
    """A leak that no one field shows. A live version that had learned little is no measure of what can be learned."""
    now, before = record.validation, live.manifest.training.validation
    on_these_rows = measure(theirs.logits, theirs.labels, theirs.weights).normalized_entropy
    if not (now.normalized_entropy is not None and before.normalized_entropy and on_these_rows):
        return None
    chance = 2 * np.sqrt(1 / now.clicks + 1 / before.clicks)
    comparable = before.normalized_entropy < 0.98 and record.rows < 3 * live.manifest.training.rows
    if comparable and now.normalized_entropy < min(before.normalized_entropy, on_these_rows) - 0.2 - chance:
        return (
            f"{BROKEN_LOG}: it explains {1 - now.normalized_entropy:.0%} of which rows are clicked, and "
            f"{live.version} explained {1 - before.normalized_entropy:.0%}, as if a field had become a leak"
        )
    return None


def no_better_than_base_rate(trained: TrainedModel) -> str:
    return (
        f"does not beat the base rate: its validation log loss is {trained.record.validation.log_loss:.4f}, and "
        f"always predicting the average click rate gives {trained.record.base_log_loss:.4f}"
    )
