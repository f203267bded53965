"""Tables in memory: pandas, Polars, Arrow, a dict of columns, a list of dicts, or a two-dimensional array."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from clickrate.errors import DataError, quoted
from clickrate.logs.header import checked_names
from clickrate.logs.objects import WantedAs, from_objects
from clickrate.logs.records import is_record_type
from clickrate.logs.source import BATCH_ROWS, Source, Wanted


class MemoryTable(Source):
    name = "the table"

    def __init__(self, table: Any) -> None:
        self.data = columns_of(table)
        self.columns = list(self.data)
        self.nested = [name for name, column in self.data.items() if _holds_objects(column)]
        if len({len(column) for column in self.data.values()}) > 1:
            raise DataError(
                "the columns differ in length: " + str({name: len(column) for name, column in self.data.items()})
            )

    def tables(self, wanted: Wanted) -> Iterator[pa.Table]:
        table = pa.table({name: _as_arrow(name, self.data[name], kind) for name, kind in wanted.items()})
        for start in range(0, len(table), BATCH_ROWS):
            yield table.slice(start, BATCH_ROWS)

    def place(self, row: int) -> str:
        return f"row {row} (from 0)"


def columns_of(table: Any) -> dict[str, Any]:
    if isinstance(table, Mapping) or hasattr(table, "iloc"):
        pairs = list(table.items())
    elif hasattr(table, "__arrow_c_stream__"):
        arrow = pa.table(table)
        pairs = list(zip(arrow.column_names, arrow.columns, strict=True))
    elif isinstance(table, Sequence) and table and isinstance(table[0], Mapping):
        pairs = [(name, [row.get(name) for row in table]) for name in {key: None for row in table for key in row}]
    else:
        array = table if isinstance(table, np.ndarray) else np.array(table, dtype=object)
        if array.ndim != 2:
            raise DataError(
                f"expected a table or a two-dimensional array, got {type(table).__name__} of shape {array.shape}"
            )
        pairs = [(f"f{index}", column) for index, column in enumerate(array.T, 1)]
    for name, column in pairs:
        if isinstance(column, str | bytes | Mapping) or not hasattr(column, "__len__"):
            raise DataError(f"{quoted(name)} is one value and not a column; put a single impression in a list")
    names = checked_names(MemoryTable.name, [str(name).strip() for name, _ in pairs])
    return dict(zip(names, (column for _, column in pairs), strict=True))


def _holds_objects(column: Any) -> bool:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return is_record_type(column.type)
    if getattr(getattr(column, "dtype", None), "kind", "O") != "O":
        return False
    return isinstance(
        next((value for value in column if not (value is None or isinstance(value, float))), None), Mapping
    )


def _as_arrow(name: str, column: Any, kind: WantedAs) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    dtype = getattr(column, "dtype", object)
    intervals = "interval" in str(getattr(getattr(dtype, "categories", None), "dtype", dtype))  # as text, as in a CSV
    typed = dtype != object and not intervals  # noqa: E721
    with suppress(pa.ArrowException, OverflowError):
        if not typed and isinstance(next((value for value in column if isinstance(value, str | bytes)), ""), bytes):
            return pa.array(column, pa.large_binary(), from_pandas=True)
        return pa.array(column, None if typed else pa.string(), from_pandas=True)
    return from_objects(name, list(column), kind)
