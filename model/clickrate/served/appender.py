"""Appends records to files of its own, and keeps the whole folder within its bounds."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clickrate.served.files import FILE_SECONDS, ServedFile, Stream, delete_oldest
from clickrate.served.records import FEEDBACK, FIRST_LINE, LAYOUT, SCORED, PackedLayout, frame_head

_LARGEST_FILE_BYTES = 2**26
_FILES_IN_FULL_LOG = 64  # at least. Each writer checks the bounds whenever it starts a file
_FOLDER_MODE, _FILE_MODE = 0o770, 0o640  # the umask may take more away


class Entry(NamedTuple):
    time: float
    record: bytes
    layout: PackedLayout | None = None  # of a Scored


def make_folder(folder: Path) -> None:
    folder.mkdir(_FOLDER_MODE, parents=True, exist_ok=True)


class Appender:
    """For one thread. Files start as they are needed."""

    def __init__(
        self, folder: Path, stream: Stream, max_age_seconds: float = math.inf, max_bytes: float = math.inf
    ) -> None:
        self._folder, self._stream, self._max_age_seconds, self._max_bytes = folder, stream, max_age_seconds, max_bytes
        self.file_seconds = min(FILE_SECONDS, max_age_seconds / 8)
        self._file_bytes = min(_LARGEST_FILE_BYTES, max_bytes / _FILES_IN_FULL_LOG)
        self._kind = SCORED if stream == "requests" else FEEDBACK
        self._descriptor: int | None = None
        self._start, self._size, self._layouts = math.nan, 0, set[int]()
        self.written = 0  # of the entries that `append` was last given, also where it raised

    def append(self, entries: Sequence[Entry]) -> None:
        """What is written outlives this process. A write that fails leaves no part of itself behind."""
        self.written = 0
        if self._descriptor is not None and not os.fstat(self._descriptor).st_nlink:  # another writer deleted it
            self.close()
        while self.written < len(entries):
            if not self._has_room(entries[self.written].time, self._size):
                self._start_file(entries[self.written].time)
            parts, size, layouts, done = [] if self._size else [FIRST_LINE], self._size, {*self._layouts}, self.written
            while done < len(entries) and self._has_room(entries[done].time, size):
                time, record, layout = entries[done]
                if layout and layout.number not in layouts:
                    layouts.add(layout.number)
                    parts += frame_head(LAYOUT, time, layout.record), layout.record
                parts += frame_head(self._kind, time, record), record
                size, done = size + len(parts[-2]) + len(record), done + 1
            self._write(b"".join(parts))
            self.written, self._layouts = done, layouts

    def _has_room(self, time: float, size: int) -> bool:
        return size < self._file_bytes and 0 <= time - self._start < max(self.file_seconds, 0.01)

    def _start_file(self, time: float) -> None:
        self.close()
        make_folder(self._folder)
        self.prune(time)
        file = ServedFile.new(self._folder, self._stream, time)
        self._descriptor = os.open(file.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, _FILE_MODE)
        self._start = file.start

    def _write(self, data: bytes) -> None:
        assert self._descriptor is not None
        remaining = memoryview(data)
        try:
            while remaining:
                remaining = remaining[os.write(self._descriptor, remaining) :]
        except OSError:
            with suppress(OSError):
                os.ftruncate(self._descriptor, self._size)
            if self._size:  # the fault may be this file's alone. An empty one is kept, or a full disk would gain many
                self.close()
            raise
        self._size += len(data)

    def prune(self, now: float) -> None:
        """Leaves room for the files that are being written."""
        if self._max_age_seconds < math.inf or self._max_bytes < math.inf:
            with suppress(OSError):
                delete_oldest(self._folder, now - self._max_age_seconds, self._max_bytes - 4 * self._file_bytes)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        self._start, self._size, self._layouts = math.nan, 0, set()
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)
