"""From a log to a trained, measured model. The command line and PNNClassifier both come here."""

import hashlib
import inspect
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from clickrate.atomic import remove
from clickrate.discovery.describe import schema_rows
from clickrate.discovery.examples import example_rows
from clickrate.discovery.late_lists import LateListsError, watch_for_lists
from clickrate.discovery.leaks import LabelledCells, refuse_leaks
from clickrate.discovery.log_schema import discover_schema
from clickrate.encoding.lookup import MISSING_TALLY, UNSEEN_TALLY
from clickrate.encoding.position import logits_times
from clickrate.errors import DataError, OptionError, quoted
from clickrate.kernels.compiling import Array
from clickrate.logs.log import Log
from clickrate.options import ARCHITECTURE, Options, flag, refuse_reweighted_report
from clickrate.schema import LATEST_READINGS, Schema
from clickrate.terminal import aligned
from clickrate.training.calibration import calibration_of, shift_to_mean
from clickrate.training.checkpoint import Checkpoint
from clickrate.training.console import Console
from clickrate.training.data.copies import Twins, already_learned, leave_out_copied_files, leave_out_learned_rows
from clickrate.training.data.exposure import Exposure
from clickrate.training.data.learned_rows import LearnedRows
from clickrate.training.data.parsed_log import ParsedLog, parse_logs
from clickrate.training.data.profile import profile_of
from clickrate.training.data.sample import draw_sample
from clickrate.training.data.split import TRAIN, Split, split_rows
from clickrate.training.machine import Machine
from clickrate.training.memory import refuse_oversized
from clickrate.training.position.estimate import estimate_positions
from clickrate.training.stages import Stages
from clickrate.training.trained_model import (
    AsLiveReads,
    Evidence,
    ModelState,
    Parent,
    TrainedModel,
    only_gains_position,
)
from clickrate.values.cells import compacted
from clickrate.versions.manifest import FileRecord, Training

MAX_SLOTS = 300  # the product layer grows with the square of this
_EVIDENCE_ROWS, _EVIDENCE_CELLS = 200_000, 10_000_000
_LEAK_ROWS = 50_000
_EXAMPLES = 16
_MAX_DRIFT = math.log(1.25)


