"""A made-up ad log whose click probabilities are known, with interactions planted in it."""

import numpy as np
import pyarrow as pa

from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid

CONTEXT = ("user_id", "interests", "device", "hour")
TOPICS = np.array(["sport", "travel", "food", "music", "cars", "games", "fashion", "finance"])
DEVICES = np.array(["phone", "tablet", "desktop"])
SLOTS = np.array(["top", "feed", "side"])
_USERS, _ADS, TASTES = 1000, 200, 3

_world = np.random.default_rng(2016)
_LIKED = np.argsort(_world.random((_USERS, len(TOPICS))))[:, :2]
_USER_TASTE, _AD_TASTE = _world.normal(0, 0.7, (_USERS, TASTES)), _world.normal(0, 0.7, (_ADS, TASTES))
_AD_TOPIC, _AD_APPEAL = _world.integers(len(TOPICS), size=_ADS), _world.normal(0, 0.4, _ADS)
_AD_PRICE = _world.lognormal(2.5, 1, _ADS)
USERS = pa.table(
    {"user_id": [f"u{n}" for n in range(_USERS)], "interests": ["|".join(pair) for pair in TOPICS[_LIKED]]}
)
ADS = pa.table({"ad_id": [f"a{n}" for n in range(_ADS)], "topic": TOPICS[_AD_TOPIC], "price": _AD_PRICE.round(2)})


def click_chance(
    user: Array, device: Array, hour: Array, slot: Array, topic: Array, price: Array, appeal: Array, taste: Array
) -> Array:
    """Of each row. Users, devices, slots and topics go by their numbers. No column shows an ad's appeal or taste."""
    logit = -2.6 + appeal - 0.25 * np.log(price) + np.array([0.5, 0.0, -0.4])[slot]
    logit += 1.3 * (_LIKED[user] == topic[:, None]).any(1) + (_USER_TASTE[user] * taste).sum(1)
    logit += 0.8 * ((DEVICES[device] == "phone") & (SLOTS[slot] == "feed")) + 1.0 * (
        (TOPICS[topic] == "food") & (hour >= 17)
    )
    return sigmoid(logit)


def ad_log(rows: int, seed: int = 0) -> tuple[pa.Table, Array]:
    """(the log, each row's true click probability). Every seed draws from the same users and ads."""
    rng = np.random.default_rng(seed)
    user, ad = ((count * rng.random(rows) ** 2).astype(int) for count in (_USERS, _ADS))
    device, slot, hour = rng.integers(3, size=rows), rng.integers(3, size=rows), rng.integers(24, size=rows)
    topic, price = _AD_TOPIC[ad], np.round(_AD_PRICE[ad] * rng.uniform(0.8, 1.2, rows), 2)
    truth = click_chance(user, device, hour, slot, topic, price, _AD_APPEAL[ad], _AD_TASTE[ad])
    columns = {
        "click": (rng.random(rows) < truth).astype(np.int8),
        "user_id": USERS["user_id"].take(user),
        "interests": USERS["interests"].take(user),
        "device": pa.array(DEVICES).take(device),
        "hour": hour,
        "ad_id": ADS["ad_id"].take(ad),
        "topic": pa.array(TOPICS).take(topic),
        "slot": pa.array(SLOTS).take(slot),
        "price": pa.array(price, mask=rng.random(rows) < 0.03),
    }
    return pa.table(columns), truth
