"""From a log to a trained model: its schema, and the checks on its rows. `train` and PNNClassifier both come here."""

import hashlib
import inspect
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from clickrate.atomic import remove
from clickrate.discovery.describe import schema_rows
from clickrate.discovery.examples import example_rows
from clickrate.discovery.late_lists import LateListsError, watch_for_lists
from clickrate.discovery.leaks import LabelledCells, refuse_leaks
from clickrate.discovery.log_schema import discover_schema
from clickrate.errors import DataError, OptionError, quoted
from clickrate.kernels.compiling import Array
from clickrate.logs.log import Log
from clickrate.options import ARCHITECTURE, Options, flag, refuse_reweighted_report
from clickrate.schema import LATEST_READINGS, Schema
from clickrate.terminal import aligned
from clickrate.training.console import Console
from clickrate.training.continuing.continuation import Continuation
from clickrate.training.data.copies import Twins, already_learned, leave_out_copied_files, leave_out_learned_rows
from clickrate.training.data.parsed_log import ParsedLog, parse_logs
from clickrate.training.data.split import split_rows
from clickrate.training.learning import Rows, learn_rows
from clickrate.training.machine import Machine
from clickrate.training.memory import refuse_oversized
from clickrate.training.trained_model import (
    AsLiveReads,
    Parent,
    TrainedModel,
    only_gains_position,
)
from clickrate.values.cells import compacted
from clickrate.versions.manifest import FileRecord

MAX_SLOTS = 300  # the product layer grows with the square of this
_EARLIER_FILES = 400  # of the checksums that a version inherits. The ledger knows the rows of older files
_LEAK_ROWS = 50_000
_EXAMPLES = 16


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
        continuation = Continuation(parent, parsed, split, schema, options, options.decay) if parent else None
        learned = learn_rows(Rows(schema, parsed, twins, split), options, machine, continuation, self.checkpoint_path)

        refit = learned.record.refitted
        digests = [part.digest for part in parsed.parts if refit or part.rows.start < parsed.ends[0]]
        own_files = [*(file.sha256 for file in (inputs + valid_inputs if refit else inputs)), *digests]
        learned_files = [*learned.record.learned_files[-_EARLIER_FILES:], *own_files]
        files = {"inputs": inputs, "valid_inputs": valid_inputs, "learned_files": learned_files}
        return TrainedModel(
            schema,
            options,
            learned.state,
            learned.record.model_copy(update=files),
            learned.evidence,
            learned.sample,
            example_rows(self.discovered, _EXAMPLES, options.seed),
            parent.folder if parent else None,
            self._as_live_reads(logs, len(parsed.labels), learned.sample.rows, learned.evidence_rows, console),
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
