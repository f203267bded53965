"""Nested records as columns: {"device": {"os": "ios"}} has the column device.os.

A source gives a record column as an Arrow struct or map, or else as JSON text.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from clickrate.errors import CellError, quoted
from clickrate.field_kinds import Kind
from clickrate.logs.header import find_column
from clickrate.logs.objects import from_objects
from clickrate.values.arrow import is_text, plain, python_values

_MOST_KEYS = 100  # past this they are ids, and not names
_FEW_KEYS, _LARGEST_USUAL_WEIGHT = 10, 1000
_SAMPLED_STRUCTS = 10_000
_decode = msgspec.json.Decoder(float_hook=Decimal).decode


def is_record_type(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) or pa.types.is_map(kind))


def record_holding(name: str, records: Sequence[str]) -> tuple[str, list[str]] | None:
    """(the column that holds it, the keys that lead to it)"""
    keys = name.split(".")
    for depth in range(len(keys) - 1, 0, -1):
        if record := find_column(".".join(keys[:depth]), records):
            return record, keys[depth:]
    return None


def inner_columns(name: str, parts: Iterable[pa.Array]) -> list[str]:
    """No columns where the objects are ids with weights: then all values are numbers, and the keys vary."""
    rows, rows_by_key, only_numbers, has_large_number, typed = 0, Counter[str](), True, False, list[str]()
    for part in map(plain, parts):
        if pa.types.is_struct(part.type):  # its type names every key
            typed += [key for key in _typed_keys(part.type) if key not in typed]
            part = part[: max(_SAMPLED_STRUCTS - rows, 0)]
        for record in filter(None, _objects(name, part)):
            leaves = list(_leaves(record))
            rows, only_numbers = rows + 1, only_numbers and all(_is_number(value) for _, value in leaves)
            has_large_number |= only_numbers and any(abs(value) > _LARGEST_USUAL_WEIGHT for _, value in leaves)
            rows_by_key.update(key for key, _ in leaves)
        if len(rows_by_key) > _MOST_KEYS:
            return []
    common_keys = sum(count >= 0.9 * rows for count in rows_by_key.values())
    keys = dict.fromkeys([*typed, *rows_by_key])
    are_names = common_keys > 1 or (len(keys) <= _FEW_KEYS and (common_keys or has_large_number))
    is_record = len(keys) <= _MOST_KEYS and (not only_numbers or are_names or any("." in key for key in typed))
    return [f"{name}.{key}" for key in keys] if is_record else []


def inner_values(
    record: str, values: pa.Array | pa.ChunkedArray, wanted: Mapping[str, tuple[list[str], Kind | None]]
) -> dict[str, pa.Array]:
    """`wanted` has the keys and the kind of each column."""
    values = plain(values)
    if is_record_type(values.type):
        return {name: _typed_values(values, keys) for name, (keys, _) in wanted.items()}
    objects = list(_objects(record, values))
    return {
        name: from_objects(name, [_value_at(each, keys) for each in objects], kind)
        for name, (keys, kind) in wanted.items()
    }


def _typed_values(values: pa.Array, keys: list[str]) -> pa.Array:
    for depth, key in enumerate(keys):
        if pa.types.is_map(values.type):
            return pc.map_lookup(values, pa.scalar(".".join(keys[depth:])).cast(values.type.key_type), "last")
        if not (pa.types.is_struct(values.type) and values.type.get_field_index(key) >= 0):
            return pa.nulls(len(values), pa.string())
        values = plain(pc.struct_field(values, [values.type.get_field_index(key)]))
    return values


def _typed_keys(kind: pa.StructType) -> Iterator[str]:
    for field in kind:
        if pa.types.is_struct(field.type):
            yield from (f"{field.name}.{key}" for key in _typed_keys(field.type))
        elif not pa.types.is_map(field.type):
            yield field.name


def _objects(name: str, values: pa.Array) -> Iterator[Mapping[str, Any] | None]:
    for row, value in enumerate(python_values(values)):
        try:
            record = (_decode(value) if value.strip() else None) if value and is_text(values.type) else value or None
            yield record if record is None else dict(record)
        except (ValueError, TypeError, RecursionError):
            raise CellError(row, name, f"expected a record, as in other rows, got {quoted(value)}") from None


def _leaves(record: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}.{inner}", each) for inner, each in _leaves(value))
        elif value is not None:
            yield str(key), value


def _value_at(value: Any, keys: list[str]) -> Any:
    if not keys or not isinstance(value, Mapping):
        return None if keys else value
    whole = ".".join(keys)
    return value[whole] if whole in value else _value_at(value.get(keys[0]), keys[1:])


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)
