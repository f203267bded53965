"""A click log: files of any supported format, or a table in memory, read as one."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from clickrate.errors import CellError, DataError, OptionError, quoted, suggestion
from clickrate.field_kinds import Kind
from clickrate.logs.batches import Batch, BatchReader, LogPart
from clickrate.logs.folders import find_files, partition_values
from clickrate.logs.formats.delimited import DelimitedFile
from clickrate.logs.formats.in_memory import MemoryTable
from clickrate.logs.formats.known import open_file
from clickrate.logs.header import Expected, find_column, normal
from clickrate.logs.local_spellings import Settled
from clickrate.logs.records import inner_columns
from clickrate.logs.source import ArrowReadFile, FileHead, Wanted
from clickrate.options import Dialect, SchemaOptions
from clickrate.schema import LATEST_READINGS, Readings, Schema

__all__ = ["Batch", "Log", "as_written", "find_column", "wanted_fields"]
logger = logging.getLogger(__name__)


class Log:
    """Its columns are those of all its files."""

    table_columns: Mapping[str, Sequence[str]] = {}  # by key: the columns that a side table adds

    def __init__(
        self, parts: Sequence[LogPart], dialect: Dialect, paths: Sequence[Path] = (), named: Sequence[str] = ()
    ) -> None:
        """A column of objects that is `named` by the user or by a schema stays whole."""
        self.parts, self.dialect, self.paths, self.named = parts, dialect, paths, named
        self.settled = Settled()

    @cached_property
    def columns(self) -> list[str]:
        """With the fields of each record in its place."""
        stored, found = dict[str, None](), dict[str, None]()
        for columns in dict.fromkeys(tuple(part.columns) for part in self.parts):
            known = set(map(normal, stored))
            stored |= {column: None for column in columns if normal(column) not in known}
        nested = {name for part in self.parts for name in part.source.nested if not find_column(name, self.named)}
        for name in stored:
            found |= dict.fromkeys((name in nested and self._inner_columns(name)) or [name])
        return list(found)

    def _inner_columns(self, name: str) -> list[str]:
        parts = (part for part in self.parts if name in part.source.nested)
        try:
            return inner_columns(name, (table[name] for part in parts for table in part.tables({name: "record"})))
        except CellError:  # lists or text among the objects: those are ids
            return []

    def has(self, name: str) -> bool:
        return any(part.has(name) for part in self.parts)

    @classmethod
    def open(cls, patterns: Sequence[str | Path], dialect: Dialect, expected: Expected | None = None) -> "Log":
        _check(dialect)
        paths, parts, expected = find_files(patterns), list[LogPart](), expected or Expected()
        named = expected.names
        for path in paths:
            partitions = partition_values(path)
            layouts = [[name for name in layout if name not in partitions] for layout in expected.layouts]
            head = FileHead(path, dialect, replace(expected, layouts=[*layouts, *expected.layouts]))
            source = None if head.is_empty else open_file(head)
            if source is None or (isinstance(source, ArrowReadFile) and not source.columns):
                continue
            if not parts:
                names, layouts = [*expected.names, *source.columns], [*map(list, expected.layouts), source.columns]
                header = source.header if isinstance(source, DelimitedFile) else None
                expected = replace(expected, names=names, layouts=layouts, first_header=header)
            own = {key: value for key, value in partitions.items() if not find_column(key, source.columns)}
            parts.append(LogPart(source, own))
        if not parts:
            raise DataError(f"{paths[0]} is empty" + ", as are the other files" * (len(paths) > 1))
        if len(parts) < len(paths):
            logger.warning("%d of the %d files are empty, and are skipped", len(paths) - len(parts), len(paths))
        return cls(parts, dialect, paths, named)

    @classmethod
    def of(cls, table: Any, dialect: Dialect) -> "Log":
        named = dialect.named_columns() if isinstance(dialect, SchemaOptions) else ()
        return cls([LogPart(MemoryTable(table))], dialect, named=named)

    @property
    def name(self) -> str:
        more = len(self.parts) - 1
        return self.parts[0].source.name + (f" (and {more} more)" if more else "")

    def column(self, name: str, asked_by: str) -> str:
        """The log's own spelling of a column that the user named."""
        found = find_column(name, self.columns)
        if found is None:
            hint = suggestion(name, self.columns) or f"; its columns are {quoted(self.columns, 200)}"
            raise DataError(f"{asked_by}: {self.name} has no column {quoted(name)}{hint}")
        return found

    def batches(self, wanted: Wanted, readings: Readings = LATEST_READINGS) -> Iterator[Batch]:
        self._refuse_unknown(wanted)
        return self.read(wanted, readings)

    def batches_for(self, schema: Schema, wanted: Wanted, needed: Sequence[str | None] = ()) -> Iterator[Batch]:
        """For a model to learn from or to score. Every file must have the `needed` columns, and some field."""
        required = {name: kind for name, kind in wanted.items() if name in needed or name not in schema.optional}
        self._refuse_unknown(required)
        in_files = set(map(normal, {column for part in self.parts for column in part.source.columns}))
        stored_fields = [name for name in schema.names if normal(name) in in_files]
        lacked_by: dict[str, list[str]] = {}
        for part in self.parts:
            source, columns = part.source, part.columns
            lacking = [name for name in required if not part.has(name)]
            unrelated = not source.sparse and stored_fields and set(stored_fields) <= set(lacking)
            if refused := [name for name in lacking if name in needed or unrelated or not source.named]:
                raise _no_column(source.name, refused, [name for name in columns if name not in wanted])
            for name in () if source.sparse else lacking:
                lacked_by.setdefault(name, []).append(source.name)
        for name, files in lacked_by.items():
            more = f" (nor have {len(files) - 1} more files)" if files[1:] else ""
            logger.warning("%s has no column %s%s; it is read as missing there", files[0], quoted(name), more)
        return self.read(wanted, schema.readings, schema)

    def read(self, wanted: Wanted, readings: Readings, schema: Schema | None = None) -> Iterator[Batch]:
        """A column that it lacks is missing in every row."""
        return BatchReader(wanted, self.dialect, readings, self.settled).batches(self.parts)

    def _refuse_unknown(self, wanted: Wanted) -> None:
        lacking = [name for name in wanted if not self.has(name)]
        if lacking and not all(part.source.sparse for part in self.parts):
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
