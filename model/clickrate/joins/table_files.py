"""A file of rows, applied to a side table."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrate.discovery.column_kinds import detailed
from clickrate.discovery.column_sample import ColumnSample
from clickrate.errors import CellError, DataError, OptionError, quoted
from clickrate.field_kinds import Kind
from clickrate.joins.table_cells import as_columns, as_rows, cell_texts
from clickrate.kernels.compiling import Array
from clickrate.kernels.hashing import ODD
from clickrate.logs.folders import find_files
from clickrate.logs.formats.line_records import RecordFile
from clickrate.logs.header import Expected
from clickrate.logs.log import Batch, Log, as_written, find_column
from clickrate.logs.records import record_holding
from clickrate.logs.source import BATCH_ROWS
from clickrate.options import Dialect
from clickrate.requests.limits import MAX_ROW_BYTES, MIB
from clickrate.schema import Field, Schema
from clickrate.tables.rows import BETWEEN_CELLS, Rows, Texts, concatenated, gathered
from clickrate.tables.segment import index_keys
from clickrate.tables.table import Table
from clickrate.values.arrow import plain, read_table
from clickrate.values.cells import Rules

_NAMELESS = re.compile(r"Unnamed: \d+|__index_level_\d+__")  # pandas' index, or what a trailing separator makes
_CLOCKS_AHEAD_SECONDS = 86_400  # a local time without its zone may be


def keys_of(name: str, table: pa.Table) -> Array:
    return index_keys(read_table(Rules([Field(name, "categorical")]), table).words[:, 0])


def times_of(field: Field, table: pa.Table) -> Array:
    """In seconds, and NaN where there is none."""
    return read_table(Rules([field]), table).words[:, 0].view(np.float64)


@dataclass(frozen=True)
class TableFile:
    path: str
    log: Log
    key: str  # as the file spells them
    time: str | None

    @property
    def columns(self) -> list[str]:
        return [
            name for name in self.log.columns if name not in (self.key, self.time) and not _NAMELESS.fullmatch(name)
        ]

    def timed_as(self, table: Table) -> "TableFile":
        return replace(self, time=self.time or (table.time and find_column(table.time, self.log.columns)))

    @classmethod
    def open(cls, path: str, key: str, time: str | None, dialect: Dialect) -> "TableFile":
        log = Log.open([path], dialect, Expected([key, *filter(None, [time])]))
        return cls(path, log, log.column(key, "the table's key"), time and log.column(time, "the table's time"))

    @classmethod
    def named(cls, spec: str, dialect: Dialect) -> "TableFile":
        """By FILE:KEY[:TIME]. Any of the three may hold a colon itself."""
        parts, problems = spec.split(":"), list[DataError]()
        if len(parts) < 2 or not (parts[0] and parts[-1]):
            raise OptionError(
                f"--table: expected FILE:KEY or FILE:KEY:TIME, such as ads.csv:ad_id, got {quoted(spec, 200)}"
            )
        for cut in range(1, len(parts)):
            path, names = ":".join(parts[:cut]), parts[cut:]
            try:
                find_files([path])
            except DataError as error:
                problems.append(error)
                continue
            columns = Log.open([path], dialect, Expected([*names, ":".join(names)])).columns
            at = next((at for at in range(len(names), 0, -1) if find_column(":".join(names[:at]), columns)), 1)
            return cls.open(path, ":".join(names[:at]), ":".join(names[at:]) or None, dialect)
        raise problems[0]


@dataclass(frozen=True)
class Change:
    """What a file makes of a table."""

    before: Table  # but with the columns and the time that it is to have
    rows: Rows  # those of the file, with what they keep from before
    file_name: str
    given: list[str]  # the table's columns that the file has
    file_rows: int
    known_keys: int  # how many of those had a key that the table held

    @cached_property
    def table(self) -> Table:
        return self.before.with_rows(self.rows)

    def refuse_unreadable(self, schema: Schema) -> None:
        """What a version could not read would be lost to it."""
        names, count = self.before.columns, len(self.rows.keys)
        filled = [name for use in schema.tables if find_column(use.key, names[:1]) for name in use.columns]
        fields = [field for field in schema.fields if field.name in filled and find_column(field.name, self.given)]
        fields = [field for field in fields if not field.holds_id]  # any text is an id
        columns = [names.index(str(find_column(field.name, names))) for field in fields]
        for start in range(0, count if fields else 0, BATCH_ROWS):
            part = gathered([self.rows.texts], np.arange(start, min(start + BATCH_ROWS, count)))
            keys, *cells = as_columns(part, [0, *columns])
            try:
                read_table(Rules(fields), pa.table(cells, [field.name for field in fields]))
            except CellError as error:
                row = f"the row of {self.before.key} {quoted(keys[error.row].as_py())}"
                raise DataError(f"{self.file_name}: {row}: {error.column}: {error.problem}") from None


def changed(table: Table, file: TableFile, given: Sequence[str], fields: Sequence[Field] = ()) -> Change:
    """Takes the `given` columns from the file, and the others keep their values. With none given, it deletes the rows.

    `fields` say which columns hold numbers or dates, as far as that is known.
    """
    log, known = file.log, {field.name.casefold(): field for field in fields}
    clock = _clock(log, file.time) if file.time and given else None
    added = [name for name in given if not find_column(name, table.columns)]
    table = replace(table, columns=(*table.columns, *added), time=table.time or (clock.name if clock else None))
    rows = _read_rows(table, file, {name: getattr(known.get(name.casefold()), "kind", None) for name in given}, clock)
    if given:
        _refuse_repeats(file, rows, bool(clock))
    found = table.places(rows.keys, exact=True) >= 0
    if not getattr(known.get(table.key.casefold()), "exact", False):
        _refuse_other_spellings(table, file, rows.keys, found)
    if not given:
        rows = rows.take(np.flatnonzero(found))
    if table.time and not clock:
        rows = rows._replace(times=table.times_from_now(rows.keys))
    return Change(table, rows, log.name, list(given), len(found), int(found.sum()))


def _refuse_other_spellings(table: Table, file: TableFile, keys: Array, found: Array) -> None:
    """A request would take A7 for the table's a7, but only its owner knows whether they are one item."""
    places = table.places(keys)
    if len(rows := np.flatnonzero((places >= 0) & ~found & ~np.isin(places, places[found]))):
        stored = table.texts(places[rows[:1]]).row(0).partition(BETWEEN_CELLS)[0].decode(errors="replace")
        raise DataError(
            f"{next(_places(file, [int(rows[0])]))}: {file.key} differs from the table's {quoted(stored)} only by "
            "case or by trailing zeros; spell it as the table does, or put both in the file if they are two keys"
        )


