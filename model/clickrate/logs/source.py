"""What every format provides."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from clickrate.errors import DataError
from clickrate.field_kinds import Kind

BATCH_ROWS = 65_536
Wanted = Mapping[str, Kind | None]  # column -> its kind, or None while that is undecided
_COMPRESSION = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}


class Source(ABC):
    """One file, or one table in memory."""

    name: str
    columns: list[str]
    sparse = False  # whether a column that never appears is merely missing in every row
    decimal_commas_likely = False

    @abstractmethod
    def tables(self, wanted: Wanted) -> Iterator[pa.Table]:
        """The wanted columns of every row, in order."""

    def place(self, row: int) -> str:
        """Where to find a row, counted from 0."""
        return f"{self.name} row {row + 1}"


class TextSource(Source):
    def __init__(self, path: Path, encoding: str) -> None:
        self.path, self.encoding, self.name = path, encoding, str(path)

    @abstractmethod
    def row_lines(self) -> Iterator[int]:
        """The line on which each row starts."""

    def place(self, row: int) -> str:
        line = next(line for index, line in enumerate(self.row_lines()) if index == row)
        return f"{self.name} line {line}"

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        with open_text(self.path, self.encoding) as text:
            yield from ((number, line) for number, line in enumerate(text, 1) if not line.isspace())


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Decompressed and decoded, without a byte-order mark, and with \\n for every kind of line end."""
    try:
        with (
            pa.input_stream(path, compression=_COMPRESSION.get(path.suffix.lower())) as stream,
            io.TextIOWrapper(stream, "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding) as text,
        ):
            yield text
    except UnicodeError:
        raise DataError(
            f"{path} is not {encoding} text; name its encoding with --encoding, such as cp1252 or utf-16"
        ) from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error}") from None
