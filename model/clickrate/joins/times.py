"""Which columns of a log hold times, and how coarse they are."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa

from clickrate.discovery.column_kinds import detailed, discover_field
from clickrate.discovery.column_sample import ColumnSample
from clickrate.discovery.sampled_rows import joined
from clickrate.errors import DataError
from clickrate.kernels.compiling import Array
from clickrate.logs.log import Log, find_column
from clickrate.options import SchemaOptions
from clickrate.schema import Field
from clickrate.values.cells import MISSING

_SAMPLE_ROWS = 5000
_STEPS = (86_400, 3600, 1800, 900, 600, 300, 60)
_ZONE_STEP = 900  # every time zone is a whole number of these from UTC


def time_fields(log: Log) -> list[Field]:
    """Those that --ignore leaves, if it leaves any: a column that is no field may still say when a row happened."""
    fields = all_time_fields(log)
    return [field for field in fields if not is_ignored(log, field.name)] or fields


def all_time_fields(log: Log) -> list[Field]:
    """The columns that hold a time in most rows, or that --timestamp names."""
    named = log.dialect.columns_of_kind("timestamp") if isinstance(log.dialect, SchemaOptions) else ()
    fields = []
    for name, values in _first_values(log, log.columns):
        with suppress(DataError):  # whoever reads the column as a field says what is wrong with it
            fields += _as_time(name, values, bool(find_column(name, named)))
    return fields


def is_ignored(log: Log, name: str) -> bool:
    return isinstance(log.dialect, SchemaOptions) and bool(find_column(name, log.dialect.ignore))


def _first_values(log: Log, names: Sequence[str]) -> list[tuple[str, pa.ChunkedArray]]:
    """Of the columns that can be read without knowing their kind. One that holds unclear dates must be settled."""
    try:
        return [
            (name, batch.table[name][:_SAMPLE_ROWS])
            for batch in islice(log.batches(dict.fromkeys(names)), 1)
            for name in names
        ]
    except DataError as error:
        if len(names) > 1:
            return [*_first_values(log, names[: len(names) // 2]), *_first_values(log, names[len(names) // 2 :])]
        if "--date-order" in str(error) and not is_ignored(log, names[0]):
            raise
        return []


def _as_time(name: str, values: pa.ChunkedArray, declared: bool) -> list[Field]:
    sample = ColumnSample(name, joined(name, [values]))
    if sample.nested or sample.counts[sample.as_number == MISSING].sum() > sample.rows / 2:
        return []
    field = detailed(Field(name, "timestamp"), sample, None) if declared else discover_field(sample, None)
    return [Field(name, "timestamp", time_format=field.time_format, missing=field.missing)] * field.holds_time


class Coarseness:
    """Watches a column's times go by, to tell whether they were cut to the minute, the hour or the day."""

    def __init__(self) -> None:
        self._first: int | None = None
        self._common_step = 0

    def add(self, seconds: Array) -> None:
        if self._common_step != 1 and len(known := seconds[~np.isnan(seconds)].astype(np.int64)):
            self._first = int(known[0]) if self._first is None else self._first
            self._common_step = int(np.gcd.reduce(known - self._first, initial=self._common_step))

    @property
    def step(self) -> int:
        first, common = self._first or 0, self._common_step
        return next(
            (step for step in _STEPS if not common % step and not first % (min(step, _ZONE_STEP) if common else step)),
            1,
        )
