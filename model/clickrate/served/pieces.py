"""A backlog in pieces of bounded size, told from the files' names and sizes alone."""

import math
from contextlib import suppress
from pathlib import Path

from clickrate.served.files import FILE_SECONDS, files_of_log

PIECE_BYTES = {"feedback": 2**22, "requests": 2**28}  # the first is some 60,000 events


def piece_end(folder: Path, start: float) -> float:
    """Infinite where one piece holds all that follows `start`. Else it spans at least the time of one file."""
    room = dict(PIECE_BYTES)
    for file in files_of_log(folder, start + FILE_SECONDS):  # those that begin after `start`
        if file.start >= start + FILE_SECONDS and min(room.values()) <= 0:
            return file.start
        with suppress(FileNotFoundError):  # it has just been deleted for its age
            room[file.stream] -= file.path.stat().st_size
    return math.inf
