#!/usr/bin/env python3
"""Training speed and memory on one core, beside the usual way. Prints Markdown tables."""

import argparse
import os
import shutil
import subprocess
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from sklearn.preprocessing import LabelEncoder

import workload
from clickrate import PNNClassifier
from clickrate.discovery.log_schema import discover_schema
from clickrate.logs.log import Log
from clickrate.options import Options
from clickrate.training.console import Console
from clickrate.training.data.copies import Twins
from clickrate.training.data.parsed_log import parse_logs
from clickrate.training.data.split import split_rows
from clickrate.training.machine import Machine
from clickrate.training.stages import Stages
from clickrate.training.step import Stepper
from harness import CLICKRATE, SERVER_CORE, WORK, Client, row, seconds, served, table

BATCH, ROWS = 4096, 300_000


def log_with(categories):
    """Long-tailed ids, each of which appears at least once."""
    rng, size = np.random.default_rng(0), categories // len(workload.CATEGORICAL)
    log = workload.arrow_log(rng, ROWS).select(["label", *workload.NUMERIC])
    for name in workload.CATEGORICAL:
        ids = np.concatenate([np.arange(size), (size ** rng.random(ROWS - size)).astype(int)])
        log = log.append_column(name, pa.array(rng.permutation(ids)))
    return log


def plain_rows_per_second(log):
    ids = torch.from_numpy(
        np.stack(
            [log[name].to_numpy().clip(max=31 if name in workload.NUMERIC else None) for name in workload.FIELDS], 1
        )
    )
    labels, model = (
        torch.from_numpy(log["label"].to_numpy().astype(np.float32)),
        workload.stock_model((ids.amax(0) + 1).tolist(), "small"),
    )
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-5)

    def step():
        rows = torch.randint(len(ids), (BATCH,))
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy(model(ids[rows]).flatten(), labels[rows]).backward()
        optimizer.step()

    return BATCH / seconds(step, rounds=25)


def own_rows_per_second(log):
    """(the median step, with its shuffling and encoding; two epochs, with their four validations of the whole table)"""
    options = {
        "categorical": workload.CATEGORICAL,
        "min_count": 1,
        "batch_size": BATCH,
        "threads": 1,
        "early_stopping": False,
    }

    ends, learn = [], Stepper.step

    def timed(stepper, batch):
        loss = learn(stepper, batch)
        ends.append(time.perf_counter())
        return loss

    with mock.patch.object(Stepper, "step", timed):
        PNNClassifier(epochs=3, **options).fit(log, valid=log.slice(0, BATCH))
    steps = np.diff(ends)[-2 * (ROWS // BATCH + 1) :]
    return float(BATCH / np.median(steps)), float(BATCH / steps.mean())


def step():
    table(
        "categories",
        "plain loop, rows/s",
        "clickrate (times)",
        "with validation",
        "without bfloat16",
        "with validation",
    )
    for categories in (50_000, 2_000_000):
        log = log_with(categories)
        torch.set_flush_denormal(True)  # as clickrate does for itself
        plain, own = plain_rows_per_second(log), own_rows_per_second(log)
        with mock.patch.object(Machine, "has_bfloat16", False):
            own += own_rows_per_second(log)
        row(f"{categories:,}", plain, *(f"{rate:,.0f} ({rate / plain:.1f})" for rate in own))


def encoding():
    quoted, bare = workload.cached_log(WORK / "1000000.csv", 1_000_000), WORK / "1000000-unquoted.csv"
    bare.write_bytes(quoted.read_bytes().replace(b'"', b""))
    table("a million rows, CSV to ids", "pandas and LabelEncoder, s", "clickrate, s", "times")
    for name, path in (("text in quotes", quoted), ("no quotes", bare)):
        theirs, ours = encoding_seconds(path)
        row(name, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}")


def encoding_seconds(path):
    options = Options(min_count=1)

    def with_pandas():
        frame = pd.read_csv(path, dtype=dict.fromkeys(workload.CATEGORICAL, str))
        ids = [LabelEncoder().fit_transform(frame[name].fillna("")) for name in workload.CATEGORICAL]
        return np.stack(ids, 1), np.log1p(frame[workload.NUMERIC].fillna(0).to_numpy(np.float32))

    def with_clickrate():
        log = Log.open([path], options)
        schema = discover_schema(log, options).schema
        parsed = parse_logs([log], schema, None, Console(False).bar("", ""))
        encoder = Stages(
            parsed,
            split_rows(parsed, schema, options, Twins.of(parsed)),
            schema,
            options,
            Machine(torch.device("cpu")),
            None,
        ).fitted.encoder
        for chunk in parsed.chunks():
            encoder.encode(parsed.cells.take(chunk))

    return [seconds(way, rounds=3) for way in (with_pandas, with_clickrate)]


def trained(log, models, *flags):
    """(seconds, peak anonymous MiB) of the whole command."""
    shutil.rmtree(models, ignore_errors=True)
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(
        [*CLICKRATE, "train", log, "--out", models, "--epochs", "1", "--no-verbose", *flags], stdout=subprocess.DEVNULL
    ) as run:
        while run.poll() is None:
            _, found, rest = Path(f"/proc/{run.pid}/status").read_text().partition("RssAnon:")
            peak = max(peak, int(rest.split()[0]) / 1024 if found else 0)
            time.sleep(0.05)
    assert run.returncode == 0
    return time.perf_counter() - started, float(peak)


def scale():
    table("rows, one epoch, trained and published", "seconds", "peak anonymous MiB")
    for rows in (1_000_000, 10_000_000):
        row(f"{rows:,}", *trained(workload.cached_log(WORK / f"{rows}.csv", rows), WORK / "scale-models"))


def big_table():
    ids, models = np.arange(1_150_000), WORK / "big-models"
    pd.DataFrame({"label": ids % 3 // 2, "item_id": ids, "shop_id": ids % 7}).to_parquet(WORK / "big.parquet")
    trained(
        WORK / "big.parquet",
        models,
        "--categorical",
        "item_id",
        "--min-count",
        "1",
        "--embedding-dim",
        "512",
        "--hidden-units",
        "8",
    )
    table("embeddings, GiB", "backend", "the last item's score")
    size = next(models.glob("*/embeddings.npy")).stat().st_size / 2**30
    for backend in ("onnx", "torchscript"):
        with served(models, "--backend", backend) as (_, port), Client(port) as client:
            row(
                f"{size:.2f}", backend, client.send(client.request(b'{"impressions": [{"item_id": 1149999}]}')).decode()
            )
    shutil.rmtree(models)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (step, encoding, scale, big_table)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all if left out")
    parser.add_argument("--core", type=int, default=SERVER_CORE)
    args = parser.parse_args()
    os.sched_setaffinity(0, {args.core})
    torch.set_num_threads(1)
    WORK.mkdir(exist_ok=True)
    for name in args.parts or parts:
        parts[name]()
