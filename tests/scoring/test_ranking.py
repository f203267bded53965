import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickrate import Scorer
from clickrate.errors import InvalidRequestError
from clickrate.kernels.matrices import Product
from clickrate.requests.candidates import ranking_body, read_candidates
from clickrate.requests.python_values import json_body
from clickrate.scoring.item_store import BLOCK_ROWS, ItemStore
from clickrate.scoring.ranking import best_first
from clickrate.tables.table import Table
from fuzzing import run_with_bounds_checks
from shop import ADS, Shop, as_rows, by_hand
from support import agree

VALUES = {
    "ad_id": ["a1", "a0", "a13", "a6", "a115", "A2", "nowhere", None],
    "user_id": ["u1", "u2", "nobody", None],
    "maker": [100, "103", 106, None],
    "topic": ["t1", "new", "", None],
    "price": [0.5, 30, None],
    "tags": [["p", "z"], "q|r", [], None],
    "look": [[0.5] * 9, None],
    "land": ["l2", None],
    "segment": ["s0", None],
    "device": ["phone", "watch", None],
    "discount": [0.1, 0.9, None],
    "position": [1, 3, 50, None],
}


@pytest.fixture(scope="module")
def scorer(shop):
    return Scorer(shop.models)


@pytest.fixture(scope="module")
def without_tables(shop):
    plain = Scorer(shop.models)
    plain.filler = None
    return plain


def scores(ranked):
    return ranked.ctr[np.argsort(ranked.index)]


@st.composite
def requests(draw):
    count, names = draw(st.integers(1, 9)), st.sets(st.sampled_from(sorted(VALUES)), max_size=3)
    sent = draw(names) | {draw(st.sampled_from(["ad_id"] * 4 + ["maker", "user_id", "device"]))}
    columns = {
        name: draw(st.lists(st.sampled_from(VALUES[name]), min_size=count, max_size=count)) for name in sorted(sent)
    }
    return columns, {name: draw(st.sampled_from(VALUES[name])) for name in sorted(draw(names) | {"user_id"})}


@given(st.lists(requests(), min_size=5, max_size=5))
def test_ranking_scores_and_counts_as_the_same_rows_written_out(scorer, without_tables, some):
    for candidates, context in some:
        rows = as_rows(candidates)
        read = read_candidates(
            ranking_body(json_body(candidates=candidates, context=context), scorer.reader), scorer.reader
        )
        ctr, _ = scorer.score_candidates(read, scorer.filler, tally := scorer.new_tally())
        scorer.logits(scorer.filler.fill(scorer.reader.read(rows, context), expected := scorer.new_tally()), expected)

        assert agree(ctr, scorer.predict(rows, context))
        assert tally == pytest.approx(expected, abs=1e-3)
        if "A2" not in [context.get("ad_id"), *candidates.get("ad_id", ())]:
            assert agree(ctr, without_tables.predict(by_hand(rows, context)))


@pytest.mark.parametrize("more", [{}, {"price": [1, None]}, {"discount": [0.5, 0.1]}, {"maker": [100, None]}])
def test_a_column_beside_the_ids_keeps_the_stored_items_in_use(scorer, more):
    body = json_body(candidates={"ad_id": ["a1", "a2"], **more}, context={"user_id": "u1"})

    network = scorer.item_networks.network_for(read_candidates(ranking_body(body, scorer.reader), scorer.reader))

    assert scorer.schema.names[network.items.key_column] == "ad_id"


@pytest.mark.parametrize("options", [{}, {"item_cache_mib": 0}, {"item_cache_mib": 0.01}, {"backend": "torchscript"}])
def test_more_candidates_than_the_store_holds_are_scored_alike(shop, scorer, options):
    ids = [f"a{n}" for n in np.random.default_rng(0).integers(3000, size=5000)]
    candidates, other = {"ad_id": ids, "discount": np.linspace(0, 1, len(ids))}, Scorer(shop.models, **options)
    expected = scorer.predict(as_rows(candidates), {"user_id": "u3"})

    for each in (other, other, pickle.loads(pickle.dumps(other))):
        ranked = each.rank(candidates, {"user_id": "u3"})
        assert agree(scores(ranked), expected)
        assert ranked.unknown.tolist() == [row for row, ad in enumerate(ids) if int(ad[1:]) >= ADS]


def test_the_best_are_those_of_the_highest_ctr_times_bid(scorer):
    candidates, bids = {"ad_id": [f"a{n}" for n in range(100)]}, np.random.default_rng(0).lognormal(size=100)
    ctr = scorer.predict(as_rows(candidates), {"user_id": "u1"})

    ranked = scorer.rank(candidates, {"user_id": "u1"}, bids, top_k=5)

    assert ranked.index.tolist() == np.argsort(-ctr * bids)[:5].tolist()
    assert agree(ranked.ctr, ctr[ranked.index])


