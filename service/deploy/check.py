#!/usr/bin/env python3
"""Build the images, bring up the compose file, and check that it does what docs/deployment.md says.

It has a compose project, ports and volumes of its own, and removes them afterwards. The images stay.
"""

import argparse
import json
import math
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlencode

DEPLOY = Path(__file__).resolve().parent
ROOT = DEPLOY.parents[1]
IMAGES = {"server": "localhost/clickrate:check", "trainer": "localhost/clickrate-trainer:check"}
READY_SECONDS, ADDED_MB = 3, 450
REQUEST = {"context": {"user_id": "u17"}, "impressions": [{"ad_id": "a3", "price": 1.5}, {"ad_id": 9}]}


def run(*command: str) -> str:
    done = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"FAILED  {shlex.join(command)}\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout.strip()


def claim(holds: object, text: str) -> None:
    if not holds:
        sys.exit(f"FAILED  {text}")
    print(f"ok      {text}", flush=True)


def eventually(attempt: Callable[[], Any], seconds: float = 60, pause: float = 0.5) -> Any:
    """The first true result, or None."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := attempt():
                return result
        time.sleep(pause)
    return None


def ask(service: str, path: str, body: Any = None) -> Any:
    """The reply, or None unless it is a 200."""
    connection = HTTPConnection("127.0.0.1", int(os.environ[f"{service.upper()}_PORT"]), timeout=5)
    connection.request("POST" if body else "GET", path, body and json.dumps(body), {"Content-Type": "application/json"})
    reply = connection.getresponse()
    return json.load(reply) if reply.status == 200 else None


def query(expression: str) -> list[float]:
    reply = ask("prometheus", "/api/v1/query?" + urlencode({"query": expression}))
    values = [float(series["value"][1]) for series in reply["data"]["result"]] if reply else []
    return list(filter(math.isfinite, values))


def dashboard_queries() -> Iterator[tuple[str, str]]:
    """(a panel's title, a query as Grafana would send it)"""
    for panel in json.loads((DEPLOY / "grafana/dashboards/clickrate.json").read_text())["panels"]:
        for target in panel.get("targets", ()):
            yield panel["title"], target["expr"].replace("$instance", ".*").replace("$__rate_interval", "1m")


def check_images(engine: str, base: str, flags: list[str]) -> None:
    # podman's own format has no health check.
    flags = [*flags, "--format=docker"] if engine == "podman" else flags
    for target, image in IMAGES.items():
        print(f"building {target}", flush=True)
        run(engine, "build", *flags, f"--build-arg=BASE={base}", f"--target={target}", f"--tag={image}", ".")

    def shell(image: str, script: str, *options: str) -> str:
        return run(engine, "run", "--rm", "--network=none", "--entrypoint=sh", *options, image, "-c", script)

    # What an engine reports as an image's size may be the compressed one.
    served, bare = (int(shell(image, "du -sxB1 /", "--user=0").split()[0]) for image in (IMAGES["server"], base))
    claim(served - bare < ADDED_MB * 1e6, f"the serving image adds {(served - bare) / 1e6:.0f} MB to its base")
    unwanted = "find / -xdev ( -name torch -o -name pip -o -name pip3 -o -name cc -o -name gcc )"
    found = shell(IMAGES["server"], shlex.join(unwanted.split()) + " ! -path '/usr/share/*'", "--user=0")
    claim(not found, f"it has no torch, pip or compiler {found}")
    claim(shell(IMAGES["server"], "id -u") != "0", "it does not run as root")


def check_serving(engine: str, compose: list[str]) -> None:
    run(*compose, "up", "--detach", "--no-build", "server", "prometheus")
    first = eventually(lambda: ask("server", "/predict", REQUEST))
    claim(first, f"/predict answers {first}")
    server = run(*compose, "ps", "--quiet", "server")
    run(engine, "exec", server, *json.loads(run(engine, "inspect", server))[0]["Config"]["Healthcheck"]["Test"][1:])
    claim(True, "the health check passes")

    seconds = []
    for _ in range(3):
        run(engine, "stop", server)
        started = time.monotonic()
        run(engine, "start", server)
        eventually(lambda: ask("server", "/readyz"), pause=0.02)
        seconds.append(round(time.monotonic() - started, 2))
    claim(median(seconds) < READY_SECONDS, f"it is ready {seconds} s after `{engine} start`")

    run(*compose, "up", "--detach", "--no-build", "--no-deps", "traffic")
    trainer = [*compose, "run", "--rm", "--no-deps", "-T", "trainer"]
    run(*trainer, "train", "/data/synthetic_ads.csv", "--out=/data/models")
    second = eventually(lambda: {ask("server", "/predict", REQUEST)["model_version"]} - {first["model_version"]})
    claim(second, f"a newly trained version goes live: {second}")
    run(*compose, "up", "--detach", "--no-build", "--no-deps", "learner")
    learned = eventually(lambda: {ask("server", "/predict", REQUEST)["model_version"]} - second, seconds=300)
    claim(learned, f"the learner's version goes live: {learned}")
    ranked = ask("server", "/rank", {"context": {"user_id": "u17"}, "candidates": {"ad_id": ["a3", "a9", "a999"]}})
    claim(ranked and ranked["unknown"] == [2], f"it ranks by ids: {ranked}")
    # What the image holds is there as links, so a file is a kernel that was compiled since.
    links, files = (run(engine, "exec", server, "find", "/dev/shm", "-name", "*.nbc", "-type", kind) for kind in "lf")
    claim(links and not files, f"no kernel was compiled {files}")
    claim("warning" not in run(*compose, "logs", "traffic"), "no request of the demo traffic failed")


def check_monitoring(compose: list[str], grafana: bool) -> None:
    served = eventually(lambda: query('sum(clickrate_requests_total{status="200"}) > 100'))
    claim(served, f"Prometheus shows the requests: {served}")
    queries = list(dashboard_queries())
    eventually(lambda: all(query(expression) for _, expression in queries))
    empty = [title for title, expression in queries if not query(expression)]
    claim(not empty, f"each of the dashboard's {len(queries)} queries returns data {empty or ''}")
    rules = [rule for group in ask("prometheus", "/api/v1/rules")["data"]["groups"] for rule in group["rules"]]
    claim(rules and all(rule["health"] == "ok" for rule in rules), f"its {len(rules)} rules evaluate")
    for record in (rule["name"] for rule in rules if rule["type"] == "recording"):
        claim(eventually(lambda name=record: query(name)), f"{record} has data")
    if grafana:
        run(*compose, "up", "--detach", "--no-deps", "grafana")
        claim(eventually(lambda: ask("grafana", "/api/dashboards/uid/clickrate")), "Grafana has the dashboard")
    run(*compose, "rm", "--stop", "--force", "traffic", "learner")


def check_own_log(engine: str, compose: list[str], own: list[str], logs: Path) -> None:
    logs.chmod(0o755)
    rows = (f"{int(row % 7 == 0)},shop{row % 10}\n" for row in range(2000))
    (logs / "clicks.csv").write_text("bought,shop\n" + "".join(rows))
    (logs / "clicks.csv").chmod(0o644)
    run(*own, "up", "--detach", "--no-build", "server", "learner")
    status = run(engine, "wait", run(*own, "ps", "--all", "--quiet", "trainer"))
    claim(status == "0", "own-log.yml trains on another log")
    reply = eventually(lambda: ask("server", "/predict", {"impressions": [{"shop": "shop7"}]}))
    claim(reply, f"it serves that: {reply}")
    claim(eventually(lambda: "No new rows" in run(*own, "logs", "learner")), "its learner waits for feedback")
    demo = run(*compose, "run", "--rm", "--no-deps", "-T", "trainer", "versions", "/data/models")
    claim(reply["model_version"] not in demo, "its versions are apart from the demo's")


@contextmanager
def compose_command(engine: str, folder: Path) -> Iterator[list[str]]:
    if engine == "docker":
        yield ["docker", "compose"]
        return
    address = folder / "podman.sock"
    os.environ["DOCKER_HOST"] = f"unix://{address}"
    with subprocess.Popen(["podman", "system", "service", "--time=0", f"unix://{address}"]) as service:
        try:
            eventually(address.exists)
            yield ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
        finally:
            service.terminate()


def free_ports(*names: str) -> dict[str, str]:
    with ExitStack() as held:
        return {
            name: str(held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]) for name in names
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=["docker", "podman"], default="docker")
    parser.add_argument("--base", default="python:3.11-slim-bookworm", help="the Dockerfile's BASE")
    parser.add_argument("--build-flags", type=shlex.split, default=[], help="more flags for the builds, in one string")
    parser.add_argument("--no-grafana", action="store_true", help="leave Grafana out")
    arguments = parser.parse_args()
    if not shutil.which(arguments.engine):
        parser.error(f"{arguments.engine} is not installed; choose another --engine")

    check_images(arguments.engine, arguments.base, arguments.build_flags)
    with tempfile.TemporaryDirectory() as folder, compose_command(arguments.engine, Path(folder)) as command:
        (logs := Path(folder, "logs")).mkdir()
        os.environ.pop("CLICKRATE_TOKEN", None)
        os.environ.update(free_ports("SERVER_PORT", "PROMETHEUS_PORT", "GRAFANA_PORT"))
        os.environ.update(SERVER_IMAGE=IMAGES["server"], TRAINER_IMAGE=IMAGES["trainer"])
        os.environ.update(LOGS=str(logs), TRAIN_FLAGS="--label bought --epochs 2")
        os.environ.update(LEARN_FLAGS="--every 5s --window 2s --threads 1")
        project = [f"--project-name=clickrate-check-{os.getpid()}", f"--env-file={os.devnull}"]
        compose = [*command, *project, "--profile=traffic", "--file=docker-compose.yml"]
        own = [*compose, "--file=service/deploy/own-log.yml"]
        try:
            check_serving(arguments.engine, compose)
            check_monitoring(compose, grafana=not arguments.no_grafana)
            check_own_log(arguments.engine, compose, own, logs)
        except SystemExit:
            subprocess.run([*compose, "logs", "--tail=30"], cwd=ROOT)
            raise
        finally:
            for files in (own, compose):  # each removes only the volumes that it uses
                subprocess.run([*files, "down", "--volumes"], cwd=ROOT, capture_output=True)


if __name__ == "__main__":
    main()
