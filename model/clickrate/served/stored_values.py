"""The raw values of joined rows, in a scratch file: a log is read several times, and servers delete old files."""

import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from clickrate.joins.database import no_room
from clickrate.served.records import encode

_CHUNK_ROWS = 8192  # Python objects are large
_split = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode


class StoredValues:
    def __init__(self, scratch: Path | None) -> None:
        self._scratch, self._waiting, self._chunks = scratch, list[dict[str, Any]](), list[tuple[int, int, int]]()
        try:
            self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        except OSError as error:
            raise no_room(scratch, error.strerror) from None
        weakref.finalize(self, self._file.close)

    def add(self, names: Sequence[str], row: Sequence[Any]) -> None:
        self._waiting.append({name: value for name, value in zip(names, row, strict=True) if value is not None})
        if len(self._waiting) >= _CHUNK_ROWS:
            self.flush()

    def flush(self) -> None:
        if rows := self._waiting:
            chunk = encode({name: [row.get(name) for row in rows] for name in set().union(*rows)})
            self._chunks.append((self._file.tell(), len(chunk), len(rows)))
            self._waiting = []
            try:
                self._file.write(chunk)
                self._file.flush()
            except OSError as error:
                raise no_room(self._scratch, error.strerror) from None

    def chunks(self, names: Sequence[str]) -> Iterator[tuple[int, dict[str, list[Any]]]]:
        """(how many rows, their values by column)"""
        for offset, size, rows in self._chunks:
            held = _split(os.pread(self._file.fileno(), size, offset)) if names else {}
            yield rows, {name: msgspec.msgpack.decode(held[name]) if name in held else [None] * rows for name in names}
