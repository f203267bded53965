"""The files of a served log. A name says when its records are from, so most files never need opening."""

import math
import os
import re
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

Stream = Literal["requests", "feedback"]
FILE_SECONDS = 600  # every record's time is at least its file's start, and less than this much later
_NAME = re.compile(r"(\d{8}T\d{6}\.\d{3}Z)-[0-9a-f]+\.(requests|feedback)")


class ServedFile(NamedTuple):
    start: float
    stream: str
    path: Path

    @classmethod
    def new(cls, folder: Path, stream: Stream, time: float) -> "ServedFile":
        start = datetime.fromtimestamp(math.floor(time * 1000 - 0.5) / 1000, UTC)
        name = f"{start:%Y%m%dT%H%M%S}.{start.microsecond // 1000:03}Z-{secrets.token_hex(6)}.{stream}"
        return cls(start.timestamp(), stream, folder / name)


def served_files(folder: Path, start: float = -math.inf, stop: float = math.inf) -> list[ServedFile]:
    """Those that may hold a record from that span, oldest first. Whatever else is in the folder is left alone."""
    found = []
    for name in filter(None, map(_NAME.fullmatch, os.listdir(folder))):  # noqa: PTH208
        if start - FILE_SECONDS < (time := datetime.fromisoformat(name[1]).timestamp()) < stop:
            found.append(ServedFile(time, name[2], folder / name[0]))
    return sorted(found)


def files_of_log(folder: Path, start: float = -math.inf, stop: float = math.inf) -> list[ServedFile]:
    """With those of the folders directly inside it, as each replica may have its own."""
    with os.scandir(folder) as entries:
        inner = [folder / entry.name for entry in entries if entry.is_dir() and os.access(entry, os.R_OK)]
    return sorted(file for each in (folder, *inner) for file in served_files(each, start, stop))


def is_served_log(path: Path) -> bool:
    """A folder that holds other files, and a served log further down, is not one."""
    return path.is_dir() and bool(served_files(path) or (all(map(Path.is_dir, path.iterdir())) and files_of_log(path)))


def delete_oldest(folder: Path, before: float, max_bytes: float) -> None:
    """Requests go by their file's start, and feedback by its end, so that no request that stays loses its clicks."""
    files = []
    for file in served_files(folder):
        with suppress(FileNotFoundError):  # every writer does this
            found = file.path.stat()
            end = found.st_mtime + 0.02 if found.st_mtime > file.start - 1 else math.inf  # that clock is coarse
            age = file.start if file.stream == "requests" else min(max(end, file.start), file.start + FILE_SECONDS)
            files.append((age, found.st_size, file.path))
    excess = sum(size for _, size, _ in files) - max_bytes
    for time, size, path in sorted(files):
        if time >= before and excess <= 0:
            break
        path.unlink(missing_ok=True)
        excess -= size