def _clock(log: Log, name: str) -> Field:
    field = Field(name, "timestamp")
    for batch in log.batches({name: "timestamp"}):
        return replace(detailed(field, ColumnSample(name, plain(batch.table[name])), None), local_time=False)
    return field


def _read_rows(table: Table, file: TableFile, wanted: Mapping[str, Kind | None], clock: Field | None) -> Rows:
    parts = list[Rows]()
    for batch in file.log.batches({**wanted, **as_written(file.key), **({clock.name: "timestamp"} if clock else {})}):
        with batch.located():
            keys, times = keys_of(file.key, batch.table), times_of(clock, batch.table) if clock else None
            _refuse_first(file.key, keys == 0, "it is empty, and every row of a table needs a key")
            if clock and times is not None:
                _refuse_first(
                    clock.name, np.isnan(times), "it is empty, and every row needs the time from which it holds"
                )
                ahead = "it lies in the future, and requests get a key's latest row at once; add the row when it holds"
                _refuse_first(clock.name, times > time.time() + _CLOCKS_AHEAD_SECONDS, ahead)
            texts = _texts(table, file.key, batch, keys, times) if wanted else Texts.empty(len(keys))
            parts.append(Rows(keys, times, texts))
    if not parts:
        raise DataError(f"{file.log.name} has no rows")
    return concatenated(parts)


def _refuse_first(column: str, wrong: Array, problem: str) -> None:
    if wrong.any():
        raise CellError(int(wrong.argmax()), column, problem)


def _left_out(batch: Batch, name: str | None) -> Array:
    """The rows that say nothing of a column: their file lacks it, or their record does."""
    if name is None:
        return np.ones(len(batch), bool)
    rows = [span.rows for span in batch.spans]
    silent = [
        isinstance(each, RecordFile) or not (find_column(name, each.columns) or record_holding(name, each.columns))
        for each in (span.source for span in batch.spans)
    ]
    left_out: Array = np.repeat(silent, rows) & batch.table[name].is_null().to_numpy()
    return left_out


def _texts(table: Table, key: str, batch: Batch, keys: Array, times: Array | None) -> Texts:
    own = [key, *(find_column(name, batch.table.column_names) for name in table.columns[1:])]
    cells = [cell_texts(name, batch.table[name]) if name else pa.nulls(len(keys), pa.large_string()) for name in own]
    kept = {index: rows for index, name in enumerate(own) if (rows := _left_out(batch, name)).any()}
    before = as_columns(table.rows_of(keys, True, times), list(kept)) if kept else []
    for (index, rows), values in zip(kept.items(), before, strict=True):
        cells[index] = pc.if_else(rows, values, cells[index])
    texts = as_rows(cells)
    if (sizes := np.diff(texts.starts)).max() > MAX_ROW_BYTES:
        raise CellError(int(sizes.argmax()), key, f"its row is larger than {MAX_ROW_BYTES // MIB} MiB")
    return texts


def _refuse_repeats(file: TableFile, rows: Rows, timed: bool) -> None:
    names = rows.keys if rows.times is None else rows.keys + rows.times.view(np.uint64) * ODD
    ranked = np.sort(names)
    if not len(repeated := ranked[1:][ranked[1:] == ranked[:-1]]):
        return
    first = int(np.isin(names, repeated).argmax())
    places = " and ".join(_places(file, np.flatnonzero(names == names[first])[:2].tolist()))
    key = quoted(rows.texts.row(first).partition(BETWEEN_CELLS)[0].decode(errors="replace"))
    advice = (
        f"twice for one time, at {places}; keep one"
        if timed
        else f"twice, at {places}; keep one, or train with FILE:KEY:TIME if a column says from when each row holds"
    )
    raise DataError(f"{file.log.name} has {file.key} {key} {advice}")


def _places(file: TableFile, rows: Sequence[int]) -> Iterator[str]:
    done = 0
    for batch in file.log.batches(as_written(file.key)):
        yield from (batch.place(row - done) for row in rows if 0 <= row - done < len(batch))
        done += len(batch)
