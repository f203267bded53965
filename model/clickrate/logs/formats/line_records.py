"""What the formats with one self-describing record a line share."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from clickrate.errors import CellError, DataError
from clickrate.logs.objects import from_objects
from clickrate.logs.source import FileHead, TextFile, Wanted
from clickrate.logs.streams import open_text

_BATCH_ROWS = 8192  # Python objects are large


class RecordFile(TextFile):
    def __init__(self, head: FileHead) -> None:
        super().__init__(head)
        # A key may first appear on the last line.
        found = {(key, type(value) is dict): None for record in self._records() for key, value in record.items()}
        self.columns = list({key: None for key, _ in found})
        self.nested = [key for key, is_object in found if is_object and not self.sparse]

    @abstractmethod
    def parse(self, line: str) -> dict[str, Any]:
        """Raises ValueError for a broken line."""

    def row_lines(self) -> Iterator[int]:
        return (number for number, _ in self._filled_lines())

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
        for number, line in self._filled_lines():
            try:
                yield self.parse(line)
            except (ValueError, RecursionError) as error:
                raise DataError(f"{self.name} line {number}: {error}") from None

    def _filled_lines(self) -> Iterator[tuple[int, str]]:
        with open_text(self.path, self.encoding) as text:
            yield from ((number, line) for number, line in enumerate(text, 1) if not line.isspace())
