"""A click log: files of any supported format, or a table in memory, read as one."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from clickrate.errors import CellError, DataError, OptionError, quoted, suggestion
from clickrate.field_kinds import Kind
from clickrate.logs.formats.delimited import DelimitedFile
from clickrate.logs.formats.in_memory import MemoryTable
from clickrate.logs.formats.parquet import ParquetFile
from clickrate.logs.formats.records import LIBFFM_LINE, LIBSVM_LINE, JsonLinesFile, LibffmFile
from clickrate.logs.header import Expected, normal, read_header
from clickrate.logs.local_spellings import LocalSpellings
from clickrate.logs.source import Source, Wanted, open_text
from clickrate.options import Dialect
from clickrate.schema import Schema

_HEAD_LINES = 200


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


class Log:
    def __init__(self, sources: Sequence[Source], dialect: Dialect, paths: Sequence[Path] = ()) -> None:
        self.sources, self.dialect, self.paths = sources, dialect, paths
        names = {normal(column): column for column in sources[0].columns}
        later = {normal(column): column for source in sources if source.sparse for column in source.columns}
        self.columns = [*sources[0].columns, *(column for key, column in later.items() if key not in names)]

    @classmethod
    def open(cls, patterns: Sequence[str | Path], dialect: Dialect, expected: Expected | None = None) -> "Log":
        try:
            "".encode(dialect.encoding)
        except LookupError:
            raise OptionError(
                f"--encoding: {quoted(dialect.encoding)} is not an encoding; try cp1252 or utf-16"
            ) from None
        paths = list({path.resolve(): path for pattern in patterns for path in _expand(str(pattern))}.values())
        expected = expected or Expected()
        first = _open_file(paths[0], dialect, expected)
        expected = Expected([*expected.names, *first.columns], [*expected.layouts, first.columns])
        return cls([first, *(_open_file(path, dialect, expected) for path in paths[1:])], dialect, paths)

    @classmethod
    def of(cls, table: Any, dialect: Dialect) -> "Log":
        return cls([MemoryTable(table)], dialect)

    @property
    def name(self) -> str:
        more = len(self.sources) - 1
        return self.sources[0].name + (f" (and {more} more)" if more else "")

    def column(self, name: str, asked_by: str) -> str:
        """The log's own spelling of a column that the user named."""
        found = find_column(name, self.columns)
        if found is None:
            hint = suggestion(name, self.columns) or f"; its columns are {quoted(self.columns, 200)}"
            raise DataError(f"{asked_by}: {self.name} has no column {quoted(name)}{hint}")
        return found

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        spellings = [_spellings(source, wanted) for source in self.sources]
        for source, own in zip(self.sources, spellings, strict=True):
            respell, done = LocalSpellings(self.dialect, source.decimal_commas_likely), 0
            with _located(source, 0):
                for read in source.tables({own[name]: kind for name, kind in wanted.items()}):
                    if len(read):
                        table = pa.table({name: read[own[name]] for name in wanted})
                        with _located(source, done):
                            batch = Batch(respell(table, wanted), table, source, done)
                        yield batch
                        done += len(table)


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


def _spellings(source: Source, wanted: Wanted) -> dict[str, str]:
    spellings = {name: find_column(name, source.columns) for name in wanted}
    lacking = [name for name, found in spellings.items() if found is None]
    if lacking and not source.sparse:
        others = [column for column in source.columns if column not in spellings.values()]
        more = f" (nor {quoted(lacking[1:])})" if lacking[1:] else ""
        raise DataError(f"{source.name} has no column {quoted(lacking[0])}{more}{suggestion(lacking[0], others)}")
    return {name: found or name for name, found in spellings.items()}


def _expand(pattern: str) -> list[Path]:
    matches = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    paths = []
    for match in map(Path, matches):
        if match.is_dir():  # without markers and work in progress: _SUCCESS, _temporary/, .crc files
            inside = (path for path in sorted(match.rglob("*")) if path.is_file())
            paths += [path for path in inside if not any(part[0] in "._" for part in path.relative_to(match).parts)]
        elif not match.is_file():
            raise DataError(f"{match} is not a regular file; a log is read more than once, so save it first")
        elif match.name != "_SUCCESS":
            paths.append(match)
    if not paths:
        raise DataError(f"{pattern}: " + ("the folder holds no files" if matches else "no such file"))
    return paths


def _open_file(path: Path, dialect: Dialect, expected: Expected) -> Source:
    encoding = dialect.encoding
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1" or (magic and path.suffix.lower() == ".parquet"):
        return ParquetFile(path)
    if magic == b"PK\x03\x04":
        raise DataError(f"{path} is a zip archive or a workbook; unpack it, or save it as CSV")
    with open_text(path, encoding) as text:
        head = [line for _ in range(_HEAD_LINES) if (line := text.readline(2**22))]
    first = next((line.strip() for line in head if not line.isspace()), "")
    if "\0" in first:
        raise DataError(f"{path} is not {encoding} text; name its encoding with --encoding, such as utf-16")
    if first.startswith("{") or all(line.startswith('{"') for line in head[1:3] or [""]):
        return JsonLinesFile(path, encoding)
    if first == "[" or first.startswith("[{"):
        raise DataError(f"{path} is one JSON array; write it as JSON Lines, one object a line")
    if LIBFFM_LINE.fullmatch(first) and "," not in first:
        return LibffmFile(path, encoding)
    if LIBSVM_LINE.fullmatch(first) and "," not in first:
        raise DataError(
            f"{path} is libsvm (label index:value), which does not say which field an index belongs to, and a PNN "
            "multiplies fields; use the raw log, or libffm (label field:index:value)"
        )
    return DelimitedFile(path, encoding, read_header(str(path), head, expected, dialect.quoting))
