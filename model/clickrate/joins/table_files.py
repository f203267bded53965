"""A file of rows, applied to a side table."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from clickrate.discovery.column_kinds import detailed
from clickrate.discovery.column_sample import ColumnSample
from clickrate.errors import CellError, DataError, OptionError, quoted
from clickrate.field_kinds import Kind
from clickrate.joins.table_cells import as_columns, as_rows, cell_texts
from clickrate.kernels.compiling import Array
from clickrate.logs.folders import find_files
from clickrate.logs.header import Expected
from clickrate.logs.log import Batch, Log, as_written, find_column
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
_ODD = np.uint64(0x9E3779B97F4A7C15)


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

    table: Table
    rows: Rows  # those of the file, with what they keep from before
    file_name: str
    new_columns: list[str]
    file_rows: int
    known_keys: int  # how many of those had a key that the table held

    def refuse_unreadable(self, schema: Schema) -> None:
        """What a version could not read would be lost to it."""
        names, count = self.table.columns, len(self.rows.keys)
        filled = [name for use in schema.tables if find_column(use.key, names[:1]) for name in use.columns]
        fields = [field for field in schema.fields if field.name in filled and find_column(field.name, names)]
        fields = [field for field in fields if not field.holds_id]  # any text is an id
        columns = [names.index(str(find_column(field.name, names))) for field in fields]
        for start in range(0, count if fields else 0, BATCH_ROWS):
            part = gathered([self.rows.texts], np.arange(start, min(start + BATCH_ROWS, count)))
            keys, *cells = as_columns(part, [0, *columns])
            try:
                read_table(Rules(fields), pa.table(cells, [field.name for field in fields]))
            except CellError as error:
                row = f"the row of {self.table.key} {quoted(keys[error.row].as_py())}"
                raise DataError(f"{self.file_name}: {row}: {error.column}: {error.problem}") from None


def changed(
    table: Table, file: TableFile, kinds: Mapping[str, Kind], delete: bool = False, only_new_columns: bool = False
) -> Change:
    """A column that the file lacks keeps its values. `kinds` say which columns hold numbers or dates, where known."""
    log = file.log
    time_name = file.time or (table.time and find_column(table.time, log.columns))
    given = (
        []
        if delete
        else [name for name in log.columns if name not in (file.key, time_name) and not _NAMELESS.fullmatch(name)]
    )
    if not (given or delete):
        raise DataError(f"{log.name} has no column besides its key {file.key}")
    new_columns = [name for name in given if not find_column(name, table.columns)]
    table = replace(table, columns=(*table.columns, *new_columns), time=table.time or time_name)
    wanted = {
        name: kinds.get(find_column(name, list(kinds)) or "") for name in (new_columns if only_new_columns else given)
    }
    rows = _read_rows(table, file, wanted, _clock(log, time_name) if time_name else None)
    if not delete:
        _refuse_repeats(file, rows, bool(time_name))
    known = table.places(rows.keys, exact=True) >= 0
    if delete or only_new_columns:
        rows = rows.take(np.flatnonzero(known))
    return Change(table.with_rows(rows), rows, log.name, new_columns, len(known), int(known.sum()))


def _clock(log: Log, name: str) -> Field:
    field = Field(name, "timestamp")
    for batch in log.batches({name: "timestamp"}):
        return replace(detailed(field, ColumnSample(name, plain(batch.table[name])), None), local_time=False)
    return field


def _read_rows(table: Table, file: TableFile, wanted: Mapping[str, Kind | None], clock: Field | None) -> Rows:
    """With nothing wanted they are deletions. In a timed table, rows without a clock hold from now."""
    parts, now = list[Rows](), time.time()
    for batch in file.log.batches({**wanted, **as_written(file.key), **({clock.name: "timestamp"} if clock else {})}):
        with batch.located():
            keys = keys_of(file.key, batch.table)
            _refuse_blanks(file.key, keys == 0, "every row of a table needs a key")
            times = np.full(len(keys), now) if table.time else None
            if clock:
                times = times_of(clock, batch.table)
                _refuse_blanks(clock.name, np.isnan(times), "every row needs the time from which it holds")
            parts.append(
                Rows(keys, times, _texts(table, file.key, batch, keys, times) if wanted else Texts.empty(len(keys)))
            )
    if not parts:
        raise DataError(f"{file.log.name} has no rows")
    return concatenated(parts)


def _refuse_blanks(column: str, blank: Array, why: str) -> None:
    if blank.any():
        raise CellError(int(blank.argmax()), column, f"it is empty, and {why}")


def _texts(table: Table, key: str, batch: Batch, keys: Array, times: Array | None) -> Texts:
    own = [key, *(find_column(name, batch.table.column_names) for name in table.columns[1:])]
    kept = [index for index, name in enumerate(own) if name is None]
    before = dict(zip(kept, as_columns(table.rows_of(keys, True, times), kept) if kept else [], strict=True))
    texts = as_rows([cell_texts(name, batch.table[name]) if name else before[index] for index, name in enumerate(own)])
    if (sizes := np.diff(texts.starts)).max() > MAX_ROW_BYTES:
        raise CellError(int(sizes.argmax()), key, f"its row is larger than {MAX_ROW_BYTES // MIB} MiB")
    return texts


def _refuse_repeats(file: TableFile, rows: Rows, timed: bool) -> None:
    names = rows.keys if rows.times is None else rows.keys + rows.times.view(np.uint64) * _ODD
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
