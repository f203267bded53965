"""A worker's part of the served log: it names requests, and gathers them and their feedback for the log's thread."""

import asyncio
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from time import perf_counter

from clickrate.kernels.compiling import Array
from clickrate.requests.candidates import Candidates
from clickrate.requests.limits import MIB
from clickrate.served.appender import Entry
from clickrate.served.records import Feedback, encode
from clickrate.tables.filling import Filler
from clickrate.values.cells import Cells
from clickrate_service.engine.log_records import Served, job_of
from clickrate_service.engine.log_thread import Job, LogThread
from clickrate_service.engine.request import ScoringRequest
from clickrate_service.errors import UnavailableError
from clickrate_service.models.watcher import ModelWatcher
from clickrate_service.monitoring.counters import WorkerCounters
from clickrate_service.settings import Settings

# A write costs more than a small request, so a worker leaves this long between two, by whether it is busy.
_BUSY_GAP_SECONDS, _QUIET_GAP_SECONDS = 0.01, 0.003
_IDLE_SECONDS = 0.0005  # a worker that waited this long for a request is not busy


class Recorder:
    def __init__(self, folder: Path, settings: Settings, watcher: ModelWatcher, counters: WorkerCounters) -> None:
        self._watcher, self._counters = watcher, counters
        self._thread = LogThread(folder, settings.log_max_age_seconds, settings.log_max_mib * MIB, counters)
        self._new_id = map(f"{secrets.token_hex(8)}-%x".__mod__, count()).__next__
        self._gathered: list[Served] = []
        self._timer: asyncio.Handle | None = None
        self._last_added = self._last_flushed = 0.0

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()

    def stop(self) -> None:
        self._flush()
        self._thread.close()

    def named(
        self, batch: Sequence[ScoringRequest], ctr: Array, filler: Filler | None, cells: Cells | Candidates
    ) -> Served:
        """Gives each request its id. Either of the batcher's threads may run it."""
        for request in batch:
            request.request_id = self._new_id() if request.sent_id is None else request.sent_id
        serving, trial = self._watcher.serving, None
        if serving.canary and serving.live and batch[0].version in serving.versions:
            by_chance = not any(request.names_version for request in batch)
            trial = (serving.live.name, serving.canary.name, serving.share) if by_chance else None
        return Served(time.time(), batch, ctr, filler, cells, trial)

    def add(self, served: Served | Job) -> None:
        if isinstance(served, Job):
            self._give(served)
            return
        self._gathered.append(served)
        now = perf_counter()
        if not self._timer:
            gap = (
                _QUIET_GAP_SECONDS if served.batch[0].arrived - self._last_added > _IDLE_SECONDS else _BUSY_GAP_SECONDS
            )
            self._timer = self._loop.call_later(
                max(self._last_flushed + gap - now, 0), self._flush
            )  # after the replies
        self._last_added = now

    def _give(self, job: Job) -> None:
        if job.entries:
            self._thread.give(job)
        else:
            self._counters.log_dropped["fault"][0] += sum(job.requests)

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        gathered, self._gathered, self._timer = self._gathered, [], None
        self._last_flushed = perf_counter()
        alike: dict[object, list[Served]] = {}
        for each in gathered:
            columns = each.cells.columns if isinstance(each.cells, Candidates) else None
            alike.setdefault((each.batch[0].reader, each.filler, each.trial, columns), []).append(each)
        for served in alike.values():
            self._give(job_of(served))

    def add_feedback(self, events: Sequence[Feedback], reply: bytes, deadline_seconds: float) -> asyncio.Future[bytes]:
        """The reply comes once the operating system has the events."""
        self._flush()
        now, done = time.time(), self._loop.create_future()

        def answer(written: bool) -> None:
            timer.cancel()
            if done.done():
                return
            if written:
                self._counters.feedback["shown"][0] += sum([len(event.shown) for event in events])
                self._counters.feedback["clicked"][0] += sum([len(event.clicked) for event in events])
                done.set_result(reply)
            else:
                done.set_exception(UnavailableError("the served log's disk is full or slow; send the feedback again"))

        timer = self._loop.call_later(deadline_seconds, answer, False)
        entries = [Entry(now, encode(event)) for event in events]
        if not self._thread.give(Job(entries, done=partial(self._from_thread, answer))):
            answer(False)
        return done

    def _from_thread(self, answer: Callable[[bool], None], written: bool) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(answer, written)
