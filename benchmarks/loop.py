"""What learning as one goes is worth, and what a turn of it costs.

day    Two days of world.py, and then a third: frozen, continued, and trained again on everything. Draws docs/loop.svg.
turn   The seconds from 10,000 rows to a live version, by the size of the vocabulary.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

import workload
from clickrate import PNNClassifier, Scorer
from clickrate.commands.train import train_into
from clickrate.logs.log import Log
from clickrate.publishing.learner import Learner
from harness import row, table
from world import World

QUIET = {"threads": 1, "verbose": False}
FIRST_HOURS, JUDGED, RETRAINED = 48, range(50, 73, 2), (56, 64, 72)
PLOT = Path(__file__).parents[1] / "docs" / "loop.svg"


def next_day(seed, folder):
    """(by way and hour: value and predicted over true; how many steps the gate held back)"""
    world = World(seed)
    hours = [world.with_tables(world.log(hour)) for hour in range(JUDGED[-1])]

    def saved(start, stop):
        pd.concat(hours[start:stop]).to_parquet(folder / "log.parquet", index=False)
        return [str(folder / "log.parquet")]

    def from_nothing(stop, **options):
        model = PNNClassifier(**QUIET, **options).fit(pd.concat(hours[:stop], ignore_index=True))
        return world.judge(lambda rows: model.predict_proba(rows)[:, 1], stop)

    frozen = Scorer(train_into(folder / "frozen", saved(0, FIRST_HOURS), QUIET).folder)
    continued, learning = (shutil.copytree(folder / "frozen", folder / name) for name in ("--from", "learn"))
    learner, held_back = Learner(learning, QUIET), 0
    judged = {("frozen", hour): world.judge(frozen.predict, hour) for hour in (FIRST_HOURS, *JUDGED)}
    for hour in JUDGED:
        held_back += train_into(continued, saved(hour - 2, hour), QUIET, continue_from=continued).held_back
        for rows in hours[hour - 2 : hour]:
            held_back += learner.turn(Log.of(rows, learner.options()), 3600, {}).published.held_back
        judged |= {(models.name, hour): world.judge(Scorer(models).predict, hour) for models in (continued, learning)}
    judged |= {("everything", hour): from_nothing(hour) for hour in RETRAINED}
    judged["no position", FIRST_HOURS] = from_nothing(FIRST_HOURS, ignore=("position", "shuffled"))
    return judged, held_back


def day(args):
    ways, runs = ("frozen", "--from", "learn", "everything"), []
    table("seed", "hour 48: value, predicted over true", "with position ignored", *ways, "held back, of 36")
    for seed in range(args.seeds):
        with tempfile.TemporaryDirectory() as folder:
            judged, held_back = next_day(seed, Path(folder))
        runs.append(judged)
        first = ("{:.3f}, {:.2f}".format(*judged[way, FIRST_HOURS]) for way in ("frozen", "no position"))
        row(seed, *first, *(f"{np.mean([judged[way, hour][0] for hour in RETRAINED]):.3f}" for way in ways), held_back)
    draw(pd.DataFrame([{key: value for key, (value, _) in judged.items()} for judged in runs]).mean())


def draw(values):
    figure = Figure((6.4, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="hours since the first training", ylabel="value, as a share of the best possible")
    lines = {
        "learn": ("learn, every hour", "-"),
        "everything": ("trained again on everything", "o"),
        "frozen": ("frozen", "-"),
    }
    for way, (label, style) in lines.items():
        points = {hour: value for (own, hour), value in values.items() if own == way}
        points = {FIRST_HOURS: values["frozen", FIRST_HOURS]} | points
        axes.plot([hour - FIRST_HOURS for hour in points], list(points.values()), style, label=label)
    axes.set_xticks(range(0, 25, 4))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "loop"}):
        figure.savefig(PLOT, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))


def turn(args):
    rng, open_ended = np.random.default_rng(0), [size if size < 10_000 else 2**31 for size in workload.CARDINALITIES]
    table("values", "embeddings", "first turn, s", "later turns, s (median of 3)", "held back")
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as folder:
            first = PNNClassifier(**QUIET, epochs=1, min_count=1, categorical=workload.CATEGORICAL, combinations=0)
            first.fit(workload.arrow_log(rng, rows, open_ended)).save(folder)
            sizes = len(first.trained_.state.counts.keys), len(first.trained_.state.weights.table)
            del first
            learner, seconds, held_back = Learner(Path(folder), QUIET), [], 0
            for _ in range(4):
                log, started = (
                    Log.of(workload.arrow_log(rng, 10_000, open_ended), learner.options()),
                    time.perf_counter(),
                )
                published = learner.turn(log, 300, {}).published
                seconds.append(time.perf_counter() - started)
                held_back += published.held_back
        row(*map(float, sizes), f"{seconds[0]:.1f}", f"{statistics.median(seconds[1:]):.1f}", held_back)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("day", "turn"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, nargs="+", default=(80_000, 2_050_000), help="of the first log, for turn")
    arguments = parser.parse_args()
    {"day": day, "turn": turn}[arguments.part](arguments)
