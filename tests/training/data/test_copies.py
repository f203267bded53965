"""Rows that are present twice, or were learned before, inflate no figure."""

import numpy as np
import pandas as pd
import pytest

from clickrate import PNNClassifier, Scorer
from clickrate.errors import DataError
from clickrate.metrics import auc
from days import LEARNS, day, saved
from support import SMALL, train

LOG, TEST = day(1, 8000).drop(columns="when"), day(2, 20_000).drop(columns="when")


@pytest.fixture(scope="module")
def once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("once")
    return Scorer(train(folder / "models", saved(folder / "log.csv", LOG), **LEARNS).folder)


def test_a_file_beside_its_copy_in_another_form_gives_the_model_of_one(once, tmp_path, caplog):
    copy = LOG.sample(frac=1, random_state=0)[LOG.columns[::-1]].astype({"price": "float32"})
    files = saved(tmp_path / "a.csv", LOG), saved(tmp_path / "a.csv.gz", LOG), saved(tmp_path / "b.parquet", copy)

    thrice = Scorer(train(tmp_path / "models", *files, **LEARNS).folder)

    assert "b.parquet is left out: it holds the same rows as" in caplog.text
    ours, theirs = thrice.manifest.training, once.manifest.training
    assert (ours.rows, ours.validation.rows) == (theirs.rows, theirs.validation.rows)
    assert ours.validation.log_loss == pytest.approx(theirs.validation.log_loss, rel=0.01)


@pytest.mark.parametrize(
    "log",
    [
        pd.concat([LOG, LOG]).sample(frac=1, random_state=0),
        LOG.loc[LOG.index.repeat(10)],
        pd.concat([LOG, LOG[4000:]]),
        pd.concat([LOG, *[LOG[LOG.click == 1]] * 2]),
    ],
    ids=["twice, shuffled", "ten times", "overlapping exports", "clicks oversampled"],
)
def test_copies_within_a_log_stay_on_one_side_of_the_split(log):
    model = PNNClassifier(**SMALL | LEARNS | {"epochs": 10, "min_count": 1, "holdout": 0.3}).fit(log)

    on_new_rows = auc(model.decision_function(TEST), TEST.click.to_numpy())
    assert on_new_rows > 0.68 and model.validation_.auc < on_new_rows + 0.04


def test_validation_rows_that_training_has_too_are_not_measured():
    model = PNNClassifier(**SMALL).fit(LOG[:6000], valid=LOG[5000:])

    assert model.validation_.rows == 2000
    with pytest.raises(DataError, match="holds the same rows as"):
        PNNClassifier(**SMALL).fit(LOG, valid=LOG)


def test_twins_by_nature_are_split_like_any_rows():
    rng = np.random.default_rng(0)
    ads = rng.integers(1500, size=6000)
    log = pd.DataFrame({"ad_id": ads, "click": rng.random(6000) < rng.beta(1, 2, 1500)[ads]})

    assert PNNClassifier(**SMALL | LEARNS).fit(log).validation_.auc > 0.62


def test_continuing_refuses_learned_rows_in_any_form_and_leaves_out_those_of_an_overlap(once, tmp_path, caplog):
    def continued(*files):
        return train(tmp_path / "models", *files, continue_from=once.folder, **LEARNS)

    with pytest.raises(DataError, match=r"has already learned from .*same\.parquet"):
        continued(saved(tmp_path / "same.parquet", LOG[::-1]))
    with pytest.raises(DataError, match="has already learned from 100% of these rows"):
        continued(saved(tmp_path / "part.csv", LOG[1000:3000]))
    published = continued(saved(tmp_path / "window.csv", pd.concat([LOG, TEST[:3000], TEST[:2000]])))

    record = Scorer(published.folder).manifest.training
    assert "8,000 rows are left out" in caplog.text and record.rows + record.validation.rows == 5000
