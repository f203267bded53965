#!/usr/bin/env python3
"""Time every way in, on one core, from 1 to 50,000 rows. Prints Markdown tables."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import tritonclient.http as triton
from tritonclient.utils import np_to_triton_dtype

import workload
from clickrate import PNNClassifier, Scorer
from clickrate.logs.output import write_tables
from clickrate.synthetic import ad_log
from harness import (
    CLICKRATE,
    LOAD_CORE,
    SERVER_CORE,
    WORK,
    Client,
    clickrate,
    criteo_shaped,
    row,
    seconds,
    served,
    table,
)

SIZES = (1, 10, 100, 1000, 50_000)
CONTEXT = workload.FIELDS[:26]
USUAL_WAY = """
import pickle, sys, numpy as np, pandas as pd, torch
torch.set_num_threads(1)
encoder, model = pickle.load(open(sys.argv[1], "rb")), torch.jit.load(sys.argv[2])
frame = pd.read_parquet(sys.argv[3])
buckets = np.geomspace(1, 2000, 31).searchsorted(frame[[f"I{n}" for n in range(1, 14)]].to_numpy())
ids = torch.from_numpy(np.hstack([buckets, encoder.transform(frame[encoder.feature_names_in_]) + 1]))
with torch.inference_mode():
    ctr = torch.cat([model(batch) for batch in ids.split(512)]).flatten()
