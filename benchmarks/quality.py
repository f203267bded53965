#!/usr/bin/env python3
"""Test AUC and log loss of clickrate and its peers, on one core. Prints Markdown tables.

DATA holds a folder for each log of click_logs.py, with train, valid and test as .csv or .csv.gz. The peers are
installed into an environment of their own. Their runs are slow, so each is kept; delete the folder to run them again.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import log_loss, roc_auc_score

from click_logs import SETS, TABLES, folds, frames, path
from clickrate import PNNClassifier, Scorer
from clickrate.metrics import auc_difference, log_loss_difference
from clickrate.synthetic import ad_log
from harness import CLICKRATE, WORK, free_port, row, table
from quality_peers import PEERS, TIMED_ROWS, microseconds_a_row, peer_features

HERE = Path(__file__).resolve().parent
SEEDS = (0, 1, 2)
REQUIREMENTS = ["catboost", "lightgbm", "vowpalwabbit", "pandas", "scikit-learn"]
# What the command is told: a column that leaks the label, and the one kind that it never finds by itself.
FLAGS = {"talkingdata": ["--ignore", "attributed_time"], "movielens_1m": ["--history", "history:item_id"]}
LAYERS = {
    **{name: {"product": name} for name in ("inner", "factorized", "outer", "inner+outer", "factorized+outer")},
    **{f"kernel, {form}": {"product": "kernel", "kernel": form} for form in ("matrix", "diagonal", "scalar")},
    "pin": {"product": "pin"},
    "none": {"product": "none"},
    "none, FM pre-training (FNN)": {"product": "none", "pretrain_epochs": 1},
    "none, residual (Deep Crossing)": {"product": "none", "residual": True},
    "inner, min-max numbers": {"numbers": "minmax"},
}


def figures(labels, ctr):
    return roc_auc_score(labels, ctr), log_loss(labels, ctr)


def cell(runs):
    return "{:.4f} / {:.4f}".format(*np.mean(runs, 0)[:2])


@cache
def command(data, name, seed, fold=0, flags=None, launcher=tuple(CLICKRATE)):
    """What a peer's run gives. The seconds are those of the whole command, from start-up to a published version."""
    parts = frames(data, name, fold, joined=False)
    flags = [*(FLAGS.get(name, []) if flags is None else flags), "--seed", seed, "--threads", 1, "--no-verbose"]
    for side_table, key in TABLES.get(name, {}).items():
        flags += ["--table", f"{data / name / side_table}.csv:{key}"]
    with tempfile.TemporaryDirectory() as scratch:
        train, valid, models = (Path(scratch) / each for each in ("train.csv", "valid.csv", "models"))
        for part, file in zip(parts, (train, valid), strict=False):
            part.to_csv(file, index=False)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        arguments = [*launcher, "train", train, "--valid", valid, "--out", models, *flags]
        subprocess.run(list(map(str, arguments)), check=True, stdout=subprocess.DEVNULL)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        scorer, timed = Scorer(models), []
        if name == "criteo":
            timed = microseconds_a_row(as_records, scorer.predict, peer_features(name, parts)[2][0])
        return {"ctr": scorer.predict(parts[2]), "seconds": seconds, "microseconds": timed}


def as_records(rows):
    return rows.astype(object).where(rows.notna(), None).to_dict("records")


def peer_run(data, name, seed, fold=0, *, peer):
    kept, venv = WORK / "quality" / f"{name}-{peer}-{fold}-{seed}.npz", WORK / "venvs" / "quality"
    if not kept.exists():
        if not (venv / "installed").exists():
            subprocess.run([sys.executable, "-m", "venv", venv], check=True)
            subprocess.run([venv / "bin/python", "-m", "pip", "install", "-q", *REQUIREMENTS], check=True)
            (venv / "installed").touch()
        kept.parent.mkdir(exist_ok=True)
        arguments = [venv / "bin/python", HERE / "quality_peers.py", data, name, peer, fold, seed, kept]
        subprocess.run(list(map(str, arguments)), check=True)
    with np.load(kept) as run:
        return dict(run)


@cache
def test_labels(data, name, fold):
    return frames(data, name, fold, joined=False)[2][SETS[name]["label"]].astype(int).to_numpy()


