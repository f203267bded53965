"""Starting, stopping, and the supervisor of several workers."""

import json
import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from clickrate.errors import TRAIN_EXTRA
from clickrate.hardware import count_gpus
from clickrate.versions.store import Store
from support import CLICKRATE, Server, eventually, free_port, mixed_log
from wire import entries, worker_pids

ROWS = mixed_log(50, seed=1).to_pylist()
STATE_FILES = ("state.json", ".state-copy.json")


def test_no_process_of_a_server_imports_torch_pyarrow_or_the_rest_of_the_train_extra(models):
    tensor = {"name": "price", "shape": [1], "datatype": "FP32", "data": [1.5]}

    with Server(models, workers=2, env={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        replies = [server.predict([{}]), server.client.post("/v2/models/ctr/infer", json={"inputs": [tensor]})]
        replies += map(server.client.get, ["/model", "/metrics", "/openapi.json"])
        imported = set(re.findall(r"^import time:.*\| +(\w+)", server.log, re.MULTILINE))

    assert all(reply.is_success for reply in replies)
    assert "onnxruntime" in imported and not imported & TRAIN_EXTRA


def test_a_killed_worker_is_replaced_and_every_scrape_still_has_every_request(models):
    def post(_):
        return httpx.post(f"{server.url}/predict", json={"impressions": ROWS[:3]}, trust_env=False).status_code

    with Server(models, workers=2) as server, ThreadPoolExecutor(4) as pool:
        assert set(pool.map(post, range(40))) == {200}
        for number, pid in enumerate(worker_pids(server), 3):
            os.kill(pid, signal.SIGKILL)
            eventually(lambda: len(worker_pids(server)) == number)  # noqa: B023

        assert {server.metric("requests_total", status="200") for _ in range(8)} == {40}
        assert (server.metric("impressions_total"), server.metric("score_count"), server.metric("workers")) == (
            120,
            120,
            2,
        )


def test_a_replacement_that_cannot_start_does_not_stop_the_others(own_models):
    with Server(own_models, workers=2) as server:
        state = (own_models / "state.json").read_text()
        for name in STATE_FILES:
            (own_models / name).write_text("{")
        os.kill(worker_pids(server)[0], signal.SIGKILL)
        eventually(lambda: entries(server, "a replacement worker could not start"))
        assert eventually(server.version)

        (own_models / "state.json").write_text(state)
        eventually(lambda: len(worker_pids(server)) == 3)


def test_an_empty_token_does_not_start_an_open_server(cli, models, monkeypatch):
    monkeypatch.setenv("CLICKRATE_TOKEN", "")

    assert "the token is empty" in cli("serve", models).err


def test_sigterm_fails_readiness_then_finishes_what_was_accepted(models):
    body = json.dumps({"impressions": ROWS}).encode()
    with Server(models, "--drain-seconds", 2) as server, socket.create_connection(("127.0.0.1", server.port)) as slow:
        slow.sendall(b"POST /predict HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body[:99]))
        server.process.terminate()

        eventually(lambda: server.client.get("/readyz").status_code == 503)
        assert server.predict(ROWS).status_code == 200
        eventually(lambda: "Waiting for connections" in server.log)
        slow.sendall(body[99:])

        assert slow.recv(99).startswith(b"HTTP/1.1 200")
        assert server.process.wait(30) == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--workers", "2"], "damaged"),
        (["--workers", "1"], "damaged"),
        pytest.param(
            ["--device", "cuda"],
            "device cuda cannot run here",
            marks=pytest.mark.skipif(count_gpus() > 0, reason="has a GPU"),
        ),
        (["--deadline-ms", "soon"], "--deadline-ms: should be a valid number"),
    ],
)
def test_a_failed_start_exits_non_zero_with_the_cause(own_models, flags, message):
    (Store(own_models).live_folder() / "general.onnx").unlink()

    run = subprocess.run(
        [*CLICKRATE, "serve", own_models, "--port", str(free_port()), *flags],
        capture_output=True,
        text=True,
        timeout=120,
    )

    assert run.returncode == 1 and message in run.stderr.splitlines()[-1] and "Traceback" not in run.stderr
