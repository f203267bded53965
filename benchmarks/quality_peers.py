"""One run of one of clickrate's peers on a public log. quality.py starts this in an environment that has them.

Each peer is fitted on the training rows, is stopped or tuned on the validation rows, and gives a function that scores.
"""

import itertools
import sys
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from click_logs import SETS, categorical, frames

TIMED_ROWS = (1, 100, 10_000)


def peer_features(name, parts):
    """Numbers as floats, ids as text, a column for each member of a list, and hour, weekday and epoch of a time."""
    spec, whole = SETS[name], pd.concat(parts, ignore_index=True)
    features = whole[categorical(name, whole)].astype(object)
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


def binning(features):
    numbers = features.columns.difference(ids_of(features))
    edges = {column: np.unique(np.nanquantile(features[column], np.linspace(0, 1, 33))) for column in numbers}
    return lambda X: X.assign(**{column: edges[column].searchsorted(X[column]) for column in numbers})


def logistic_regression(train, valid, seed):
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import OneHotEncoder

    binned = binning(train[0])
    encoder = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=2).fit(binned(train[0]))
    train_X, valid_X = (encoder.transform(binned(X)) for X, _ in (train, valid))
    models = [
        LogisticRegression(C=C, solver="liblinear", random_state=seed).fit(train_X, train[1])
        for C in (0.03, 0.1, 0.3, 1)
    ]
    model = min(models, key=lambda model: log_loss(valid[1], model.predict_proba(valid_X)))
    return lambda X: encoder.transform(binned(X)), lambda X: model.predict_proba(X)[:, 1]


def lightgbm(train, valid, seed):
    import lightgbm

    types = {column: pd.CategoricalDtype(train[0][column].unique()) for column in ids_of(train[0])}

    def typed(X):
        return X.assign(
            **{column: X[column].where(X[column].isin(kind.categories)).astype(kind) for column, kind in types.items()}
        )

    settings = {"learning_rate": 0.05, "feature_fraction": 0.5, "cat_smooth": 50, "lambda_l2": 10}
    model = lightgbm.train(
        settings | {"objective": "binary", "seed": seed, "num_threads": 1, "verbosity": -1},
        lightgbm.Dataset(typed(train[0]), train[1]),
        2000,
        [lightgbm.Dataset(typed(valid[0]), valid[1])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    # Given a DataFrame, it would map every category of every column again at each call.
    codes = [
        {value: code for code, value in enumerate(types[column].categories)} if column in types else None
        for column in train[0]
    ]

    def score(columns):
        coded = [
            [own.get(value, np.nan) for value in column] if own else column
            for own, column in zip(codes, columns, strict=True)
        ]
        return model.predict(np.array(coded).T, num_threads=1)

    return lambda X: [X[column].tolist() for column in X], score


def vowpal_wabbit(train, valid, seed):
    from vowpalwabbit import Workspace

    binned = binning(train[0])

    def lines(X):
        cells = binned(X).astype(str).to_numpy()
        return [
            "| " + " ".join(f"{column}={cell}".replace(":", "_") for column, cell in enumerate(row)) for row in cells
        ]

    def scores(model, rows):
        return np.array([model.predict(line) for line in rows])

    labelled = [f"{2 * label - 1} {line}" for label, line in zip(train[1], lines(train[0]), strict=True)]
    models, checked = [], lines(valid[0])
    for rate in (0.1, 0.25, 0.5, 1):
        models.append(Workspace(f"--quiet --loss_function logistic --link logistic -b 22 -l {rate}"))
        for row in np.random.default_rng(seed).permutation(len(labelled)):
            models[-1].learn(labelled[row])
    model = min(models, key=lambda model: log_loss(valid[1], scores(model, checked)))
    return lines, lambda rows: scores(model, rows)


def catboost(train, valid, seed):
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(
        cat_features=ids_of(train[0]), random_seed=seed, thread_count=1, verbose=False, allow_writing_files=False
    )
    model.fit(*train, eval_set=valid, early_stopping_rounds=50)
    # Of a DataFrame, an array and a list of rows, it is given what it reads fastest.
    return lambda X: X.to_numpy() if len(X) < 1000 else X, lambda X: model.predict_proba(X, thread_count=1)[:, 1]


def microseconds_a_row(prepare, score, rows):
    """For calls of each size. Bringing the rows into the form that the package takes is not counted."""

    def least(size):
        given, calls = prepare(rows[:size]), max(200 // size, 1)
        return min(timeit.repeat(lambda: score(given), timer=time.process_time, number=calls, repeat=9)) / calls

    return [1e6 * least(size) / min(size, len(rows)) for size in TIMED_ROWS]


PEERS = {
    "CatBoost": catboost,
    "LightGBM": lightgbm,
    "Vowpal Wabbit": vowpal_wabbit,
    "Logistic regression": logistic_regression,
}

if __name__ == "__main__":
    data, name, peer, fold, seed, out = sys.argv[1:]
    train, valid, (test, _) = peer_features(name, frames(Path(data), name, int(fold)))
    started = time.process_time()
    prepare, score = PEERS[peer](train, valid, int(seed))
    seconds = time.process_time() - started
    np.savez(out, ctr=score(prepare(test)), seconds=seconds, microseconds=microseconds_a_row(prepare, score, test))
