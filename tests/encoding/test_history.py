import numpy as np
import pytest

from clickrate import PNNClassifier
from clickrate.metrics import auc
from support import SMALL


def log(rows, seed):
    """A row is clicked more often if its ad has the topic of those in its history. No field names the user."""
    rng = np.random.default_rng(seed)
    ads, topics = rng.integers(40, size=rows), rng.integers(4, size=rows)
    recent = topics[:, None] + 4 * rng.integers(10, size=(rows, 6))
    return {
        "click": rng.random(rows) < np.where(ads % 4 == topics, 0.6, 0.1),
        "ad_id": [f"a{ad}" for ad in ads],
        "device": rng.choice(["phone", "desk"], rows),
        "recent": [[f"a{ad}" for ad in row[: 1 + index % 6]] for index, row in enumerate(recent)],
    }


@pytest.fixture(scope="module")
def model():
    return PNNClassifier(
        **SMALL | {"epochs": 8, "hidden_units": (256,), "embedding_dim": 10}, history="recent:ad_id"
    ).fit(log(12_000, 0))


def test_a_history_is_compared_with_the_candidate(model):
    test = log(2000, 1)

    assert auc(model.decision_function(test), test["click"]) > 0.74  # the true probabilities reach 0.77


def test_a_history_is_its_members_mean_whatever_its_length(model):
    rows = [{"ad_id": "a1", "device": "desk", "recent": ["a5", "a2"] * times} for times in (1, 50)]

    short, long = model.decision_function(rows)

    assert short == pytest.approx(long, abs=1e-4)
