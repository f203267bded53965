"""What a worker counts, as runs of one array that counter_files.py shares with the other workers.

prometheus_client's own multiprocess mode takes a lock and a dictionary look-up for each observation, and cannot
drop a retired version's series. Here an observation is two additions, and is visible to the next scrape at once.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from clickrate.kernels.compiling import Array, kernel
from clickrate_service.errors import OUTCOMES

STAGES = ("queue", "decode", "encode", "network", "respond")
SHED_REASONS = ("deadline", "full")
DROP_REASONS = ("disk", "slow", "fault")
FEEDBACK_KINDS = ("shown", "clicked")
RELOAD_RESULTS = ("loaded", "failed")
SECONDS = (1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048)
SCORES = (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_SCORE_BOUNDS = np.array(SCORES)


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


class WorkerCounters:
    def __init__(self, routes: Sequence[str], values: Array | None = None) -> None:
        layout = _Layout(values)
        self.requests = {route: {outcome: layout.run(1).data for outcome in OUTCOMES} for route in routes}
        self.request_seconds = {route: layout.histogram(SECONDS) for route in routes}
        self.stage_seconds = {stage: layout.histogram(SECONDS) for stage in STAGES}
        self.batch_rows = layout.histogram(ROWS)
        self.shed = {reason: layout.run(1).data for reason in SHED_REASONS}
        self.reloads = {result: layout.run(1).data for result in RELOAD_RESULTS}
        self.impressions, self.unknown_field_requests = layout.run(1).data, layout.run(1).data
        self.log_requests = layout.run(1).data
        self.log_dropped = {reason: layout.run(1).data for reason in DROP_REASONS}
        self.feedback = {kind: layout.run(1).data for kind in FEEDBACK_KINDS}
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
