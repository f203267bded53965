"""Fill the image's kernel cache by serving MODELS once for each target: a kernel is compiled when first called."""

import json
import os
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection
from typing import Any

from launcher import KERNELS, numba_settings, own_targets

KINDS = {"numeric", "categorical", "multi", "timestamp"}
PATIENCE_SECONDS = 1800  # under emulation, compiling takes minutes


def ask(port: int, path: str, body: Any = None) -> Any:
    connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
    connection.request("POST" if body else "GET", path, body and json.dumps(body), {"Content-Type": "application/json"})
    reply = connection.getresponse()
    if reply.status != 200:
        sys.exit(f"error: {path} answered {reply.status}: {reply.read().decode()}")
    return json.load(reply)


def describe(server: subprocess.Popen[bytes], port: int) -> Any:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return ask(port, "/model")
        except ConnectionError:
            time.sleep(0.2)
    sys.exit("error: the server did not start")


def precompile(models: str, target: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [sys.executable, "-m", "clickrate_service", "serve", models, f"--port={port}", "--workers=1"]
    with subprocess.Popen(command, env=os.environ | numba_settings(target, KERNELS / target)) as server:
        try:
            model = describe(server, port)
            if lacking := KINDS - {field["kind"] for field in model["schema"]["fields"]}:
                sys.exit(f"error: {models} has no {' or '.join(sorted(lacking))} field, so kernels would be left out")
            example = model["example"]
            for copies in (1, 50):
                ask(port, "/predict", example | {"impressions": example["impressions"] * copies})
        finally:
            server.terminate()


if __name__ == "__main__":
    for target in own_targets():
        precompile(sys.argv[1], target)
