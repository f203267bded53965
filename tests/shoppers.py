"""Traffic for the shop's model, written to a served log by a clock of its own."""

import numpy as np

from clickrate import Scorer
from clickrate.served.writer import ServedWriter
from shop import ADS, USERS, by_hand

WINDOW = 60


def chance(user, ads):
    """In slots 1, 2 and 3, as in shop.impressions."""
    return (0.1 + 0.5 * (ads % 5 == user % 3) + 0.2 * (ads % 5 == 4)) / [1, 2, 3]


class Shoppers:
    def __init__(self, served, models, now=1.7e9):
        served.mkdir(exist_ok=True)
        self.served, self.models, self.now, self._rng, self._requests = served, models, now, np.random.default_rng(0), 0
        self._ads = by_hand([{"ad_id": f"a{ad}"} for ad in range(ADS)])

    def come(self, requests=400, clicks=1.0, shown=True, close=True):
        """One request a second, of three rows. `clicks` is the share that is reported. Gives the rows."""
        rng, scorer = self._rng, Scorer(self.models)
        users, slates = rng.integers(USERS, size=requests), rng.integers(ADS - 10, size=(requests, 3))
        rows = [
            self._ads[ad] | {"user_id": f"u{user}", "segment": f"s{user % 3}", "device": device, "discount": discount}
            for user, ads, device in zip(users, slates, rng.choice(["phone", "desk"], requests).tolist(), strict=True)
            for ad, discount in zip(ads, rng.random(3).round(2).tolist(), strict=True)
        ]
        ctr = np.reshape(scorer.predict(rows), (requests, 3))
        with ServedWriter(self.served) as writer:
            for at, (user, ads) in enumerate(zip(users, slates, strict=True)):
                self.now, self._requests = self.now + 1, self._requests + 1
                name, slate = f"r{self._requests}", rows[3 * at : 3 * at + 3]
                columns = {column: [row.get(column) for row in slate] for column in set().union(*slate)}
                writer.slate(self.now, name, scorer.version, dict(sorted(columns.items())), ctr[at] / [1, 2, 3])
                clicked = np.flatnonzero(rng.random(3) < clicks * chance(user, ads))
                if shown or len(clicked):
                    writer.feedback(self.now + 2, name, [0, 1, 2] if shown else [], clicked)
        self.now += (WINDOW + 3) * close
        return 3 * requests
