"""Fields that use one embedding table."""

import numpy as np
import pytest

from clickrate import PNNClassifier
from clickrate.errors import OptionError
from support import SMALL

RNG = np.random.default_rng(0)
ADS = RNG.integers(20, size=2000)
LOG = {
    "click": RNG.random(2000) < np.where(ADS == 3, 0.8, 0.2),
    "last_ad": [f"a{ad}" for ad in RNG.integers(30, size=2000)],
    "ad_id": [f"a{ad}" for ad in ADS],
    "recent": [[f"a{ad}" for ad in ads] for ads in RNG.integers(40, size=(2000, 3))],
}
SHARED = {name: {"table": "ad_id"} for name in ("last_ad", "recent")}


def encoder(**options):
    model = PNNClassifier(**SMALL | options).fit(LOG)._model
    return lambda ad: model.encoder.encode(model.read([{"last_ad": ad, "ad_id": ad, "recent": [ad]}]))


@pytest.mark.parametrize("options", [{}, {"hashed": "ad_id", "hash_buckets": 1000}], ids=["exact", "hashed"])
def test_a_value_has_one_row_in_every_field_that_uses_its_table(options):
    encode = encoder(fields=SHARED, **options)

    for ad in ("a3", "a25", "a35"):  # the last two never stand in ad_id
        encoded = encode(ad)
        assert encoded.ids[0, 0] == encoded.ids[0, 1] == encoded.members[0] != encode("never").members[0]


def test_borrowing_a_table_leaves_the_owners_click_rates_alone():
    shared, apart = encoder(fields=SHARED)("a3"), encoder()("a3")

    assert apart.ids[0, 0] != apart.ids[0, 1]
    assert shared.values[0, :, 1].tolist() == apart.values[0, :, 1].tolist() and shared.values[0, 1, 1] > 1


@pytest.mark.parametrize("tables", [{"recent": "ad"}, {"recent": "recent"}, {"recent": "last_ad", "last_ad": "ad_id"}])
def test_a_table_must_have_an_owner(tables):
    with pytest.raises(OptionError, match="cannot share the embeddings"):
        encoder(fields={name: {"table": owner} for name, owner in tables.items()})
