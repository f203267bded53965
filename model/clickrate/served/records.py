"""What the served log's files hold. Every later release reads this, so a field may only be added, last.

A file is a line that gives its format, then frames. A frame is MARK, a checksum of the rest, the length of its
record, its time and kind, and the record as MessagePack.
"""

import hashlib
import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from clickrate.errors import DataError

FORMAT = 1
FIRST_LINE = b"clickrate served log, format %d\n" % FORMAT
LAYOUT, SCORED, FEEDBACK = range(3)
MARK = b"\xc1\xffCR"  # neither MessagePack nor UTF-8 uses 0xC1
_CHECKED, _DESCRIBED = struct.Struct("<4sI"), struct.Struct("<IdB")
_HEAD = struct.Struct("<4sIIdB")
encode = msgspec.msgpack.Encoder().encode
Id = str | int


class Layout(msgspec.Struct, frozen=True):
    """How a version's records are laid out, and what else was serving. A file has it before the first that needs it."""

    version: str
    columns: tuple[str, ...]  # of a packed row
    fields: int  # the leading columns that were scored
    tables: tuple[tuple[int, ...], ...] = ()  # for each cell of a table's rows: the column that it fills, or -1
    blanks: dict[int, tuple[str, ...]] = {}  # by such a column: the words, in lower case, that also mean missing
    position: int | None = None  # the column
    slots: tuple[float, ...] = (1.0,)  # as encoding/position.py has them
    factors: tuple[float, ...] = (1.0,)
    trial: tuple[str, str, float] | None = None  # (live, canary, its share), where chance chose between those


class Slate(msgspec.Struct, array_like=True, gc=False):
    """The returned candidates of a ranking request."""

    index: list[int]
    columns: dict[int, list[object]]
    shuffled: bool = False


class Tensors(msgspec.Struct, array_like=True, gc=False):
    """The values of a request that came as binary tensors. A tensor of one row stands for every row."""

    described: bytes  # int64 (tensors, 7): column, type of element, its size, rows, width, start, stop
    first_byte: int  # where `data` begins, as those count
    data: memoryview


class ScoredIds(msgspec.Struct, array_like=True, gc=False):
    """The start of a Scored, which is all that the join reads of most."""

    layout: int
    ids: list[str]
    rows: list[int]


class Scored(ScoredIds, gc=False):
    """Requests that were scored together, or one ranking request. `ctr` and `tables` run through all their rows."""

    keys: list[Id | None]
    ctr: bytes  # float64. Arrays are little-endian
    packed: list[bytes]  # as values/packed.py has them. Of a ranking request, only the context counts
    # By table: its rows' text; where each starts, as int64, counted from any number; and for each, a byte that is 1
    # where the row is left out for being the same as the one before.
    tables: list[tuple[bytes, bytes, bytes]] = []
    slate: Slate | None = None
    tensors: Tensors | None = None  # in place of `packed`


class Feedback(msgspec.Struct, array_like=True, gc=False):
    request_id: str
    shown: list[int]
    clicked: list[int]


class PackedLayout(NamedTuple):
    number: int  # by which a Scored names it
    record: bytes

    @classmethod
    def of(cls, layout: Layout) -> "PackedLayout":
        return cls(layout_number(record := encode(layout)), record)


def layout_number(record: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.blake2b(record, digest_size=8).digest())


def frame_head(kind: int, time: float, record: bytes) -> bytes:
    described = _DESCRIBED.pack(len(record), time, kind)
    return _CHECKED.pack(MARK, zlib.crc32(record, zlib.crc32(described))) + described


class Frame(NamedTuple):
    kind: int | None  # None for bytes that are no whole frame
    time: float
    offset: int  # of its record in the file
    record: memoryview


def frames(content: bytes, name: str) -> Iterator[Frame]:
    """Goes on after damage, at the next whole frame."""
    if (line := re.match(rb"clickrate served log, format (\d+)\n", content)) and int(line[1]) > FORMAT:
        raise DataError(f"{name} has format {int(line[1])}, and this release reads up to {FORMAT}; upgrade it")
    at, view, is_lost = line.end() if line else 0, memoryview(content), False
    while 0 <= at < len(content):
        if (start := at + _HEAD.size) <= len(content):
            mark, checksum, length, time, kind = _HEAD.unpack_from(content, at)
            stop = start + length
            if mark == MARK and stop <= len(content) and zlib.crc32(view[at + _CHECKED.size : stop]) == checksum:
                yield Frame(kind, time, start, view[start:stop])
                at, is_lost = stop, False
                continue
        if not is_lost:
            yield Frame(None, 0.0, at, view[:0])
        at, is_lost = content.find(MARK, at + 1), True
