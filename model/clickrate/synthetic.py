"""A made-up ad log whose click probabilities are known, with interactions planted in it."""

import numpy as np
import pyarrow as pa

from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid

CONTEXT = ("user_id", "interests", "device", "hour")
TOPICS = np.array(["sport", "travel", "food", "music", "cars", "games", "fashion", "finance"])
DEVICES = np.array(["phone", "tablet", "desktop"])
SLOTS = np.array(["top", "feed", "side"])
_USERS, _ADS, _TASTES = 1000, 200, 3


def ad_log(rows: int, seed: int = 0) -> tuple[pa.Table, Array]:
    """(the log, each row's true click probability). Every seed draws from the same users and ads."""
    world, rng = np.random.default_rng(2016), np.random.default_rng(seed)
    liked = np.argsort(world.random((_USERS, len(TOPICS))))[:, :2]
    user_taste, ad_taste = world.normal(0, 0.7, (_USERS, _TASTES)), world.normal(0, 0.7, (_ADS, _TASTES))
    ad_topic, ad_appeal, ad_price = (
        world.integers(len(TOPICS), size=_ADS),
        world.normal(0, 0.4, _ADS),
        world.lognormal(2.5, 1, _ADS),
    )

    user, ad = ((count * rng.random(rows) ** 2).astype(int) for count in (_USERS, _ADS))
    device, slot, hour = rng.integers(3, size=rows), rng.integers(3, size=rows), rng.integers(24, size=rows)
    topic, price = ad_topic[ad], np.round(ad_price[ad] * rng.uniform(0.8, 1.2, rows), 2)
    logit = -2.6 + ad_appeal[ad] - 0.25 * np.log(price) + np.array([0.5, 0.0, -0.4])[slot]
    logit += 1.3 * (liked[user] == topic[:, None]).any(1) + (user_taste[user] * ad_taste[ad]).sum(1)
    logit += 0.8 * ((DEVICES[device] == "phone") & (SLOTS[slot] == "feed")) + 1.0 * (
        (TOPICS[topic] == "food") & (hour >= 17)
    )
    truth = sigmoid(logit)
    interests = np.array(["|".join(pair) for pair in TOPICS[liked]])
    columns = {
        "click": (rng.random(rows) < truth).astype(np.int8),
        "user_id": pa.array([f"u{index}" for index in range(_USERS)]).take(user),
        "interests": pa.array(interests).take(user),
        "device": pa.array(DEVICES).take(device),
        "hour": hour,
        "ad_id": pa.array([f"a{index}" for index in range(_ADS)]).take(ad),
        "topic": pa.array(TOPICS).take(topic),
        "slot": pa.array(SLOTS).take(slot),
        "price": pa.array(price, mask=rng.random(rows) < 0.03),
    }
    return pa.table(columns), truth
