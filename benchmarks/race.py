#!/usr/bin/env python3
"""Race `clickrate serve` against other model servers: same requests, same architecture, one core each.

It needs Linux, two cores and `wrk`. The server is pinned to core 0 and the load to core 1, on loopback.
Peers are installed once, under --work.
"""

import argparse
import json
import os
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

import workload
from harness import CLICKRATE, WORK

HERE = Path(__file__).resolve().parent
PEERS = json.loads((HERE / "peers/peers.json").read_text())
FIRST_PORT = 18400
CONNECTIONS = {"single": 32, "flat": 8, "rank": 8}


def url(port, path="/predict"):
    return f"http://127.0.0.1:{port}{path}"


def post(port, body):
    request = urllib.request.Request(url(port), body.encode(), {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
        return json.load(reply)["ctr"]


def prepare(args, context):
    folder = args.work / f"{args.model}-{args.seed}-{args.context_fields}-{args.flat_rows}-{args.rank_rows}"
    if not (folder / "encoders.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(args.seed)
        vocab = workload.write_log(folder / "log.csv", rng, 400_000)
        workload.write_bodies(folder / "single.jsonl", rng, 20_000, 1, [])
        workload.write_bodies(folder / "flat.jsonl", rng, 500, args.flat_rows, [])
        workload.write_bodies(folder / "rank.jsonl", rng, 500, args.rank_rows, context)
        workload.write_stock_model(folder, vocab, args.model)
    return folder


def product_command(args, folder, context):
    models = folder / "models"
    if not (args.reuse_model and models.exists()):
        shutil.rmtree(models, ignore_errors=True)
        dim, hidden = workload.MODELS[args.model]
        subprocess.run(
            [
                *CLICKRATE,
                "train",
                folder / "log.csv",
                "--out",
                models,
                "--product",
                "inner",
                "--numeric",
                ",".join(workload.NUMERIC),
                "--categorical",
                ",".join(workload.CATEGORICAL),
                "--context",
                ",".join(context),
                "--min-count",
                "1",
                "--epochs",
                "1",
                "--embedding-dim",
                str(dim),
                "--hidden-units",
                ",".join(map(str, hidden)),
                *shlex.split(args.train_args),
            ],
            check=True,
            stdout=sys.stderr,
        )
    return [*CLICKRATE, "serve", str(models), "--port", "{port}", "--workers", "1", *shlex.split(args.serve_args)]


def peer_command(name, args, folder):
    peer = PEERS[name]
    venv = args.work / "venvs" / peer["venv"]
    if not (venv / f"{name}.installed").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/python", "-m", "pip", "install", "-q", *peer["requirements"]], check=True)
        (venv / f"{name}.installed").touch()
    env = peer["env"] | {
        "PATH": f"{venv / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": str(HERE / "peers"),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PEER_ASSETS": str(folder),
        "BENTOML_HOME": str(args.work / "bentoml"),
    }
    paths = {p.name: str(p) for p in (HERE / "peers").glob("*.py")}
    return [paths.get(word, word) for word in peer["command"]], env


@contextmanager
def serving(command, env, folder, port, tolerance):
    """Run a server until it answers a ranking request as it answers the same rows written out."""
    ranked = (folder / "rank.jsonl").open().readline()
    command = [word.replace("{port}", str(port)) for word in command]
    with (folder / f"{port}.log").open("w") as log:
        server = subprocess.Popen(
            ["taskset", "-c", "0", *command],
            env=os.environ | env,
            cwd=folder,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        deadline = time.time() + 90
        while True:
            with suppress(OSError):
                scores = post(port, ranked)
                break
            if server.poll() is not None or time.time() > deadline:
                sys.exit(f"no answer from {command[0]}: see {log.name}")
            time.sleep(0.3)
        body = json.loads(ranked)
        written_out = post(port, json.dumps({"impressions": [body["context"] | row for row in body["impressions"]]}))
        if len(scores) != len(body["impressions"]) or len(set(scores)) < 2:
            sys.exit("the reply does not hold a score for each impression")
        if not np.allclose(scores, written_out, atol=tolerance, rtol=0):
            sys.exit("context and written-out rows score differently")
        yield
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(15)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)


def wrk(port, bodies, connections, seconds, path="/predict"):
    output = subprocess.run(
        [
            "taskset",
            "-c",
            "1",
            "wrk",
            "-t1",
            f"-c{connections}",
            f"-d{seconds}s",
            "-s",
            HERE / "bodies.lua",
            url(port, path),
            "--",
            bodies,
        ],
        check=True,
        capture_output=True,
        text=True,
    ).stdout
    run = json.loads(output.splitlines()[-1])
    if run["errors"]:
        sys.exit(f"{run['errors']} requests failed on {bodies.name}")
    return run


def bare_timer(folder):
    """Times the stock export alone, ids ready: no server built on that export can be faster."""
    os.environ["PEER_ASSETS"] = str(folder)
    sys.path.insert(0, str(HERE / "peers"))
    from peer_core import Scorer

    scorer = Scorer()
    batches = [scorer.encode(json.loads(line)) for line in (folder / "rank.jsonl").open()]

    def rows_per_second():
        start = time.perf_counter()
        for ids in batches:
            scorer.run(ids)
        return sum(map(len, batches)) / (time.perf_counter() - start)

    return rows_per_second


def race(args, folder, ports):
    """Each figure once a round for every server in turn, so that a noisy minute hits them all."""
    rows = {"single": 1, "flat": args.flat_rows, "rank": args.rank_rows}
    figures = {name: {key: [] for key in [*CONNECTIONS, "lone_p99"]} for name in ports}
    time_bare, bare = bare_timer(folder), []
    for port in ports.values():
        wrk(port, folder / "flat.jsonl", 2, 1)
    for _ in range(args.rounds):
        for shape, connections in CONNECTIONS.items():
            for name, port in ports.items():
                run = wrk(port, folder / f"{shape}.jsonl", connections, args.seconds)
                figures[name][shape].append(rows[shape] * run["requests"] / run["seconds"])
        bare.append(time_bare())
        for name, port in ports.items():
            figures[name]["lone_p99"].append(wrk(port, folder / "rank.jsonl", 1, args.seconds)["p99_ms"])
    medians = {name: {key: statistics.median(runs) for key, runs in f.items()} for name, f in figures.items()}
    return medians, statistics.median(bare)


def report(results, bare):
    print(f"{'rows/s':18}{'single':>10}{'flat':>10}{'rank':>10}   p99 of a lone ranking request")
    for name, r in results.items():
        print(f"{name:18}{r['single']:10.0f}{r['flat']:10.0f}{r['rank']:10.0f}   {r['lone_p99']:.2f} ms")
    print(f"{'bare stock session':38}{bare:10.0f}")
    if ours := results.get("clickrate"):
        peers = [r for name, r in results.items() if name != "clickrate"]
        ratios = {shape: ours[shape] / max(r[shape] for r in peers) for shape in CONNECTIONS}
        ratios["lone_p99"] = min(r["lone_p99"] for r in peers) / ours["lone_p99"]
        ratios["rank_vs_bare"] = ours["rank"] / bare
        print("times the best peer:", json.dumps({name: round(x, 2) for name, x in ratios.items()}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--model", choices=workload.MODELS, default="small", help=str(workload.MODELS))
    add("--peers", default="fastapi_tuned,mosec", help=f"'all', or some of {', '.join(PEERS)}")
    add("--no-product", action="store_true", help="time the peers alone")
    add("--reuse-model", action="store_true", help="serve the model that the last run trained")
    add("--train-args", default="", help="more flags for clickrate train")
    add("--serve-args", default="", help="more flags for clickrate serve")
    add("--seed", type=int, default=0, help="of the log and the requests")
    add("--context-fields", type=int, default=26, help="of 39, sent once in a ranking request")
    add("--flat-rows", type=int, default=100, help="impressions in a flat request")
    add("--rank-rows", type=int, default=200, help="candidates in a ranking request")
    add("--seconds", type=int, default=2, help="of one run")
    add("--rounds", type=int, default=5, help="runs of each shape; the median counts")
    add("--work", type=Path, default=WORK, help="scratch folder")
    args = parser.parse_args()
    args.work = args.work.resolve()
    if not shutil.which("wrk"):
        sys.exit("the race needs wrk: apt install wrk")

    context = workload.FIELDS[: args.context_fields]
    folder = prepare(args, context)
    peers = list(PEERS) if args.peers == "all" else args.peers.split(",")
    entrants = {name: peer_command(name, args, folder) for name in peers}
    if not args.no_product:
        entrants["clickrate"] = product_command(args, folder, context), {}

    ports = {name: FIRST_PORT + 10 * i for i, name in enumerate(entrants)}
    tolerance = 1e-2 if "int8" in args.serve_args else 1e-5
    with ExitStack() as servers:
        for name, (command, env) in entrants.items():
            servers.enter_context(serving(command, env, folder, ports[name], tolerance))
        report(*race(args, folder, ports))


if __name__ == "__main__":
    main()
