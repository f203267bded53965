import numpy as np
import pytest
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from clickrate import metrics
from clickrate.kernels.sigmoid import sigmoid
from clickrate.training.calibration import calibrate


def sample(rows, seed=0, centre=-1.0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(centre, 1, rows)
    return logits, (rng.random(rows) < sigmoid(logits)).astype(np.uint8), rng


@pytest.mark.parametrize("weighted", [False, True])
def test_figures_match_scikit_learn(weighted):
    logits, labels, rng = sample(3000)
    logits, weights = logits.round(1), rng.uniform(0, 3, 3000) if weighted else None  # rounding makes ties
    ctr, rate = sigmoid(logits), np.average(labels, weights=weights)

    figures = metrics.measure(logits, labels, weights)

    assert figures.auc == pytest.approx(reference.roc_auc_score(labels, ctr, sample_weight=weights))
    assert figures.log_loss == pytest.approx(reference.log_loss(labels, ctr, sample_weight=weights))
    assert figures.normalized_entropy == pytest.approx(
        1 - reference.d2_log_loss_score(labels, ctr, sample_weight=weights)
    )
    assert figures.calibration == pytest.approx(np.average(ctr, weights=weights) / rate)


def test_calibration_error_matches_scikit_learns_curve():
    logits, labels, _ = sample(3000)
    observed, predicted = calibration_curve(labels, sigmoid(2 * logits), n_bins=10, strategy="quantile")

    assert metrics.measure(2 * logits, labels).calibration_error == pytest.approx(abs(observed - predicted).mean())


def test_group_auc_is_the_row_weighted_mean_over_groups_with_both_classes():
    logits, labels, rng = sample(600)
    logits, groups = logits.round(1), rng.integers(150, size=600)
    mixed = [rows for rows in (groups == group for group in range(150)) if len(set(labels[rows])) == 2]

    expected = np.average(
        [reference.roc_auc_score(labels[rows], logits[rows]) for rows in mixed], weights=list(map(sum, mixed))
    )

    assert metrics.group_auc(logits, labels, groups) == pytest.approx(expected)


def test_a_single_class_has_no_auc_and_no_nan():
    figures = metrics.measure(np.array([-1.0, -2.0]), np.zeros(2, np.uint8))

    assert (figures.auc, figures.normalized_entropy, figures.calibration) == (None, None, None)


@pytest.mark.parametrize("difference", [metrics.log_loss_difference, metrics.auc_difference])
def test_paired_intervals_cover_the_truth_95_times_in_100(difference):
    covered = 0
    for seed in range(300):
        logits, labels, rng = sample(400, seed)
        interval = difference(logits + rng.normal(0, 0.5, 400), logits + rng.normal(0, 0.5, 400), labels)
        covered += interval.low <= 0 <= interval.high

    assert 0.91 <= covered / 300 <= 0.98


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("difference", "figure", "better"),
    [(metrics.auc_difference, reference.roc_auc_score, 1), (metrics.log_loss_difference, reference.log_loss, -1)],
)
def test_a_difference_is_the_models_figure_less_the_baselines(difference, figure, better, weighted):
    logits, labels, rng = sample(3000)
    noisy, weights = (logits + rng.normal(0, 1, 3000)).round(1), rng.uniform(0, 3, 3000) if weighted else None
    ours, theirs = (figure(labels, sigmoid(each), sample_weight=weights) for each in (logits, noisy))

    found, reverse = difference(logits, noisy, labels, weights), difference(noisy, logits, labels, weights)

    assert found.difference == pytest.approx(ours - theirs)
    assert np.sign([found.low, found.high]).tolist() == [better, better]
    assert (reverse.low, reverse.high) == pytest.approx((-found.high, -found.low))


def test_many_clicks_undo_a_miscalibration():
    logits, labels, _ = sample(200_000)

    assert calibrate(1.25 * logits + 0.5, labels, np.ones(len(labels))) == pytest.approx((0.8, -0.4), abs=0.02)


def test_few_clicks_change_little():
    logits, labels, _ = sample(500, centre=-5.5)
    labels[:] = 0
    labels[:8] = 1  # over twice as many as predicted, and unrelated to the score

    slope, shift = calibrate(logits, labels, np.ones(500))

    assert slope > 0.85 and sigmoid(slope * logits + shift).mean() / sigmoid(logits).mean() < 1.15
