"""A log with a label put beside each row, and some rows left out."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrate.errors import CellError, DataError
from clickrate.kernels.compiling import Array
from clickrate.logs.batches import LogPart
from clickrate.logs.log import Log
from clickrate.logs.source import Source, Wanted

NOT_CLICKED, CLICKED, LEFT_OUT = range(3)


class LabelledLog(Log):
    def __init__(
        self, log: Log, outcomes: Sequence[Array], label: str, hidden: Sequence[str], more_paths: Sequence[Path]
    ) -> None:
        """`outcomes` has an array for each of the log's parts, and in it one outcome a row."""
        parts = [
            LogPart(
                _LabelledSource(part.source, own, label, hidden),
                {name: value for name, value in part.partitions.items() if name not in hidden},
            )
            for part, own in zip(log.parts, outcomes, strict=True)
        ]
        super().__init__(parts, log.dialect, [*log.paths, *more_paths], log.named)
        self.label, self.table_columns = label, log.table_columns


class _LabelledSource(Source):
    def __init__(self, source: Source, outcomes: Array, label: str, hidden: Sequence[str]) -> None:
        self._source, self._outcomes, self._label = source, outcomes, label
        self.name, self.columns = source.name, [*(name for name in source.columns if name not in hidden), label]
        self.nested, self.named, self.sparse = source.nested, source.named, source.sparse
        self.delimited, self.decimal_commas_likely = source.delimited, source.decimal_commas_likely

    def tables(self, wanted: Wanted) -> Iterator[pa.Table]:
        stored = {name: kind for name, kind in wanted.items() if name != self._label}
        done = 0
        try:
            for table in self._source.tables(stored or {self._source.columns[0]: None}):
                outcomes = self._outcomes[done : done + len(table)]  # a file may have grown since it was joined
                done += len(table)
                table = table.select(list(stored))[: len(outcomes)] if stored else pa.table({})
                columns = dict(zip(stored, table.columns, strict=True)) | {self._label: pa.array(outcomes)}
                table = pa.table({name: columns[name] for name in wanted})
                yield table.filter(kept) if not (kept := outcomes != LEFT_OUT).all() else table
        except CellError as error:
            raise DataError(f"{self._source.place(error.row)}: {error.column}: {error.problem}") from None

    def place(self, row: int) -> str:
        return self._source.place(int(np.flatnonzero(self._outcomes != LEFT_OUT)[row]))
