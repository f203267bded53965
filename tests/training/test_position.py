import json

import numpy as np
import pandas as pd
import pytest

from clickrate import PNNClassifier, Scorer
from clickrate.errors import DataError
from clickrate.versions.manifest import read_manifest
from support import SMALL, train

SEEN = np.array([1, 0.6, 0.4, 0.25])
ADS = 40
CTR = np.random.default_rng(0).permutation(np.linspace(0.1, 0.5, ADS))
BIDS = np.random.default_rng(1).normal(size=ADS)
EACH_AD = [{"ad": f"a{ad}"} for ad in range(ADS)]


def slates(seed=0, count=4000, shuffled=0.25, liked=CTR * 8, seen=SEEN):
    """The system that writes the log puts the ads that it has `liked` higher."""
    rng = np.random.default_rng(seed)
    ads, users = rng.integers(ADS, size=(count, len(seen))), rng.integers(500, size=count)
    marked = rng.random(count) < shuffled
    opinion = np.where(marked[:, None], 0, liked[ads]) + rng.normal(0, 0.3, ads.shape)
    ads = np.take_along_axis(ads, np.argsort(-opinion), 1)
    return pd.DataFrame({
        "ad": [f"a{ad}" for ad in ads.ravel()],
        "user": [f"u{user}" for user in users.repeat(len(seen))],
        "position": np.tile(np.arange(1, len(seen) + 1), count),
        "shuffled": marked.repeat(len(seen)).astype(int),
        "click": (rng.random(ads.shape) < CTR[ads] * seen).ravel().astype(int),
    })  # fmt: skip


def fitted(log, **options):
    return PNNClassifier(**SMALL | {"epochs": 4} | options).fit(log)


def ctr_of_each_ad(model):
    table = pd.DataFrame(EACH_AD * 10).assign(user=[f"u{n}" for n in range(10 * ADS)], position=None)
    return model.predict_proba(table)[:, 1].reshape(10, ADS).mean(0)


def written(folder, log, name="log.csv"):
    log.to_csv(folder / name, index=False)
    return folder / name


def thinned(log):
    return log[(log.click == 1) | (np.random.default_rng(0).random(len(log)) < 0.4)]


def as_report(log):
    groups = log.assign(user=log.user.str[:2]).groupby(["ad", "user", "position", "shuffled"], as_index=False)
    return groups.agg(click=("click", "sum"), shown=("click", "size"))


@pytest.mark.parametrize(
    ("changed", "options"),
    [
        (lambda log: log, {}),
        (lambda log: log, {"keep_negatives": 0.4, "pretrain_epochs": 1}),
        (thinned, {"logged_negatives": 0.4}),
        (lambda log: thinned(log).assign(w=lambda kept: np.where(kept.click, 10, 25)), {"weight": "w"}),
        (as_report, {"impressions": "shown", "label": "click"}),
        (lambda log: log.assign(position=log.position.mask(np.arange(len(log)) % 3 == 0)), {}),
    ],
    ids=["plain", "down-sampled", "logged thinly", "weighted", "report", "slots missing"],
)
def test_factors_and_first_slot_scores_are_the_true_ones(changed, options):
    model = fitted(changed(slates(count=8000, shuffled=0.5)), **options)

    assert model.trained_.record.position.factors == pytest.approx(SEEN, abs=0.08)
    assert ctr_of_each_ad(model).mean() == pytest.approx(CTR.mean(), rel=0.12)
    assert model.validation_.calibration == pytest.approx(1, abs=0.12)


def test_an_ad_gains_nothing_from_having_been_put_on_top():
    log = slates(count=8000, liked=BIDS * 3, shuffled=0.1)

    with_factor, ignored = (fitted(log, **options) for options in ({}, {"ignore": ("position", "shuffled")}))

    def lean(model):
        design = np.column_stack([BIDS, np.log(CTR), np.ones(ADS)])
        return np.linalg.lstsq(design, np.log(ctr_of_each_ad(model)))[0][0]

    assert abs(lean(with_factor)) < 0.08 < 0.25 < lean(ignored)


def test_without_shuffled_rows_it_allows_for_the_ads_in_each_slot_and_says_so(capsys):
    log = slates(count=8000, shuffled=0).drop(columns="shuffled")
    raw = log.groupby("position").click.mean()

    factors = fitted(log, verbose=True, epochs=1).trained_.record.position.factors

    assert abs(factors[-1] - SEEN[-1]) < 0.7 * abs(raw[4] / raw[1] - SEEN[-1])
    assert "from all rows, as no shuffled row has a click" in capsys.readouterr().out


def test_a_few_shuffled_rows_do_not_throw_the_factors_about():
    factors = fitted(slates(shuffled=0.003), epochs=1).trained_.record.position.factors

    assert factors == sorted(factors, reverse=True)
    assert factors == pytest.approx(SEEN, abs=0.2)


def test_the_first_slot_need_not_be_the_best():
    model = fitted(slates(shuffled=1, seen=np.array([0.5, 1, 0.3])))

    assert model.trained_.record.position.factors == pytest.approx([0.5, 1, 0.3], abs=0.08)
    assert ctr_of_each_ad(model).mean() == pytest.approx(CTR.mean() / 2, rel=0.12)


@pytest.mark.parametrize("position", [np.nan, 3, np.arange(2000) * 1e3], ids=["none", "one", "thousands"])
def test_any_number_of_slots_trains(position):
    model = fitted(slates(count=500).assign(position=position), position="position", epochs=1)

    assert len(model.trained_.record.position.factors) <= 128
    assert np.isfinite(model.validation_.log_loss)


def test_a_mark_that_is_no_flag_is_refused():
    with pytest.raises(DataError, match='whether the slot was shuffled, got "maybe"'):
        fitted(slates(count=100).assign(shuffled="maybe"), shuffled="shuffled")


def test_continuing_keeps_the_evidence_and_reports_both_ways(tmp_path):
    models = tmp_path / "models"
    first = train(models, written(tmp_path, slates()), epochs=4)
    later = slates(1, shuffled=0).drop(columns="shuffled")

    second = train(models, written(tmp_path, later, "later.csv"), continue_from=models)

    before, now = (read_manifest(each.folder).training for each in (first, second))
    assert second.live
    assert "without position" in second.reason
    assert now.position.shuffled_clicks == pytest.approx(0.9 * before.position.shuffled_clicks)
    assert now.position.factors == pytest.approx(before.position.factors, abs=0.02)
    assert now.validation_without_position.auc < now.validation.auc
    assert "Without position" in (second.folder / "report.html").read_text()
    ctr = Scorer(models).predict([{"position": slot} for slot in (None, 1, 2, 3, 4)], {"ad": "a1"})
    assert ctr / ctr[0] == pytest.approx([1, *now.position.factors], rel=1e-4)
    assert json.loads((second.folder / "manifest.json").read_text())["training"]["position"]["numbers"] == [1, 2, 3, 4]


@pytest.mark.parametrize("before", [{"categorical": ("position",)}, {"ignore": ("position", "shuffled")}], ids=str)
def test_naming_the_position_is_compared_with_a_live_version_that_had_none(tmp_path, before):
    models, log = tmp_path / "models", written(tmp_path, slates(liked=BIDS * 3))
    train(models, log, epochs=4, **before)

    poor = train(models, log, fresh=True, epochs=1, learning_rate=1e-6)
    good = train(models, log, fresh=True, epochs=4)

    assert not poor.live
    assert "without position" in poor.reason
    assert good.live, good.reason
    assert Scorer(models).schema.position_column is not None
