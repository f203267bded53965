"""`clickrate table`."""

from pathlib import Path

from clickrate.errors import DataError, OptionError, quoted, suggestion
from clickrate.joins.table_files import Change, TableFile, changed
from clickrate.logs.log import find_column
from clickrate.options import SPELLING, Dialect, checked
from clickrate.tables.folder import TableFolder, untouched_array
from clickrate.tables.table import Table
from clickrate.versions.manifest import read_manifest
from clickrate.versions.store import Store


def change_table(models: Path, path: str, key: str, delete: bool, given: dict[str, object]) -> str:
    """Gives what it did."""
    store, folder = Store(models), TableFolder(models, untouched_array)
    if store.is_one_version:
        raise OptionError(f"{models} is one version; give the folder that holds the versions")
    state, keys = store.state(), folder.keys()
    if not find_column(key, keys):
        hint = suggestion(key, keys) or (f"; it has those of {quoted(keys)}" if keys else "")
        raise OptionError(f"{models} has no table of {quoted(key)}{hint or '; train with --table FILE:KEY to add one'}")
    serving = [read_manifest(models / name) for name in (state.canary, state.live) if name]
    kinds = {field.name: field.kind for manifest in serving for field in manifest.fields.fields}
    spelling = {name: each.training.options.get(name) for each in serving for name in SPELLING}
    file = TableFile.open(path, key, None, checked(Dialect, spelling | given))
    with folder.locked():
        table = folder.read([key.strip()])[key.strip()]
        change = changed(table, file, kinds, delete)
        if change.new_columns and not any(find_column(name, table.columns[1:]) for name in file.log.columns):
            name = change.new_columns[0]
            hint = suggestion(name, table.columns[1:]) or f"; it has {quoted(table.columns[1:], 200)}"
            raise DataError(f"{path}: the table of {table.key} has no column {quoted(name)}{hint}")
        for manifest in serving:
            change.refuse_unreadable(manifest.fields)
        if len(change.rows.keys):
            folder.write([change.table])
    return _described(table, change, delete)


def _described(before: Table, change: Change, delete: bool) -> str:
    known, others = f"{change.known_keys:,} rows of the table of {before.key}", change.file_rows - change.known_keys
    if delete:
        return f"Deleted {known}" + f"; {others:,} keys were not in it" * bool(others) + "."
    return f"Changed {known}, and added {others:,}." + "".join(
        f"\nThe column {quoted(name)} is new, and no version reads it until you retrain"
        + (suggestion(name, before.columns[1:]) or ".")
        for name in change.new_columns
    )
