"""How often the gate holds back an ordinary day, and what it makes of broken ones.

    python benchmarks/gate.py world             made-up ad systems
    python benchmarks/gate.py real DATA         the public samples, cut into days
    python benchmarks/gate.py broken [DATA]

Each day is trained with default options into one MODELS, as a nightly job would: from nothing, on a window of days,
and with --from. A day that is held back stays out, so the next one meets an older version.
"""

import logging
import shutil
import sys
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from clickrate.commands.train import train_into
from world import World

MODES = ("fresh", "from", "window")
SAMPLES = {"criteo": 8, "avazu": 6, "talkingdata": 5}  # days


def world_days(seed, days=5):
    """Two thirds of a day's ads are new, and its click rate is a fifth above or below the day before's."""
    world = World(seed)
    for day in range(days):
        log = pd.concat([world.log(24 * day + hour, 160, 0.8 ** (day % 2)) for hour in range(24)], ignore_index=True)
        yield log.merge(world.ads, how="left").merge(world.users, how="left") if seed % 2 else log


def real_days(data, name, seed):
    log = pd.concat([pd.read_csv(data / name / f"{part}.csv.gz", dtype=str) for part in ("train", "valid", "test")])
    log = log.drop(columns="attributed_time", errors="ignore").reset_index(drop=True)
    days = SAMPLES[name] + seed  # each seed cuts at other rows
    return (log.iloc[rows] for rows in np.array_split(np.arange(len(log)), days))


def train(folder, files, **options):
    models, continued = folder / "models", options.pop("continued", False)
    given = {"threads": 1, "verbose": False, **options}
    return train_into(models, list(map(str, files)), given, continue_from=models if continued else None)


def nightly(days, mode, seed):
    """Gives what was published on each day after the first."""
    with tempfile.TemporaryDirectory() as folder:
        files = []
        for number, day in enumerate(days):
            day.to_parquet(path := Path(folder, f"{number}.parquet"))
            files = [*files[-2:], path] if mode == "window" else [path]
            published = train(Path(folder), files, seed=seed, continued=mode == "from" and number > 0)
            if number or published.held_back:
                yield published


def false_alarms(logs):
    counts = Counter()
    for name, days, mode, seed in logs:
        for published in nightly(days, mode, seed):
            kind = (
                "worse" if published.reason.startswith("it is worse") else "alarms" if published.held_back else "live"
            )
            counts[name, kind] += 1
            if published.held_back:
                print(f"  {name}, {mode}, seed {seed}: {published.reason}", flush=True)
    print("| Log | Days | Went live | Held back as worse | Held back by any other check |\n|---|---|---|---|---|")
    for name in dict.fromkeys(name for name, _ in counts):
        row = [counts[name, kind] for kind in ("live", "worse", "alarms")]
        print(f"| {name} | {sum(row)} |", " | ".join(map(str, row)), "|")


def broken_days(day, label, number, category, other):
    rng, clicks, late = np.random.default_rng(0), day[label].astype(int), np.arange(len(day)) / len(day)
    values, draws = day[number].astype(float), rng.random(len(day))
    for name, changed in {
        "half of the clicks lost": {label: clicks * (draws < 0.5)},
        "the last tenth not joined": {label: clicks * (late < 0.9)},
        "clicks doubled": {label: clicks | (draws < clicks.mean() / (1 - clicks.mean()))},
        "labels inverted": {label: 1 - clicks},
        "labels shifted by 7 rows": {label: np.roll(clicks, 7)},
        "half of the labels shifted": {label: np.where(late < 0.5, clicks, np.roll(clicks, 7))},
        "a field empty": {category: day[category].where(draws < 0)},
        "a field defaulted": {category: "unknown"},
        "a number in cents": {number: values * 100},
        "two fields swapped": {category: day[other], other: day[category]},
        "a field emptied by half of the clicks": {category: day[category].where((clicks == 0) | (draws < 0.5))},
    }.items():
        yield name, day.assign(**changed)
    yield "cut to a tenth", day[: len(day) // 10]


def detection(data):
    logs = {"world": (world_days(1), "click", "price", "topic", "advertiser")}
    logs |= {"criteo": (real_days(data, "criteo", 0), "label", "I5", "C7", "C11")} if data else {}
    for name, (days, *columns) in logs.items():
        with tempfile.TemporaryDirectory() as folder:
            good, path = Path(folder, "good"), Path(folder, "day.parquet")
            next(days).to_parquet(path)
            train(good, [path])
            next(days)
            for fault, day in broken_days(next(days), *columns):
                day.to_parquet(path)
                published = train(shutil.copytree(good, Path(folder, fault)), [path])
                print(
                    f"{name}, {fault}: {'held back' if published.held_back else 'LIVE'}: {published.reason}", flush=True
                )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for step in ("write_report", "write_whole_graph", "write_torchscript", "check_parity"):
        patch(f"clickrate.publishing.writing.{step}").start()  # half of a run's time, and the gate reads none of it
    part, data = sys.argv[1], Path(sys.argv[2]) if sys.argv[2:] else None
    if part == "world":
        false_alarms(("world", world_days(seed), mode, seed) for seed, mode in product(range(6), MODES))
    elif part == "real":
        runs = product(range(2), SAMPLES, MODES)
        false_alarms((name, real_days(data, name, seed), mode, seed) for seed, name, mode in runs)
    else:
        detection(data)
