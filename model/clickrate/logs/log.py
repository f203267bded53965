"""A click log: files of any supported format, or a table in memory, read as one."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from clickrate.errors import CellError, DataError, OptionError, quoted, suggestion
from clickrate.field_kinds import Kind
from clickrate.logs.folders import find_files, partition_values
from clickrate.logs.formats.in_memory import MemoryTable
from clickrate.logs.formats.known import open_file
from clickrate.logs.header import Expected, normal
from clickrate.logs.local_spellings import LocalSpellings
from clickrate.logs.source import ArrowReadFile, FileHead, Source, Wanted
from clickrate.options import Dialect
from clickrate.schema import LATEST_READINGS, Readings, Schema

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batch:
    table: pa.Table  # respelled for the encoder
    as_written: pa.Table
    source: Source
    first_row: int

    def __len__(self) -> int:
        return len(self.table)

    def located(self) -> Any:
        """A context in which a complaint about a cell gains its file and line."""
        return _located(self.source, self.first_row)


@contextmanager
def _located(source: Source, first_row: int) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        raise DataError(f"{source.place(first_row + error.row)}: {error.column}: {error.problem}") from None


@dataclass(frozen=True)
class _Part:
    """A source, and the columns that its folders add."""

    source: Source
    partitions: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return [*self.source.columns, *self.partitions]

    def tables(self, wanted: Wanted) -> Iterator[pa.Table]:
        """Under the wanted names. A column that it lacks is missing in every row."""
        stored = {name: own for name in wanted if (own := find_column(name, self.source.columns))}
        constants = {
            name: pa.scalar(self.partitions.get(find_column(name, list(self.partitions)) or ""), pa.large_string())
            for name in wanted.keys() - stored.keys()
        }
        # With none of the wanted columns, any other gives the number of rows.
        asked = {own: wanted[name] for name, own in stored.items()} or {next(iter(self.source.columns), ""): None}
        for read in self.source.tables(asked):
            if rows := len(read):
                yield pa.table(
                    {
                        name: read[stored[name]] if name in stored else pa.repeat(constants[name], rows)
                        for name in wanted
                    }
                )


class Log:
    """Its columns are those of all its files."""

    def __init__(self, parts: Sequence[_Part], dialect: Dialect, paths: Sequence[Path] = ()) -> None:
        self._parts, self.dialect, self.paths = parts, dialect, paths
        self.columns = parts[0].columns
        for columns in dict.fromkeys(tuple(part.columns) for part in parts):
            known = set(map(normal, self.columns))
            self.columns += [column for column in columns if normal(column) not in known]

    @classmethod
    def open(cls, patterns: Sequence[str | Path], dialect: Dialect, expected: Expected | None = None) -> "Log":
        _check(dialect)
        paths, parts, expected = find_files(patterns), list[_Part](), expected or Expected()
        for path in paths:
            partitions = partition_values(path)
            layouts = [[name for name in layout if name not in partitions] for layout in expected.layouts]
            head = FileHead(path, dialect, replace(expected, layouts=[*layouts, *expected.layouts]))
            source = None if head.is_empty else open_file(head)
            if source is None or (isinstance(source, ArrowReadFile) and not source.columns):
                continue
            if not parts:
                names, layouts = [*expected.names, *source.columns], [*map(list, expected.layouts), source.columns]
                expected = replace(expected, names=names, layouts=layouts)
            own = {key: value for key, value in partitions.items() if not find_column(key, source.columns)}
            parts.append(_Part(source, own))
        if not parts:
            raise DataError(f"{paths[0]} is empty" + ", as are the other files" * (len(paths) > 1))
        if len(parts) < len(paths):
            logger.warning("%d of the %d files are empty, and are skipped", len(paths) - len(parts), len(paths))
        return cls(parts, dialect, paths)

    @classmethod
    def of(cls, table: Any, dialect: Dialect) -> "Log":
        return cls([_Part(MemoryTable(table))], dialect)

    @property
    def name(self) -> str:
        more = len(self._parts) - 1
        return self._parts[0].source.name + (f" (and {more} more)" if more else "")

    def column(self, name: str, asked_by: str) -> str:
        """The log's own spelling of a column that the user named."""
        found = find_column(name, self.columns)
        if found is None:
            hint = suggestion(name, self.columns) or f"; its columns are {quoted(self.columns, 200)}"
            raise DataError(f"{asked_by}: {self.name} has no column {quoted(name)}{hint}")
        return found

    def batches(self, wanted: Wanted, readings: Readings = LATEST_READINGS) -> Iterator[Batch]:
        self._refuse_unknown(wanted)
        for part in self._parts:
            source, done = part.source, 0
            respell = LocalSpellings(self.dialect, source, readings)
            with _located(source, 0):
                for table in part.tables(wanted):
                    with _located(source, done):
                        batch = Batch(respell(table, wanted), table, source, done)
                    yield batch
                    done += len(table)

    def batches_for(self, schema: Schema, wanted: Wanted, needed: Sequence[str | None] = ()) -> Iterator[Batch]:
        """For a model to learn from or to score. Every file must have the `needed` columns, and some field."""
        self._refuse_unknown(wanted)
        in_files = {normal(column) for part in self._parts for column in part.source.columns}
        stored_fields = [name for name in schema.names if normal(name) in in_files]
        lacked_by: dict[str, list[str]] = {}
        for part in self._parts:
            source, lacking = part.source, [name for name in wanted if not find_column(name, part.columns)]
            unrelated = not source.sparse and stored_fields and set(stored_fields) <= set(lacking)
            if refused := [name for name in lacking if name in needed or unrelated or not source.named]:
                raise _no_column(source.name, refused, [name for name in part.columns if name not in wanted])
            for name in () if source.sparse else lacking:
                lacked_by.setdefault(name, []).append(source.name)
        for name, files in lacked_by.items():
            more = f" (nor have {len(files) - 1} more files)" if files[1:] else ""
            logger.warning("%s has no column %s%s; it is read as missing there", files[0], quoted(name), more)
        return self.batches(wanted, schema.readings)

    def _refuse_unknown(self, wanted: Wanted) -> None:
        lacking = [name for name in wanted if not find_column(name, self.columns)]
        if lacking and not all(part.source.sparse for part in self._parts):
            raise _no_column(self.name, lacking, [name for name in self.columns if name not in wanted])


def _no_column(where: str, lacking: list[str], others: list[str]) -> DataError:
    more = f" (nor {quoted(lacking[1:])})" if lacking[1:] else ""
    return DataError(f"{where} has no column {quoted(lacking[0])}{more}{suggestion(lacking[0], others)}")


def _check(dialect: Dialect) -> None:
    try:
        "".encode(dialect.encoding)
    except LookupError:
        raise OptionError(f"--encoding: {quoted(dialect.encoding)} is not an encoding; try cp1252 or utf-16") from None
    if dialect.delimiter is not None and not re.fullmatch(r'(?!["\r\n])[\x01-\x7f]', dialect.delimiter):
        raise OptionError(f"--delimiter: expected one ASCII character, not a quote, got {quoted(dialect.delimiter)}")


def as_written(*names: str | None) -> dict[str, Kind | None]:
    """Want these columns as opaque ids, which are never respelled."""
    return dict.fromkeys(filter(None, names), "hashed")


def wanted_fields(schema: Schema) -> dict[str, Kind | None]:
    return {field.name: field.kind for field in schema.fields}


def find_column(name: str, columns: Sequence[str]) -> str | None:
    if name in columns:
        return name
    alike = [column for column in columns if normal(column) == normal(name)]
    return alike[0] if len(alike) == 1 else None