def measured(run, data, name, seeds=SEEDS):
    """AUC, log loss, predicted over observed clicks, and CPU seconds: their means over seeds and folds."""
    results = [(test_labels(data, name, fold), run(data, name, seed, fold)) for seed in seeds for fold in folds(name)]
    return np.mean(
        [(*figures(y, each["ctr"]), each["ctr"].mean() / y.mean(), each["seconds"]) for y, each in results], 0
    )


def estimator(data, name, **options):
    train, valid, test = frames(data, name)
    model = PNNClassifier(threads=1, **options).fit(train, valid=valid)
    return figures(test[SETS[name]["label"]].astype(int), model.predict_proba(test)[:, 1])


def defaults(data, names):
    table("mean of three seeds", "AUC / log loss", "predicted over observed", "CPU seconds")
    runs = {name: (command, name) for name in names}
    if "movielens_1m" in names:
        runs["movielens_1m, no history"] = partial(command, flags=("--ignore", "history")), "movielens_1m"
    for described, (run, name) in runs.items():
        result = measured(run, data, name)
        row(described, cell([result]), f"{result[2]:.3f}", result[3])


def peers(data, names):
    table("one seed (CPU seconds)", *names)
    for peer in PEERS:
        results = [measured(partial(peer_run, peer=peer), data, name, SEEDS[:1]) for name in names]
        row(peer, *(f"{cell([result])} ({result[3]:.0f})" for result in results))


def against_catboost(data, names):
    table("clickrate less CatBoost, on the same rows", "AUC", "log loss")
    for name in names:
        runs = (command, partial(peer_run, peer="CatBoost"))
        scores = (np.concatenate([run(data, name, 0, fold)["ctr"] for fold in folds(name)]) for run in runs)
        labels = np.concatenate([test_labels(data, name, fold) for fold in folds(name)])
        pair = *(np.log(ctr / (1 - ctr)) for ctr in scores), labels
        row(f"{name}, seed 0", auc_difference(*pair), log_loss_difference(*pair))


def plot(data, _):
    """Writes docs/quality.svg."""
    table("criteo: microseconds a row, in calls of", *TIMED_ROWS)
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="microseconds a scored row", ylabel="test AUC on Criteo")
    axes.set_xticks(ticks := [10, 20, 50, 100, 200, 500], map(str, ticks))
    axes.minorticks_off()
    runs = {"clickrate": (command, SEEDS)} | {peer: (partial(peer_run, peer=peer), SEEDS[:1]) for peer in [*PEERS][:3]}
    for name, (run, seeds) in runs.items():
        auc = measured(run, data, "criteo", seeds)[0]
        alone, *_ = times = run(data, "criteo", 0, 0)["microseconds"]
        (line,) = axes.plot([times[1], alone], [auc, auc], "o-", markevery=[0])
        axes.plot(alone, auc, "o", color=line.get_color(), markerfacecolor="white")
        axes.annotate(name, (times[1], auc), xytext=(0, 6), textcoords="offset points")
        row(name, *(f"{each:,.1f}" for each in times))
    axes.set_title("Filled: 100 rows a call. Hollow: one row a call.", loc="left", fontsize="medium")
    axes.margins(0.08, 0.15)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(HERE.parent / "docs/quality.svg", metadata={"Date": None})


def layers(data, names):
    names = [name for name in names if name not in ("talkingdata", "movielens_1m")]
    table("one seed", *names)
    for layer, options in LAYERS.items():
        row(layer, *(cell([estimator(data, name, combinations=0, **options)]) for name in names))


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
        ctr = PNNClassifier(threads=1, combinations=0, **options).fit(log).predict_proba(test)[:, 1]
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
    launcher = (*torchrun, "--master-port", free_port(), "-m", "clickrate_service")
    row("two processes", cell([measured(partial(command, launcher=launcher), data, "criteo")]))


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (defaults, peers, against_catboost, plot, layers, synthetic, continued, processes)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all if left out")
    parser.add_argument("--logs", nargs="+", default=SETS, choices=SETS)
    args = parser.parse_args()
    for part in args.parts or parts:
        parts[part](args.data, [name for name in args.logs if (args.data / name).is_dir()])
