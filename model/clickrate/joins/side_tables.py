"""A log with the columns of side tables beside its own."""

import logging
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from clickrate.discovery.event_time import likeness_to_event_time
from clickrate.errors import DataError, OptionError, quoted
from clickrate.joins.table_cells import as_columns, cell_texts
from clickrate.joins.table_files import keys_of, times_of
from clickrate.joins.times import time_fields
from clickrate.kernels.compiling import Array
from clickrate.logs.log import Batch, Log, as_written, find_column
from clickrate.logs.source import Wanted
from clickrate.schema import LATEST_READINGS, Field, Readings, Schema, TableUse
from clickrate.tables.rows import Texts
from clickrate.tables.table import Table
from clickrate.values.arrow import as_column
from clickrate.values.cells import MISSING, UNREADABLE, Rules
from clickrate.values.columns import read_leniently

logger = logging.getLogger(__name__)


class JoinedLog(Log):
    """A row's own value counts first. A timed table gives the row as it was then, where the log has times."""

    def __init__(self, log: Log, tables: Mapping[TableUse, Table]) -> None:
        super().__init__(log.parts, log.dialect, log.paths, log.named)
        uses = _in_order(list(tables))
        self._log, self._tables, self._warned = log, [tables[use] for use in uses], set[str]()
        self.table_columns = {tables[use].key: use.columns for use in uses}

    @cached_property
    def columns(self) -> list[str]:
        columns = list(self._log.columns)
        for table in self._tables:
            columns += [name for name in self.table_columns[table.key] if not find_column(name, columns)]
        return columns

    def has(self, name: str) -> bool:
        return self._log.has(name) or bool(find_column(name, self.columns))

    @cached_property
    def _clocks(self) -> dict[str, Field]:
        """By timed table: the log's column that says when a row happened."""
        timed = [table for table in self._tables if table.time]
        fields = time_fields(self._log) if timed else []
        if len(fields) > 1:
            first = next(self._log.batches({field.name: "timestamp" for field in fields}))
            with first.located():
                fields = [max(fields, key=lambda field: likeness_to_event_time(times_of(field, first.table)))]
        return {table.key: field for table in timed for field in fields}

    def refuse_unfit_for_training(self, timed_keys: Container[str]) -> None:
        """`timed_keys` are of the tables that this run was told to join by time."""
        for table in self._tables if not all(part.source.as_scored for part in self.parts) else ():
            key, example = self.column(table.key, "--table"), None
            if table.key in timed_keys and table.key not in self._clocks:
                raise DataError(
                    f"the table of {key} has a row for each {table.time}, but {self.name} has no column of times to "
                    "choose one by; name it with --timestamp"
                )
            for batch in self.read(self._needed_by(table), LATEST_READINGS):
                if self._rows(table, batch, None).present.any():
                    break
                example = example or next(iter(batch.table[table.key].drop_null()[:1].to_pylist()), None)
            else:
                when = f" as of its {self._clocks[table.key].name}" if table.key in self._clocks else ""
                raise DataError(
                    f"no row of {self.name} finds its {key} in the table{when}; one of its keys is {quoted(example)}"
                )

    def _needed_by(self, table: Table) -> Wanted:
        clock = self._clocks.get(table.key)
        return as_written(table.key) | ({clock.name: "timestamp"} if clock else {})

    def read(self, wanted: Wanted, readings: Readings, schema: Schema | None = None) -> Iterator[Batch]:
        asked, used = dict(wanted), list[Table]()
        for table in reversed(self._tables):
            if any(find_column(name, self.table_columns[table.key]) for name in asked):
                used.insert(0, table)
                asked |= {
                    name: kind for name, kind in self._needed_by(table).items() if not find_column(name, list(asked))
                }
        unknown, count = dict.fromkeys((table.key for table in used), 0), 0
        for batch in super().read(asked, readings):
            for table in () if batch.spans[0].source.as_scored else used:
                rows = self._rows(table, batch, schema)
                unknown[table.key] += int((~rows.present).sum())
                own = {
                    name: str(find_column(name, table.columns))
                    for name in asked
                    if find_column(name, self.table_columns[table.key])
                }
                for name, values in zip(
                    own, as_columns(rows, list(map(table.columns.index, own.values()))), strict=True
                ):
                    batch = _filled(batch, _field(name, schema), values)
            count += len(batch)
            yield replace(
                batch, table=batch.table.select(list(wanted)), as_written=batch.as_written.select(list(wanted))
            )
        for key in [key for key, rows in unknown.items() if rows and schema and key not in self._warned]:
            logger.warning(
                "%s of the %s rows of %s find no row in the table of %s",
                f"{unknown[key]:,}",
                f"{count:,}",
                self.name,
                key,
            )
            self._warned.add(key)

    def _rows(self, table: Table, batch: Batch, schema: Schema | None) -> Texts:
        names, clock = batch.table.column_names, self._clocks.get(table.key)
        key = str(find_column(table.key, names))
        with batch.located():
            times = times_of(replace(clock, name=str(find_column(clock.name, names))), batch.table) if clock else None
            return table.rows_of(keys_of(key, batch.table), _field(key, schema).exact, times)


def _field(name: str, schema: Schema | None) -> Field:
    return next(
        (field for field in (schema.fields if schema else ()) if field.name == name), Field(name, "categorical")
    )


def _cells(field: Field, texts: pa.Array) -> Array:
    return read_leniently(Rules([field]), [as_column(field, texts)], len(texts)).words[:, 0]


def _filled(batch: Batch, field: Field, values: pa.Array) -> Batch:
    name, own = field.name, batch.table[field.name]
    if not field.holds_id and (unreadable := _cells(field, values) == UNREADABLE).any():
        values = pc.if_else(unreadable, None, values)  # as a server has it, after a rollback to other kinds
    if own.null_count < len(own):
        texts = cell_texts(name, own)
        lacking = _cells(field, texts) == MISSING
        if not lacking.any():
            return batch
        values = pc.if_else(lacking, values, texts)
    table, written = (
        each.set_column(each.column_names.index(name), name, values) for each in (batch.table, batch.as_written)
    )
    return replace(batch, table=table, as_written=written)


def _in_order(uses: Sequence[TableUse]) -> list[TableUse]:
    """Each after those that hold its key."""
    ordered, waiting = list[TableUse](), list(uses)
    while waiting:
        free = [use for use in waiting if not any(find_column(use.key, each.columns) for each in waiting)]
        if not free:
            raise OptionError(f"--table: the tables of {quoted([each.key for each in waiting])} hold each other's keys")
        ordered, waiting = [*ordered, *free], [use for use in waiting if use not in free]
    return ordered
