"""Fill the image's kernel cache by serving each MODELS once for each target: a kernel is compiled when first called."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from http.client import HTTPConnection
from typing import Any

from launcher import KERNELS, numba_settings, own_targets

NEEDED = {"numeric", "categorical", "multi", "timestamp", "position", "tables"}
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


def exercise(port: int, model: Any) -> None:
    """Small and large requests take different kernels, and so do candidates that bring columns beside their ids."""
    example = model["example"]
    ranking = ask(port, "/openapi.json")["paths"]["/rank"]["post"]["requestBody"]["content"]["application/json"]
    context, candidates = ranking["example"]["context"], ranking["example"]["candidates"]
    count = len(next(iter(candidates.values())))
    rows = [example.get("context", {}) | row for row in example["impressions"]]
    for copies in (1, 50, 1000):
        ask(port, "/predict", example | {"impressions": example["impressions"] * copies})
        ids = {name: values * copies for name, values in candidates.items()}
        for extra in ({}, *({name: [value] * count * copies} for name, value in rows[0].items())):
            others = {name: value for name, value in context.items() if name not in extra}
            for choice in ({}, {"top_k": 2}, {"top_k": 2, "bids": [1.5] * count * copies}):
                reply = ask(port, "/rank", {"context": others, "candidates": ids | extra, **choice})
                ask(port, "/feedback", {"request_id": reply["request_id"], "shown": reply["index"][:2], "clicked": []})


def precompile(models: str, target: str) -> set[str]:
    """Gives what the model has, of all that needs kernels of its own."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [sys.executable, "-m", "clickrate_service", "serve", models, f"--port={port}", "--workers=1"]
    environment = os.environ | numba_settings(target, KERNELS / target)
    with tempfile.TemporaryDirectory() as served:
        flags = [f"--log-dir={served}", "--explore=0.5", f"--deadline-ms={PATIENCE_SECONDS * 1000}"]
        with subprocess.Popen([*command, *flags], env=environment) as server:
            try:
                exercise(port, model := describe(server, port))
            finally:
                server.terminate()
    return {field["kind"] for field in model["schema"]["fields"]} | {key for key, has in model["schema"].items() if has}


if __name__ == "__main__":
    for target in own_targets():
        if lacking := NEEDED.difference(*(precompile(models, target) for models in sys.argv[1:])):
            sys.exit(f"error: no model has {' or '.join(sorted(lacking))}, so kernels would be left out")
