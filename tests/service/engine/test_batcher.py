"""The batcher over a real version, in this process, where faults can be planted and runs watched."""

import asyncio
import json
from dataclasses import replace

import pytest

from clickrate.scoring.runtimes import CPU_ROWS, Runtime
from clickrate_service.engine.batcher import Batcher
from clickrate_service.models.watcher import ModelWatcher
from clickrate_service.monitoring.counter_files import CounterFiles
from clickrate_service.monitoring.counters import WorkerCounters
from clickrate_service.protocols.predict import PredictRequest
from clickrate_service.settings import Settings
from support import mixed_log

ROWS = mixed_log(3000, seed=1).to_pylist()


@pytest.fixture
def watcher(models, tmp_path):
    loaded = ModelWatcher(
        models, Settings(), Runtime(device="cpu"), tmp_path, CounterFiles(tmp_path), WorkerCounters([])
    )
    loaded.refresh()
    return loaded


def started_batcher(watcher):
    batcher = Batcher(watcher, WorkerCounters([]))
    batcher.start()
    return batcher


def submit(batcher, *sizes):
    requests = (PredictRequest(json.dumps({"impressions": ROWS[:size]}).encode()) for size in sizes)
    return asyncio.gather(*(batcher.submit(request, 60) for request in requests), return_exceptions=True)


def test_waiting_requests_share_a_run_and_no_run_exceeds_the_row_cap(watcher):
    scorer, runs = watcher.serving.live.scorer, []
    general = scorer.network.general
    scorer.network = replace(scorer.network, general=lambda *inputs: runs.append(len(inputs[0])) or general(*inputs))

    async def scenario():
        batcher = started_batcher(watcher)
        await submit(batcher, *[1] * 30)
        assert runs == [30]
        await submit(batcher, *[15] * 40, 1000, 3000)

    asyncio.run(scenario())

    assert sum(runs) == 30 + 600 + 4000 and max(runs) <= CPU_ROWS


def test_only_a_queue_that_is_both_old_and_long_turns_new_requests_away(watcher):
    async def scenario():
        batcher = started_batcher(watcher)
        await submit(batcher, 100)
        waiting = submit(batcher, *[100] * 50)
        verdicts = [batcher.would_miss(deadline_seconds) for deadline_seconds in (1e-6, 3600)]
        await waiting
        return [*verdicts, batcher.would_miss(1e-6)]

    assert asyncio.run(scenario()) == [True, False, False]


@pytest.mark.parametrize("size", [1, 3000])
@pytest.mark.parametrize(
    "stage",
    [
        "clickrate.requests.reader.RequestReader.parse",
        "clickrate.requests.reader.RequestReader.cells",
        "clickrate.encoding.encoder.Encoder.encode",
        "clickrate.scoring.network.Network.logits",
        "clickrate_service.protocols.predict.PredictRequest.reply",
        "clickrate_service.monitoring.counters.VersionCounters.add",
    ],
)
def test_after_a_fault_at_any_stage_the_next_request_works(watcher, monkeypatch, stage, size):
    async def scenario():
        batcher = started_batcher(watcher)
        with monkeypatch.context() as patch:
            patch.setattr(stage, lambda *_: 1 / 0)
            assert list(map(type, await submit(batcher, size, size))) == [ZeroDivisionError] * 2
        return await submit(batcher, size)

    assert len(json.loads(asyncio.run(scenario())[0])["ctr"]) == size


def test_a_lone_request_is_answered_before_its_objects_are_freed(watcher, monkeypatch):
    lists, decode = [], PredictRequest.decode
    monkeypatch.setattr(
        PredictRequest,
        "decode",
        lambda request, serving, free_later: lists.append(free_later) or decode(request, serving, free_later),
    )

    async def scenario():
        batcher = started_batcher(watcher)
        await batcher.submit(PredictRequest(json.dumps({"impressions": ROWS[:20]}).encode()), 60)
        assert lists[0]
        await submit(batcher, 20, 20)

    asyncio.run(scenario())

    assert lists == [[], None, None]
