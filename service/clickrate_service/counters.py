"""A worker's counters, in files that it maps and that any worker can sum.

prometheus_client's own multiprocess mode takes a lock and a dictionary look-up for each observation, and cannot
drop a retired version's series. Here an observation is two additions, and is visible to the next scrape at once.
"""

import fcntl
import os
import secrets
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from clickrate.kernels.compiling import Array, kernel
from clickrate_service.shared_folder import remove_unless_locked

ROUTES = ("predict", "infer")
STATUSES = (200, 400, 401, 404, 405, 408, 413, 415, 422, 499, 500, 503)
STAGES = ("queue", "decode", "encode", "network", "respond")
SHED_REASONS = ("deadline", "full")
RELOAD_RESULTS = ("loaded", "failed")
SECONDS = (1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048)
SCORES = (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_SCORE_BOUNDS = np.array(SCORES)
_KEPT_TOPICS = 21  # 20 versions, and the workers' own


class Histogram:
    """A count for each bound and for infinity, not cumulative, then the sum."""

    def __init__(self, values: Array, bounds: Sequence[float]) -> None:
        self.values, self.bounds, self._cells = values, bounds, values.data

    def observe(self, value: float) -> None:
        cells = self._cells  # a memoryview is indexed three times as fast as an array
        cells[bisect_left(self.bounds, value)] += 1
        cells[-1] += value  # type: ignore[call-overload]


class _Layout:
    """Hands out consecutive runs of an array. Without an array it only measures."""

    def __init__(self, values: Array | None) -> None:
        self._values, self.size = values, 0

    def run(self, length: int) -> Array:
        self.size += length
        return np.zeros(length) if self._values is None else self._values[self.size - length : self.size]

    def histogram(self, bounds: Sequence[float]) -> Histogram:
        return Histogram(self.run(len(bounds) + 2), bounds)


class Counters:
    def __init__(self, values: Array | None = None) -> None:
        layout = _Layout(values)
        self.requests = {route: {status: layout.run(1).data for status in STATUSES} for route in ROUTES}
        self.request_seconds = {route: layout.histogram(SECONDS) for route in ROUTES}
        self.stage_seconds = {stage: layout.histogram(SECONDS) for stage in STAGES}
        self.batch_rows = layout.histogram(ROWS)
        self.shed = {reason: layout.run(1).data for reason in SHED_REASONS}
        self.reloads = {result: layout.run(1).data for result in RELOAD_RESULTS}
        self.impressions, self.unknown_field_requests = layout.run(1).data, layout.run(1).data
        self.size = layout.size


class VersionCounters:
    def __init__(self, slots: int, values: Array | None = None) -> None:
        layout = _Layout(values)
        self.scores = layout.histogram(SCORES)
        self.tally = layout.run(3 * slots).reshape(slots, 3)  # as Encoder.new_tally
        self.size = layout.size

    def add(self, ctr: Array, tally: Array) -> None:
        self.tally += tally
        _observe_all(ctr, _SCORE_BOUNDS, self.scores.values)


@kernel
def _observe_all(values: Array, bounds: Array, histogram: Array) -> None:
    for value in values:
        bucket = 0
        for bound in bounds:
            bucket += bound < value
        histogram[bucket] += 1
        histogram[-1] += value


class Board:
    """A folder for each topic, and in it a file for each worker. So that no total ever falls, a file stays when its
    worker dies or stops serving that version, and a topic is only removed whole."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._topics = folder, folder / "counters"
        self._own_name = f"{os.getpid()}.{secrets.token_hex(4)}"
        self._topics.mkdir(exist_ok=True)

    def create(self, topic: str, size: int) -> Array:
        """This worker's part, with what it counted before."""
        (folder := self._topics / topic).mkdir(exist_ok=True)
        os.utime(folder)
        with (folder / self._own_name).open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_SH)  # lasts as long as the mapping
            file.write(bytes(8 * size - file.tell()))
            file.flush()
            return np.asarray(np.memmap(file, np.float64, "r+"))

    def total(self, topic: str, size: int) -> Array:
        """Raises rather than leave out a file that cannot be read."""
        parts = (path.read_bytes() for path in sorted((self._topics / topic).iterdir()))
        return sum((np.frombuffer(part) for part in parts if len(part) == 8 * size), np.zeros(size))  # else it is new

    def remove_old_topics(self) -> None:
        """Those that no worker has mapped, but for the latest, to which a rollback may return."""
        with suppress(FileNotFoundError):  # another worker is at it
            for folder in sorted(self._topics.iterdir(), key=os.path.getmtime)[:-_KEPT_TOPICS]:
                remove_unless_locked(folder, folder.iterdir())

    def resident_bytes(self, topic: str) -> dict[int, int]:
        """Of each living worker, by process id. Pages that they share count for each."""
        found = {}
        for pid in map(_pid, (self._topics / topic).iterdir()):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, 0)
                found[pid] = 0
                with suppress(OSError):  # only Linux has it
                    found[pid] = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        return found


def _pid(path: Path) -> int:
    return int(path.name.split(".")[0])
