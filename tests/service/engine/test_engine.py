"""The engine with no transport, under a protocol of the test's own: ad ids in, a line each, and raw doubles out."""

import asyncio
import subprocess
import sys

import numpy as np
import pytest

from clickrate import Scorer
from clickrate.errors import InvalidRequestError, RequestTooLargeError
from clickrate.requests.limits import MIB
from clickrate.requests.python_values import request_body
from clickrate.scoring.runtimes import Runtime
from clickrate.versions.store import Store
from clickrate_service.engine.engine import Engine
from clickrate_service.engine.request import ScoringRequest
from clickrate_service.engine.routing import version_for_key
from clickrate_service.errors import OUTCOMES, InternalError, UnavailableError
from clickrate_service.settings import Settings
from support import agree, clone_version


class LinesRequest(ScoringRequest):
    field = "ad_id"

    def decode(self, serving, free_later=None):
        self.version = version_for_key(serving, self.body.decode())
        self.reader = self.version.scorer.reader
        self.decoded = self.reader.parse(request_body([{self.field: each} for each in self.body.decode().split()]))
        self.rows = self.decoded.rows

    def reply(self, ctr):
        return ctr.tobytes()


class MisspeltRequest(LinesRequest):
    field = "add_id"


async def call(engine, request, deadline_seconds=60):
    with engine.ticket("lines") as ticket:
        ticket.admit(deadline_seconds)
        ticket.hold(len(request.body))
        return np.frombuffer(await ticket.score(request))


def counted(engine, name):
    """By the value of its last label."""
    labels = {kind: kind.__name__ if kind else "scored" for kind in OUTCOMES}
    samples = (each for family in engine.metrics(labels) for each in family.samples if each.name == f"clickrate_{name}")
    return {[*each.labels.values()][-1]: each.value for each in samples if each.value}


@pytest.fixture
def run(models, tmp_path):
    """Gives (what the scenario returns, its engine)."""

    def run(scenario, models=models):
        settings = Settings(max_body_mib=1, max_waiting_mib=1, deadline_ms=60_000)
        engine = Engine(models, settings, Runtime(device="cpu"), tmp_path, ["lines"])

        async def started():
            engine.start()
            try:
                return await scenario(engine)
            finally:
                engine.stop()

        return asyncio.run(started()), engine

    return run


def test_it_loads_no_web_library():
    script = "import sys, clickrate_service.engine.engine; print(*sys.modules)"

    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()

    assert "onnxruntime" in loaded and not {"fastapi", "starlette", "uvicorn", "httptools"} & set(loaded)


def test_requests_are_scored_fail_alone_and_are_counted_by_kind(run, models):
    def scenario(engine):
        requests = LinesRequest(b"a1 a3"), MisspeltRequest(b"a1"), LinesRequest(b"a9"), LinesRequest(b"\xff")
        return asyncio.gather(*(call(engine, each) for each in requests), return_exceptions=True)

    (pair, misspelt, one, broken), engine = run(scenario)

    assert agree([*pair, *one], Scorer(models).predict([{"ad_id": each} for each in ("a1", "a3", "a9")]))
    assert (type(misspelt), type(broken)) == (InvalidRequestError, InternalError)
    assert counted(engine, "requests_total") == {"scored": 2, "InvalidRequestError": 1, "InternalError": 1}
    assert counted(engine, "score_count") == {Store(models).state().live: 3}


def test_it_sheds_by_bytes_and_by_deadline_and_frees_what_was_held(run):
    half = b"a1".ljust(MIB // 2 + 1)

    async def scenario(engine):
        with pytest.raises(RequestTooLargeError, match="1 MiB"):
            await call(engine, LinesRequest(half * 2))
        with pytest.raises(UnavailableError, match="deadline"):
            await call(engine, LinesRequest(half), deadline_seconds=0)
        with engine.ticket("lines") as other, pytest.raises(UnavailableError, match="too much work"):
            other.hold(len(half))
            await call(engine, LinesRequest(half))
        return await call(engine, LinesRequest(half))

    ctr, engine = run(scenario)

    assert len(ctr) == 1 and counted(engine, "shed_requests_total") == {"deadline": 1, "full": 1}


def test_a_cancelled_request_frees_its_bytes_and_harms_no_other(run):
    async def scenario(engine):
        cancelled = asyncio.create_task(call(engine, LinesRequest(b"a1".ljust(MIB))))
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        return await call(engine, LinesRequest(b"a3"))

    _, engine = run(scenario)

    assert counted(engine, "requests_total") == {"scored": 1, "CallerGoneError": 1}


def test_keys_are_routed_to_the_canary_by_its_share(run, own_models):
    Store(own_models).promote(clone_version(own_models, "canary").name, share=0.25)
    requests = [LinesRequest(b"a%d" % number) for number in range(400)]

    run(lambda engine: asyncio.gather(*(call(engine, each) for each in requests)), own_models)

    assert 70 < sum(each.version.name == "canary" for each in requests) < 130
