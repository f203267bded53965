"""Turns of the one learning step, without the process around it."""

import shutil

import numpy as np
import pytest

from clickrate import Scorer
from clickrate.logs.log import Log
from clickrate.metrics import log_loss
from clickrate.publishing.gate.verdict import BROKEN_LOG
from clickrate.publishing.learner import Learner
from clickrate.training.data.split import TooFewRowsError
from clickrate.versions.store import Store
from days import LEARNS, day, saved
from support import ROOT, agree, clone_version, log_of_every_kind, train

DAY = 86_400


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learner")
    return train(folder / "models", saved(folder / "1.csv", day(1, 30_000)), **LEARNS).folder.parent


@pytest.fixture
def store(first, tmp_path):
    return Store(shutil.copytree(first, tmp_path / "models"))


@pytest.fixture
def learner(store):
    return Learner(store.path, {"threads": 1})


def turn(learner, rows, seconds=300, **named):
    learner.live()
    return learner.turn(Log.of(rows, learner.options()), seconds, {"until": 7}, **named)


def totals(published):
    return np.load(published.folder / "counts.npz")["totals"][0]


def test_a_turn_scores_its_rows_first_and_goes_live_with_its_cursor(learner, store):
    rows, old = day(2, 4000, new_ads=0.8), Scorer(store.path)
    ctr = old.predict(rows)

    done = turn(learner, rows)

    new, later = Scorer(store.path), day(2, 9000, new_ads=0.8)
    assert new.version == done.published.version == learner.live().version
    assert new.manifest.training.cursor == {"until": 7}
    assert new.manifest.training.options == old.manifest.training.options
    assert (done.before.rows, done.before.clicks) == (4000, rows.click.sum())
    assert done.before.log_loss == pytest.approx(log_loss(np.log(ctr / (1 - ctr)), rows.click.to_numpy()), rel=1e-4)
    losses = [log_loss(np.log(p / (1 - p)), later.click.to_numpy()) for p in (new.predict(later), old.predict(later))]
    assert losses[0] < losses[1] - 0.003


def test_values_that_a_turn_does_not_hold_keep_their_embeddings(learner, store):
    rows, old = day(2, 2000), Scorer(store.path)

    turn(learner, rows[rows.ad_id >= 10])

    def embeddings(scorer):
        ids = scorer.encoder.encode(scorer.read([{"ad_id": ad} for ad in range(20)])).ids
        return np.load(scorer.folder / "embeddings.npy")[ids[:, scorer.schema.slots.index("ad_id")]]

    assert (embeddings(old) == embeddings(Scorer(store.path))).all(1).tolist() == [True] * 10 + [False] * 10


def test_counts_decay_by_time_and_the_ledger_does_not_grow(learner, store):
    size = (store.live_folder() / "ledger.npz").stat().st_size

    at_once, later = (turn(learner, day(number, 1000), seconds).published for number, seconds in ((2, 0), (3, 2 * DAY)))

    assert totals(at_once) == pytest.approx(31_000)
    assert totals(later) == pytest.approx(0.81 * 31_000 + 1000)
    assert (later.folder / "ledger.npz").stat().st_size <= size


def test_too_few_rows_write_nothing(learner, store):
    for rows in (day(2, 100), day(2, 1000).assign(click=0)):
        with pytest.raises(TooFewRowsError):
            turn(learner, rows)
    assert len(store.names()) == 1


def test_a_version_that_went_live_meanwhile_is_not_replaced(learner, store):
    learner.live()
    store.promote(clone_version(store.path, "other").name)

    published = learner.turn(Log.of(day(2, 1000), learner.options()), 1, {}).published

    assert not published.live and "other went live" in published.reason
    store.rollback()
    assert "rollback holds" in learner.obstacle()


def test_a_doubted_turn_that_is_promoted_has_the_new_level(learner, store):
    doubted = turn(learner, day(2, 6000, level=0.4), doubt="few clicks").published
    assert doubted.reason == f"{BROKEN_LOG}: few clicks" and not doubted.live

    store.promote(doubted.version)

    following = turn(learner, day(3, 6000, level=0.4))
    assert following.published.live and following.before.calibration == pytest.approx(1, abs=0.25)


def test_served_rows_may_lack_the_time(learner):
    assert turn(learner, day(2, 3000).assign(when=None)).published.live


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_version_of_a_released_format_takes_turns(name, tmp_path):
    models = shutil.copytree(ROOT / "tests/fixtures" / name / "models", tmp_path / "models")
    learner = Learner(models, {"threads": 1})
    columns = ["click", *learner.live().fields.names]

    published = turn(learner, log_of_every_kind(3000, 2).select(columns)).published

    assert "neither learned from" in published.reason
    samples = learner.live().samples
    assert agree(*(Scorer(published.folder, backend).predict(samples) for backend in ("onnx", "torchscript")))


def gone(rows, share):
    return np.random.default_rng(0).random(len(rows)) < share


CREEPING = {
    "click rate": lambda step: day(1 + step, 6000, level=0.86**step),
    "site is missing": lambda step: (rows := day(1 + step, 3000)).assign(site=rows.site.mask(gone(rows, step * 0.1))),
    "age has changed scale": lambda step: (rows := day(1 + step, 3000)).assign(age=rows.age * 1.4**step),
}


@pytest.mark.parametrize("fault", CREEPING)
def test_small_steps_stop_where_one_large_step_would_until_one_is_promoted(learner, store, fault):
    anchor = store.state().live

    step, published = next(
        (step, published)
        for step in range(1, 6)
        if not (published := turn(learner, CREEPING[fault](step)).published).live
    )

    assert step > 2 and BROKEN_LOG in published.reason and fault in published.reason and anchor in published.reason
    store.promote(published.version)
    assert turn(learner, CREEPING[fault](step + 1)).published.live


def test_showing_better_ads_is_no_drift(learner, store):
    for number in range(2, 6):
        rows = day(number, 12_000)
        ctr = Scorer(store.path).predict(rows)
        best = rows[ctr > np.quantile(ctr, 1 - 0.5 / number)]

        published = turn(learner, best).published

        assert published.live, published.reason
    assert best.click.mean() > 2 * day(1).click.mean()
