"""What a trained model does. These go through the estimator, which exports nothing."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from clickrate import PNNClassifier
from clickrate.encoding.lookup import FIRST_ROW, MISSING_ROW, UNSEEN_ROW
from clickrate.errors import DataError, TrainingError
from clickrate.metrics import auc, log_loss
from clickrate.synthetic import ad_log
from support import SMALL, mixed_log

LOG = ad_log(20_000)[0]  # from a few thousand rows the model learns only the base rate


def fitted(table=LOG, fit=None, **options):
    return PNNClassifier(**SMALL | options).fit(table, **fit or {})


def ctr(model, table=LOG):
    return model.predict_proba(table)[:, 1]


@pytest.fixture(scope="module")
def usual():
    return fitted()


def test_the_model_of_these_tests_learns(usual):
    test = ad_log(20_000, seed=1)[0]

    scores = ctr(usual, test)

    assert auc(scores, test["click"].to_numpy()) > 0.62 and scores.std() > 0.02


def test_the_same_seed_gives_the_same_model_and_another_seed_does_not():
    first, again, other = (ctr(fitted(seed=seed, dropout=0.2)) for seed in (1, 1, 2))

    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize(
    "option",
    [
        *({"optimizer": name} for name in ("rmsprop", "sgd", "adagrad")),
        *({"activation": name} for name in ("tanh", "sigmoid")),
        {"dropout": (0.3, 0.1)},
        {"embedding_dropout": 0.3},
        {"batch_norm": True},
        {"residual": True},
        {"pretrain_epochs": 1},
        {"weight_decay": 0.01},
        {"embedding_l2": 0},
        {"learning_rate": 0.01},
        {"batch_size": 100},
        {"min_count": 50},
        {"refit": False},
        {"calibrate": False},
    ],
    ids=str,
)
def test_each_option_changes_the_model(usual, option):
    scores = ctr(fitted(**option))

    assert abs(scores - ctr(usual)).max() > 1e-4
    assert scores.mean() == pytest.approx(LOG["click"].to_numpy().mean(), rel=0.25)


def test_inner_products_beat_none_on_planted_interactions():
    log, test = ad_log(60_000)[0], ad_log(30_000, seed=1)[0]
    options = {"embedding_dim": 10, "hidden_units": (64, 32), "epochs": 6}

    inner, none = (
        log_loss(fitted(log, product=product, **options).decision_function(test), test["click"].to_numpy())
        for product in ("inner", "none")
    )

    assert inner < none - 0.003


@pytest.mark.parametrize("sampling", [{}, {"keep_negatives": 0.2}, {"logged_negatives": 0.25}], ids=str)
def test_mean_ctr_is_true_also_after_down_sampling(sampling):
    log, (test, truth) = ad_log(200_000)[0], ad_log(50_000, seed=1)
    logged = (log["click"].to_numpy() == 1) | (
        np.random.default_rng(9).random(len(log)) < sampling.get("logged_negatives", 1)
    )

    assert ctr(fitted(log.filter(logged), **sampling), test).mean() == pytest.approx(truth.mean(), rel=0.03)


def test_sample_weights_count_as_repeated_rows():
    labels = LOG["click"].to_numpy()
    weights = np.where(labels, 4.0, 1.0)

    assert ctr(fitted(fit={"sample_weight": weights}, epochs=4)).mean() == pytest.approx(
        np.average(labels, weights=weights), rel=0.15
    )


def test_it_stops_early_and_keeps_the_best_weights():
    valid = ad_log(2000, seed=1)[0]
    model = fitted(fit={"valid": valid}, epochs=40, embedding_l2=0, min_count=1, learning_rate=0.02, calibrate=False)
    losses = [point.valid_loss for point in model.trained_.record.curve]

    assert len(losses) == np.argmin(losses) + 1 + model.patience
    assert log_loss(model.decision_function(valid), valid["click"].to_numpy()) == pytest.approx(min(losses), abs=1e-5)


def test_encoders_are_fitted_on_training_rows_alone():
    valid = LOG.slice(0, 500).set_column(LOG.column_names.index("ad_id"), "ad_id", pa.array(["only-in-valid"] * 500))

    assert fitted(fit={"valid": valid}).trained_.record.unseen_rates["ad_id"] == 1


def test_the_latest_rows_are_held_out_then_learned_from():
    log = mixed_log(4000)
    ads, clicks = log["ad_id"].to_pylist(), log["click"].to_numpy().copy()
    ads[-200:], clicks[-200:] = ["newest"] * 200, 1
    log = (
        log.drop_columns(["ad_id", "click"])
        .append_column("ad_id", pa.array(ads))
        .append_column("click", pa.array(clicks))
    )
    shuffled, newest = log.take(np.random.default_rng(0).permutation(4000)), log.slice(3800)

    measured, refitted = (
        fitted(shuffled, refit=refit, calibrate=False, epochs=10, early_stopping=False) for refit in (False, None)
    )

    assert refitted.trained_.record.unseen_rates["ad_id"] >= 0.5
    assert refitted.validation_ == measured.validation_
    assert ctr(refitted, newest).mean() > 1.5 * ctr(measured, newest).mean()


def test_of_two_timestamps_the_impressions_own_decides_what_is_held_out():
    log, rng = mixed_log(1000), np.random.default_rng(0)
    log = log.append_column("campaign_end", pa.array(np.datetime64("2026-06-01") + rng.integers(200, size=1000)))

    assert fitted(log.take(rng.permutation(1000))).trained_.record.held_out == "the latest by when"


def test_missing_and_unseen_rows_are_taught_though_the_log_has_no_such_value():
    learned = fitted(LOG.select(["click", "device", "slot"])).trained_.state

    rows = learned.encoder.slots[:, FIRST_ROW, None] + [MISSING_ROW, UNSEEN_ROW]

    assert (learned.weights.moments[rows] > 0).all()  # only a gradient raises one


def test_an_integer_column_works_as_an_id():
    rng = np.random.default_rng(0)
    codes = rng.integers(100, size=8000)
    table = pa.table({"click": rng.random(8000) < np.where(rng.random(100) < 0.5, 0.1, 0.6)[codes], "code": codes})

    model = fitted(table)

    assert model.schema_.fields[0].kind == "numeric" and model.validation_.auc > 0.72


def test_a_diverging_run_stops_with_a_message():
    with pytest.raises(TrainingError, match=r"diverged.*--learning-rate"):
        fitted(learning_rate=1e4, optimizer="sgd")


def test_a_single_class_is_refused():
    with pytest.raises(DataError, match="single class"):
        fitted(LOG.filter(pc.field("click") == 0))


def test_a_full_disk_is_a_clear_error(monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: open("/dev/full", "wb", buffering=0))  # noqa: PTH123, SIM115

    with pytest.raises(TrainingError, match=r"No space left on device.*--scratch"):
        fitted()
