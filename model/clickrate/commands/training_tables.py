"""The side tables of a training run: those that it inherits, and those of --table."""

import logging
from collections.abc import Sequence
from itertools import chain, combinations
from pathlib import Path

import numpy as np

from clickrate.commands.data import of_another_file
from clickrate.commands.table_harm import harm_to_live_version
from clickrate.errors import DataError, OptionError, quoted
from clickrate.field_kinds import FIELD_KINDS
from clickrate.joins.side_tables import JoinedLog
from clickrate.joins.table_files import Change, TableFile, changed
from clickrate.joins.times import time_fields
from clickrate.logs.log import Log, find_column
from clickrate.options import SchemaOptions
from clickrate.schema import Field, Schema, TableUse
from clickrate.served.as_log import ServedLog
from clickrate.tables.folder import TableFolder
from clickrate.tables.pending import apply_pending, keep_pending
from clickrate.tables.table import Table
from clickrate.versions.store import Store

logger = logging.getLogger(__name__)


class TrainingTables:
    """A file's rows join those that MODELS holds, but reach its servers only when the version goes live."""

    def __init__(
        self,
        specs: Sequence[str],
        log: Log,
        options: SchemaOptions,
        inherited: Schema | None = None,
        models: Path | None = None,
        inherited_from: Path | None = None,
    ) -> None:
        known, self._models = inherited or Schema("", ()), models
        self._fields = [
            *known.fields,
            *(Field(name, kind) for kind in FIELD_KINDS for name in options.columns_of_kind(kind)),
        ]
        files = [TableFile.named(spec, of_another_file(options)) for spec in specs]
        in_tables = chain(*(file.columns for file in files), *(use.columns for use in known.tables))
        names = list(dict.fromkeys([*log.columns, *in_tables]))
        columns = {use.key: use.columns for use in known.tables if find_column(use.key, names)}
        self._files: dict[str, TableFile] = {}
        for file in files:
            key = (
                find_column(file.key, list(columns)) or find_column(file.key, names) or log.column(file.key, "--table")
            )
            if self._files.setdefault(key, file) is not file:
                raise OptionError(f"--table: {key} is the key of two files; join them into one table first")
        self._timed_keys = [key for key, file in self._files.items() if file.time]
        self._stored: dict[str, Table] = {}
        for key in {**columns, **self._files}:
            self._stored[key] = _in_use(models if inherited else None, key)
            if not self._stored[key].segments and key not in self._files and (source := inherited_from or models):
                self._stored[key] = TableFolder(source).read([key])[key]
        self._changes = {key: self._read(key, self._stored[key]) for key in self._files}
        self._tables = self._stored | {key: change.table for key, change in self._changes.items()}
        columns |= {key: _not_the_logs_own(log, key, change.given) for key, change in self._changes.items()}
        self._uses = [TableUse(key, names) for key, names in columns.items()]
        if isinstance(log, ServedLog) and log.from_tables and not self._uses:
            logger.warning(
                "%s came from side tables; without --table, requests will have to bring them", quoted(log.from_tables)
            )
        _refuse_shared_columns(self._uses, [*options.ignore, *known.skipped])

    def _read(self, key: str, table: Table) -> Change:
        if not (file := self._files[key].timed_as(table)).columns:
            raise DataError(f"{file.log.name} has no column besides its key {file.key}")
        return changed(table, file, file.columns, self._fields)

    def joined(self, log: Log) -> Log:
        if not self._uses:
            return log
        joined = JoinedLog(log, {use: self._tables[use.key] for use in self._uses})
        joined.refuse_unfit_for_training(self._timed_keys)
        return joined

    def check(self, schema: Schema, log: Log, to_serve: bool) -> None:
        """Before training. `log` is not joined."""
        if self._tables and schema.readings < 2:
            raise OptionError("--table: the version to continue reads ids as release 0.1 did; train without --from")
        for change in self._changes.values():
            change.refuse_unreadable(schema)
        replacing = {key: self._tables[key] for key in self._files if self._stored[key].segments}
        if (
            to_serve
            and self._models
            and replacing
            and (rise := harm_to_live_version(self._models, log, schema, replacing))
        ):
            files = " and ".join(self._files[key].path for key in replacing)
            raise DataError(
                f"with the rows of {files}, the live version's log loss on this log is {rise:.1%} higher than with "
                "those that it serves; their keys or columns may be mixed up. "
                "If the change is intended, train with --no-promote, and then promote the version"
            )

    def add_what_no_version_reads(self) -> None:
        """Before publishing: new tables and new columns, which the version needs and which change no score."""
        if not (self._tables and self._models):
            return
        with (folder := TableFolder(self._models)).locked():
            added = []
            for key, table in self._tables.items():
                stored = _in_use(self._models, key)
                if not stored.segments:
                    added.append(table)
                    self._changes.pop(key, None)
                elif key in self._files:
                    if widened := self._with_new_columns(key, stored):
                        added.append(stored := widened)
                    if stored != self._stored[key]:  # by this, by --fresh, or by `clickrate table` meanwhile
                        self._changes[key] = self._read(key, stored)
            if added:
                folder.write(added)

    def _with_new_columns(self, key: str, stored: Table) -> Table | None:
        file = self._files[key].timed_as(stored)
        if not (new := [name for name in file.columns if not find_column(name, stored.columns)]):
            return None
        change = changed(stored, file, new, self._fields)
        return change.before.with_rows(change.rows.take(np.flatnonzero(stored.places(change.rows.keys, True) >= 0)))

    def hand_over(self, version: Path, is_live: bool) -> str | None:
        """After publishing. Gives what to tell the user."""
        count = keep_pending(version, [(change.before, change.rows) for change in self._changes.values()])
        if count and is_live:
            return f"{apply_pending(version.parent, version.name):,} rows of the side tables are new or changed."
        return f"{count:,} new or changed rows of the side tables wait until this version is live." if count else None


def _in_use(models: Path | None, key: str) -> Table:
    """The stored table of that key if some version reads it, or else an empty one."""
    if models and models.exists() and find_column(key, (folder := TableFolder(models)).keys()):
        manifests = Store(models).manifests().values()
        if any(find_column(key, [use.key]) for manifest in manifests for use in manifest.fields.tables):
            return folder.read([key])[key]
    return Table((key,))


def _not_the_logs_own(log: Log, key: str, names: Sequence[str]) -> tuple[str, ...]:
    """An impression's time and slot are never those of a table's row."""
    shared = [name for name in names if find_column(name, log.columns)]
    own = [*(field.name for field in (time_fields(log) if shared else ())), "position"]
    if filled := [name for name in shared if not find_column(name, own)]:
        logger.warning(
            "%s has %s too, so the table of %s fills in only what is missing there", log.name, quoted(filled), key
        )
    return tuple(name for name in names if name in filled or name not in shared)


def _refuse_shared_columns(uses: Sequence[TableUse], ignored: Sequence[str]) -> None:
    for one, other in combinations(uses, 2):
        for name in one.columns:
            if find_column(name, other.columns) and not find_column(name, ignored):
                raise DataError(
                    f"the tables of {one.key} and {other.key} both have a column {quoted(name)}; "
                    "rename one, or --ignore it"
                )
