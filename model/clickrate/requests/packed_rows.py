"""A decoded request's values, on their way to cells. A large request is packed in pieces."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from clickrate.kernels.compiling import Array
from clickrate.values.packed import joined

_PIECE_BYTES = 2**17


class PackedRows(msgspec.Struct, frozen=True, gc=False):  # far quicker to make than a NamedTuple
    packed: bytes  # see values/packed.py
    rows: int
    context: tuple[Any, ...] | None
    had_unknown_fields: bool = False
    key: str | int | None = None
    request_id: str | int | None = None

    @staticmethod
    def of_pieces(head: "PackedRows", parts: Sequence["PackedRows"]) -> "PackedRows":
        """`head` holds the context alone, and `parts` the impressions alone."""
        rows = sum(part.rows for part in parts)
        packed = joined(head.packed, [part.packed for part in parts], rows)
        return PackedRows(packed, rows, head.context, any(part.had_unknown_fields for part in (head, *parts)))


def pieces(row_bytes: Array, columns: int) -> list[tuple[int, int]]:
    """Runs of rows that each decode in a few milliseconds, for which they hold the GIL."""
    costs = row_bytes + columns  # a column that is left out takes no bytes, but is packed too
    starts = np.flatnonzero(np.diff((costs.cumsum() - costs) // _PIECE_BYTES, prepend=-1)).tolist()
    return list(pairwise([*starts, len(row_bytes)]))
