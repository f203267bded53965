"""Logs, models and servers for the tests."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from prometheus_client.parser import text_string_to_metric_families

from clickrate.discovery.log_schema import discover_schema
from clickrate.join_options import NO_JOINS
from clickrate.logs.header import Expected
from clickrate.logs.log import Log
from clickrate.options import training_options
from clickrate.synthetic import ad_log
from clickrate.training.console import Console
from clickrate.training.data.parsed_log import parse_logs
from clickrate.versions.manifest import AGREEMENT, read_manifest
from clickrate.versions.store import Store

ROOT = Path(__file__).resolve().parents[1]
CLICKRATE = [sys.executable, "-m", "clickrate_service"]
SMALL = {"hidden_units": (32, 16), "embedding_dim": 4, "epochs": 2, "threads": 1, "verbose": False}
REAL_DATA = Path(os.environ.get("CLICKRATE_TEST_DATA", ROOT.parent / "shared/data"))
needs_real_data = pytest.mark.skipif(
    not REAL_DATA.is_dir(), reason="the public click logs may not be redistributed; set CLICKRATE_TEST_DATA to a copy"
)


def mixed_log(rows, seed=0):
    table, rng = ad_log(rows, seed)[0], np.random.default_rng(seed)
    start = datetime(2026, 3, 1) + timedelta(days=30 * seed)
    times = [str(start + timedelta(minutes=5 * row)) for row in range(rows)]
    table = table.drop_columns("hour").append_column("when", pa.array(times))
    table = table.append_column("session", pa.array([f"s{each}" for each in rng.integers(900, size=rows)]))
    return table.add_column(0, "id", pa.array([f"r{seed}-{row}" for row in range(rows)]))


def log_of_every_kind(rows, seed):
    log, rng = mixed_log(rows, seed), np.random.default_rng(seed)
    clicks, ads = log["click"].to_numpy(), log["ad_id"].to_numpy()
    columns = {
        "style": (rng.normal(size=(rows, 9)) + 0.3 * clicks[:, None]).round(3).tolist(),
        "title": [" ".join(words) for words in rng.choice(["Red", "shoes,", "SALE", "new", "bag"], (rows, 3))],
        "recent": rng.choice(ads, (rows, 2)).tolist(),
        "os": np.where(rng.random(rows) < 0.3 + 0.3 * clicks, "10.1", "10.10"),
    }
    return pa.table({**log.to_pydict(), **columns})


def write(path, table):
    (pyarrow.parquet.write_table if path.suffix == ".parquet" else pyarrow.csv.write_csv)(table, path)
    return path


def train(models, *data, valid=(), continue_from=None, fresh=False, share=1.0, joins=NO_JOINS, **options):
    from clickrate.commands.train import train_into

    return train_into(
        models, list(map(str, data)), SMALL | options, list(map(str, valid)), continue_from, fresh, share, joins
    )


def read(*paths, schema=None, **options):
    """(schema, spool): all that training sees of these files."""
    options = training_options(options)
    log = Log.open(paths, options, Expected.of(schema) if schema else Expected(options.named_columns()))
    schema = schema or discover_schema(log, options).schema
    return schema, parse_logs([log], schema, None, Console(False).bar("", ""))


def kinds(schema):
    return {field.name: field.kind for field in schema.fields}


def logit(ctr):
    ctr = np.asarray(ctr, np.float64)
    return np.log(ctr / (1 - ctr))


def agree(ctr, other):
    return len(ctr) == len(other) and bool(abs(logit(ctr) - logit(other)).max() <= AGREEMENT)


def clone_version(models, name, into=None):
    """The live version under another name: a real second version, without the time that training takes."""
    folder = shutil.copytree(Store(models).live_folder(), (into or models) / f".copy-{name}")
    read_manifest(folder).model_copy(update={"version": name}).write(folder)
    return folder.rename(folder.with_name(name))


def listing(folder):
    return sorted((str(path), path.is_file() and path.read_bytes()) for path in folder.rglob("*"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(httpx.TransportError):
            if result := condition():
                return result
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


class Server:
    """A real `clickrate serve` process on loopback."""

    def __init__(self, models, *flags, workers=1, env=None, command=CLICKRATE):
        self.port, self.workers = free_port(), workers
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = tempfile.NamedTemporaryFile("w+")  # noqa: SIM115
        quick = {"CLICKRATE_POLL_SECONDS": "0.02", "CLICKRATE_DRAIN_SECONDS": "0", "CLICKRATE_DEADLINE_MS": "60000"}
        arguments = [*command, "serve", models, "--port", self.port, "--workers", workers, *flags]
        self.process = subprocess.Popen(
            list(map(str, arguments)), stderr=self._log, env=os.environ | quick | (env or {})
        )
        self.client = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def __enter__(self):
        try:
            eventually(lambda: self.process.poll() is not None or self.client.get("/healthz").is_success, 120)
            assert self.process.poll() is None, self.log
            eventually(lambda: self.log.count("Application startup complete") >= self.workers, 120)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.terminate()
        self.process.wait(60)
        self._log.close()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def predict(self, impressions, **rest):
        return self.client.post("/predict", json={"impressions": impressions, **rest})

    def ctr(self, impressions, **rest):
        reply = self.predict(impressions, **rest)
        assert reply.status_code == 200, reply.text
        return reply.json()["ctr"]

    def version(self, **rest):
        return self.predict([{}], **rest).json().get("model_version")

    def metric(self, name, **labels):
        """On a new connection, so that any worker may answer."""
        text = httpx.get(f"{self.url}/metrics", trust_env=False).text
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return sum(
            each.value for each in samples if each.name == f"clickrate_{name}" and labels.items() <= each.labels.items()
        )
