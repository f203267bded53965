"""The elements of a binary tensor: little-endian numbers, or texts that each follow a uint32 length."""

import struct
from typing import Any

import numpy as np

TEXT, SIGNED, UNSIGNED, FLOAT = range(4)  # the served log stores these numbers
_LENGTH = struct.Struct("<I")


def binary_values(
    dtype: np.dtype[Any] | None, data: bytes | memoryview, count: int, errors: str = "strict"
) -> list[Any]:
    """As decoding them from JSON would give them. Raises ValueError unless `data` holds exactly `count`."""
    if dtype is not None:
        array = np.frombuffer(data, dtype).reshape(count)
        if array.dtype.kind == "f":  # as text: a category is named by the float's shortest spelling
            return [None if text == "nan" else text for text in map(str, array)]
        return list(array.tolist())
    values, at = list[str](), 0
    while len(values) < count and at + _LENGTH.size <= len(data):
        start = at + _LENGTH.size
        at = start + _LENGTH.unpack_from(data, at)[0]
        values.append(str(data[start:at], "utf-8", errors))
    if len(values) != count or at != len(data):
        raise ValueError
    return values
