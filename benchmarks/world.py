"""A made-up ad system whose true click probabilities are known.

Ads come and go, and part of an ad's appeal shows in no column. Lower slots are seen less, and the system that wrote
the log put better ads higher, except in the tenth of the requests whose slots it shuffled.
"""

import numpy as np
import pandas as pd

START = pd.Timestamp("2026-03-02", tz="UTC")
SEEN = np.array([1, 0.62, 0.44, 0.33, 0.26])  # the chance that each slot is looked at
USERS, ADS_AN_HOUR, LIFE_HOURS, HOURS, TASTES = 3000, 25, 36, 24 * 7, 6


class World:
    def __init__(self, seed=0):
        self.rng = rng = np.random.default_rng(seed)
        count = ADS_AN_HOUR * (HOURS + LIFE_HOURS)
        segment, topic, advertiser = (
            rng.integers(kinds, size=n) for kinds, n in ((8, USERS), (12, count), (80, count))
        )
        price = rng.lognormal(3, 1, count).round(2)
        self._taste = (rng.normal(size=(8, TASTES))[segment] + rng.normal(0, 0.7, (USERS, TASTES))) / 2.2
        self._style = (rng.normal(size=(12, TASTES))[topic] + rng.normal(0, 0.5, (count, TASTES))) / 2
        self._appeal = rng.normal(0, 0.3, 80)[advertiser] - 0.2 * (np.log(price) - 3) + rng.normal(0, 0.6, count)
        self.bids = rng.lognormal(0, 0.3, count).round(2)
        self.users = pd.DataFrame({"user_id": _named("u", range(USERS)), "segment": _named("s", segment)})
        attributes = {"topic": _named("t", topic), "advertiser": _named("v", advertiser), "price": price}
        self.ads = pd.DataFrame({"ad_id": _named("a", range(count)), **attributes})

    def ctr(self, users, ads):
        """In the first slot. The arguments are row numbers, and broadcast."""
        return 1 / (1 + np.exp(2.6 - self._appeal[ads] - (self._taste[users] * self._style[ads]).sum(-1)))

    def log(self, hour, requests=1000, level=1.0):
        """One hour, in which each request shows the five of eight ads that look best. `level` scales every ctr."""
        rng, slots = self.rng, len(SEEN)
        users, offered = rng.integers(USERS, size=requests), rng.choice(_running(hour), (requests, 8))
        guess = np.log(self.ctr(users[:, None], offered)) + rng.normal(0, 0.8, offered.shape)
        slates = np.take_along_axis(offered, np.argsort(-guess)[:, :slots], 1)
        shuffled = rng.random(requests) < 0.1
        slates[shuffled] = rng.permuted(slates[shuffled], axis=1)
        times = START + pd.to_timedelta(hour * 3600 + np.sort(rng.integers(3600, size=requests)), "s")
        clicks = rng.random(slates.shape) < level * self.ctr(users[:, None], slates) * SEEN
        return pd.DataFrame(
            {
                "impression_id": _named(f"i{hour}x", range(slates.size)),
                "time": times.repeat(slots),
                "user_id": self.users.user_id.to_numpy()[users.repeat(slots)],
                "ad_id": self.ads.ad_id.to_numpy()[slates.ravel()],
                "position": np.tile(np.arange(1, slots + 1), requests),
                "shuffled": shuffled.repeat(slots).astype(int),
                "click": clicks.ravel().astype(int),
            }
        )

    def with_tables(self, log):
        return log.merge(self.ads, how="left").merge(self.users, how="left")

    def judge(self, predict, hour, requests=200, candidates=200, top=5):
        """(the true value of the top ads by score times bid, as a share of the best; predicted over true ctr)"""
        rng = np.random.default_rng(hour)
        users = rng.integers(USERS, size=requests)
        ads = np.array([rng.choice(_running(hour), candidates, replace=False) for _ in users])
        asked = pd.DataFrame({"user_id": _named("u", users.repeat(candidates)), "ad_id": _named("a", ads.ravel())})
        scores = predict(self.with_tables(asked).assign(time=None, position=None)).reshape(ads.shape)
        true, bids = self.ctr(users[:, None], ads), self.bids[ads]
        chosen, best = (
            np.take_along_axis(true * bids, np.argsort(-ctr * bids)[:, :top], 1).sum() for ctr in (scores, true)
        )
        return float(chosen / best), float(scores.sum() / true.sum())


def _running(hour):
    return np.arange(ADS_AN_HOUR * (hour + 1), ADS_AN_HOUR * (hour + 1 + LIFE_HOURS))


def _named(prefix, numbers):
    return [f"{prefix}{number}" for number in numbers]
