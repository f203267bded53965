"""Which columns of a log hold times, and how coarse they are."""

from contextlib import suppress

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
    """Those that hold a time in most rows. --timestamp declares one, and --ignore rules one out."""
    options = log.dialect if isinstance(log.dialect, SchemaOptions) else SchemaOptions()
    declared = [found for name in options.columns_of_kind("timestamp") if (found := find_column(name, log.columns))]
    names = declared + [name for name in log.columns if name not in declared and not find_column(name, options.ignore)]
    fields = []
    for batch in log.batches(dict.fromkeys(names)):
        for name in names:
            values = batch.table[name][:_SAMPLE_ROWS]
            with suppress(DataError):  # whoever reads the column as a field says what is wrong with it
                fields += _as_time(name, values, name in declared)
        break
    return fields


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
