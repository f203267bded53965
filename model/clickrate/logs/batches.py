"""A log's rows in batches that know where each row came from. Small files share a batch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from clickrate.errors import CellError, DataError
from clickrate.logs.header import find_column
from clickrate.logs.local_spellings import LocalSpellings, Settled
from clickrate.logs.objects import WantedAs
from clickrate.logs.records import inner_values, record_holding
from clickrate.logs.source import BATCH_ROWS, Source, Wanted
from clickrate.options import Dialect
from clickrate.schema import Readings
from clickrate.values.arrow import is_text, plain

_SMALL_FILE_ROWS = 4096


@dataclass(frozen=True)
class Span:
    """Consecutive rows of one source."""

    source: Source
    first_row: int
    rows: int


@dataclass(frozen=True)
class Batch:
    table: pa.Table  # respelled for the encoder
    as_written: pa.Table
    spans: Sequence[Span]

    def __len__(self) -> int:
        return len(self.table)

    def place(self, row: int) -> str:
        return _place(self.spans, row)

    def located(self) -> AbstractContextManager[None]:
        """A context in which a complaint about a cell gains its file and line."""
        return _located(self.spans)


def _place(spans: Sequence[Span], row: int) -> str:
    for span in spans:
        if row < span.rows or span is spans[-1]:
            break
        row -= span.rows
    return span.source.place(span.first_row + row)


@contextmanager
def _located(spans: Sequence[Span]) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        raise DataError(f"{_place(spans, error.row)}: {error.column}: {error.problem}") from None


@dataclass(frozen=True)
class LogPart:
    """A source, and the columns that its folders add."""

    source: Source
    partitions: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return [*self.source.columns, *self.partitions]

    def has(self, name: str) -> bool:
        return bool(find_column(name, self.columns) or record_holding(name, self.source.columns))

    def tables(self, wanted: Wanted) -> Iterator[pa.Table]:
        """Under the wanted names. A column that it lacks is missing in every row."""
        stored = {name: own for name in wanted if (own := find_column(name, self.source.columns))}
        asked: dict[str, WantedAs] = {own: wanted[name] for name, own in stored.items()}
        inner: dict[str, dict[str, Any]] = {}  # by record
        for name in wanted:
            if found := record_holding(name, self.source.nested if name in stored else self.source.columns):
                inner.setdefault(found[0], {})[name], asked[found[0]] = (found[1], wanted[name]), "record"
        constants = {
            name: pa.scalar(self.partitions.get(find_column(name, list(self.partitions)) or ""), pa.large_string())
            for name in wanted.keys() - stored.keys()
        }
        done = 0
        with _located([Span(self.source, 0, 0)]):
            # With none of the wanted columns, any other gives the number of rows.
            for read in filter(len, self.source.tables(asked or {next(iter(self.source.columns), ""): None})):
                if list(asked) == list(wanted):
                    yield read
                    continue
                columns = {name: pa.repeat(value, len(read)) for name, value in constants.items()}
                columns |= {name: read[own] for name, own in stored.items()}
                with _located([Span(self.source, done, len(read))]):
                    for record, inside in inner.items():
                        for name, values in inner_values(record, read[record], inside).items():
                            columns[name] = _either(plain(columns[name]), values)  # rows may have either form
                yield pa.table({name: columns[name] for name in wanted})
                done += len(read)


def _either(flat: pa.Array, nested: pa.Array) -> pa.Array:
    if flat.null_count == len(flat) or nested.null_count == len(nested):
        return nested if flat.null_count == len(flat) else flat
    return pc.if_else(flat.is_valid(), flat, nested.cast(flat.type))


@dataclass(frozen=True)
class BatchReader:
    wanted: Wanted
    dialect: Dialect
    readings: Readings
    settled: Settled

    def batches(self, parts: Iterable[LogPart]) -> Iterator[Batch]:
        waiting, waiting_rows = list[tuple[Source, pa.Table]](), 0
        for part in parts:
            tables = part.tables(self.wanted)
            first = list(islice(tables, 1))
            if not first:
                continue
            is_small = len(first[0]) <= _SMALL_FILE_ROWS and len(first := [*first, *islice(tables, 1)]) == 1
            if waiting and not (is_small and waiting_rows < BATCH_ROWS and _alike(waiting[0], (part.source, first[0]))):
                yield from self._of_small_files(waiting)
                waiting, waiting_rows = [], 0
            if is_small:
                waiting.append((part.source, first[0]))
                waiting_rows += len(first[0])
            else:
                yield from self._of_file(part.source, chain(first, tables))
        yield from self._of_small_files(waiting)

    def _of_file(self, source: Source, tables: Iterable[pa.Table]) -> Iterator[Batch]:
        respell, done = LocalSpellings(self.dialect, source, self.readings, self.settled), 0
        for table in tables:
            with _located(spans := [Span(source, done, len(table))]):
                batch = Batch(respell(table, self.wanted), table, spans)
            yield batch
            done += len(table)

    def _of_small_files(self, files: list[tuple[Source, pa.Table]]) -> Iterable[Batch]:
        """One batch, unless their text needs respelling: each file may write numbers and dates its own way."""
        if len(files) > 1:
            joint = pa.concat_tables(table for _, table in files).combine_chunks()
            with suppress(CellError):
                respelled = LocalSpellings(self.dialect, files[0][0], self.readings, self.settled)(joint, self.wanted)
                columns = zip(map(plain, joint.columns), map(plain, respelled.columns), strict=True)
                if all(before.equals(after) for before, after in columns if is_text(before.type)):
                    return [Batch(respelled, joint, [Span(source, 0, len(table)) for source, table in files])]
        return chain.from_iterable(self._of_file(source, [table]) for source, table in files)


def _alike(*files: tuple[Source, pa.Table]) -> bool:
    one, other = ((type(source), source.decimal_commas_likely, table.schema) for source, table in files)
    return one == other
