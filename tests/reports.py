"""Made-up reports of clicks out of impressions, whose probabilities are known."""

import numpy as np
import pandas as pd


def report(seed, rows=1500, ads=60, size=30, spread=1.0):
    """(the report, each row's true probability). A row has about `size` impressions, and some have many times that."""
    world, rng = np.random.default_rng(3), np.random.default_rng(seed)
    ad_bias, site_bias = world.normal(0, 0.7, ads), world.normal(0, 0.5, 25)
    taste = world.normal(0, 0.3, (ads, 3))
    ad, site, slot = np.unravel_index(np.sort(rng.choice(ads * 75, rows, replace=False)), (ads, 25, 3))
    truth = 1 / (1 + np.exp(3 - ad_bias[ad] - site_bias[site] - taste[ad, slot] + 0.4 * slot))
    shown = np.ceil(size * rng.lognormal(-(spread**2) / 2, spread, rows)).astype(np.int64)
    columns = {
        "ad_id": [f"a{each}" for each in ad],
        "site": [f"s{each}" for each in site],
        "slot": np.array(["top", "feed", "side"])[slot],
        "shown": shown,
        "clicks": rng.binomial(shown, truth),
    }
    return pd.DataFrame(columns), truth


def expanded(frame):
    """A row for each impression, in random order."""
    log = frame.loc[frame.index.repeat(frame["shown"])]
    log = log.assign(clicks=(log.groupby(level=0).cumcount() < log["clicks"]).astype(int))
    return log.drop(columns="shown").sample(frac=1, random_state=0).reset_index(drop=True)
