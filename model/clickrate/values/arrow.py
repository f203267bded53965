"""Arrow tables to cells."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrate.errors import CellError, DataError, quoted
from clickrate.kernels.compiling import Array, read_only
from clickrate.schema import Field
from clickrate.values.cells import Cells, Rules, as_bytes
from clickrate.values.columns import Column, Lists, Seconds, Texts, Vectors, read_columns

_WEIGHT_NAME = re.compile(r"(?i)weight|value|score|w")
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def read_table(rules: Rules, table: pa.Table) -> Cells:
    return read_columns(rules, [as_column(field, table[field.name]) for field in rules.fields], len(table))


def read_training_table(rules: Rules, table: pa.Table) -> Cells:
    """In training, an unreadable value may mean that the kind is wrong."""
    try:
        return read_table(rules, table)
    except CellError as error:
        name = error.column
        hint = f"--categorical {name} if such values are categories"
        if any(field.name == name and field.holds_vector for field in rules.fields):
            hint = f"--vector {name} if its length has changed"
        raise CellError(error.row, name, f"{error.problem}; mend the value, or pass {hint}") from None


def plain(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """In one piece, without dictionary, view or extension wrapping."""
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if pa.types.is_dictionary(values.type):
        return plain(values.dictionary).take(values.indices)  # Arrow cannot take from the views that Polars has
    if pa.types.is_duration(values.type):  # in seconds, whatever its unit
        return pc.divide(values.cast(pa.int64()).cast(pa.float64(), safe=False), _PER_SECOND[values.type.unit])
    if pa.types.is_string_view(values.type):
        return values.cast(pa.large_string())
    if isinstance(values.type, pa.UuidType):
        return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    return values.storage if isinstance(values, pa.ExtensionArray) else values


def python_values(values: pa.Array) -> list[Any]:
    """Times become text if one is past Python's last, as a warehouse's 9999-12-31 is in an eastern zone."""

    def without_times(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind):
            return pa.struct([field.with_type(without_times(field.type)) for field in kind])
        if pa.types.is_map(kind):
            return pa.map_(without_times(kind.key_type), without_times(kind.item_type))
        if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
            return pa.large_list(without_times(kind.value_type))
        return pa.string() if pa.types.is_timestamp(kind) or pa.types.is_date(kind) else kind

    try:
        return list(values.to_pylist())
    except OverflowError:
        return list(values.cast(without_times(values.type)).to_pylist())


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def spans(text: pa.Array) -> tuple[Array, Array]:
    """(the bytes, where each value starts and the last one stops)"""
    if not len(text):  # Arrow lets such an array go without offsets
        return as_bytes(b""), np.zeros(1, np.int64)
    _, offsets, data = text.buffers()
    width = np.dtype(np.int64 if pa.types.is_large_string(text.type) else np.int32)
    return as_bytes(data or b""), np.frombuffer(offsets, width, len(text) + 1, width.itemsize * text.offset)


def holds_any(text: pa.Array, wanted: bytes) -> bool:
    """A quick look at the bytes, to spare most columns a regular expression."""
    data, bounds = spans(text)
    held = data[bounds[0] : bounds[-1]].tobytes()
    return any(byte in held for byte in wanted)


def matches(text: pa.Array, pattern: str) -> Array:
    found: Array = pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)
    return found


def as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    return values.cast(pa.large_string())


def as_column(field: Field, values: pa.Array | pa.ChunkedArray) -> Column:
    values = plain(values)
    kind, measured = values.type, field.is_measured
    try:
        if pa.types.is_nested(kind):
            return _lists(field, values)
        if field.holds_time and (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
            values = values.cast(pa.timestamp("ms")) if pa.types.is_date(kind) else values
            if field.local_time and values.type.tz in ("UTC", "Etc/UTC", "+00:00"):
                raise DataError(
                    f"{field.name}: the model takes the local hour, and a column of UTC times has lost it; "
                    "give the times as text with their offsets, or as local times without a zone"
                )
            values = pc.local_timestamp(values) if field.local_time else values
            ticks = values.cast(pa.int64())
            seconds = ticks.fill_null(0).to_numpy() // _PER_SECOND[values.type.unit]
            return Seconds(np.where(ticks.is_valid().to_numpy(zero_copy_only=False), seconds, np.nan))
        if measured and _is_number(kind):
            return _floats(values)
        if pa.types.is_integer(kind) and not values.null_count and not field.holds_list:
            integers: Array = values.to_numpy()
            return integers
        return _texts(values)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(f"{field.name}: a column of {kind} cannot be read as {field.kind}: {error}") from None


def _floats(values: pa.Array) -> Array:
    if not _is_number(values.type):
        values = values.cast(pa.float64(), safe=False)
    floats: Array = values.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    return floats


def _texts(values: pa.Array) -> Texts:
    if pa.types.is_binary(values.type) or pa.types.is_large_binary(values.type):
        values = values.cast(pa.large_binary()).view(pa.large_string())  # whether or not it is UTF-8
    elif not is_text(values.type):
        values = as_text(values)
    data, bounds = spans(values)
    bounds = bounds.astype(np.int64, copy=False)
    starts, stops = bounds[:-1], bounds[1:]
    if values.null_count:
        stops = np.where(values.is_valid().to_numpy(zero_copy_only=False), stops, starts)
    return Texts(data, read_only(starts), read_only(stops))


def _lists(field: Field, values: pa.Array) -> Lists | Vectors:
    if pa.types.is_struct(values.type):  # what DataFrames and Parquet writers make of {"id": weight}
        rows = [[pair for pair in (row or {}).items() if pair[1] is not None] for row in python_values(values)]
        values = pa.array(rows, pa.map_(pa.string(), pa.float64()))
    if pa.types.is_map(values.type):
        values = values.cast(pa.list_(pa.struct([values.type.key_field, values.type.item_field])))
    bounds = np.zeros(len(values) + 1, np.int64)
    np.cumsum(pc.list_value_length(values).fill_null(0).to_numpy(), out=bounds[1:])
    members = plain(pc.list_flatten(values))
    only_nulls = members.null_count == len(members)
    if field.holds_vector and (only_nulls or _is_number(members.type)):
        return Vectors(np.require(_floats(members), requirements="W"), bounds)
    if pa.types.is_struct(members.type):
        names = [each.name for each in members.type]
        if len(names) != 2 or (field.readings >= 2 and not _WEIGHT_NAME.fullmatch(names[1])):
            raise DataError(
                f"{field.name}: its lists hold records of {quoted(names)}; keep only their ids, or --ignore it"
            )
        ids, weights = members.flatten()
        return Lists(_texts(plain(ids)), _floats(weights).copy(), bounds)
    return Lists(_texts(members), np.ones(len(members)), bounds)
