"""Python values to Arrow columns, for the sources that come as objects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from clickrate.errors import CellError, quoted
from clickrate.field_kinds import Kind
from clickrate.schema import Field
from clickrate.values.cells import complaint

WEIGHTED_IDS = pa.list_(pa.struct([("id", pa.string()), ("weight", pa.float64())]))
_NESTED = (list, tuple, set, np.ndarray, Mapping)


def from_objects(name: str, values: Sequence[Any], kind: Kind | None) -> pa.Array:
    """Text, or lists of weighted ids. No value passes through a type that another row forced on it."""
    nested = next((row for row, value in enumerate(values) if isinstance(value, _NESTED)), None)
    if nested is None:
        return pa.array(map(_text, values), pa.string(), size=len(values))
    if kind not in ("multi", None):
        raise CellError(nested, name, complaint(Field(name, kind), values[nested]))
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


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, _NESTED):
        raise TypeError
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    text = str(value)
    return None if text in ("nan", "NaN", "NaT", "<NA>") else text


def _members(value: Any) -> list[tuple[str | None, float]]:
    if isinstance(value, Mapping):
        return [(_text(key), float(weight)) for key, weight in value.items()]
    return [(_text(member), 1.0) for member in (value if isinstance(value, _NESTED) else [value])]