pd.DataFrame({"ctr": ctr.numpy()}).to_parquet(sys.argv[4])
"""


def unseen_rows(**shape):
    return workload.arrow_log(np.random.default_rng(7), 50_000, **shape).drop_columns("label")


def as_json(rows, context=()):
    shared = {"context": rows.select(context).slice(0, 1).to_pylist()[0]} if context else {}
    return Client.request(
        json.dumps(
            shared | {"impressions": rows.drop_columns(list(context)).to_pylist()}, separators=(",", ":")
        ).encode()
    )


def as_tensors(rows):
    arrays = {name: rows[name].to_numpy() for name in rows.column_names}
    inputs = [
        triton.InferInput(name, [len(array)], np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]
    body, length = triton.InferenceServerClient.generate_request_body(inputs)
    return Client.request(body, b"/v2/models/ctr/infer", b"inference-header-content-length: %d\r\n" % length)


class Way(NamedTuple):
    call: Callable
    rows: pa.Table
    prepare: Callable  # a slice of the rows, to the call's argument
    core: int = SERVER_CORE


def median_seconds(way, inputs):
    os.sched_setaffinity(0, {way.core})
    measured = []
    for each in [inputs[0], *inputs]:
        started = time.perf_counter()
        way.call(each)
        measured.append(time.perf_counter() - started)
    os.sched_setaffinity(0, {SERVER_CORE})
    return statistics.median(measured[1:])


def time_in_turn(heading, ways, sizes):
    """Each way once a round, so that a noisy moment hits them all."""
    cells = {name: [] for name in ways}
    for size in sizes:
        starts = range(0, size * max(20_000 // (size + 100), 1), size)
        inputs = {name: [way.prepare(way.rows.slice(start, size)) for start in starts] for name, way in ways.items()}
        rounds = [[median_seconds(way, inputs[name]) for name, way in ways.items()] for _ in range(5)]
        for name, median in zip(ways, np.median(rounds, 0), strict=True):
            cells[name].append(f"{1000 * median:.3g}")
    table(heading, *(f"{size:,}" for size in sizes))
    for name, own in cells.items():
        row(name, *own)


def over_http(servers, models, rows, *flags):
    _, port = servers.enter_context(served(models, "--keep-alive-seconds", 3600, *flags))
    return Way(servers.enter_context(Client(port)).send, rows, as_json, LOAD_CORE)


def real_criteo(folder):
    """(models, rows)"""
    if not (WORK / "criteo").exists():
        flags = "--min-count", 1, "--epochs", 1, "--no-verbose"
        clickrate("train", folder / "train.csv.gz", "--out", WORK / "criteo", *flags)
    text = pyarrow.csv.ConvertOptions(
        strings_can_be_null=True, column_types=dict.fromkeys(workload.CATEGORICAL, pa.string())
    )
    rows = pyarrow.csv.read_csv(folder / "test.csv.gz", convert_options=text).drop_columns("label")
    return WORK / "criteo", pa.concat_tables([rows] * -(-max(SIZES) // len(rows)))


def with_lists():
    """(models, rows)"""
    minutes = np.datetime64("2026-01-01T00:00:00") + 60 * np.arange(50_000)
    histories = [[f"a{each}" for each in ids] for ids in np.random.default_rng(0).integers(5000, size=(50_000, 20))]
    ads = ad_log(50_000)[0].append_column("when", pa.array(np.datetime_as_string(minutes)))
    ads = ads.append_column("history", pa.array(histories))
    if not (WORK / "lists").exists():
        write_tables(WORK / "lists.parquet", [ads])
        clickrate("train", WORK / "lists.parquet", "--out", WORK / "lists", "--epochs", 1, "--no-verbose")
    return WORK / "lists", ads


def calls(criteo):
    models, rows = criteo_shaped("inner"), unseen_rows()
    others = {"integer ids": (criteo_shaped("integers", integer_ids=True), unseen_rows(integer_ids=True))}
    others |= {"real Criteo rows": real_criteo(criteo)} if criteo else {}
    others["10 fields with a timestamp and a list of 20"] = with_lists()
    scorer = Scorer(models)
    estimator = PNNClassifier(epochs=1, threads=1).fit(workload.arrow_log(np.random.default_rng(0), 50_000))
    with ExitStack() as servers:
        plain = over_http(servers, models, rows)
        ways = {
            "`/predict`": plain,
            "`/predict`, 26 fields as context": plain._replace(prepare=lambda part: as_json(part, CONTEXT)),
            "binary tensors": plain._replace(prepare=as_tensors),
            "`/predict`, TorchScript": over_http(servers, models, rows, "--backend", "torchscript"),
            **{f"`/predict`, {name}": over_http(servers, *pair) for name, pair in others.items()},
            "`Scorer`, dicts": Way(scorer.predict, rows, pa.Table.to_pylist),
            "`Scorer`, Arrow": Way(scorer.predict, rows, lambda part: part),
            "`Scorer`, pandas": Way(scorer.predict, rows, pa.Table.to_pandas),
            "`predict_proba`, pandas": Way(estimator.predict_proba, rows, pa.Table.to_pandas),
        }
        time_in_turn("ms a call, by rows", ways, SIZES)


def vectors(_):
    """The same 64 numbers beside the demo's fields, as one vector and as 64 columns."""
    ads = ad_log(50_000)[0]
    numbers = np.random.default_rng(0).normal(size=(len(ads), 64)) + 0.1 * ads["click"].to_numpy()[:, None]
    numbers = numbers.round(5)
    logs = {
        "vector": ads.append_column("v", pa.array(numbers.tolist())),
        "columns": pa.table({**ads.to_pydict(), **{f"v{index}": each for index, each in enumerate(numbers.T)}}),
    }
    table("64 numbers", "seconds to fit three epochs")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        ways = {}
        for name, log in logs.items():
            estimator, rows = PNNClassifier(epochs=3, early_stopping=False, threads=1), log.drop_columns("click")
            row(name, f"{seconds(partial(estimator.fit, log), rounds=3):.2f}")
            estimator.save(Path(folder, name))
            ways[f"`/predict`, {name}"] = over_http(servers, Path(folder, name), rows)
            ways[f"`Scorer`, Arrow, {name}"] = Way(Scorer(Path(folder, name)).predict, rows, lambda part: part)
        time_in_turn("ms a call, by rows", dict(sorted(ways.items())), SIZES[:-1])


