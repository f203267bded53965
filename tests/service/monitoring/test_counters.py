"""No counter falls, whichever workers serve a version."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from clickrate.versions.store import Store
from clickrate_service.monitoring.counter_files import CounterFiles
from support import Server, clone_version, eventually
from wire import log_entries


def test_no_series_falls_through_canaries_promotions_rollbacks_and_a_workers_death(own_models):
    store, first, highest, scored = Store(own_models), Store(own_models).state().live, {}, []
    clone_version(own_models, "second")

    def score(_):
        reply = httpx.post(f"{server.url}/predict", json={"impressions": [{}]}, trust_env=False, verify=False)
        return reply.json()["model_version"]

    def scrape():
        text = httpx.get(f"{server.url}/metrics", trust_env=False, verify=False).text
        for family in text_string_to_metric_families(text):
            for name, labels, value, *_ in family.samples if family.type in ("counter", "histogram") else ():
                series = name, *labels.items()
                assert value >= highest.get(series, 0), series
                highest[series] = value

    def logged(message):
        return [entry["pid"] for entry in log_entries(server) if entry["message"] == message]

    def after(change, message, more):
        """`change` moves one worker while the other is stopped, so that the scrapes see them disagree."""
        scored.extend(pool.map(score, range(20)))
        scrape()
        expected, slow = len(logged(message)) + more, logged("Application startup complete.")[-1]
        os.kill(slow, signal.SIGSTOP)
        try:
            change()
            eventually(lambda: scrape() or len(logged(message)) >= expected - 1)
        finally:
            os.kill(slow, signal.SIGCONT)
        eventually(lambda: scrape() or len(logged(message)) >= expected)

    with Server(own_models, workers=2) as server, ThreadPoolExecutor(4) as pool:
        after(lambda: store.promote("second", share=0.5), "serving", 2)
        after(store.rollback, "serving", 2)
        after(lambda: store.promote("second"), "serving", 2)
        os.kill(logged("Application startup complete.")[0], signal.SIGKILL)
        eventually(lambda: len(logged("Application startup complete.")) == 3)
        after(lambda: store.promote(first), "serving", 2)

        assert server.metric("score_count", version=first) == scored.count(first) > 20


def test_a_workers_counts_stay_when_it_drops_a_version_and_go_on_when_it_returns(tmp_path):
    one, other = CounterFiles(tmp_path), CounterFiles(tmp_path)
    one.create("v1", 2)[0] += 5
    other.create("v1", 2)[0] += 1
    one.remove_old_groups()

    one.create("v1", 2)[1] += 2

    assert other.total("v1", 2).tolist() == [6, 2]


def test_old_groups_are_removed_whole_unless_a_worker_still_counts_in_them(tmp_path):
    files = CounterFiles(tmp_path)
    serving = CounterFiles(tmp_path).create("serving", 1)
    for number in range(100):
        files.create(f"v{number}", 1)[0] += 1
        files.remove_old_groups()
    serving[0] += 1

    assert files.total("serving", 1) == files.total("v99", 1) == 1 and len(list(tmp_path.glob("*/*"))) <= 22
    with pytest.raises(FileNotFoundError):
        files.total("v0", 1)
