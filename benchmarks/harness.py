"""What the benchmarks share: tables, timing, and a server on a core of its own."""

import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import httpx

CLICKRATE = [sys.executable, "-m", "clickrate_service"]
WORK = Path(tempfile.gettempdir()) / "clickrate-benchmarks"
SERVER_CORE, LOAD_CORE = 0, 1
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwinds, so that no server outlives its benchmark


def table(*headings):
    print()
    row(*headings)
    print("|---" * len(headings) + "|")


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def seconds(call, rounds=5):
    """The median, after one call to warm up."""
    call()
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def clickrate(*arguments):
    subprocess.run([*CLICKRATE, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


@contextmanager
def served(models, *flags, cores=str(SERVER_CORE)):
    """Gives (process, port) once it is ready."""
    port = free_port()
    arguments = ["taskset", "-c", cores, *CLICKRATE, "serve", models, "--port", port, "--log-level", "warning", *flags]
    with subprocess.Popen(list(map(str, arguments))) as process, httpx.Client(trust_env=False) as client:
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    if client.get(f"http://127.0.0.1:{port}/readyz").is_success:
                        break
                time.sleep(0.02)
            yield process, port
        finally:
            process.terminate()


class Client:
    """One connection, with as little work of its own as will do."""

    def __init__(self, port):
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self._socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._replies.close()
        self._socket.close()

    @staticmethod
    def request(body, path=b"/predict", headers=b"", method=b"POST"):
        return b"%b %b HTTP/1.1\r\nhost: bench\r\ncontent-length: %d\r\n%b\r\n%b" % (
            method,
            path,
            len(body),
            headers,
            body,
        )

    def send(self, request):
        self._socket.sendall(request)
        status, length = self._replies.readline(), 0
        while (line := self._replies.readline()) != b"\r\n":
            length = int(line[15:]) if line.startswith(b"content-length") else length
        body = self._replies.read(length)
        assert b" 200 " in status, body
        return body


def criteo_shaped(name, *flags, **shape):
    """A MODELS folder trained on synthetic rows, kept for later runs."""
    import workload

    if not (WORK / name / "state.json").exists():
        rows = shape.pop("rows", 400_000)
        log = workload.cached_log(WORK / f"{rows}{'-integers' * bool(shape)}.parquet", rows, **shape)
        kinds = "--numeric", ",".join(workload.NUMERIC), "--categorical", ",".join(workload.CATEGORICAL)
        clickrate(
            "train",
            log,
            "--out",
            WORK / name,
            *kinds,
            "--context",
            ",".join(workload.FIELDS[:26]),
            "--min-count",
            1,
            "--epochs",
            1,
            "--no-verbose",
            *flags,
        )
    return WORK / name
