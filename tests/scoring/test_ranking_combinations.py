import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickrate import Scorer
from clickrate.encoding.combination_search import CombinationSearch
from shop import Shop, as_rows
from support import agree

# Within the item, within the context, across them, down a chain of tables, and with a column of the request.
CHOSEN = [("ad_id", "topic"), ("segment", "device"), ("user_id", "ad_id"), ("land", "segment", "device")]
VALUES = {
    "ad_id": ["a1", "a0", "a13", "a6", "nowhere", None],
    "user_id": ["u1", "u2", "nobody", None],
    "maker": [100, 103, None],
    "topic": ["t1", "new", None],
    "land": ["l2", None],
    "segment": ["s0", None],
    "device": ["phone", "desk", None],
}


@pytest.fixture(scope="module")
def scorer(shop, tmp_path_factory):
    slots = Scorer(shop.models).schema.slots
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CombinationSearch, "best", lambda *_: [tuple(map(slots.index, each)) for each in CHOSEN])
        combined = Shop.trained(tmp_path_factory.mktemp("combined"), position="position", batch_size=512)
    return Scorer(combined.models)


@given(st.data())
def test_ranking_by_ids_looks_up_the_combinations_of_the_rows_written_out(scorer, data):
    def names():
        return sorted(data.draw(st.sets(st.sampled_from(sorted(VALUES)), max_size=2)))

    candidates = {
        name: data.draw(st.lists(st.sampled_from(VALUES[name]), min_size=4, max_size=4)) * 150
        for name in ("ad_id", *names())
    }
    context = {name: data.draw(st.sampled_from(VALUES[name])) for name in ("user_id", "device", *names())}

    ranked = scorer.rank(candidates, context)

    assert scorer.encoder.combinations.names(scorer.schema) == [" x ".join(each) for each in CHOSEN]
    assert agree(ranked.ctr[np.argsort(ranked.index)], scorer.predict(as_rows(candidates), context))