def layers(_):
    products = "none", "outer", "inner+outer", "factorized", "kernel", "pin"
    models, rows = {name: criteo_shaped(name, "--product", name, rows=10_000) for name in products}, unseen_rows()
    with ExitStack() as servers:
        ways = {name: over_http(servers, folder, rows) for name, folder in models.items()}
        time_in_turn("`/predict`, ms a call, by rows", ways, SIZES[:-1])


def files(_):
    import pickle
    import warnings

    import torch
    from sklearn.preprocessing import OrdinalEncoder

    models, log = criteo_shaped("inner"), workload.cached_log(WORK / "1000000.parquet", 1_000_000)
    training = pd.read_parquet(WORK / "400000.parquet")[workload.CATEGORICAL]
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, dtype=np.int64).fit(training)
    (WORK / "encoder.pickle").write_bytes(pickle.dumps(encoder))
    stock = workload.stock_model([32] * 13 + [len(values) + 1 for values in encoder.categories_], "small").eval()
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(stock, torch.zeros(4, 39, dtype=torch.long)).save(WORK / "stock.pt")
    out, csv = WORK / "out.parquet", workload.cached_log(WORK / "1000000.csv", 1_000_000)
    commands = {
        "pandas, scikit-learn encoders and torch, Parquet": [
            sys.executable,
            "-c",
            USUAL_WAY,
            WORK / "encoder.pickle",
            WORK / "stock.pt",
            log,
            out,
        ],
        "`score`, Parquet": [*CLICKRATE, "score", models, log, "--out", out],
        "`score`, CSV": [*CLICKRATE, "score", models, csv, "--out", WORK / "out.csv"],
        "`evaluate`, Parquet": [*CLICKRATE, "evaluate", models, log],
    }
    table("a million rows, the whole command", "seconds")
    for name, command in commands.items():
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        row(name, f"{time.perf_counter() - started:.1f}")


def start_up(_):
    def ready_seconds(models):
        started = time.perf_counter()
        with served(models):
            return time.perf_counter() - started

    def proportional_mib(models, workers):
        with served(models, "--workers", workers, cores=f"{SERVER_CORE},{LOAD_CORE}") as (process, _):
            time.sleep(6)  # for the other workers
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            return (
                sum(
                    int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Pss:")[2].split()[0])
                    for pid in [process.pid, *children]
                )
                / 1024
            )

    huge, tiny = WORK / "ten-million", criteo_shaped("none", "--product", "none", rows=10_000)
    if not (huge / "state.json").exists():
        ids = np.arange(1_000_000)
        write_tables(WORK / "ids.parquet", [pa.table({"label": ids % 3 // 2} | {f"C{n}": ids for n in range(10)})])
        declared = ",".join(f"C{n}" for n in range(10))
        clickrate(
            "train",
            WORK / "ids.parquet",
            "--out",
            huge,
            "--categorical",
            declared,
            "--min-count",
            1,
            "--epochs",
            1,
            "--no-verbose",
        )
    size = sum(next(huge.glob(f"*/{name}.npy")).stat().st_size for name in ("embeddings", "vocabulary")) / 2**20
    table("start-up and memory", "")
    row("`clickrate --help`, seconds", f"{seconds(lambda: clickrate('--help')):.2f}")
    for name, models in {"half a million": criteo_shaped("inner"), "ten million": huge}.items():
        row(f"ready with {name} values, seconds", f"{statistics.median(ready_seconds(models) for _ in range(3)):.2f}")
    second_worker = [proportional_mib(models, 2) - proportional_mib(models, 1) for models in (huge, tiny)]
    row("a second worker with a tiny model, MiB (PSS)", second_worker[1])
    row(f"and more with {size:.0f} MiB of tables", f"{second_worker[0] - second_worker[1]:.1f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (calls, vectors, layers, files, start_up)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all if left out")
    parser.add_argument("--criteo", type=Path, help="a folder with train.csv.gz and test.csv.gz, to time real rows too")
    args = parser.parse_args()
    os.sched_setaffinity(0, {SERVER_CORE})
    for name in args.parts or parts:
        parts[name](args.criteo)
