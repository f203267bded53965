"""Broken days stay out, and ordinary ones go live. Most of these judge a model in memory, as exporting is slow."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from clickrate import PNNClassifier, Scorer
from clickrate.logs.log import Log
from clickrate.options import training_options
from clickrate.publishing.gate.verdict import judge
from clickrate.publishing.writing import in_memory
from clickrate.training.machine import training_machine
from clickrate.training.run import Run
from clickrate.training.stages import Stages
from clickrate.versions.manifest import read_manifest
from clickrate.versions.store import Store
from days import LEARNS, day, saved
from support import SMALL, train

TODAY = day(2)
DRAWS, LATE = np.random.default_rng(0).random(len(TODAY)), np.arange(len(TODAY)) / len(TODAY)


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    return train(folder / "models", saved(folder / "1.csv", day(1)), **LEARNS).folder


def verdict(frame, live=None, valid=None, **given):
    options = training_options(SMALL | LEARNS | given)
    with training_machine(options) as machine:
        inherited = read_manifest(live).fields if live else None
        trained = Run(Log.of(frame, options), options, inherited).train(
            None if valid is None else Log.of(valid, options), machine
        )
        trained.record.inputs = [None]  # as if from a file, whose columns have the user's own names
        return judge(trained, in_memory(trained), live)


BROKEN = {
    "clicks lost": ({"click": TODAY.click * (DRAWS < 0.5)}, "the log's rows have a click rate of"),
    "clicks late": ({"click": TODAY.click * (LATE < 0.9)}, "the last 10% of the rows (2026-03-03 21:"),
    "clicks trickling": ({"click": TODAY.click * ((LATE < 0.8) | (DRAWS < 0.3))}, "the last 20% of the rows"),
    "clicks stalled at noon": ({"click": TODAY.click * (abs(LATE - 0.5) > 0.05)}, "10% of the rows (2026-03-03 10:"),
    "clicks inflated": ({"click": TODAY.click | (DRAWS < 0.1)}, "inflated"),
    "clicks inverted": ({"click": 1 - TODAY.click}, "inverted"),
    "clicks misaligned": ({"click": np.roll(TODAY.click, 1)}, "joined to the wrong rows"),
    "clicks misaligned late": ({"click": np.where(LATE < 0.75, TODAY.click, np.roll(TODAY.click, 1))}, "wrong rows"),
    "a list gone": ({"tags": ""}, "tags is missing in 100% of the rows, and was in 0%"),
    "half gone": ({"site": TODAY.site.where(DRAWS < 0.5)}, "site is missing in 5"),
    "gone late": ({"price": TODAY.price.where(LATE < 0.9)}, "in the last tenth of the rows, price is missing"),
    "defaulted word": ({"site": TODAY.site.where(DRAWS < 0.4, "NULL")}, 'site is missing or "NULL"'),
    "defaulted number": ({"price": 0}, 'price is missing or "0"'),
    "stuck": ({"site": "s3"}, "site holds one value"),
    "cents": ({"price": TODAY.price * 100}, "price has changed scale"),
    "thousands": ({"age": TODAY.age / 1000}, "age has changed scale"),
    "ids swapped": ({"site": TODAY.user_id, "user_id": TODAY.site}, "site holds the values that user_id held"),
    "id copied": ({"user_id": TODAY.site}, "user_id holds the values that site held"),
    "numbers swapped": ({"price": TODAY.age, "age": TODAY.price}, "price holds the values that age held"),
    "leak": ({"price": TODAY.price.where(TODAY.click == 0)}, "price has become a leak"),
    "noisy leak": ({"age": TODAY.age + 3 * TODAY.click}, "age has become a leak"),
    "part in cents": ({"price": TODAY.price * np.where(DRAWS < 0.4, 100, 1)}, "price has changed scale"),
    "logarithm": ({"price": np.log(TODAY.price)}, "price has changed scale"),
    "ids respelled": ({name: "x" + TODAY[name].astype(str) for name in ("user_id", "ad_id", "site")}, "spelled anew"),
    "member leak": ({"tags": TODAY.tags.where(TODAY.click == 0, TODAY.tags + "|seen")}, "tags has become a leak"),
    "unique id leak": (
        {"user_id": TODAY.user_id.where(TODAY.click == 0, TODAY.index.astype(str))},
        "user_id has become",
    ),
    "list leak": ({"tags": TODAY.tags.where(TODAY.click == 0, "seen|t1")}, "tags has become a leak"),
}


@pytest.mark.parametrize(("columns", "evidence"), BROKEN.values(), ids=BROKEN)
def test_a_broken_day_stays_out_with_the_evidence(live, columns, evidence):
    passed, reason, *_ = verdict(TODAY.assign(**columns), live, epochs=1)

    assert not passed and evidence in reason


@pytest.mark.parametrize(
    "frame",
    [
        day(3, level=1.2),
        day(4, level=0.8),
        day(5, new_ads=0.9),
        day(6, rows=7000),
        day(7).sort_values("click", kind="stable"),
        day(8).sample(frac=1, random_state=0),
        pd.concat([day(1), day(9)]),
    ],
    ids=["a fifth up", "a fifth down", "most ads new", "a quiet day", "sorted by label", "shuffled", "overlapping"],
)
def test_an_ordinary_day_goes_live(live, frame):
    passed, reason, *_ = verdict(frame, live)

    assert passed and "neither learned from" in reason


def test_a_version_of_the_first_release_is_defended_without_a_profile(live, tmp_path):
    old = shutil.copytree(live, tmp_path / live.name)
    manifest = read_manifest(old)
    manifest.training.profile = None
    manifest.write(old)

    assert verdict(TODAY, old).passed
    for fault in ("clicks late", "a list gone", "cents", "ids swapped", "leak"):
        assert BROKEN[fault][1] in verdict(TODAY.assign(**BROKEN[fault][0]), old, epochs=1).reason


def test_a_quiet_night_is_no_stall_and_does_not_lower_the_days_scores(tmp_path):
    first = train(tmp_path / "models", saved(tmp_path / "1.csv", day(1, 30_000, at_night=-1)), **LEARNS)
    tomorrow = day(2, 30_000, at_night=-1)

    assert first.live and verdict(tomorrow, first.folder).passed
    assert Scorer(first.folder).predict(tomorrow).mean() == pytest.approx(tomorrow.click.mean(), rel=0.1)


def test_another_label_or_weight_column_stays_out(live):
    assert verdict(TODAY.assign(sale=TODAY.click), live, label="sale", ignore="click", epochs=1).reason == (
        "the label changed: it was click, and is sale"
    )
    assert verdict(TODAY.assign(w=1), live, weight="w", epochs=1).reason == (
        "the weight column changed: it was absent, and is w"
    )


def test_a_label_that_came_without_a_name_is_no_change(live, tmp_path):
    models = shutil.copytree(live.parent, tmp_path / "models")

    assert PNNClassifier(**SMALL | LEARNS).fit(TODAY.drop(columns="click"), TODAY.click).save(models).live


def test_a_sliver_a_hopeless_model_and_one_that_cannot_be_compared_stay_out(live):
    assert "from only 2,000 rows" in verdict(day(2, 2000), live).reason
    assert "does not beat the base rate" in verdict(TODAY, live, learning_rate=1e-9, holdout=0.005, seed=1).reason
    assert "cannot be compared" in verdict(TODAY, live, holdout=0.002).reason


def test_weights_that_the_refit_has_damaged_stay_out(live, monkeypatch):
    refit = Stages.refit

    def damaging(run, weights, console):
        weights = refit(run, weights, console)
        return replace(weights, dense=weights.dense | {"output.weight": -weights.dense["output.weight"]})

    monkeypatch.setattr(Stages, "refit", damaging)

    assert "damaged it" in verdict(TODAY, live).reason and "damaged it" in verdict(TODAY).reason


def test_a_first_run_whose_latest_rows_have_no_clicks_stays_out_and_is_not_near_zero(cli, tmp_path):
    log = saved(tmp_path / "late.csv", TODAY.assign(click=TODAY.click * (LATE < 0.9)))

    outcome = cli("train", log, "--out", tmp_path / "my models", "--threads", 1, "--hidden-units", 16, "--epochs", 3)

    store = Store(tmp_path / "my models")
    (version,) = store.names()
    assert outcome.code == 3 and "had not been joined yet" in outcome.err and store.state().live is None
    assert f"clickrate promote '{store.path}' {version}" in outcome.err
    assert Scorer(store.path / version).predict(day(3)).mean() > 0.7 * day(3).click.mean()


@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize("dropped", [[], ["when"]], ids=["timed", "untimed"])
def test_a_first_file_that_is_sorted_by_its_label_goes_live(ascending, dropped):
    assert verdict(TODAY.drop(columns=dropped).sort_values("click", ascending=ascending), epochs=1).passed


def test_without_times_the_order_of_the_file_shows_late_clicks_unless_it_is_sorted_by_its_label(tmp_path):
    live = train(tmp_path / "models", saved(tmp_path / "1.csv", day(1).drop(columns="when")), **LEARNS).folder
    today = TODAY.drop(columns="when")

    assert "the last 10% of the rows have" in verdict(today.assign(click=today.click * (LATE < 0.9)), live).reason
    assert (
        "the last 30% of the rows"
        in verdict(today.assign(click=today.click * ((LATE < 0.75) | (DRAWS < 0.3))), live).reason
    )
    assert "click rate of 0%" in verdict(today.assign(click=today.click * (LATE > 0.2)), live).reason
    assert "not been joined" in verdict(today.assign(click=today.click * (LATE < 0.5))).reason
    assert verdict(today.sort_values("click", ascending=False), live).passed
    assert verdict(today.sort_values("site"), live).passed


def test_a_leak_that_shows_only_in_the_validation_rows_stays_out(live):
    leaking = TODAY.assign(site=TODAY.site.where((TODAY.click == 0) | (LATE < 0.85), "landing"))

    assert "a leak" in verdict(leaking, live).reason


@pytest.mark.parametrize("factor", [0.2, 4])
def test_a_broken_validation_file_does_not_set_the_level(live, factor):
    valid = day(2, 1200, level=factor).assign(user_id="someone")

    assert "the validation rows have a click rate" in verdict(TODAY, live, valid, epochs=1).reason
    assert "the validation rows have a click rate" in verdict(TODAY, None, valid, epochs=1).reason


def test_where_most_rows_are_clicked_inflation_shows_in_the_others(tmp_path):
    def mostly_clicked(number):
        return day(number, level=3).assign(click=lambda log: 1 - log.click)

    live = train(tmp_path / "models", saved(tmp_path / "1.csv", mostly_clicked(1)), **LEARNS).folder

    assert "inflated" in verdict(mostly_clicked(2).assign(click=lambda log: log.click | (DRAWS < 0.8)), live).reason
    assert verdict(mostly_clicked(2), live).passed


def test_columns_that_follow_the_calendar_are_no_fault(tmp_path):
    def dated(*numbers):
        log = pd.concat([day(number, 4000) for number in numbers], ignore_index=True)
        return log.assign(
            weekday=log.when.dt.day_of_week, date=log.when.dt.day, sent=log.when.dt.minute + 60 * log.when.dt.hour
        )

    live = train(tmp_path / "models", saved(tmp_path / "1.csv", dated(24, 25, 26, 27)), **LEARNS).folder

    for later in (dated(26, 27, 28, 29), dated(28, 29, 30), dated(31, 32)):
        assert "looks broken" not in verdict(later, live, epochs=1).reason


def test_a_fault_that_creeps_in_is_caught_and_its_repair_goes_live(live, tmp_path):
    models = shutil.copytree(live.parent, tmp_path / "models")
    for number, level in ((2, 0.75), (3, 0.56)):
        assert train(models, saved(tmp_path / "log.csv", day(number, level=level)), **LEARNS).live
    live = Store(models).live_folder()

    assert "step by step" in verdict(day(4, level=0.42), live, epochs=1).reason
    assert verdict(day(4), live).passed
