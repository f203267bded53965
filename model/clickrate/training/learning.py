"""From parsed rows to a measured model: train, calibrate, measure, and then learn the held-out rows too."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from clickrate.encoding.lookup import MISSING_TALLY, UNSEEN_TALLY
from clickrate.encoding.position import logits_times
from clickrate.kernels.compiling import Array
from clickrate.options import Options
from clickrate.schema import Schema
from clickrate.training.calibration import calibration_of, shift_to_mean
from clickrate.training.checkpoint import Checkpoint
from clickrate.training.console import Console
from clickrate.training.continuing.continuation import Continuation
from clickrate.training.data.copies import Twins
from clickrate.training.data.exposure import Exposure
from clickrate.training.data.learned_rows import LearnedRows
from clickrate.training.data.parsed_log import ParsedLog
from clickrate.training.data.profile import profile_of
from clickrate.training.data.sample import LogSample, draw_sample
from clickrate.training.data.split import TRAIN, Split
from clickrate.training.machine import Machine
from clickrate.training.position.estimate import estimate_positions
from clickrate.training.stages import Stages
from clickrate.training.trained_model import (
    Evidence,
    ModelState,
)
from clickrate.values.cells import compacted
from clickrate.versions.manifest import Training

_EVIDENCE_ROWS, _EVIDENCE_CELLS = 200_000, 10_000_000
_MAX_DRIFT = math.log(1.25)


@dataclass(frozen=True)
class Rows:
    """A log that is ready to be learned from."""

    schema: Schema
    parsed: ParsedLog
    twins: Twins
    split: Split


@dataclass(frozen=True)
class Learned:
    state: ModelState
    record: Training  # but for the files that the rows came from
    evidence: Evidence
    evidence_rows: Array  # their numbers in the log
    sample: LogSample


def learn_rows(
    rows: Rows,
    options: Options,
    machine: Machine,
    continuation: Continuation | None = None,
    checkpoint_path: Path | None = None,
) -> Learned:
    schema, parsed, split = rows.schema, rows.parsed, rows.split
    console, earlier = Console(options.verbose and machine.rank == 0), continuation.earlier if continuation else None
    position = estimate_positions(
        parsed, split, schema, options, earlier.position if earlier else None, continuation.decay if continuation else 1
    )
    stages = Stages(parsed, split, schema, options, machine, continuation, Exposure.of(schema, position))
    if position:
        console.say(str(position))
    impressions = f" of {split.class_weights.sum():,.0f} impressions" * parsed.is_report
    console.say(
        f"Training on {split.training_rows:,} rows{impressions} with {stages.fitted.table_rows:,} embeddings; "
        f"validating on {len(split.held_out):,} rows ({split.described})."
    )
    checkpoint = Checkpoint(checkpoint_path, stages.fitted.digest(), options.checkpoint_seconds, machine)
    progress = stages.fit(checkpoint, console)

    weights, tally = progress.best, stages.fitted.encoder.new_tally()
    logits, training, slope, shift = stages.held_out_logits(weights, tally), stages.training_sample(weights), 1.0, 0.0
    if options.calibrate:
        is_step = bool(continuation and continuation.is_one_pass)
        max_drift = _max_drift(schema, split, tally, len(parsed.ends) > 1 and bool(parsed.labels[split.held_out].any()))
        slope, shift = calibration_of(training, stages.validation(logits), stages.base_logit, max_drift, is_step)
    logits, training = (slope * logits + shift).astype(np.float32), training.rescaled(slope, shift)
    validation = stages.validation(logits)
    figures, without_position = validation.figures(), validation.without_position().figures() if position else None
    console.say(f"Validation at epoch {progress.best_epoch:.1f}: {figures}.")
    if without_position:
        console.say(f"Without position, as ranking sees the rows: {without_position}.")

    learned_rows = (continuation.learned_rows if continuation else LearnedRows()).adding(
        (parsed.hashes[part] for part in split.rows_of(TRAIN, parsed)), len(parsed.labels), rows.twins.repetitive
    )
    evidence, evidence_rows = _evidence(rows, stages, logits, learned_rows)
    refit = len(parsed.ends) == 1 if options.refit is None else options.refit
    if refit:
        as_logged = logits_times(logits, stages.exposure.factors(parsed.cells, split.held_out))
        learned_rows = learned_rows.after_refit(parsed.hashes[split.held_out], as_logged)
        weights = stages.refit(weights, console)
        after = stages.training_sample(weights)
        if options.calibrate:  # the slope still holds, but the level has moved
            shift = shift_to_mean(slope * after.network_logits, after.exposures, training.mean_network_ctr)
        held_out = stages.validation(stages.held_out_logits(weights, counted=True))
        pairs = (training, after), (validation, held_out)
        evidence = replace(evidence, refit_effects=[(then, now.rescaled(slope, shift).logits) for then, now in pairs])

    sample = draw_sample(parsed, split, schema, options.logged_negatives)
    shares = tally / np.maximum(tally.sum(1, keepdims=True), 1)
    record = Training(
        options=options.inheritable(),
        inputs=[],
        valid_inputs=[],
        learned_files=earlier.learned_files if earlier else [],
        continues=continuation.version if continuation else None,
        rows=split.training_rows,
        decayed_rows=split.distinct_rows + (continuation.earlier_rows if continuation else 0),
        cursor=earlier.cursor if earlier else None,
        held_out=split.described,
        refitted=refit,
        best_epoch=progress.best_epoch,
        curve=progress.curve,
        calibration=(slope, shift),
        validation=figures,
        validation_without_position=without_position,
        position=position,
        base_log_loss=validation.base_log_loss(stages.base_logit),
        unseen_rates=dict(zip(schema.slots, shares[:, UNSEEN_TALLY].tolist(), strict=True)),
        missing_rates=dict(zip(schema.slots, shares[:, MISSING_TALLY].tolist(), strict=True)),
        profile=profile_of(sample, schema, earlier.profile if earlier else None),
    )
    weights = stages.rescaled(weights, slope, shift)
    state = ModelState(stages.fitted.encoder, stages.fitted.counts, weights, learned_rows)
    state = continuation.excerpt.merged(state) if continuation else state
    return Learned(state, record, evidence, evidence_rows, sample)


def _evidence(rows: Rows, stages: Stages, logits: Array, learned_rows: LearnedRows) -> tuple[Evidence, Array]:
    """With its rows' numbers in the log."""
    parsed, held_out, fields = rows.parsed, rows.split.held_out, rows.schema.fields
    distinct = np.unique(rows.twins.identities(held_out, parsed), return_index=True)[1]  # a copy is no evidence
    most = min(_EVIDENCE_ROWS, _EVIDENCE_CELLS // len(fields))
    places = np.sort(np.random.default_rng(0).permutation(distinct)[:most])
    scored = stages.validation(logits, places)
    chosen = held_out[places if scored.report_rows is None else places[scored.report_rows]]
    unseen = learned_rows.surely_unseen(parsed.hashes[chosen])
    return Evidence(compacted(fields, parsed.cells.take(chosen)), scored, unseen, stages.base_logit, []), chosen


def _max_drift(schema: Schema, split: Split, tally: Array, validation_is_given: bool) -> float:
    """How far the validation rows may move the level that the training rows set. The latest rows may lack clicks."""
    if validation_is_given:
        return math.inf
    if split.visits and split.time_column is None:  # a report's held-out rows are no later, but merely others
        return 0.0
    if split.time_column is not None:
        hour = schema.slots.index(schema.fields[split.time_column].slots[0])
        if tally[hour, UNSEEN_TALLY] > tally[hour].sum() / 2:  # then a gap may be the time of day, and no change at all
            return 0.0
    return _MAX_DRIFT
