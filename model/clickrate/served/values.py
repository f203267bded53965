"""A logged request's rows, with their raw values as they were scored."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np

from clickrate.requests.binary_values import FLOAT, SIGNED, TEXT, UNSIGNED, binary_values
from clickrate.served.records import Layout, Scored, Tensors
from clickrate.values.packed import OMITTED

_BETWEEN_CELLS = b"\xff"  # part of this format too, whatever becomes of the tables'
_NUMPY_KINDS = {SIGNED: "i", UNSIGNED: "u", FLOAT: "f"}
_BLANKS = "".join(map(chr, range(33)))
_decode_scored = msgspec.msgpack.Decoder(Scored).decode
_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_decode = msgspec.msgpack.Decoder().decode


class LoggedRecord:
    """A row's `place` counts within its request. For a slate that is not its index."""

    def __init__(self, record: bytes, layouts: dict[int, Layout]) -> None:
        self.scored = scored = _decode_scored(record)
        self.layout, self._starts = layouts[scored.layout], [0, *accumulate(scored.rows)]
        self._tables = [_table_rows(*table) for table in scored.tables]
        self._ctr = np.frombuffer(scored.ctr, "<f8")

    def places(self, request: int, indices: Sequence[int]) -> list[int | None]:
        if self.scored.slate:
            return list(map({index: place for place, index in enumerate(self.scored.slate.index)}.get, indices))
        return [index if index < self.scored.rows[request] else None for index in indices]

    def ctr(self, request: int, place: int) -> float:
        return float(self._ctr[self._starts[request] + place])

    def values(self, request: int, places: Sequence[int]) -> list[list[Any]]:
        """A value for each of the layout's columns, or None."""
        tensors = self.scored.tensors
        rows = self._of_tensors(tensors, places) if tensors else self._of_packed(request, places)
        for (text, starts, sources), columns in zip(self._tables, self.layout.tables, strict=True):
            for row, place in zip(rows, places, strict=True):
                at = sources[self._starts[request] + place]
                for column, cell in zip(columns, text[starts[at] : starts[at + 1]].split(_BETWEEN_CELLS), strict=False):
                    if column >= 0 and cell and _is_missing(row[column], self.layout.blanks.get(column, ())):
                        row[column] = cell.decode(errors="replace")
        return rows

    def _of_packed(self, request: int, places: Sequence[int]) -> list[list[Any]]:
        packed, slate, width = _split(self.scored.packed[request]), self.scored.slate, len(self.layout.columns)
        context = [None if value == OMITTED else value for value in _decode(packed[0]) or [None] * width]
        rows = [context.copy() for _ in places]
        for row, place in zip(rows, places, strict=True):
            if slate:
                for column, values in slate.columns.items():
                    row[column] = values[place]
            else:
                own = _decode(packed[place + 1])
                for column, value in enumerate(own, width - len(own)):
                    if value != OMITTED:
                        row[column] = value
        return rows

    def _of_tensors(self, tensors: Tensors, places: Sequence[int]) -> list[list[Any]]:
        rows: list[list[Any]] = [[None] * len(self.layout.columns) for _ in places]
        described = np.frombuffer(tensors.described, "<i8").reshape(-1, 7).tolist()
        for column, kind, size, count, width, start, stop in described:
            data = tensors.data[start - tensors.first_byte : stop - tensors.first_byte]
            dtype = None if kind == TEXT else np.dtype(f"<{_NUMPY_KINDS[kind]}{size}")
            values = binary_values(dtype, data, count * width, errors="replace")
            for row, place in zip(rows, places, strict=True):
                first = place % count * width
                row[column] = values[first] if width == 1 else values[first : first + width]
        return rows


def _table_rows(text: bytes, starts: bytes, repeats: bytes) -> tuple[bytes, list[int], list[int]]:
    """With, for each row, the one that holds its text."""
    bounds = np.frombuffer(starts, "<i8").tolist()
    sources = accumulate((0 if repeat else at for at, repeat in enumerate(repeats)), max)
    return text, [bound - bounds[0] for bound in bounds], list(sources)


def _is_missing(value: Any, blanks: Sequence[str]) -> bool:
    if isinstance(value, str):
        return not (text := value.strip(_BLANKS)) or text.lower() in blanks
    if isinstance(value, list):
        return all(_is_missing(member, ()) for member in value)
    return value is None or value == {}
