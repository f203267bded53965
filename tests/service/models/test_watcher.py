"""New versions under load, and damaged ones."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from clickrate.versions.store import Store
from support import Server, clone_version, eventually, mixed_log, train
from wire import entries, needs_proc, worker_pids

ROWS = mixed_log(50, seed=1).to_pylist()
STATE_FILES = ("state.json", ".state-copy.json")


def test_on_an_empty_folder_it_is_alive_not_ready_and_picks_up_the_first_version(models, tmp_path):
    with Server(tmp_path) as server:
        assert [
            server.client.get(path).status_code
            for path in ("/healthz", "/readyz", "/model", "/metrics", "/openapi.json")
        ] == [200, 503, 503, 200, 200]
        assert server.predict([{}]).status_code == 503

        clone_version(models, "first", into=tmp_path)

        eventually(lambda: server.client.get("/readyz").is_success)
        assert server.version() == "first"


def test_while_a_new_version_is_missing_short_or_altered_the_old_one_serves_on(own_models):
    store, old = Store(own_models), Store(own_models).state().live
    new = clone_version(own_models, "new")
    whole = (new / "embeddings.npy").read_bytes()
    (new / "embeddings.npy").unlink()
    with Server(own_models) as server:
        store.write_state(store.state().with_live("new"))
        for failures, damaged in enumerate([whole[:200], whole[:-1] + b"!", whole], 1):
            eventually(lambda: server.metric("reloads_total", result="failed") >= failures)  # noqa: B023
            assert server.version() == old
            assert eventually(lambda: server.metric("model_out_of_date")) == 1
            (own_models / "part").write_bytes(damaged)
            (own_models / "part").replace(new / "embeddings.npy")

        eventually(lambda: server.version() == "new")
        assert "embeddings.npy" in entries(server, "cannot load a version")[0]["reason"]
        for name in STATE_FILES:
            (own_models / name).write_text("{")
        eventually(lambda: entries(server, "cannot read the models folder"))
        assert server.version() == "new"


def test_a_canary_gets_its_share_sticks_to_keys_and_a_rollback_shows_as_a_hold(own_models):
    store = Store(own_models)
    store.promote(clone_version(own_models, "canary").name, share=0.25)
    with Server(own_models) as server:
        by_key = [server.version(key=f"user-{index}") for index in range(400)]

        assert by_key == [server.version(key=f"user-{index}") for index in range(400)]
        assert 70 < by_key.count("canary") < 130
        assert server.metric("score_count", version="canary") == 2 * by_key.count("canary")
        assert len({server.version() for _ in range(100)}) == 2
        store.rollback()
        eventually(lambda: server.metric("hold") == 1)
        assert server.metric("model_info") == 1 and "canary" not in {server.version() for _ in range(50)}


def test_a_field_that_another_version_knows_is_accepted(own_models, tmp_path):
    from support import write

    table = mixed_log(500)
    with Server(own_models) as server:
        assert server.predict([{"brand": "x"}]).status_code == 422

        assert not train(own_models, write(tmp_path / "log.csv", table.append_column("brand", table["topic"]))).live

        eventually(lambda: server.predict([{"brand": "x"}]).is_success)
        assert server.ctr([{"brand": "x", "click": 1, "id": "r1"}]) == server.ctr([{}])


@needs_proc
def test_overwriting_a_loaded_version_changes_no_score_and_workers_share_one_copy(own_models):
    with Server(own_models, workers=2) as server:
        before, pids = server.ctr(ROWS), worker_pids(server)
        for path in Store(own_models).live_folder().iterdir():
            path.write_bytes(b"")  # as cp does first

        replies = [httpx.post(f"{server.url}/predict", json={"impressions": ROWS}, trust_env=False) for _ in range(20)]

        assert all(reply.json()["ctr"] == before for reply in replies) and worker_pids(server) == pids
        maps = [Path(f"/proc/{pid}/maps").read_text().splitlines() for pid in pids]
        first, second = ({line.split()[4] for line in lines if "/memfd:" in line} for lines in maps)  # inodes
        assert first == second and len(first) == 2


@needs_proc
def test_a_hundred_swaps_under_load_lose_no_request_and_leak_nothing(own_models):
    store, stop = Store(own_models), threading.Event()

    def traffic():
        with httpx.Client(base_url=server.url, trust_env=False) as client:
            return [
                client.post("/predict", json={"impressions": ROWS}).status_code
                for _ in iter(lambda: stop.wait(0.005), True)
            ]

    def swap(numbers):
        for number in numbers:
            store.promote(clone_version(own_models, f"v{number:03}").name)
            eventually(lambda: server.log.count(f'"live": "v{number:03}"') == 2)  # noqa: B023
            store.prune(keep=2)
        status = [
            dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()) for pid in pids
        ]
        return (
            max(int(each["VmRSS"].split()[0]) for each in status) / 1024,
            max(int(each["Threads"]) for each in status),
            max(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in pids),
        )

    with Server(own_models, workers=2) as server, ThreadPoolExecutor(4) as pool:
        pids, clients = worker_pids(server), [pool.submit(traffic) for _ in range(4)]
        try:
            early, late = swap(range(40)), swap(range(40, 100))
        finally:
            stop.set()
        statuses = [status for client in clients for status in client.result()]

        assert set(statuses) == {200} and server.metric("requests_total", status="200") == len(statuses)
        assert late[0] - early[0] < 8 and late[1] <= early[1] and late[2] <= early[2] + 2  # MiB, threads, descriptors


def test_a_start_falls_back_to_the_previous_version_when_the_live_one_is_gone(own_models):
    previous = Store(own_models).state().live
    Store(own_models).promote(clone_version(own_models, "new").name)
    shutil.rmtree(own_models / "new")

    with Server(own_models) as server:
        assert server.version() == previous and server.metric("model_out_of_date") == 1
