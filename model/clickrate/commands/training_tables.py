"""The side tables of a training run: those that it inherits, and those of --table."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from clickrate.commands.data import of_another_file
from clickrate.errors import OptionError
from clickrate.field_kinds import FIELD_KINDS
from clickrate.joins.side_tables import JoinedLog
from clickrate.joins.table_files import TableFile, changed
from clickrate.logs.log import Log, find_column
from clickrate.options import SchemaOptions
from clickrate.schema import Schema
from clickrate.tables.folder import TableFolder
from clickrate.tables.table import Table
from clickrate.versions.store import Store


class TrainingTables:
    """A file's rows join those that MODELS holds, but reach its servers only with a version that serves."""

    def __init__(
        self,
        specs: Sequence[str],
        log: Log,
        options: SchemaOptions,
        inherited: Schema | None = None,
        models: Path | None = None,
        inherited_from: Path | None = None,
    ) -> None:
        known = inherited or Schema("", ())
        self._models, self._ignored = models, [*options.ignore, *known.skipped]
        self._kinds = {field.name: field.kind for field in known.fields}
        self._kinds |= {name: kind for kind in FIELD_KINDS for name in options.columns_of_kind(kind)}
        files = [TableFile.named(spec, of_another_file(options)) for spec in specs]
        in_tables = [name for file in files for name in file.log.columns if name != file.key]
        names = list(dict.fromkeys([*log.columns, *in_tables, *(name for use in known.tables for name in use.columns)]))
        handed_down = [use.key for use in known.tables if find_column(use.key, names)]
        self._files: dict[str, TableFile] = {}
        for file in files:
            key = find_column(file.key, handed_down) or find_column(file.key, names) or log.column(file.key, "--table")
            if self._files.setdefault(key, file) is not file:
                raise OptionError(f"--table: {key} is the key of two files; join them into one table first")
        self._before: dict[str, Table] = {}
        for key in dict.fromkeys([*handed_down, *self._files]):
            self._before[key] = _in_use(models, key)
            if not self._before[key].segments and key not in self._files and (source := inherited_from or models):
                self._before[key] = TableFolder(source).read([key])[key]
        self._changes = {key: changed(self._before[key], file, self._kinds) for key, file in self._files.items()}
        self._tables = self._before | {key: change.table for key, change in self._changes.items()}

    def joined(self, log: Log) -> Log:
        if not self._tables:
            return log
        joined = JoinedLog(log, list(self._tables.values()), self._ignored)
        joined.refuse_unfit_for_training()
        return joined

    def refuse_unreadable(self, schema: Schema) -> None:
        if self._tables and schema.readings < 2:
            raise OptionError("--table: the version to continue reads ids as release 0.1 did; train without --from")
        for change in self._changes.values():
            change.refuse_unreadable(schema)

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
                    self._files.pop(key, None)
                elif key in self._files and not all(find_column(name, stored.columns) for name in table.columns):
                    added.append(changed(stored, self._files[key], self._kinds, only_new_columns=True).table)
            if added:
                folder.write(added)

    def change_rows(self) -> None:
        """Once the version serves. `clickrate table` may have run since the files were read."""
        if self._files and self._models:
            with (folder := TableFolder(self._models)).locked():
                folder.write(
                    self._tables[key]
                    if stored == self._before[key]
                    else changed(stored, self._files[key], self._kinds).table
                    for key, stored in folder.read(list(self._files)).items()
                )

    def commands_to_change_rows(self) -> Iterator[str]:
        for file in self._files.values():
            yield shlex.join(["clickrate", "table", str(self._models), file.path, "--key", file.key])


def _in_use(models: Path | None, key: str) -> Table:
    """The stored table of that key if some version reads it, or else an empty one."""
    if models and models.exists() and find_column(key, (folder := TableFolder(models)).keys()):
        manifests = Store(models).manifests().values()
        if any(find_column(key, [use.key]) for manifest in manifests for use in manifest.fields.tables):
            return folder.read([key])[key]
    return Table((key,))
