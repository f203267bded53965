"""Python values to Arrow columns, for the sources that come as objects."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from clickrate.errors import CellError, quoted
from clickrate.field_kinds import Kind
from clickrate.schema import Field
from clickrate.values.cells import complaint
from clickrate.values.missing import PRINTED_NULLS
from clickrate.values.python_values import as_json

WEIGHTED_IDS = pa.list_(pa.struct([("id", pa.string()), ("weight", pa.float64())]))
WantedAs = Kind | Literal["record"] | None  # None while its kind is undecided
_to_json = msgspec.json.Encoder(enc_hook=as_json, decimal_format="number").encode
_NESTED = (list, tuple, set, np.ndarray, Mapping)


def from_objects(name: str, values: Sequence[Any], kind: WantedAs) -> pa.Array:
    """Text, or lists of weighted ids. No value passes through a type that another row forced on it."""
    nested = next((row for row, value in enumerate(values) if isinstance(value, _NESTED)), None)
    if nested is None:
        return pa.array(map(_text, values), pa.string(), size=len(values))
    if kind == "record":
        return pa.array([_to_json(value).decode() if isinstance(value, _NESTED) else _text(value) for value in values])
    field = Field(name, kind or "multi")
    if not field.holds_list:
        raise CellError(nested, name, complaint(field, values[nested]))
    if kind in ("vector", None):
        with suppress(pa.ArrowException, OverflowError, ValueError):  # far faster than as text
            floats = [list(map(_without_decimal, each)) if isinstance(each, list) else each for each in values]
            numbers = pa.array(floats, pa.list_(pa.float64()) if kind else None, from_pandas=True)
            if pa.types.is_list(numbers.type) and pa.types.is_floating(numbers.type.value_type):
                return numbers
    rows = []
    for row, value in enumerate(values):
        try:
            rows.append(_members(value))
        except (TypeError, ValueError):
            problem = (
                f"expected ids, or an object of numeric weights, got {quoted(value)}; flatten or --ignore the column"
            )
            raise CellError(row, name, problem) from None
    return pa.array(rows, WEIGHTED_IDS)


def _without_decimal(value: Any) -> Any:
    return float(value) if type(value) is Decimal else value


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, _NESTED):
        raise TypeError
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    text = str(value)
    return None if text in PRINTED_NULLS else text


def _members(value: Any) -> list[tuple[str | None, float]]:
    if isinstance(value, Mapping):
        return [(_text(key), float(weight)) for key, weight in value.items() if weight is not None]
    if not isinstance(value, _NESTED) and _text(value) is None:
        return []
    return [(_text(member), 1.0) for member in (value if isinstance(value, _NESTED) else [value])]
