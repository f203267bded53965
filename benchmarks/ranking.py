#!/usr/bin/env python3
"""Ranking by ids: its speed, by the size of the request, and with large side tables.

Usage: ranking.py [speed] [sizes] [tables]. `speed` needs two cores and `wrk`.
"""

import json
import shutil
import statistics
import sys
import time

import numpy as np
import pyarrow as pa

import race
import workload
from clickrate import Scorer
from clickrate.logs.output import write_tables
from harness import WORK, Client, clickrate, row, seconds, served, table

CONTEXT, ITEM, KEY = workload.FIELDS[:26], workload.FIELDS[26:], "C16"
ITEMS, CANDIDATES, LOG_ROWS, ROUNDS = 100_000, 500, 300_000, 5


def _body(rng, ids, count, per_candidate=()):
    context = {name: values[0] for name, values in workload.draw(rng, 1).items() if name in CONTEXT}
    chosen = rng.choice(len(ids), count, replace=False)
    candidates = {KEY: ids[chosen].tolist()} | {name: rng.integers(99, size=count).tolist() for name in per_candidate}
    context = {name: value for name, value in context.items() if name not in candidates}
    bids = rng.lognormal(0, 0.3, count).round(2).tolist()
    return {"context": context, "candidates": candidates, "bids": bids, "top_k": 20}, chosen


def _prepared(size):
    """The race's architecture, with its last 13 fields in a table of items."""
    folder, rng = WORK / f"ids-{size}", np.random.default_rng(0)
    items = {name: values for name, values in workload.draw(rng, ITEMS).items() if name in ITEM}
    items[KEY] = ids = np.array([f"{n * 2654435761 % 2**32:08x}" for n in range(ITEMS)])
    if (folder / "models/state.json").exists():
        return folder, ids
    folder.mkdir(parents=True, exist_ok=True)
    log = {name: values for name, values in workload.draw(rng, LOG_ROWS).items() if name in CONTEXT}
    shown = (ITEMS ** rng.random(LOG_ROWS)).astype(int) - 1
    logits = -2.2 + 0.3 * np.log1p(log["I1"]) + rng.normal(0, 0.7, ITEMS)[shown]
    clicks = (rng.random(LOG_ROWS) < 1 / (1 + np.exp(-logits))).astype(int)
    write_tables(folder / "items.csv", [pa.table(items)])
    write_tables(folder / "log.csv", [pa.table({"label": clicks, **log, KEY: ids[shown]})])
    bodies = [_body(rng, ids, CANDIDATES) for _ in range(300)]
    written_out = (
        {"context": body["context"], "impressions": [{name: items[name][n] for name in ITEM} for n in chosen]}
        for body, chosen in bodies
    )
    priced = (_body(rng, ids, CANDIDATES, ["I1"])[0] for _ in bodies)
    for name, lines in {"ids": (body for body, _ in bodies), "priced": priced, "rank": written_out}.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
    workload.write_stock_model(folder, {name: sorted(set((log | items)[name])) for name in workload.CATEGORICAL}, size)
    width, units = workload.MODELS[size]
    kinds = "--numeric", ",".join(workload.NUMERIC), "--categorical", ",".join(workload.CATEGORICAL)
    shape = "--embedding-dim", width, "--hidden-units", ",".join(map(str, units)), "--context", ",".join(CONTEXT)
    joined = folder / "log.csv", "--table", f"{folder}/items.csv:{KEY}"
    clickrate(
        "train", *joined, "--out", folder / "models", *kinds, *shape, "--min-count", 1, "--epochs", 1, "--no-verbose"
    )
    return folder, ids


def speed():
    """Candidates a second, each way in turn."""
    ways = {"ids": ("ids", "/rank"), "ids and a price": ("priced", "/rank"), "written out": ("rank", "/predict")}
    table("Model", *ways, "bare stock session", "ids, times that", "lone p99, ms")
    for size in workload.MODELS:
        folder, _ = _prepared(size)
        time_bare, rounds = race.bare_timer(folder), []
        with served(folder / "models", "--workers", 1) as (_, port):
            for _ in range(ROUNDS):
                runs = [race.wrk(port, folder / f"{name}.jsonl", 8, 2, path) for name, path in ways.values()]
                rates = [CANDIDATES * run["requests"] / run["seconds"] for run in runs]
                rounds.append([*rates, time_bare(), race.wrk(port, folder / "ids.jsonl", 1, 2, "/rank")["p99_ms"]])
        *rates, p99 = map(statistics.median, zip(*rounds, strict=True))
        row(size, *rates, f"{rates[0] / rates[-1]:.1f}", f"{p99:.2f}")


