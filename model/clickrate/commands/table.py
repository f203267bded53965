"""`clickrate table`."""

from pathlib import Path

from clickrate.errors import DataError, OptionError, quoted, suggestion
from clickrate.joins.table_files import TableFile, changed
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
    fields = [field for manifest in serving for field in manifest.fields.fields]
    spelling = {name: each.training.options.get(name) for each in serving for name in SPELLING}
    file = TableFile.open(path, key, None, checked(Dialect, spelling | given))
    with folder.locked():
        table = folder.read([key.strip()])[key.strip()]
        file = file.timed_as(table)
        columns = [name for name in file.columns if find_column(name, table.columns) and not delete]
        unknown = [name for name in file.columns if name not in columns and not delete]
        if not (columns or delete):
            lack = (
                _no_column(table, unknown[0])
                if unknown
                else "it has no column besides its key; to delete rows, pass --delete"
            )
            raise DataError(f"{path}: {lack}")
        change = changed(table, file, columns, fields)
        for manifest in serving:
            change.refuse_unreadable(manifest.fields)
        if len(change.rows.keys):
            folder.write([change.table])
    known, others = f"{change.known_keys:,} rows of the table of {table.key}", change.file_rows - change.known_keys
    if delete:
        return f"Deleted {known}" + f"; {others:,} keys were not in it" * bool(others) + "."
    return f"Changed {known}, and added {others:,}." + "".join(
        f"\nLeft out: {_no_column(table, name)}" for name in unknown
    )


def _no_column(table: Table, name: str) -> str:
    hint = suggestion(name, table.columns[1:]) or "; train with --table to add one"
    return f"the table of {table.key} has no column {quoted(name)}{hint}"
