"""A killed supervisor, and a shortage of file descriptors."""

import os
import signal
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from clickrate.versions.store import Store
from support import CLICKRATE, Server, clone_version, eventually
from wire import PROBE, connect, log_entries, needs_proc, replies, scoring

pytestmark = needs_proc


def shared_folder(pid):
    mapped = (line.split()[-1] for line in Path(f"/proc/{pid}/maps").read_text().splitlines())
    return next(Path(*Path(path).parts[:4]) for path in mapped if path.startswith("/dev/shm/clickrate-"))


def is_running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def under_ulimit(flags):
    return ["sh", "-c", f'ulimit {flags} && exec "$@"', "sh", *CLICKRATE]


def test_workers_finish_their_requests_and_end_when_their_supervisor_is_killed(models):
    with Server(models, workers=2) as server, connect(server.port, PROBE + scoring(1)[:-3]) as unfinished:
        workers = [entry["pid"] for entry in log_entries(server) if "startup complete" in entry["message"]]
        folder, answers = shared_folder(workers[0]), replies(unfinished)
        assert next(answers)[0] == 200
        try:
            server.process.kill()
            eventually(lambda: "Waiting for connections" in server.log)
            unfinished.sendall(scoring(1)[-3:])

            assert [status for status, _ in answers] == [200]
            eventually(lambda: not any(map(is_running, workers)))
        finally:
            for pid in filter(is_running, workers):
                os.kill(pid, signal.SIGKILL)

        assert not folder.exists()
        assert sum("supervisor is gone" in entry["message"] for entry in log_entries(server)) == 2
        socket.create_server(("127.0.0.1", server.port)).close()


def test_a_start_removes_the_folder_of_a_killed_server_and_no_other(models, server):
    with Server(models) as killed:
        folder = shared_folder(killed.process.pid)
        killed.process.kill()

    with Server(models, command=under_ulimit("-S -n 100")) as limited, ExitStack() as stack:
        assert not folder.exists() and shared_folder(server.process.pid).exists()

        # The same start raised its soft limit on descriptors, so none of these has to make room.
        idle = [stack.enter_context(connect(limited.port)) for _ in range(150)]
        for connection in reversed(idle):
            connection.sendall(PROBE)
            assert next(replies(connection))[0] == 200


def test_at_the_hard_limit_on_descriptors_unused_connections_make_room(own_models):
    with Server(own_models, command=under_ulimit("-n 128")) as server, ExitStack() as stack:
        busy = stack.enter_context(connect(server.port))
        for index in range(300):
            stack.enter_context(connect(server.port, scoring(1)[: 30 * (index % 2)]))
            busy.sendall(scoring(1))
            assert next(replies(busy))[0] == 200

        assert httpx.get(f"{server.url}/healthz", trust_env=False).is_success
        assert server.metric("requests_total", status="200") == 300
        Store(own_models).promote(clone_version(own_models, "new").name)
        eventually(lambda: server.version() == "new")

        (complaint,) = (entry for entry in log_entries(server) if entry["level"] != "info")
        assert "out of file descriptors" in complaint["message"] and complaint["limit"] == 128
