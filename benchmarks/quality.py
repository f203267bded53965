#!/usr/bin/env python3
"""Test AUC and log loss of clickrate and its peers, on one core. Prints Markdown tables.

DATA holds a folder for each data set (criteo, avazu, movielens, talkingdata), with train, valid and test as
.csv or .csv.gz. The peers part needs `pip install catboost lightgbm`.
"""

import argparse
import itertools
import json
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

from clickrate import PNNClassifier, Scorer
from clickrate.metrics import auc_difference, log_loss_difference
from clickrate.synthetic import ad_log
from harness import CLICKRATE, free_port, row, table

SEEDS = (0, 1, 2)
COUNTS = [f"I{n}" for n in range(1, 14)]
# What a careful user would declare. Every other column is categorical.
SETS = {
    "criteo": {"label": "label", "numeric": COUNTS},
    "avazu": {"label": "click", "ignore": ["id", "hour"]},
    "movielens": {"label": "click", "numeric": ["age"], "multi": ["genres"], "timestamp": ["timestamp"]},
    "talkingdata": {"label": "is_attributed", "ignore": ["attributed_time"], "timestamp": ["click_time"]},
}
LAYERS = {
    **{name: {"product": name} for name in ("inner", "factorized", "outer", "inner+outer", "factorized+outer")},
    **{f"kernel, {form}": {"product": "kernel", "kernel": form} for form in ("matrix", "diagonal", "scalar")},
    "pin": {"product": "pin"},
    "none": {"product": "none"},
    "none, FM pre-training (FNN)": {"product": "none", "pretrain_epochs": 1},
    "none, residual (Deep Crossing)": {"product": "none", "residual": True},
    "inner, min-max numbers": {"numbers": "minmax"},
}


def path(data, name, part):
    return next((data / name).glob(f"{part}.csv*"))


def frames(data, name):
    return [
        pd.read_csv(path(data, name, part), dtype=str, keep_default_na=False) for part in ("train", "valid", "test")
    ]


def categorical(name, frame):
    named = [
        SETS[name]["label"],
        *(column for key, columns in SETS[name].items() if key != "label" for column in columns),
    ]
    return [column for column in frame if column not in named]


def figures(labels, ctr):
    return roc_auc_score(labels, ctr), log_loss(labels, ctr)


def cell(runs):
    return "{:.4f} / {:.4f}".format(*np.mean(runs, 0)[:2])


def command(data, name, seed, launcher=CLICKRATE):
    """(AUC, log loss, CPU seconds) of the whole command, from start-up to a published version."""
    flags = ["--valid", path(data, name, "valid"), "--seed", seed, "--threads", 1, "--no-verbose"]
    flags += ["--ignore", "attributed_time"] * (name == "talkingdata")
    with tempfile.TemporaryDirectory() as models:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(
            list(map(str, [*launcher, "train", path(data, name, "train"), "--out", models, *flags])),
            check=True,
            capture_output=True,
        )
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        result = json.loads(
            subprocess.check_output([*CLICKRATE, "evaluate", models, path(data, name, "test"), "--json"])
        )
    return result["auc"], result["log_loss"], seconds


def estimator(data, name, **options):
    train, valid, test = frames(data, name)
    model = PNNClassifier(threads=1, **options).fit(train, valid=valid)
    return figures(test[SETS[name]["label"]].astype(int), model.predict_proba(test)[:, 1])


def defaults(data, names):
    table("mean of three seeds", "inferred schema", "CPU seconds", "declared schema")
    for name in names:
        discovered = [command(data, name, seed) for seed in SEEDS]
        declared = SETS[name] | {"categorical": categorical(name, frames(data, name)[2])}
        row(
            name,
            cell(discovered),
            f"{np.mean(discovered, 0)[2]:.0f}",
            cell([estimator(data, name, seed=seed, **declared) for seed in SEEDS]),
        )


def layers(data, names):
    names = [name for name in names if name != "talkingdata"]
    table("one seed", *names)
    for layer, options in LAYERS.items():
        row(layer, *(cell([estimator(data, name, **options)]) for name in names))


def peer_features(name, parts):
    """Numbers as floats, ids as text, a column for each member of a list, and hour, weekday and epoch of a time."""
    spec, whole = SETS[name], pd.concat(parts, ignore_index=True)
    features = whole[categorical(name, whole)].copy()
    for column in spec.get("numeric", []):
        features[column] = pd.to_numeric(whole[column], errors="coerce").astype(float)
    for column in spec.get("multi", []):
        features = features.join(whole[column].str.get_dummies("|").add_prefix(f"{column}_").astype(float))
    for column in spec.get("timestamp", []):
        times = (
            pd.to_datetime(whole[column].astype(int), unit="s")
            if whole[column][0].isdigit()
            else pd.to_datetime(whole[column])
        )
        features = features.assign(
            hour=times.dt.hour.astype(str),
            weekday=times.dt.day_of_week.astype(str),
            epoch=times.astype("int64").astype(float),
        )
    ends = np.cumsum([0, *map(len, parts)])
    return [
        (features[start:stop], whole[spec["label"]][start:stop].astype(int)) for start, stop in itertools.pairwise(ends)
    ]


