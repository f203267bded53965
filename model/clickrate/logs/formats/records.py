"""Formats with one self-describing record a line: JSON Lines and libffm."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from clickrate.errors import CellError, DataError, quoted
from clickrate.logs.objects import from_objects
from clickrate.logs.source import TextSource, Wanted

LIBFFM_LINE = re.compile(r"\s*(\S+\s+)?(\d+:[^\s:,]+:[^\s:,]+(\s+|$))+")
LIBSVM_LINE = re.compile(r"\s*\S+\s+(qid:\d+\s+)?(\d+:[^\s:,]+(\s+|$))+")
_BATCH_ROWS = 8192  # Python objects are large


class RecordFile(TextSource):
    def __init__(self, path: Path, encoding: str) -> None:
        super().__init__(path, encoding)
        # A key may first appear on the last line.
        self.columns = list({key: None for record in self._records() for key in record})

    @abstractmethod
    def parse(self, line: str) -> dict[str, Any]:
        """Raises ValueError for a broken line."""

    def row_lines(self) -> Iterator[int]:
        return (number for number, _ in self.filled_lines())

    def tables(self, wanted: Wanted) -> Iterator[pa.Table]:
        records, done = self._records(), 0
        while rows := list(islice(records, _BATCH_ROWS)):
            try:
                yield pa.table(
                    {name: from_objects(name, [row.get(name) for row in rows], kind) for name, kind in wanted.items()}
                )
            except CellError as error:
                raise DataError(f"{self.place(done + error.row)}: {error.column}: {error.problem}") from None
            done += len(rows)

    def _records(self) -> Iterator[dict[str, Any]]:
        for number, line in self.filled_lines():
            try:
                yield self.parse(line)
            except (ValueError, RecursionError) as error:
                raise DataError(f"{self.name} line {number}: {error}") from None


class JsonLinesFile(RecordFile):
    _decoder = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal)

    def parse(self, line: str) -> dict[str, Any]:
        try:
            return self._decoder.decode(line)
        except msgspec.DecodeError as error:
            raise ValueError(f"expected one JSON object a line: {error}") from None


class LibffmFile(RecordFile):
    """`label field:index:value ...`. Field 3 becomes the multi-valued column f3, weighted by its values."""

    sparse = True

    def __init__(self, path: Path, encoding: str) -> None:
        super().__init__(path, encoding)
        self.columns.sort(key=lambda name: -1 if name == "label" else int(name[1:]))

    def parse(self, line: str) -> dict[str, Any]:
        words = line.split()
        record: dict[str, Any] = {} if ":" in words[0] else {"label": words.pop(0)}
        for word in words:
            try:
                field, index, value = word.split(":")
                weights = record.setdefault(f"f{int(field)}", {})
                weights[index] = weights.get(index, 0.0) + float(value)
            except ValueError:
                raise ValueError(f"expected field:index:value, got {quoted(word)}") from None
        return record
