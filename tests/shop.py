"""A log of ids, with tables of ads, of their makers and of users. The tests join them by hand to compare."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrate.join_options import Joins
from support import train, write

ADS, MAKERS, USERS = 120, 6, 40


def tables(seed=0):
    rng = np.random.default_rng(seed)
    ads = {
        "ad_id": [f"a{n}" for n in range(ADS)],
        "topic": [None if n % 17 == 0 else f"t{n % 5}" for n in range(ADS)],
        "price": [None if n % 13 == 0 else round(float(rng.lognormal()), 2) for n in range(ADS)],
        "tags": [rng.choice(list("pqrstu"), n % 4, replace=False).tolist() for n in range(ADS)],
        "look": rng.normal(size=(ADS, 9)).round(3).tolist(),
        "maker": [n % (MAKERS + 1) + 100 for n in range(ADS)],  # the last has no row
    }
    makers = {"maker": [str(n + 100) for n in range(MAKERS)], "land": [f"l{n % 3}" for n in range(MAKERS)]}
    users = {"user_id": [f"u{n}" for n in range(USERS)], "segment": [f"s{n % 3}" for n in range(USERS)]}
    return {"ad_id": pa.table(ads), "maker": pa.table(makers), "user_id": pa.table(users)}


def impressions(rows, seed=0):
    rng = np.random.default_rng(seed)
    ads, users, slots = rng.integers(ADS - 10, size=rows), rng.integers(USERS, size=rows), rng.integers(1, 4, rows)
    chance = (0.1 + 0.5 * (ads % 5 == users % 3) + 0.2 * (ads % 5 == 4)) / slots
    columns = {"user_id": [f"u{n}" for n in users], "ad_id": [f"a{n}" for n in ads], "position": slots}
    columns |= {"device": rng.choice(["phone", "desk"], rows), "discount": rng.random(rows).round(2)}
    return pa.table(columns | {"click": (rng.random(rows) < chance).astype(int)})


@dataclass(frozen=True)
class Shop:
    folder: Path
    models: Path

    @classmethod
    def trained(cls, folder, **options):
        for key, table in tables().items():
            write(folder / f"{key}.parquet", table)
        shop = cls(folder, folder / "models")
        train(shop.models, write(folder / "log.csv", impressions(6000)), joins=shop.joins, epochs=8, **options)
        return shop

    @property
    def joins(self):
        return Joins(tables=[f"{self.folder / key}.parquet:{key}" for key in ("maker", "user_id", "ad_id")])


def by_hand(rows, context=None):
    """With what the tables add to each."""
    found = {key: {str(row[key]): row for row in table.to_pylist()} for key, table in tables().items()}
    joined = [dict(context or {}) | row for row in rows]
    for row in joined:
        for key, table in found.items():
            row |= {
                name: value
                for name, value in table.get(str(row.get(key)), {}).items()
                if row.get(name) in (None, "", [])
            }
    return joined


def as_rows(candidates):
    return [dict(zip(candidates, values, strict=True)) for values in zip(*candidates.values(), strict=True)]
