"""Ids that are stored as bytes, spelled so that a request can send them."""

import re
from contextlib import suppress
from uuid import UUID

import pyarrow as pa

from clickrate.values.arrow import matches

_CONTROL = r"[\x00-\x08\x0e-\x1f]"


def ids_as_text(values: pa.Array) -> pa.Array:
    """Bytes that are text stay that text. Sixteen others become a UUID, and any other number of them hex."""
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        if not _is_binary(values.type.value_type):
            return values
        return type(values).from_arrays(values.offsets, ids_as_text(values.values))  # a null list is an empty one
    if not _is_binary(values.type):
        return values
    values = values.cast(pa.large_binary())
    with suppress(pa.ArrowInvalid):
        if not matches(text := values.cast(pa.large_string()), _CONTROL).any():
            return text
    distinct = values.dictionary_encode()
    return pa.array(map(_spelled, distinct.dictionary.to_pylist()), pa.large_string()).take(distinct.indices)


def _is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or bool(pa.types.is_fixed_size_binary(kind))


def _spelled(value: bytes) -> str:
    with suppress(UnicodeError):
        if not re.search(_CONTROL, text := value.decode()):
            return text
    return str(UUID(bytes=value)) if len(value) == 16 else value.hex()
