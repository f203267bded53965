"""`clickrate train`: the way from files to a published version."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from clickrate.commands.data import DataReader
from clickrate.commands.training_tables import TrainingTables
from clickrate.errors import DivergenceError, OptionError, VersionError
from clickrate.join_options import NO_JOINS, Joins
from clickrate.logs.header import Expected
from clickrate.options import training_options
from clickrate.publishing.publish import Published, publish
from clickrate.schema import Schema
from clickrate.served.cursor import cursor_after
from clickrate.training.console import Console
from clickrate.training.machine import training_machine
from clickrate.training.run import Run
from clickrate.training.trained_model import Parent
from clickrate.versions.manifest import Manifest, read_manifest
from clickrate.versions.store import Store


def train_into(
    models: Path,
    data: Sequence[str],
    given: Mapping[str, Any],
    valid: Sequence[str] = (),
    continue_from: Path | None = None,
    fresh: bool = False,
    share: float = 1.0,
    joins: Joins = NO_JOINS,
) -> Published | None:
    """`share` is as in `publish`. Under torchrun only the first process publishes, and the others give None."""
    _refuse_unwritable(models)
    if continue_from and fresh:
        raise OptionError("--from continues a version and --fresh takes nothing from one; choose one")
    parent = Parent.load(Store(continue_from).live_folder()) if continue_from else None
    earlier = parent.manifest if parent else None if fresh else _live_manifest(models)
    options = training_options({**(earlier.training.options if earlier else {}), **given})
    inherited = earlier.fields if earlier else None
    if inherited and "context" in given:  # even an empty one replaces it
        inherited = replace(inherited, fields=tuple(replace(field, context=False) for field in inherited.fields))
    with training_machine(options) as machine:
        say = Console(options.verbose and machine.rank == 0).say
        expected = Expected.of(earlier.fields) if earlier else Expected(options.named_columns())
        reader = DataReader(options, joins, inherited, options.scratch, say)
        log, valid_log, made = reader.labelled(data, expected, valid)
        options = replace(options, **made)
        tables = TrainingTables(
            joins.tables, log, options, inherited, models, parent.folder.resolve().parent if parent else None
        )
        run = Run(tables.joined(log), options, inherited, parent, _live_schema(models))
        tables.check(run.schema, log, to_serve=share > 0)
        if valid:
            valid_log = tables.joined(
                valid_log or replace(reader, schema=run.schema).open(valid, Expected.of(run.schema))
            )
        if earlier:
            say(f"Taking the schema and options of {earlier.version}, where flags do not say otherwise.")
        try:
            trained = run.train(valid_log, machine, checkpoints=models)
        except DivergenceError:
            run.forget_checkpoint()  # it would only diverge again
            raise
        if machine.rank:
            return None
        trained.record.cursor = cursor_after(log) or trained.record.cursor
        tables.add_what_no_version_reads()
        published = publish(trained, models, share)
        if about_rows := tables.hand_over(published.folder, published.live):
            say(about_rows)
        run.forget_checkpoint()
        return published


def _live_manifest(models: Path) -> Manifest | None:
    live = Store(models).state().live if models.exists() else None
    try:
        return read_manifest(models / live) if live else None
    except VersionError as error:
        raise VersionError(f"{error}. To train without it, pass --fresh") from None


def _live_schema(models: Path) -> Schema | None:
    with suppress(VersionError):  # the gate will say so
        if live := _live_manifest(models):
            return live.fields
    return None


def _refuse_unwritable(models: Path) -> None:
    """Now, not after hours of training."""
    store = Store(models)
    existing = next(path for path in (models, *models.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise OptionError(f"--out: {existing} is not a folder that can be written to")
    if store.is_one_version:
        raise OptionError(f"--out: {models} is one version; give the folder that holds the versions")
    if models.exists():
        store.state()  # raises if it is damaged
