"""How often `clickrate results` names a winner: between equal versions, and with a lift planted in the canary.

Usage: python benchmarks/canary.py [TESTS]
"""

import sys
from collections import Counter

import numpy as np

from clickrate.served.trials import judged

RATE, SLOTS = 0.05, 5


def simulated_trial(seed, clicks_an_arm, lift, keyed=True):
    """Users differ in how often they come and how readily they click, so the rows of one are not independent."""
    rng, requests = np.random.default_rng(seed), round(2 * clicks_an_arm / RATE / SLOTS)
    users = requests // 4
    visits, keenness = rng.lognormal(0, 1, users), rng.gamma(4, 1 / 4, users)
    user = rng.choice(users, requests, p=visits / visits.sum()).repeat(SLOTS)
    in_canary = (rng.random(users) < 0.5)[user]
    clicked = rng.random(len(user)) < RATE * keenness[user] * (1 + lift * in_canary)
    groups = user if keyed else np.arange(len(user))
    return judged("a", "b", in_canary, np.full(len(user), 0.5), groups, clicked, np.zeros(len(user)))


def winners(tests, **settings):
    return Counter(simulated_trial(seed, **settings).winner for seed in range(tests))


if __name__ == "__main__":
    tests = int(sys.argv[1]) if sys.argv[1:] else 200
    for name, settings in {
        "equal, 5,000 clicks an arm": {"clicks_an_arm": 5000, "lift": 0},
        "equal, 200 clicks an arm": {"clicks_an_arm": 200, "lift": 0},
        "equal, 5,000 clicks an arm, rows taken as independent": {"clicks_an_arm": 5000, "lift": 0, "keyed": False},
        "10% lift, 5,000 clicks an arm": {"clicks_an_arm": 5000, "lift": 0.1},
    }.items():
        found = winners(tests, **settings)
        print(f"{name}: of {tests} tests the canary wins {found['canary']}, and the live version {found['live']}")
