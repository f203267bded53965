"""Days of a made-up site, on which a small model learns enough for the gate to have something to defend."""

import numpy as np
import pandas as pd

LEARNS = {"hidden_units": (32, 16), "embedding_dim": 4, "epochs": 4, "learning_rate": 0.01, "batch_size": 256}


def day(number, rows=12_000, level=1.0, new_ads=0.0, at_night=0.0):
    """About a tenth of the rows are clicked. `at_night` is added to the logit from 21:00."""
    world, rng = np.random.default_rng(7), np.random.default_rng(number)
    user_bias, ad_bias, site_bias = (
        world.normal(0, spread, size) for spread, size in ((0.5, 800), (0.8, 4000), (0.6, 20))
    )
    user, site, seconds = (
        rng.integers(800, size=rows),
        rng.integers(20, size=rows),
        np.sort(rng.integers(86400, size=rows)),
    )
    ad = rng.integers(100, size=rows) + 100 * number * (rng.random(rows) < new_ads)
    price, age = rng.lognormal(1, 0.6, rows).round(2), rng.uniform(2, 6, rows).round(2)
    logit = (
        -1.9 + user_bias[user] + ad_bias[ad] + site_bias[site] - 0.8 * np.log(price) + at_night * (seconds >= 75_600)
    )
    return pd.DataFrame(
        {
            "when": pd.Timestamp("2026-03-01") + pd.to_timedelta(86400 * number + seconds, "s"),
            "user_id": [f"u{each}" for each in user],
            "ad_id": ad,
            "site": [f"s{each}" for each in site],
            "price": price,
            "age": age,
            "tags": [f"t{first}|t{second}" for first, second in rng.integers(20, size=(rows, 2))],
            "click": (rng.random(rows) < level / (1 + np.exp(-logit))).astype(int),
        }
    )


def saved(path, frame):
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    return path
