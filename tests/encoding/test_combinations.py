import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from clickrate import PNNClassifier, Scorer
from clickrate.commands.explain import explain
from clickrate.encoding import combination_search, fitting
from clickrate.encoding.counting import ValueCounts
from clickrate.kernels.sigmoid import sigmoid
from clickrate.metrics import auc
from support import SMALL, agree, logit, train, write

SIZES = {"user": 40, "site": 300, "ad": 30, "device": 3, "city": 12}


def log(rows, seed=0, planted=("user", "ad"), rare=0.0):
    """Every field has an effect of its own, and so has each value of the `planted` combination."""
    world, rng = np.random.default_rng(1), np.random.default_rng([seed, 2])
    ids = {name: (size * rng.random(rows) ** 1.5).astype(int) for name, size in SIZES.items()}
    ids["brand"] = np.where(rng.random(rows) < 0.8, ids["ad"] // 3, rng.integers(10, size=rows))
    price = rng.lognormal(size=rows)
    logits = sum(world.normal(0, 0.4, 300)[each] for each in ids.values()) - 0.3 * np.log(price) - 1 - rare
    if planted:
        logits += world.normal(0, 1.5, [SIZES[name] for name in planted])[tuple(ids[name] for name in planted)]
    columns = {name: np.char.add(name, each.astype(str)) for name, each in ids.items()}
    return pa.table({"click": (rng.random(rows) < sigmoid(logits)).astype(int), **columns, "price": price})


def fitted(table, **options):
    return PNNClassifier(**SMALL | {"epochs": 1} | options).fit(table)


def found(model):
    return model.trained_.state.encoder.combinations.names(model.schema_)


@pytest.mark.parametrize("planted", [("user", "ad"), ("site", "device"), ("ad", "device", "city")])
def test_a_planted_combination_is_found(planted):
    assert " x ".join(planted) in found(fitted(log(12_000, planted=planted)))


@pytest.mark.parametrize(("rows", "seed", "rare"), [(300, 0, 0), (5000, 1, 0), (5000, 2, 3), (60_000, 3, 0)])
def test_a_log_whose_effects_add_up_gets_none(rows, seed, rare):
    assert found(fitted(log(rows, seed, planted=(), rare=rare))) == []


def test_combinations_rank_better_and_can_be_turned_off():
    test = log(4000, seed=1)
    with_them, without = (fitted(log(12_000), epochs=4, combinations=most) for most in (16, 0))

    better, worse = (auc(each.decision_function(test), test["click"].to_numpy()) for each in (with_them, without))

    assert found(without) == []
    assert better > worse + 0.03


def test_a_reports_combination_is_found():
    rows = log(60_000).append_column("day", pa.array(np.arange(60_000) % 5))
    report = rows.group_by(["user", "ad", "day"]).aggregate([("click", "sum"), ("click", "count")])

    assert found(fitted(report, label="click_sum", impressions="click_count"))[0] == "user x ad"


def test_what_only_a_visits_own_clicks_tell_is_not_chosen_for_later_rows():
    rng, visit = np.random.default_rng(0), np.arange(6000) // 10
    columns = {name: np.char.add(name, rng.integers(200, size=600).astype(str))[visit] for name in ("user", "page")}
    columns["click"] = (rng.random(6000) < rng.choice([0.05, 0.6], 600)[visit]).astype(int)
    columns["price"] = rng.random(6000)

    assert found(fitted(pa.table(columns)))[0] == "user x page"
    assert found(fitted(pa.table(columns | {"time": 1_700_000_000 + 500 * np.arange(6000)}))) == []


def test_a_log_that_is_cut_for_each_user_counts_as_cut_in_time():
    rng, row = np.random.default_rng(0), np.arange(8000)
    columns = {
        "user": np.char.add("u", (row // 100).astype(str)),
        "page": np.char.add("p", (row // 10 % 10).astype(str)),
    }
    clicks = rng.random(8000) < rng.choice([0.05, 0.6], 800)[row // 10]
    table = pa.table(columns | {"time": 1_700_000_000 + row, "click": clicks.astype(int)})

    at_random, by_user = (
        PNNClassifier(**SMALL | {"epochs": 1}).fit(table.filter(~held), valid=table.filter(held))
        for held in (rng.random(8000) < 0.2, row % 100 >= 80)
    )

    assert found(at_random)[0] == "user x page"
    assert found(by_user) == []


def test_a_combination_with_too_many_values_is_passed_over(monkeypatch):
    monkeypatch.setattr(combination_search, "MOST_VALUES", 500)

    assert "user x ad" not in found(fitted(log(12_000)))


def test_combinations_share_one_limit_on_their_values(monkeypatch):
    monkeypatch.setattr(fitting, "MOST_VALUES", 100)
    state = fitted(log(12_000)).trained_.state

    assert (state.counts.tables >= len(state.encoder.slots)).sum() == 100


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("combined")
    train(folder / "models", write(folder / "log.csv", log(12_000)), context="user,site", int8=True, epochs=4)
    return folder / "models"


def test_a_combination_has_the_counts_of_its_rows_however_they_are_spelled(published):
    scorer, frame = Scorer(published), log(12_000).to_pandas()
    clicks = frame.click[(frame.user == "user0") & (frame.ad == "ad0")]
    rows = [{"user": "user0", "ad": "ad0"}, {"user": "USER0", "ad": "ad0"}, {"user": "user0", "ad": "new"}, {}]

    exact, shouted, unseen, missing = scorer.encoder.combined(scorer.read(rows))[:, :2].tolist()

    assert exact[0] == pytest.approx(0.2 * np.log(1 + len(clicks)), abs=1e-3)
    assert exact[1] == pytest.approx(logit(clicks.mean()) - logit(frame.click.mean()), abs=0.2)
    assert shouted == exact
    assert unseen == missing == [0, 0]


def test_every_served_path_takes_the_combinations(published):
    scorer, context = Scorer(published), {"user": "user1", "site": "site1"}
    rows = log(150, seed=1).drop_columns(list(context)).to_pylist()
    alone = [scorer.predict([row | context])[0] for row in rows]
    encoded = scorer.encoder.encode(scorer.read(rows, context))

    assert agree(sigmoid(replace(scorer.network, always_fold=True).logits(encoded)), alone)
    assert agree(Scorer(published, "torchscript").predict(rows, context), alone)
    assert abs(logit(Scorer(published, precision="int8").predict(rows, context)) - logit(alone)).max() < 0.15
    assert abs(scorer.network.logits(encoded._replace(combined=0 * encoded.combined)) - logit(alone)).max() > 1


def test_the_report_names_them_and_explain_credits_their_fields(published):
    scorer, rows = Scorer(published), log(50, seed=1).to_pylist()
    explanations = explain(scorer, json.dumps({"impressions": rows}).encode())
    moved = {name: sum(abs(e.logit) for each in explanations for e in each.fields if e.field == name) for name in SIZES}

    assert "<td>user x ad</td>" in (scorer.folder / "report.html").read_text()
    assert set(sorted(moved, key=moved.get)[-2:]) == {"user", "ad"}


def test_continuing_keeps_the_combinations_and_adds_to_their_counts(published, tmp_path):
    train(tmp_path / "next", write(tmp_path / "new.csv", log(3000, seed=5)), continue_from=published, decay=0.5)
    before, after = Scorer(published), Scorer(tmp_path / "next")
    counts = ValueCounts.load(after.folder)

    assert after.encoder.combinations.names(after.schema) == before.encoder.combinations.names(before.schema)
    assert counts.counts[counts.tables == len(after.encoder.slots), 0].sum() == pytest.approx(counts.totals[0])
    assert counts.totals[0] > 8000
