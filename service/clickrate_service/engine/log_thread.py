"""The thread that writes the served log, so that no disk can hold up the event loop."""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from clickrate.served.appender import Appender, Entry
from clickrate_service.monitoring.counters import WorkerCounters
from clickrate_service.monitoring.events import details

logger = logging.getLogger(__name__)
MAX_WAITING_BYTES = 2**26
_ENTRY_BYTES = 200  # of the Python objects around a record
_COMPLAINT_SECONDS, _CLOSING_SECONDS = 60, 20


class Job(NamedTuple):
    entries: Sequence[Entry]
    requests: Sequence[int] = ()  # how many each entry holds
    done: Callable[[bool], object] | None = None  # of feedback. It learns, on the thread, whether all was written


class LogThread:
    def __init__(self, folder: Path, max_age_seconds: float, max_bytes: float, counters: WorkerCounters) -> None:
        self._requests = Appender(folder, "requests", max_age_seconds, max_bytes)
        self._feedback = Appender(folder, "feedback", max_age_seconds, max_bytes)
        self._counters, self._jobs = counters, queue.SimpleQueue[tuple[Job, int] | None]()
        self._bytes_given = self._bytes_done = 0  # each has one thread that changes it
        self._complained = -math.inf
        self._thread = threading.Thread(target=self._run, name="served-log", daemon=True)
        self._thread.start()

    def give(self, job: Job) -> bool:
        """From the event loop. False where the disk is too far behind."""
        size = sum([len(entry.record) + _ENTRY_BYTES for entry in job.entries])
        if (waiting := self._bytes_given - self._bytes_done) and waiting + size > MAX_WAITING_BYTES:
            self._counters.log_dropped["slow"][0] += sum(job.requests)
            return False
        self._bytes_given += size
        self._jobs.put((job, size))
        return True

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join(_CLOSING_SECONDS)
        if self._thread.is_alive():
            logger.error("the served log's disk does not answer; its last records are lost")

    def _run(self) -> None:
        next_pruning, stopping = 0.0, False
        while not stopping:
            if time.monotonic() >= next_pruning:  # also where nothing is written, as files age all the same
                self._requests.prune(time.time())
                next_pruning = time.monotonic() + self._requests.file_seconds
            try:
                given = [self._jobs.get(timeout=max(next_pruning - time.monotonic(), 0.01))]
            except queue.Empty:
                continue
            given += [self._jobs.get() for _ in range(self._jobs.qsize())]
            self._write([each[0] for each in given if each])
            self._bytes_done += sum([each[1] for each in given if each])
            stopping = None in given
            del given
        self._requests.close()
        self._feedback.close()

    def _write(self, jobs: list[Job]) -> None:
        """Requests go first, so that no acknowledged event is on disk without this worker's request."""
        if scored := [job for job in jobs if not job.done]:
            written = self._append(self._requests, scored)
            counts = [count for job in scored for count in job.requests]
            self._counters.log_requests[0] += sum(counts[:written])
            self._counters.log_dropped["disk"][0] += sum(counts[written:])
        if len(scored) < len(jobs):
            written = self._append(self._feedback, [job for job in jobs if job.done])
            for job in jobs:
                if job.done:
                    job.done((written := written - len(job.entries)) >= 0)

    def _append(self, appender: Appender, jobs: list[Job]) -> int:
        try:
            appender.append([entry for job in jobs for entry in job.entries])
        except Exception as error:  # this thread must outlive any fault
            if time.monotonic() - self._complained > _COMPLAINT_SECONDS:
                self._complained = time.monotonic()
                logger.error("cannot write the served log", extra=details(reason=str(error)))
        return appender.written
