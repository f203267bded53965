import asyncio
import errno
import os
import threading
import time

import pytest

from clickrate.scoring.runtimes import Runtime
from clickrate.served import appender
from clickrate.served.reader import join_served
from clickrate.served.records import Feedback
from clickrate_service.engine import log_thread
from clickrate_service.engine.engine import Engine
from clickrate_service.errors import UnavailableError
from clickrate_service.protocols.predict import PredictRequest
from clickrate_service.protocols.statuses import HTTP_STATUSES
from clickrate_service.settings import Settings


class Worker:
    """A real engine, whose disk can be made to fail or to hang."""

    def __init__(self, models, folder, monkeypatch):
        self.folder, self.full, self.moving, write = folder / "served", False, threading.Event(), os.write
        self.engine = Engine(models, Settings(log_dir=str(self.folder)), Runtime(), folder, ["any"])
        self.moving.set()

        def write_to_disk(descriptor, data):
            if threading.current_thread().name == "served-log":
                self.moving.wait()
                if self.full:
                    write(descriptor, data[:30])
                    raise OSError(errno.ENOSPC, "No space left on device")
            return write(descriptor, data)

        monkeypatch.setattr(appender.os, "write", write_to_disk)

    def run(self, steps):
        async def served():
            self.engine.start()
            try:
                await steps()
            finally:
                self.moving.set()
                self.engine.stop()

        asyncio.run(served())
        return join_served(self.folder, 60, now=time.time() + 99).counts

    async def predict(self, request_id):
        with self.engine.ticket("any") as ticket:
            ticket.admit(60)
            return await ticket.score(PredictRequest(b'{"impressions":[{}],"request_id":%d}' % request_id))

    async def feedback(self, request_id, deadline_seconds=60):
        with self.engine.ticket("any") as ticket:
            ticket.admit(deadline_seconds)
            await ticket.record([Feedback(str(request_id), [0], [])], b"")

    def dropped(self, reason):
        (family,) = (each for each in self.engine.metrics(HTTP_STATUSES) if "dropped" in each.name)
        return sum(sample.value for sample in family.samples if sample.labels["reason"] == reason)


@pytest.fixture
def worker(models, tmp_path, monkeypatch):
    return Worker(models, tmp_path, monkeypatch)


def test_a_full_disk_fails_no_score_acknowledges_nothing_and_is_recovered_from(worker):
    async def steps():
        await worker.predict(0)
        await worker.feedback(0)
        worker.full = True
        for number in range(1, 21):
            assert b"ctr" in await worker.predict(number)
            with pytest.raises(UnavailableError, match="send the feedback again"):
                await worker.feedback(number)
        worker.full = False
        await worker.predict(21)
        await worker.feedback(21)

    counts = worker.run(steps)

    assert (counts.requests, counts.shown, counts.damaged_records, worker.dropped("disk")) == (2, 2, 0, 20)
    assert len(list(worker.folder.iterdir())) == 4


def test_a_disk_that_hangs_stalls_no_score_and_holds_bounded_memory(worker, monkeypatch):
    monkeypatch.setattr(log_thread, "MAX_WAITING_BYTES", 5000)

    async def steps():
        worker.moving.clear()
        for number in range(200):
            await worker.predict(number)
        with pytest.raises(UnavailableError):
            await worker.feedback(0, 0.05)

    counts = worker.run(steps)

    assert counts.requests + worker.dropped("slow") == 200 and worker.dropped("slow") > 0


def test_a_clean_shutdown_loses_nothing(worker):
    async def steps():
        for number in range(0, 600, 30):
            await asyncio.gather(*map(worker.predict, range(number, number + 30)))

    assert worker.run(steps).requests == 600