def ids_of(features):
    return [column for column in features if features[column].dtype != float]


def logistic_regression(train, valid, test):
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import OneHotEncoder

    numbers = [column for column in train[0] if column not in ids_of(train[0])]
    edges = {column: np.unique(np.nanquantile(train[0][column], np.linspace(0, 1, 33))) for column in numbers}
    binned = [
        X.assign(**{column: edges[column].searchsorted(X[column]) for column in numbers})
        for X, _ in (train, valid, test)
    ]
    encoder = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=2).fit(binned[0])
    train_X, valid_X, test_X = map(encoder.transform, binned)
    models = [LogisticRegression(C=C, solver="liblinear").fit(train_X, train[1]) for C in (0.03, 0.1, 0.3, 1)]
    return min(models, key=lambda model: log_loss(valid[1], model.predict_proba(valid_X))).predict_proba(test_X)[:, 1]


def lightgbm(train, valid, test):
    import lightgbm

    types = {column: pd.CategoricalDtype(train[0][column].unique()) for column in ids_of(train[0])}
    train_X, valid_X, test_X = (
        X.assign(
            **{column: X[column].where(X[column].isin(kind.categories)).astype(kind) for column, kind in types.items()}
        )
        for X, _ in (train, valid, test)
    )
    settings = {
        "objective": "binary",
        "learning_rate": 0.05,
        "feature_fraction": 0.5,
        "cat_smooth": 50,
        "lambda_l2": 10,
    }
    model = lightgbm.train(
        settings | {"num_threads": 1, "verbosity": -1},
        lightgbm.Dataset(train_X, train[1]),
        2000,
        [lightgbm.Dataset(valid_X, valid[1])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    return model.predict(test_X)


def catboost(train, valid, test):
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(cat_features=ids_of(train[0]), thread_count=1, verbose=False, allow_writing_files=False)
    return model.fit(*train, eval_set=valid, early_stopping_rounds=50).predict_proba(test[0])[:, 1]


def peers(data, names):
    table("one seed (CPU seconds)", *names)
    parts = {name: peer_features(name, frames(data, name)) for name in names}
    for peer in (logistic_regression, lightgbm, catboost):
        cells = []
        for train, valid, test in parts.values():
            started = time.process_time()
            cells.append(f"{cell([figures(test[1], peer(train, valid, test))])} ({time.process_time() - started:.0f})")
        row(peer.__name__.replace("_", " "), *cells)


def synthetic(*_):
    log, (test, truth) = ad_log(1_000_000)[0], ad_log(200_000, seed=1)
    labels = test["click"].to_numpy()
    table("a million synthetic rows", "AUC / log loss", "mean ctr over the true mean")
    row("the true probabilities", cell([figures(labels, truth)]), 1)
    for name, options in {
        "inner": {},
        "inner, a tenth of the negatives": {"keep_negatives": 0.1},
        "none": {"product": "none"},
    }.items():
        ctr = PNNClassifier(threads=1, **options).fit(log).predict_proba(test)[:, 1]
        row(name, cell([figures(labels, ctr)]), f"{ctr.mean() / truth.mean():.4f}")


def continued(data, _):
    from clickrate.commands.train import train_into

    train, _, test = frames(data, "criteo")
    labels, valid = test["label"].astype(int).to_numpy(), [str(path(data, "criteo", "valid"))]
    table("criteo cut in two; continued, less", "log loss", "AUC")
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as scratch:
            folder, fit = (
                Path(scratch),
                partial(train_into, given={"seed": seed, "threads": 1, "verbose": False}, valid=valid),
            )
            train[: len(train) // 2].to_csv(folder / "old.csv", index=False)
            train[len(train) // 2 :].to_csv(folder / "new.csv", index=False)
            fit(folder / "old", [str(folder / "old.csv")])
            fit(folder / "new", [str(folder / "new.csv")])
            fit(folder / "continued", [str(folder / "new.csv")], continue_from=folder / "old")
            ctr = {name: Scorer(folder / name).predict(test) for name in ("old", "new", "continued")}
        logits = {name: np.log(scores / (1 - scores)) for name, scores in ctr.items()}
        for name, described in {"old": "the old model", "new": "the new part alone"}.items():
            pair = logits["continued"], logits[name], labels
            row(f"{described}, seed {seed}", log_loss_difference(*pair), auc_difference(*pair))


def processes(data, _):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    table("criteo, mean of three seeds", "AUC / log loss")
    row("one process", cell([estimator(data, "criteo", seed=seed) for seed in SEEDS]))
    row(
        "two processes",
        cell(
            [
                command(data, "criteo", seed, [*torchrun, "--master-port", free_port(), "-m", "clickrate_service"])
                for seed in SEEDS
            ]
        ),
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (defaults, peers, layers, synthetic, continued, processes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all if left out")
    args = parser.parse_args()
    for part in args.parts or parts:
        parts[part](args.data, [name for name in SETS if (args.data / name).is_dir()])
