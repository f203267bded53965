#!/usr/bin/env python3
"""What --log-dir costs one worker, and how fast the log is joined. It needs two cores and `wrk`.

Two servers of one model take turns on one core, so the log's thread gets no core of its own.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import race
import workload
from clickrate.served.reader import join_served
from clickrate.served.writer import ServedWriter
from harness import WORK, clickrate, criteo_shaped, row, served, table

CONTEXT, ITEM, KEY, ITEMS = workload.FIELDS[:26], workload.FIELDS[26:], "C16", 20_000


def model_with_a_table(rng):
    folder, rows = WORK / "served-log", 60_000
    if not (folder / "models/state.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        items = workload.arrow_log(rng, ITEMS).select(ITEM).drop_columns(KEY)
        pq.write_table(items.append_column(KEY, pa.array(map("a{}".format, range(ITEMS)))), folder / "items.parquet")
        shown = pa.array(map("a{}".format, rng.integers(ITEMS, size=rows)))
        log = workload.arrow_log(rng, rows).drop_columns(ITEM).append_column(KEY, shown)
        pq.write_table(log, folder / "log.parquet")
        flags = "--table", f"{folder}/items.parquet:{KEY}", "--context", ",".join(CONTEXT), "--min-count", 1
        kinds = "--numeric", ",".join(workload.NUMERIC), "--categorical", ",".join(workload.CATEGORICAL)
        clickrate("train", folder / "log.parquet", "--out", folder / "models", *flags, *kinds, "--epochs", 1)
    return folder / "models"


def write_rankings(path, rng, candidates, top_k):
    with path.open("w") as out:
        for _ in range(300):
            context = {name: values[0] for name, values in workload.draw(rng, 1).items() if name in CONTEXT}
            ids = [f"a{n}" for n in rng.integers(ITEMS, size=candidates)]
            print(json.dumps({"context": context, "candidates": {KEY: ids}, "top_k": top_k}), file=out)


def requests_a_second(port, route, bodies, connections, seconds):
    run = race.wrk(port, bodies, connections, seconds, route)
    return run["requests"] / run["seconds"]


def serving_cost(models, loads, folder, rounds):
    with served(models) as (_, plain), served(models, "--log-dir", folder, "--log-max-mib", 1024) as (_, logging):
        for name, load in loads.items():
            rates = [[requests_a_second(port, *load, 1) for port in (plain, logging)] for _ in range(rounds + 1)][1:]
            cost = statistics.median(1 - on / off for off, on in rates)
            row(name, *map(statistics.median, zip(*rates, strict=True)), f"{cost:.1%}")


def joining_speed(folder, rng, requests=40_000, slots=5):
    with ServedWriter(folder) as writer:
        columns, start = workload.draw(rng, slots), time.time() - 86_400
        context, items = {name: columns[name][0] for name in CONTEXT}, {name: columns[name] for name in ITEM}
        for number in range(requests):
            writer.slate(start + number / 10, str(number), "version", items, [0.1] * slots, context)
            writer.feedback(start + number / 10 + 1, str(number), range(slots), [0] * (number % 4 == 0))
    table("Joining", "Rows a second")
    for name, with_values in (("For results", False), ("With all 39 values, for training", True)):
        started = time.perf_counter()
        row(name, len(join_served(folder, 600, with_values=with_values).rows) / (time.perf_counter() - started))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds, rng = parser.parse_args().rounds, np.random.default_rng(0)
    flat, with_table = criteo_shaped("served-log-flat", rows=60_000), model_with_a_table(rng)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        workload.write_bodies(folder / "one", rng, 2000, 1, ())
        workload.write_bodies(folder / "hundred", rng, 100, 100, ())
        workload.write_bodies(folder / "shared", rng, 100, 200, CONTEXT)
        write_rankings(folder / "ids", rng, 500, 20)
        write_rankings(folder / "few", rng, 50, 5)
        write_rankings(folder / "all", rng, 500, None)
        table("Requests a second", "Without the log", "With it", "Cost")
        loads = {
            "/predict, one impression, 64 connections": ("/predict", folder / "one", 64),
            "/predict, one impression, one connection": ("/predict", folder / "one", 1),
            "/predict, 100 impressions": ("/predict", folder / "hundred", 8),
            "/predict, 200 with a shared context": ("/predict", folder / "shared", 8),
        }
        serving_cost(flat, loads, folder / "served", rounds)
        loads = {
            "/rank, 20 of 500 ids": ("/rank", folder / "ids", 8),
            "/rank, 5 of 50 ids": ("/rank", folder / "few", 8),
            "/rank, all of 500 ids": ("/rank", folder / "all", 8),
        }
        serving_cost(with_table, loads, folder / "served", rounds)
        joining_speed(folder / "joined", rng)


if __name__ == "__main__":
    main()