@given(st.lists(st.sampled_from([0.0, 0.1, 0.2, 0.3]), max_size=200), st.none() | st.integers(1, 300))
def test_ties_go_to_the_earlier_candidate(ctr, top_k):
    assert best_first(np.array(ctr), None, top_k).tolist() == sorted(range(len(ctr)), key=lambda n: -ctr[n])[:top_k]


@pytest.mark.parametrize("options", [{}, {"item_cache_mib": 0}])
def test_a_candidate_that_is_sent_many_times_keeps_its_order(shop, options):
    for count in (2, 7, 133, 700):
        assert Scorer(shop.models, **options).rank({"ad_id": ["a5"] * count}).index.tolist() == list(range(count))


@pytest.mark.parametrize(
    "table",
    [pd.DataFrame, pl.DataFrame, pa.table, lambda columns: {name: np.array(each) for name, each in columns.items()}],
)
def test_candidates_may_be_any_table(scorer, table):
    columns = {"ad_id": ["a1", "a2", "a3"], "price": [1.5, np.nan, 2]}
    expected = scorer.rank({"ad_id": ["a1", "a2", "a3"], "price": [1.5, None, 2]}, bids=[1, 2, 3])

    ranked = scorer.rank(table(columns), bids=pd.Series([1, 2, 3]), top_k=np.int64(3))

    assert (ranked.index.tolist(), ranked.ctr.tolist()) == (expected.index.tolist(), expected.ctr.tolist())


@pytest.mark.parametrize(
    ("options", "stores_items"),
    [
        ({"batch_norm": True, "hidden_units": (20, 9, 7), "embedding_dim": 17, "context": "user_id,segment"}, True),
        ({"activation": "tanh"}, False),
    ],
)
def test_other_networks_rank_as_they_predict(tmp_path, options, stores_items):
    scorer = Scorer(Shop.trained(tmp_path, ignore="ad_id", **options).models)
    candidates = {"ad_id": [f"a{n}" for n in range(40)], "price": [1, None] * 20}

    assert agree(
        scores(scorer.rank(candidates, {"user_id": "u1"})), scorer.predict(as_rows(candidates), {"user_id": "u1"})
    )
    assert bool(scorer.item_networks) == stores_items


def test_a_key_that_is_left_to_another_table_is_not_unknown(scorer):
    assert scorer.rank({"ad_id": ["a1", "a1", None], "maker": [None, 7, 100]}).unknown.tolist() == [1, 2]


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array])
def test_a_float32_keeps_its_shortest_spelling(column):
    assert json_body(x=column(np.array([0.1, np.nan], np.float32))) == b'{"x":[0.1,null]}'


def test_a_model_without_tables_ranks_too(models):
    scorer = Scorer(models)
    candidates, context = (
        {"ad_id": ["a3", "a4", 9] * 20, "price": list(range(60))},
        {"user_id": "u17", "interests": ["food"]},
    )

    ranked = scorer.rank(candidates, context)

    assert agree(scores(ranked), scorer.predict(as_rows(candidates), context))
    assert not len(ranked.unknown)
    with pytest.raises(InvalidRequestError, match=r"bids\[1\]"):
        scorer.rank({"ad_id": ["a3", "a4"]}, bids=[1, np.nan])


def test_the_store_keeps_recent_items_and_gives_no_row_away_within_a_call():
    store, rng, owners, misses = ItemStore(16, 0), np.random.default_rng(0), {}, []
    for keys in (rng.integers(limit, size=BLOCK_ROWS).astype(np.uint64) for limit in [5000] * 20 + [100] * 3):
        places, new = store.places(keys, np.full(len(keys), -1), Table(("id",)), 0)
        owners |= dict(zip(places[new].tolist(), keys[new].tolist(), strict=True))
        misses.append(len(new))
        assert [owners[place] for place in places.tolist()] == keys.tolist()
    assert misses[-1] <= 2


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 0, 16), (5, 3, 32), (6, 130, 48), (13, 7, 400)])
def test_the_kernel_multiplies_as_numpy_does(rows, depth, columns):
    rng = np.random.default_rng(0)
    inputs, weights, starts = (
        rng.random(shape, np.float32) for shape in ((rows, depth), (depth, columns), (rows, columns))
    )

    inputs, starts = inputs * (rng.random(inputs.shape) < 0.2), starts - 0.5

    assert Product(weights)(inputs, starts) == pytest.approx(starts + inputs @ weights, abs=1e-5)
    assert Product(weights, starts[0], 0.0)(inputs) == pytest.approx((starts[0] + inputs @ weights).clip(0), abs=1e-5)


def test_fuzzed_requests_cause_no_crash_and_no_read_out_of_bounds(shop):
    outcomes = run_with_bounds_checks(Path(__file__).with_name("fuzz_ranking.py"), shop.models, "3000")

    assert min(outcomes.values()) > 300
