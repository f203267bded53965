"""What every format provides, and what it is given to go by."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import pyarrow as pa

from clickrate.errors import DataError
from clickrate.logs.header import Expected, checked_names
from clickrate.logs.objects import WantedAs
from clickrate.logs.records import is_record_type
from clickrate.logs.streams import compression_of, open_bytes, open_text
from clickrate.options import Dialect

BATCH_ROWS = 65_536
Wanted = Mapping[str, WantedAs]  # by column
_HEAD_BYTES, _HEAD_LINES, _HEAD_LINE_LENGTH = 4096, 200, 2**22


@dataclass(frozen=True)
class FileHead:
    """The start of a file, which tells its format."""

    path: Path
    dialect: Dialect
    expected: Expected

    @cached_property
    def start(self) -> bytes:
        with open_bytes(self.path) as stream:
            return stream.read(_HEAD_BYTES)

    @cached_property
    def lines(self) -> list[str]:
        """Each ends in \\n. A binary file has none."""
        with open_text(self.path, self.dialect.encoding, errors="replace") as text:
            read = islice(iter(partial(text.readline, _HEAD_LINE_LENGTH), ""), _HEAD_LINES)
            lines = [line.rstrip("\r\n") + "\n" for line in read]
        return [] if "\0" in next((line for line in lines if not line.isspace()), "") else lines

    @cached_property
    def filled_lines(self) -> list[str]:
        return [line.strip() for line in self.lines if not line.isspace()]

    @property
    def is_empty(self) -> bool:
        blank = not self.start.removeprefix("\ufeff".encode()).strip()
        return blank and len(self.start) < _HEAD_BYTES


class Source(ABC):
    """One file, or one table in memory."""

    name: str
    columns: list[str]
    nested: Sequence[str] = ()  # the columns that hold objects, which may be records
    named = True  # False where the names are made up, and so say nothing of which columns it lacks
    sparse = False  # whether a column that never appears is merely missing in every row
    as_scored = False  # whether it holds values as a server read them: in its spelling, and with the side tables'
    delimited = False
    decimal_commas_likely = False

    @abstractmethod
    def tables(self, wanted: Wanted) -> Iterator[pa.Table]:
        """Just the wanted columns, in their order, of every row. At least one is wanted, and it has them all."""

    def place(self, row: int) -> str:
        """Where to find a row, counted from 0."""
        return f"{self.name} row {row + 1}"


class File(Source):
    def __init__(self, head: FileHead) -> None:
        self.path, self.name = head.path, str(head.path)

    @staticmethod
    @abstractmethod
    def recognises(head: FileHead) -> bool: ...


class TextFile(File):
    def __init__(self, head: FileHead) -> None:
        super().__init__(head)
        self.encoding = head.dialect.encoding

    @abstractmethod
    def row_lines(self) -> Iterator[int]:
        """The line on which each row starts."""

    def place(self, row: int) -> str:
        line = next(line for index, line in enumerate(self.row_lines()) if index == row)
        return f"{self.name} line {line}"


class ArrowReadFile(File):
    """A binary format that PyArrow reads."""

    format_name: str

    def __init__(self, head: FileHead) -> None:
        super().__init__(head)
        if compression_of(self.path):
            raise DataError(f"{self.name} is {self.format_name} inside a compressed file; unpack it")
        try:
            self.columns = checked_names(self.name, (schema := self.read_schema()).names)
            self.nested = [column.name for column in schema if is_record_type(column.type)]
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None

    @abstractmethod
    def read_schema(self) -> pa.Schema: ...

    @abstractmethod
    def read_batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """Of any length, and with at least these columns."""

    def tables(self, wanted: Wanted) -> Iterator[pa.Table]:
        try:
            for batch in self.read_batches(list(wanted)):
                table = pa.table(batch.select(list(wanted)))
                yield from (table.slice(start, BATCH_ROWS) for start in range(0, len(table), BATCH_ROWS))
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> DataError:
        return DataError(f"{self.name} is not a whole {self.format_name} file: {error}")
