"""The rows that discovery judges a log by: its first, unless it is sorted by its label."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from clickrate.errors import DataError
from clickrate.kernels.compiling import Array
from clickrate.logs.log import Batch, Log, as_written
from clickrate.logs.source import Wanted
from clickrate.values.arrow import as_text, plain
from clickrate.values.labels import is_click

_FURTHER_ROWS = 2_000_000


@dataclass(frozen=True)
class SampledRows:
    log: Log
    columns: dict[str, pa.Array]
    rows: Array  # their numbers in the log, in order
    is_whole_log: bool
    batches: dict[int, Batch]  # by the number of their first row; emptied, as they only say where a row came from

    @classmethod
    def first(cls, log: Log, wanted: Wanted, count: int) -> "SampledRows":
        return cls._of(log, wanted, None, np.array([count]))

    @classmethod
    def _of(cls, log: Log, wanted: Wanted, label: str | None, quotas: Array) -> "SampledRows":
        """The first rows of each class of the `label`, as many as its quota."""
        tables, rows, batches, start, left = [], [], {}, 0, quotas.copy()
        for batch in log.batches(wanted):
            classes = is_click(batch.table[label]) if label else np.zeros(len(batch))
            by_class = [np.flatnonzero(classes == each)[:quota] for each, quota in enumerate(left)]
            if len(chosen := np.sort(np.concatenate(by_class))):
                tables.append(batch.table.take(chosen) if label else batch.table[: len(chosen)])
                rows.append(start + chosen)
                batches[start] = replace(batch, table=pa.table({}), as_written=pa.table({}))
            start, left = start + len(batch), left - list(map(len, by_class))
            if not left.any() and start > quotas.sum():
                break
        if not tables:
            raise DataError(f"{log.name} has no rows")
        columns = {name: joined(name, (table[name] for table in tables)) for name in wanted}
        return cls(log, columns, np.concatenate(rows), bool(start <= quotas.sum()), batches)

    def of_both_classes(self, wanted: Wanted, label: str) -> "SampledRows":
        """Of a log sorted by its label, about the rows that would have come first. Of any other, these."""
        if self.is_whole_log or np.count_nonzero(np.diff(is_click(self.columns[label]))) > 1:
            return self
        totals = sum(
            (np.bincount(is_click(batch.table[label]), minlength=2) for batch in self.log.batches(as_written(label))),
            np.zeros(2),
        )
        clicks = round(len(self.rows) * totals[1] / totals.sum())
        return self._of(self.log, wanted, label, np.array([len(self.rows) - clicks, clicks]))

    def place(self, row: int) -> str:
        start = max(start for start in self.batches if start <= self.rows[row])
        return self.batches[start].place(int(self.rows[row]) - start)

    def others(self, wanted: Wanted) -> Iterator[pa.Table]:
        """The log's other rows, up to some millions."""
        start = 0
        for batch in () if self.is_whole_log else self.log.batches(wanted):
            yield batch.table.filter(~np.isin(np.arange(start, start + len(batch)), self.rows))
            if (start := start + len(batch)) > _FURTHER_ROWS:
                break


def joined(name: str, parts: Iterable[pa.Array | pa.ChunkedArray]) -> pa.Array:
    arrays = [plain(part) for part in parts]
    nested = [array for array in arrays if pa.types.is_nested(array.type)]
    try:
        return _same_type(nested) if nested else pa.concat_arrays([as_text(array) for array in arrays])
    except pa.ArrowException:
        raise DataError(
            f"{name}: a column of {arrays[0].type} is not text or numbers; declare its kind or --ignore it"
        ) from None


def _same_type(arrays: list[pa.Array]) -> pa.Array:
    return pa.concat_arrays([array for array in arrays if array.type == arrays[0].type])