def sizes():
    """One request at a time. The first time, no item has been ranked before."""
    (folder, ids), rng = _prepared("small"), np.random.default_rng(1)
    table("Candidates", "/rank, first time, us", "/rank, us", "Scorer.rank, us")
    for count in (10, 100, 1000, 10_000, 50_000):
        body, scorer = _body(rng, ids, count)[0], Scorer(folder / "models")
        request = Client.request(json.dumps(body).encode(), b"/rank")
        with served(folder / "models", "--workers", 1) as (_, port), Client(port) as client:
            client.send(
                Client.request(json.dumps(body | {"candidates": {KEY: ["none"]}, "bids": None}).encode(), b"/rank")
            )
            started = time.perf_counter()
            client.send(request)
            first, rounds = time.perf_counter() - started, max(20_000 // count, 5)
            times = first, seconds(lambda: client.send(request), rounds), seconds(lambda: scorer.rank(**body), rounds)  # noqa: B023
        row(f"{count:,}", *(1e6 * each for each in times))


def _rows(key, numbers, columns, turn=0):
    values = {f"{key}_{n}": pa.array((numbers + turn) % (7 + 90 * n)).cast(pa.string()) for n in range(columns)}
    return pa.table({key: pa.array(numbers * 2654435761 % 2**40), **values})


def _timed(*arguments):
    started = time.perf_counter()
    clickrate(*arguments)
    return f"{time.perf_counter() - started:.1f}"


def tables():
    """Users have 4 columns, and items 10."""
    table("Users", "Items", "Loading the users, s", "Changing 1,000, s", "Followed after, s", "Ready, s", "Tables, MiB")
    for users in (10_000, 1_000_000, 10_000_000):
        shutil.rmtree(folder := WORK / "tables", ignore_errors=True)
        folder.mkdir(parents=True)
        models, rng, shapes = (
            folder / "models",
            np.random.default_rng(0),
            {"user": (users, 4), "item": (users // 10, 10)},
        )
        log = {key: _rows(key, rng.integers(1000, size=5000), 0)[key] for key in shapes}
        write_tables(folder / "log.csv", [pa.table(log | {"click": rng.integers(2, size=5000)})])
        for key, (count, columns) in shapes.items():
            write_tables(folder / f"few-{key}.csv", [_rows(key, np.arange(1000), columns)])
            write_tables(folder / f"{key}.csv", [_rows(key, np.arange(count), columns)])
        specs = [part for key in shapes for part in ("--table", f"{folder}/few-{key}.csv:{key}")]
        clickrate("train", folder / "log.csv", *specs, "--out", models, "--epochs", 1, "--no-verbose")
        loading, _ = (_timed("table", models, folder / f"{key}.csv", "--key", key) for key in shapes)
        write_tables(folder / "change.csv", [changed := _rows("user", np.arange(users - 999, users + 1), 4, turn=1)])
        asking = Client.request(
            json.dumps({"candidates": {"user": changed["user"][-1:].to_pylist()}}).encode(), b"/rank"
        )
        started = time.perf_counter()
        with served(models, "--workers", 2, cores="0,1") as (_, port), Client(port) as client:
            ready = time.perf_counter() - started
            changing, started = _timed("table", models, folder / "change.csv", "--key", "user"), time.perf_counter()
            while json.loads(client.send(asking))["unknown"] and time.perf_counter() - started < 60:
                time.sleep(0.01)
            followed = time.perf_counter() - started
        size = sum(path.stat().st_size for path in (models / "tables").rglob("*")) / 2**20
        row(f"{users:,}", f"{users // 10:,}", loading, changing, f"{followed:.1f}", f"{ready:.1f}", size)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["speed", "sizes", "tables"]:
        {"speed": speed, "sizes": sizes, "tables": tables}[part]()
