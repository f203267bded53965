"""The batcher over a real version, in this process, where faults can be planted and runs watched."""

import asyncio
import json
from dataclasses import replace

import pytest

from clickrate.scoring.runtimes import CPU_ROWS, Runtime
from clickrate_service.batcher import Batcher
from clickrate_service.counters import Board, Counters
from clickrate_service.lifecycle import Lifecycle
from clickrate_service.settings import Settings
from clickrate_service.work import Work
from support import mixed_log

ROWS = mixed_log(3000, seed=1).to_pylist()


@pytest.fixture
def lifecycle(models, tmp_path):
    loaded = Lifecycle(models, Settings(), Runtime(device="cpu"), Board(tmp_path), Counters())
    loaded.refresh()
    return loaded


def submit(batcher, *sizes):
    works = (Work(json.dumps({"impressions": ROWS[:size]}).encode(), {}) for size in sizes)
    return asyncio.gather(*(batcher.submit(work, 60) for work in works), return_exceptions=True)


def test_waiting_requests_share_a_run_and_no_run_exceeds_the_row_cap(lifecycle):
    scorer, runs = lifecycle.routing.live.scorer, []
    general = scorer.network.general
    scorer.network = replace(scorer.network, general=lambda *inputs: runs.append(len(inputs[0])) or general(*inputs))

    async def scenario():
        batcher = Batcher(lifecycle, Counters())
        await submit(batcher, *[1] * 30)
        assert runs == [30]
        await submit(batcher, *[15] * 40, 1000, 3000)

    asyncio.run(scenario())

    assert sum(runs) == 30 + 600 + 4000 and max(runs) <= CPU_ROWS


def test_only_a_queue_that_is_both_old_and_long_turns_new_requests_away(lifecycle):
    async def scenario():
        batcher = Batcher(lifecycle, Counters())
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
        "clickrate_service.work.Work.reply",
        "clickrate_service.counters.VersionCounters.add",
    ],
)
def test_after_a_fault_at_any_stage_the_next_request_works(lifecycle, monkeypatch, stage, size):
    async def scenario():
        batcher = Batcher(lifecycle, Counters())
        with monkeypatch.context() as patch:
            patch.setattr(stage, lambda *_: 1 / 0)
            assert list(map(type, await submit(batcher, size, size))) == [ZeroDivisionError] * 2
        return await submit(batcher, size)

    assert len(json.loads(asyncio.run(scenario())[0])["ctr"]) == size


def test_a_lone_request_is_answered_before_its_objects_are_freed(lifecycle, monkeypatch):
    lists, decode = [], Work.decode
    monkeypatch.setattr(
        Work, "decode", lambda work, routing, spent: lists.append(spent) or decode(work, routing, spent)
    )

    async def scenario():
        batcher = Batcher(lifecycle, Counters())
        await batcher.submit(Work(json.dumps({"impressions": ROWS[:20]}).encode(), {}), 60)
        assert lists[0]
        await submit(batcher, 20, 20)

    asyncio.run(scenario())

    assert lists == [[], None, None]
