"""`clickrate learn` as a process: how soon a turn is live, and whether its memory and disk level off.

python benchmarks/learner.py latency    # from the close of a turn's window to state.json
python benchmarks/learner.py soak       # 500 turns, in which ids keep coming and going
"""

import argparse
import contextlib
import io
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from clickrate import Scorer
from clickrate.served.files import delete_oldest
from clickrate.served.learner_status import LearnerStatus
from clickrate.served.reader import closed_until
from clickrate.served.writer import ServedWriter
from clickrate.versions.store import Store
from harness import CLICKRATE, clickrate, row, table

SLATE, USERS, ADS, NEW_ADS_A_TURN = 5, 5000, 1000, 10
TURN_SECONDS = 43_200
_QUIETLY = "--epochs=2", "--threads=1", "--no-verbose"


class Traffic:
    """A hundredth of the ads is replaced at each turn, and a tenth of the visitors never comes again."""

    def __init__(self, folder, first_rows=50_000):
        self.rng, self.turn, self.requests = np.random.default_rng(0), 0, 0
        self.appeal = self.rng.normal(0, 0.7, 2**16)
        self.served, self.models = folder / "served", folder / "models"
        self.served.mkdir()
        columns, clicks = self.rows(first_rows)
        pyarrow.parquet.write_table(pa.table(columns | {"click": clicks}), log := folder / "first.parquet")
        clickrate("train", log, "--out", self.models, "--categorical", "user_id,ad_id", *_QUIETLY)

    def rows(self, count):
        users = self.rng.integers(USERS, size=count // SLATE)
        users = np.where(self.rng.random(len(users)) < 0.1, self.rng.integers(2**40, size=len(users)), users)
        users, ads = users.repeat(SLATE), self.turn * NEW_ADS_A_TURN + self.rng.integers(ADS, size=count)
        logits = -2.8 + self.appeal[ads] + 1.2 * (users % 8 == ads % 8)
        names = {"user_id": users, "segment": users % 8, "ad_id": ads, "topic": ads % 8}
        columns = {name: [f"{name[0]}{each}" for each in values] for name, values in names.items()}
        return columns, self.rng.random(count) < 1 / (1 + np.exp(-logits))

    def serve(self, count, times):
        """`times` gives the first and the last, once the scores are ready."""
        self.turn += 1
        (columns, clicks), scorer = self.rows(count), Scorer(self.models)
        ctr = scorer.predict(pa.table(columns))
        with ServedWriter(self.served) as writer:
            for at, when in zip(range(0, count, SLATE), np.linspace(*times(), count // SLATE), strict=True):
                self.requests, slate = self.requests + 1, slice(at, at + SLATE)
                candidates = {name: values[slate] for name, values in columns.items()}
                writer.slate(when, str(self.requests), scorer.version, candidates, ctr[slate])
                writer.feedback(when, str(self.requests), range(SLATE), np.flatnonzero(clicks[slate]))
        return when


def latency(traffic, turns, rows):
    window, store, seconds = 2, Store(traffic.models), []
    command = [*CLICKRATE, "learn", traffic.served, "--out", traffic.models, "--every=50ms", f"--window={window}s"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as learner:
        try:
            while not LearnerStatus.read(traffic.models):
                time.sleep(0.1)
            for _ in range(turns + 1):
                live = store.state().live
                served = traffic.serve(rows, lambda: [time.time()] * 2)  # at once, so that one turn gets them all
                closes = served - closed_until(window, 0)
                while store.state().live == live and time.time() < closes + 60:
                    time.sleep(0.01)
                seconds.append(time.time() - closes)
        finally:
            learner.terminate()
    table("Rows a turn", "First turn, s", "Later turns: median, s", "Slowest, s")
    row(f"{rows:,}", *(f"{each:.2f}" for each in (seconds[0], statistics.median(seconds[1:]), max(seconds[1:]))))


def soak(traffic, turns, rows):
    """In this process, by a clock that jumps half a day a turn, so that old ids expire well before the end."""
    from clickrate.commands.learn.turns import Turns

    now = time.time() - TURN_SECONDS * (turns + 1)
    learner = Turns(traffic.served, traffic.models, 600, 5, TURN_SECONDS, {"threads": 1}, lambda: now)
    table("Turn", "Resident MiB", "MODELS MiB", "Versions", "Open files", "Rows learned", "Rows skipped")
    for turn in range(1, turns + 1):
        traffic.serve(rows, lambda start=now: (start, start + 2900))
        now += TURN_SECONDS
        with contextlib.redirect_stdout(io.StringIO()):
            learner.take()
        delete_oldest(traffic.served, now - 2 * TURN_SECONDS, np.inf)
        if turn % max(turns // 10, 1) == 0:
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
            disk = sum(path.stat().st_size for path in traffic.models.rglob("*")) / 2**20
            counts = len(Store(traffic.models).names()), len(list(Path("/proc/self/fd").iterdir()))
            row(turn, resident, f"{disk:.1f}", *counts, learner.status.rows_learned, learner.status.rows_skipped)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["latency", "soak"])
    parser.add_argument("--turns", type=int)
    parser.add_argument("--rows", type=int, help="a turn")
    arguments = parser.parse_args()
    measure, turns, rows = {"latency": (latency, 8, 10_000), "soak": (soak, 500, 1000)}[arguments.what]
    with tempfile.TemporaryDirectory() as folder:
        measure(Traffic(Path(folder)), arguments.turns or turns, arguments.rows or rows)
