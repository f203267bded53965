"""The public logs that quality.py compares on. The peers' environment imports this too, so it needs pandas alone."""

import numpy as np
import pandas as pd

FOLDS = 5
_FILMS = {"label": "click", "numeric": ["age"], "multi": ["genres"], "timestamp": ["timestamp"]}
# What a careful user would declare. Every other column is categorical.
SETS = {
    "criteo": {"label": "label", "numeric": [f"I{n}" for n in range(1, 14)]},
    "avazu": {"label": "click", "ignore": ["id", "hour"]},
    "movielens": _FILMS,
    "movielens_1m": _FILMS | {"ignore": ["title", "history"]},
    "talkingdata": {"label": "is_attributed", "ignore": ["attributed_time"], "timestamp": ["click_time"]},
}
TABLES = {"movielens_1m": {"users": "user_id", "items": "item_id"}}
CROSS_VALIDATED = ("avazu",)  # its own test set is too small to tell models apart


def path(data, name, part):
    return next((data / name).glob(f"{part}.csv*"))


def _read(data, name, part):
    return pd.read_csv(path(data, name, part), dtype=str, keep_default_na=False)


def folds(name):
    return range(FOLDS if name in CROSS_VALIDATED else 1)


def frames(data, name, fold=None, joined=True):
    """Training, validation and test rows, as text. `joined` adds the columns of the side tables."""
    parts = [_read(data, name, part) for part in ("train", "valid", "test")]
    for table in TABLES.get(name, ()) if joined else ():
        parts = [part.merge(_read(data, name, table), how="left") for part in parts]
    if fold is None or name not in CROSS_VALIDATED:
        return parts
    whole = pd.concat(parts, ignore_index=True)
    tenths = (np.arange(len(whole)) - 2 * fold) % (2 * FOLDS)
    return [whole[chosen].reset_index(drop=True) for chosen in (tenths > 2, tenths == 2, tenths < 2)]


def categorical(name, frame):
    spec = SETS[name]
    named = [spec["label"], *(column for key, columns in spec.items() if key != "label" for column in columns)]
    return [column for column in frame if column not in named]