class Run:
    def __init__(
        self,
        log: Log,
        options: Options,
        inherited: Schema | None = None,
        parent: Parent | None = None,
        live: Schema | None = None,
    ) -> None:
        """`inherited` is the schema to keep, `parent` the version to continue, and `live` the live one's schema."""
        self.log, self.options, self.parent, self.inherited = log, options, parent, inherited
        self._live = live
        if inherited and not parent:  # a column that was constant may have come to life
            still = {name: why for name, why in inherited.skipped.items() if why not in ("constant", "empty")}
            inherited = replace(inherited, skipped=still)
        self.discovered = discover_schema(
            log, options, inherited, parent.manifest.fields.readings if parent else LATEST_READINGS
        )
        self.schema = self.discovered.schema
        self.checkpoint_path: Path | None = None
        if len(self.schema.slots) > MAX_SLOTS:
            raise DataError(
                f"{log.name} has {len(self.schema.slots)} fields, and the limit is {MAX_SLOTS}; --ignore some"
            )
        refuse_oversized(self.schema, options)
        if self.schema.impressions:
            _refuse_options_unfit_for_report(self.schema, options)

    def train(self, valid: Log | None, machine: Machine, checkpoints: Path | None = None) -> TrainedModel:
        options, parent, logs = self.options, self.parent, [self.log, *filter(None, [valid])]
        console = Console(options.verbose and machine.rank == 0)
        inputs, valid_inputs = (
            [FileRecord.of(path, str(path)) for path in log.paths] if log else [] for log in (self.log, valid)
        )
        if parent:
            _refuse_to_continue(parent, self.schema, options, inputs)
        if checkpoints:
            self.checkpoint_path = (
                checkpoints / f".checkpoint-{self._identity([*inputs, *valid_inputs], len(inputs), machine)}"
            )

        try:
            parsed, schema = self._parse(logs, console), self.schema
        finally:  # only now, as reading may change a field's kind
            console.say(aligned(schema_rows(self.schema, self.discovered.notes)) + "\n")
        if shown_spelling := self.log.settled.unanimous():
            options = replace(options, usual_spelling={**(options.usual_spelling or {}), **shown_spelling})
        parsed.refuse_totals()
        leave_out_copied_files(parsed, parent.manifest if parent else None)
        twins = Twins.of(parsed, any(field.holds_time for field in schema.fields))
        if parent:
            leave_out_learned_rows(parsed, twins, parent.manifest, parent.state.learned_rows)
        split = split_rows(parsed, schema, options, twins)
        labelled = LabelledCells(parsed.cells, parsed.clicks, parsed.weights if parsed.is_report else None)
        refuse_leaks(schema, labelled, parsed.spread(_LEAK_ROWS), options, self.inherited)
        sample = draw_sample(parsed, split, schema, options.logged_negatives)
        earlier = parent.manifest.training.position if parent else None
        position = estimate_positions(parsed, split, schema, options, earlier, options.decay)
        exposure = Exposure.of(schema, position)
        stages = Stages(parsed, split, schema, options, machine, parent.state if parent else None, exposure)
        if position:
            console.say(str(position))
        impressions = f" of {split.class_weights.sum():,.0f} impressions" * parsed.is_report
        console.say(
            f"Training on {split.training_rows:,} rows{impressions} with {stages.fitted.table_rows:,} embeddings; "
            f"validating on {len(split.held_out):,} rows ({split.described})."
        )
        checkpoint = Checkpoint(self.checkpoint_path, stages.fitted.digest(), options.checkpoint_seconds, machine)
        progress = stages.fit(checkpoint, console)

        weights, tally = progress.best, stages.fitted.encoder.new_tally()
        logits = stages.held_out_logits(weights, tally)
        training, slope, shift = stages.training_sample(weights), 1.0, 0.0
        if options.calibrate:
            max_drift = _max_drift(schema, split, tally, bool(valid and parsed.labels[split.held_out].any()))
            slope, shift = calibration_of(training, stages.validation(logits), stages.base_logit, max_drift)
        logits, training = (slope * logits + shift).astype(np.float32), training.rescaled(slope, shift)
        validation = stages.validation(logits)
        figures, without_position = validation.figures(), validation.without_position().figures() if position else None
        console.say(f"Validation at epoch {progress.best_epoch:.1f}: {figures}.")
        if without_position:
            console.say(f"Without position, as ranking sees the rows: {without_position}.")

        training_hashes = (parsed.hashes[rows] for rows in split.rows_of(TRAIN, parsed))
        learned_rows = (parent.state.learned_rows if parent else LearnedRows()).adding(
            training_hashes, len(parsed.labels), twins.repetitive
        )
        hashes = parsed.hashes[split.held_out]
        distinct = np.unique(twins.identities(split.held_out, parsed), return_index=True)[1]  # a copy is no evidence
        chosen = np.sort(
            np.random.default_rng(0).permutation(distinct)[: min(_EVIDENCE_ROWS, _EVIDENCE_CELLS // len(schema.fields))]
        )
        shown = stages.validation(logits, chosen)
        chosen = chosen if shown.report_rows is None else chosen[shown.report_rows]
        cells = compacted(schema.fields, parsed.cells.take(split.held_out[chosen]))
        unseen = learned_rows.surely_unseen(hashes[chosen])

        refit, refit_effects = valid is None if options.refit is None else options.refit, []
        if refit:
            as_logged = logits_times(logits, exposure.factors(parsed.cells, split.held_out))
            weights, learned_rows = stages.refit(weights, console), learned_rows.after_refit(hashes, as_logged)
            after = stages.training_sample(weights)
            if options.calibrate:  # the slope still holds, but the level has moved
                shift = shift_to_mean(slope * after.network_logits, after.exposures, training.mean_network_ctr)
            held_out = stages.validation(stages.held_out_logits(weights, counted=True))
            refit_effects = [
                (before, now.rescaled(slope, shift).logits)
                for before, now in ((training, after), (validation, held_out))
            ]
        evidence = Evidence(cells, shown, unseen, stages.base_logit, refit_effects)

        shares = tally / np.maximum(tally.sum(1, keepdims=True), 1)
        earlier_files = parent.manifest.training.learned_files if parent else []
        digests = [part.digest for part in parsed.parts if refit or part.rows.start < parsed.ends[0]]
        checksums = [file.sha256 for file in (inputs + valid_inputs if refit else inputs)]
        record = Training(
            options=options.inheritable(),
            inputs=inputs,
            valid_inputs=valid_inputs,
            learned_files=[*earlier_files, *checksums, *digests],
            continues=parent.manifest.version if parent else None,
            rows=split.training_rows,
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
            profile=profile_of(sample, schema, parent.manifest.training.profile if parent else None),
        )
        state = ModelState(
            stages.fitted.encoder, stages.fitted.counts, stages.rescaled(weights, slope, shift), learned_rows
        )
        examples = example_rows(self.discovered, _EXAMPLES, options.seed)
        return TrainedModel(
            schema,
            options,
            state,
            record,
            evidence,
            sample,
            examples,
            parent.folder if parent else None,
            self._as_live_reads(logs, len(parsed.labels), sample.rows, split.held_out[chosen], console),
        )

    def _parse(self, logs: Sequence[Log], console: Console) -> ParsedLog:
        while True:
            try:
                with console.bar("reading", "rows") as bar:
                    watch = partial(watch_for_lists, self.schema, self.discovered.declared)
                    return parse_logs(logs, self.schema, self.options.scratch, bar, watch)
            except LateListsError as late:
                console.say(
                    f"Later rows hold lists, so the log is read again: {late.schema.changes_from(self.schema)}."
                )
                self.schema = late.schema

    def _as_live_reads(
        self, logs: Sequence[Log], rows: int, sample: Array, evidence: Array, console: Console
    ) -> AsLiveReads | None:
        """Only the first run after an upgrade, or after naming the position, pays for this second reading."""
        live = self._live
        if live and (live.readings != self.schema.readings or only_gains_position(self.schema, live)):
            schema = replace(self.schema, fields=live.fields, shuffled=None)
            with suppress(DataError), console.bar("reading as the live version does", "rows") as bar:
                cells = parse_logs(logs, schema, self.options.scratch, bar).cells
                if len(cells.words) == rows:
                    return AsLiveReads(
                        schema, *(compacted(schema.fields, cells.take(each)) for each in (sample, evidence))
                    )
        return None

    def forget_checkpoint(self) -> None:
        if self.checkpoint_path:
            remove(self.checkpoint_path)

    def _identity(self, files: Sequence[FileRecord], training_files: int, machine: Machine) -> str:
        parent = self.parent and self.parent.manifest.version
        stages = [
            [file.sha256 for file in files],
            training_files,
            asdict(self.schema),
            replace(self.options, usual_spelling=None).inheritable(),
            parent,
            machine.processes,
        ]
        return hashlib.sha256(json.dumps(stages).encode()).hexdigest()[:16]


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


def _refuse_options_unfit_for_report(schema: Schema, options: Options) -> None:
    shares = {"keep_negatives": options.keep_negatives, "logged_negatives": options.logged_negatives}
    refuse_reweighted_report(str(schema.impressions), schema.weight, **shares)
    if callable(options.metric):
        try:
            inspect.signature(options.metric).bind(None, None, sample_weight=None)
        except TypeError:
            raise OptionError("metric: with impressions, the function must take the counts as sample_weight") from None


def _refuse_to_continue(parent: Parent, schema: Schema, options: Options, inputs: Sequence[FileRecord]) -> None:
    manifest = parent.manifest
    for file in inputs:
        if file.sha256 in manifest.training.learned_files:
            raise already_learned(manifest, file.name)
    if changes := schema.changes_from(manifest.fields) or (
        "their order" if schema.names != manifest.fields.names else ""
    ):
        raise OptionError(
            f"--from keeps the fields of {manifest.version}, but they changed: {changes}. Train without --from"
        )
    for name in ARCHITECTURE:
        before = manifest.training.options[name]
        if json.dumps(getattr(options, name)) != json.dumps(before):
            raise OptionError(f"--from keeps the shape of {manifest.version}, whose {flag(name)} is {quoted(before)}")
