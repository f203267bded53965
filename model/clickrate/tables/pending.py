"""The rows that a version was trained with, and that wait for it to go live. They lie in its folder, and go with it."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from clickrate.tables.folder import TableFolder
from clickrate.tables.rows import Rows, same_rows
from clickrate.tables.segment import Segment
from clickrate.tables.table import Table

_PENDING, _BEFORE, _AFTER = ".pending-rows", "before", "after"


def keep_pending(version: Path, changes: Iterable[tuple[Table, Rows]]) -> int:
    """Each change is a `Change.before` and its rows. Gives how many of those differ from the stored ones."""
    before, after = [], []
    for table, rows in changes:
        rows = rows.take(np.flatnonzero(~same_rows(rows.texts, table.rows_of(rows.keys, True, rows.times))))
        if len(rows.keys):
            before.append(replace(table, segments=(Segment.of(Rows(rows.keys, None, table.rows_of(rows.keys, True))),)))
            after.append(replace(table, segments=(Segment.of(rows),)))
    for name, tables in ((_BEFORE, before), (_AFTER, after)) if after else ():
        with (folder := TableFolder(version / _PENDING / name)).locked():
            folder.write(tables)
    return sum(len(table.segments[0]) for table in after)


def apply_pending(models: Path, version: str) -> int:
    """A row that `clickrate table` has changed since is the newer one, and stays. Gives how many rows changed."""
    before, after = (TableFolder(models / version / _PENDING / name) for name in (_BEFORE, _AFTER))
    if not after.keys():
        return 0
    with (folder := TableFolder(models)).locked():
        keys, tables, count = after.keys(), [], 0
        earlier, stored = before.read(keys), folder.read(keys)
        for key, change in after.read(keys).items():
            table, rows = replace(stored[key], time=stored[key].time or change.time), change.segments[0].rows()
            if rows.times is None:
                untouched = same_rows(*(each.rows_of(rows.keys, exact=True) for each in (earlier[key], table)))
                rows = rows.take(np.flatnonzero(untouched))
            tables.append(table.with_rows(rows))
            count += len(rows.keys)
        folder.write(tables)
        shutil.rmtree(models / version / _PENDING)
    return count
