"""The kinds of field. Other code asks this table what a field holds, and does not test the name of its kind."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["numeric", "categorical", "hashed", "multi", "timestamp", "text", "vector", "history", "key", "position"]
MAX_LIST_LENGTH = 10_000
# What a value is read into: see values/cells.py.
CATEGORY_CELL, NUMBER_CELL, LIST_CELL, TIME_CELL = range(4)
# How a cell becomes an embedding: see encoding/lookup.py. Versions store these numbers.
CATEGORY_SLOT, HASHED_SLOT, NUMBER_SLOT, MINMAX_SLOT, HOUR_SLOT, WEEKDAY_SLOT, LIST_SLOT, VECTOR_SLOT = range(8)


@dataclass(frozen=True)
class FieldKind:
    cell: int
    slots: Mapping[str, int]  # by what their names add to the field's
    expects: str  # for an error message; may name what Field.filled_in knows
    json_schema: Mapping[str, Any]
    tensor_datatype: str = "BYTES"
    members: Literal["ids", "words", "numbers"] = "ids"  # of a list
    note: str = ""  # for the printed schema; may name the same


_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_ID = "text, a number or a boolean"
FIELD_KINDS: Mapping[Kind, FieldKind] = {
    "numeric": FieldKind(NUMBER_CELL, {"": NUMBER_SLOT}, "a number", {"type": ["number", "null"]}, "FP64"),
    "categorical": FieldKind(CATEGORY_CELL, {"": CATEGORY_SLOT}, _ID, _SCALAR),
    "hashed": FieldKind(CATEGORY_CELL, {"": HASHED_SLOT}, _ID, _SCALAR),
    "multi": FieldKind(
        LIST_CELL,
        {"": LIST_SLOT},
        f'up to {MAX_LIST_LENGTH:,} ids: a list, text joined by "{{separator}}", or an object of numeric weights',
        {
            "anyOf": [
                {"type": "array", "items": _SCALAR, "maxItems": MAX_LIST_LENGTH},
                {"type": "object", "additionalProperties": {"type": "number"}, "maxProperties": MAX_LIST_LENGTH},
                _SCALAR,
            ]
        },
        note='joined by "{separator}"',
    ),
    "timestamp": FieldKind(
        TIME_CELL,
        {":hour": HOUR_SLOT, ":weekday": WEEKDAY_SLOT},
        "a timestamp (ISO 8601{other_times})",
        {"anyOf": [{"type": "string", "format": "date-time"}, {"type": ["number", "null"]}]},
        note="gives {zone}hour and weekday",
    ),
    "text": FieldKind(
        LIST_CELL,
        {"": LIST_SLOT},
        f"text of up to {MAX_LIST_LENGTH:,} words",
        _SCALAR,
        members="words",
        note="as words",
    ),
    "vector": FieldKind(
        LIST_CELL,
        {"": VECTOR_SLOT},
        "a list of {length} numbers",
        {"type": ["array", "null"], "items": {"type": "number"}},
        "FP32",
        members="numbers",
        note="{length} numbers",
    ),
    "history": FieldKind(
        LIST_CELL,
        {"": LIST_SLOT},
        f'up to {MAX_LIST_LENGTH:,} ids: a list, or text joined by "{{separator}}"',
        {"anyOf": [{"type": "array", "items": _SCALAR, "maxItems": MAX_LIST_LENGTH}, _SCALAR]},
        note='joined by "{separator}"',
    ),
    # These two are read, but give the network nothing.
    "key": FieldKind(CATEGORY_CELL, {}, _ID, _SCALAR, note="only to look up its table"),
    "position": FieldKind(
        NUMBER_CELL, {}, "the number of a slot", {"type": ["number", "null"]}, "FP64", note="a factor on the score"
    ),
}
