"""Reports of clicks out of impressions."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from clickrate import PNNClassifier, metrics
from clickrate.errors import DataError, OptionError
from clickrate.logs.log import Log
from clickrate.options import training_options
from clickrate.publishing.gate.verdict import judge
from clickrate.publishing.writing import in_memory
from clickrate.training.machine import training_machine
from clickrate.training.run import Run
from clickrate.training.trained_model import Parent
from clickrate.values.reports import Outcomes
from days import saved
from reports import expanded, report
from support import SMALL, train

LEARNS = SMALL | {"epochs": 3, "learning_rate": 0.005}
REPORT, TRUTH = report(0)
TOMORROW = report(1)[0]


def fit(frame, *y, **options):
    return PNNClassifier(**LEARNS | {"impressions": "shown"} | options).fit(frame, *y)


def excess_loss(ctr, frame, truth):
    losses = truth * np.log(truth / ctr) + (1 - truth) * np.log((1 - truth) / (1 - ctr))
    return np.average(losses, weights=frame["shown"])


@pytest.fixture(scope="module")
def model():
    return fit(REPORT)


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    return train(folder / "models", saved(folder / "1.csv", REPORT), impressions="shown", **LEARNS).folder


def retrained(frame, live, continuing=False, **given):
    """(verdict, model), with the schema inherited and nothing exported."""
    options, parent = training_options(LEARNS | given), Parent.load(live)
    with training_machine(options) as machine:
        run = Run(Log.of(frame, options), options, parent.manifest.fields, parent if continuing else None)
        trained = run.train(None, machine)
    return judge(trained, in_memory(trained), live), trained


def test_a_report_trains_about_as_well_as_its_log_and_is_calibrated(model):
    of_log = fit(expanded(REPORT), impressions=None, label="clicks")
    ours, theirs = (each.predict_proba(REPORT.drop(columns=["shown", "clicks"]))[:, 1] for each in (model, of_log))

    to_learn = excess_loss(REPORT["clicks"].sum() / REPORT["shown"].sum(), REPORT, TRUTH)
    assert excess_loss(ours, REPORT, TRUTH) < excess_loss(theirs, REPORT, TRUTH) + 0.05 * to_learn
    assert ours @ REPORT["shown"] == pytest.approx(REPORT["clicks"].sum(), rel=0.03)
    assert model.schema_.names == ["ad_id", "site", "slot"]


def test_trillions_of_impressions_are_counted_and_take_the_steps_of_a_few():
    frame, truth = report(0, size=1e10, spread=2)

    trained = fit(frame.drop(columns="clicks"), frame["clicks"])

    counts = trained.trained_.state.counts
    assert counts.totals.tolist() == [frame["shown"].sum(), frame["clicks"].sum()]
    assert counts.counts[counts.tables == 0].sum(0) == pytest.approx(counts.totals, rel=1e-4)
    assert excess_loss(trained.predict_proba(frame)[:, 1], frame, truth) < 0.002


def test_min_count_goes_by_impressions():
    rare = pd.DataFrame({"ad_id": ["big", "small"], "site": "s1", "slot": "top", "shown": [50, 2], "clicks": [3, 0]})

    trained = fit(pd.concat([REPORT, rare]), epochs=1, min_count=20)

    state, reader = trained.trained_.state, in_memory(trained.trained_)
    big, small, unseen = state.encoder.encode(reader.read([{"ad_id": ad} for ad in ("big", "small", "?")])).ids[:, 0]
    assert big != unseen == small


def test_validation_holds_whole_rows_and_its_figures_count_impressions(model):
    figures, evidence = model.validation_, model.trained_.evidence.scored

    shown, clicks = (np.bincount(evidence.report_rows, evidence.weights * each) for each in (1, evidence.labels))

    assert set(zip(shown, clicks, strict=True)) <= set(zip(REPORT["shown"], REPORT["clicks"], strict=True))
    assert (figures.rows, figures.impressions, figures.clicks) == (len(shown), shown.sum(), clicks.sum())
    assert figures.rows + model.trained_.record.rows == len(REPORT)


def test_rows_that_are_present_twice_do_not_inflate_the_figures():
    frame = REPORT.assign(
        clicks=np.random.default_rng(0).binomial(REPORT["shown"], np.random.default_rng(1).beta(1, 9, len(REPORT)))
    )
    frame["cell"] = frame["ad_id"] + frame["site"] + frame["slot"]

    assert fit(pd.concat([frame, frame]), epochs=1).validation_.auc < 0.6


def test_an_interval_covers_the_truth_though_the_impressions_of_a_row_share_their_luck():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        shown = rng.integers(1000, 9000, 80).astype(float)
        rows, labels, counts = Outcomes.of(np.floor(shown * rng.uniform(0.02, 0.18, 80)), shown)
        one, other = rng.normal(-2.2, 0.3, (2, 80))[:, rows]  # equally good
        loss, auc = (
            each(one, other, labels, counts, rows) for each in (metrics.log_loss_difference, metrics.auc_difference)
        )
        covered += np.array([loss.low < 0 < loss.high, auc.low < 0 < auc.high])

    assert 180 <= covered.min() <= covered.max() <= 198


def test_evaluate_gives_a_report_the_figures_of_its_log(cli, tmp_path, live):
    files = saved(tmp_path / "report.csv", TOMORROW), saved(tmp_path / "log.parquet", expanded(TOMORROW))

    ours, theirs = (
        json.loads(cli("evaluate", live, file, "--by", "slot", "--group", "site", "--against", live, "--json").out)
        for file in files
    )

    assert (ours["rows"], ours["impressions"]) == (len(TOMORROW), theirs["rows"])
    for key in ("clicks", "auc", "log_loss", "calibration", "group_auc"):
        assert ours[key] == pytest.approx(theirs[key], rel=1e-4)
        assert ours["segments"]["top"][key] == pytest.approx(theirs["segments"]["top"][key], rel=1e-4)
    assert "cannot be used with --weight" in cli("evaluate", live, files[0], "--weight", "shown").err


def test_score_is_the_log_loss_of_the_impressions(model):
    log = expanded(TOMORROW)

    assert model.score(TOMORROW) == pytest.approx(-log_loss(log["clicks"], model.predict_proba(log)))


@pytest.mark.parametrize(
    ("changes", "passed", "reason"),
    [
        ({}, True, "rows that neither learned from"),
        ({"clicks": TOMORROW["clicks"] // 3}, False, "as if clicks were missing"),
        ({"site": TOMORROW["site"].where(TOMORROW["shown"] < 40)}, False, "site is missing"),
        ({"ad_id": TOMORROW["ad_id"].to_numpy()[::-1]}, False, "wrong rows"),
    ],
)
def test_retraining_inherits_the_impressions_and_the_gate_counts_them(live, changes, passed, reason):
    verdict, trained = retrained(TOMORROW.assign(**changes), live)

    assert trained.schema.impressions == "shown"
    assert verdict.passed == passed and reason in verdict.reason, verdict


def test_from_takes_the_same_rows_with_new_counts_but_not_the_same_report(live):
    again = REPORT.assign(clicks=np.random.default_rng(5).binomial(REPORT["shown"], TRUTH))

    verdict, trained = retrained(again, live, continuing=True)

    assert verdict.passed, verdict
    assert trained.state.counts.totals[0] == pytest.approx(1.9 * REPORT["shown"].sum())
    with pytest.raises(DataError, match="has already learned from"):
        retrained(REPORT[::-1], live, continuing=True)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("clicks", 10**6, "row 7 .* 1,000,000 clicks are more than the"),
        ("clicks", -1, "expected a count of clicks, .* got -1"),
        ("clicks", 0.5, "expected a count of clicks, .* got 0.5"),
        ("shown", 99.5, "expected a count of impressions, .* got 99.5"),
        ("shown", np.nan, "expected a count of impressions, .* got nothing"),
    ],
)
def test_a_count_that_cannot_be_is_refused(column, value, message):
    with pytest.raises(DataError, match=message):
        fit(REPORT.assign(**{column: REPORT[column].mask(REPORT.index == 7, value)}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "w"}, "cannot be used with --weight"),
        ({"keep_negatives": 0.5}, "cannot be used with --keep-negatives"),
        ({"logged_negatives": 0.5}, "cannot be used with --logged-negatives"),
        ({"label": "shown"}, "both as the label and as the impressions"),
        ({"metric": lambda labels, ctr: 0}, "sample_weight"),
    ],
)
def test_options_that_would_miscount_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        fit(REPORT.assign(w=1), **options)


def test_inspect_shows_the_impressions_and_writes_them_into_the_config(cli, tmp_path):
    file, config = saved(tmp_path / "report.csv", REPORT), tmp_path / "config.toml"

    first = cli("inspect", file, "--impressions", "shown", "--write-config", config)

    assert ["shown", "impressions"] in [line.split() for line in first.out.splitlines()]
    assert cli("inspect", file, "--config", config).out == first.out


def test_a_version_is_not_worse_for_having_held_out_rows_that_the_live_one_knows(tmp_path):
    frame, truth = report(0, ads=40, size=1e4)
    truth = np.clip(truth * np.random.default_rng(0).lognormal(0, 0.3, len(truth)), 0, 0.9)  # each row has its quirk
    first, second = (
        frame.assign(clicks=np.random.default_rng(day).binomial(frame["shown"], truth)).sample(frac=1, random_state=day)
        for day in range(2)
    )
    live = train(tmp_path / "models", saved(tmp_path / "1.csv", first), impressions="shown", **LEARNS).folder

    good, stunted = retrained(second, live)[0], retrained(second, live, learning_rate=1e-6)[0]

    assert good.passed, good
    assert not stunted.passed and "it is worse" in stunted.reason


def test_a_row_of_totals_is_refused():
    totals = REPORT.select_dtypes("number").sum().to_frame().T

    with pytest.raises(DataError, match="last row holds the totals"):
        fit(pd.concat([REPORT, totals]))
