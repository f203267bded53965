"""Training into a MODELS that has a live version, and continuing from one."""

import re

import numpy as np
import pyarrow as pa
import pytest

from clickrate import Scorer
from clickrate.errors import DataError, OptionError
from clickrate.training.data.learned_rows import LearnedRows
from clickrate.versions.store import Store
from support import agree, clone_version, listing, mixed_log, train, write

HOPELESS = {"learning_rate": 1e-9, "epochs": 1}


def test_it_inherits_the_schema_and_options_and_goes_live_if_no_worse(cli, own_models, tmp_path):
    old = Scorer(own_models)
    reordered = mixed_log(12_000, seed=2)
    log = write(tmp_path / "next.csv", reordered.select(reordered.column_names[::-1]))

    outcome = cli("train", log, "--out", own_models, "--seed", 5, "--threads", 1)

    new = Scorer(own_models)
    assert outcome.code == 0 and "rows that neither learned from" in outcome.out
    assert new.version != old.version and new.schema.fields == old.schema.fields
    assert new.manifest.training.options == old.manifest.training.options | {"seed": 5}


def test_a_worse_version_is_published_but_not_promoted(cli, own_models, tmp_path):
    live = Store(own_models).state().live
    log = write(tmp_path / "next.csv", mixed_log(12_000, seed=2))

    outcome = cli(
        "train", log, "--out", own_models, "--learning-rate", 1e-9, "--epochs", 1, "--holdout", 0.5, "--threads", 1
    )

    assert outcome.code == 3 and "it is worse" in outcome.err
    assert Store(own_models).state().live == live and len(Store(own_models).names()) == 2


def test_the_live_version_is_not_judged_on_rows_that_it_learned_from(tmp_path):
    rng = np.random.default_rng(0)
    noise = pa.table(
        {"click": rng.integers(2, size=6000), **{name: rng.integers(1500, size=6000) for name in ("a_id", "b_id")}}
    )
    train(tmp_path / "models", write(tmp_path / "old.csv", noise.slice(0, 4000)))
    memorised = Scorer(tmp_path / "models").manifest

    # Two thirds of the new window are old rows, whose labels the live version's click rates have memorised.
    published = train(tmp_path / "models", write(tmp_path / "new.csv", noise), holdout=0.3)

    judged = int(re.search(r"on (\S+) rows that neither", published.reason)[1].replace(",", ""))
    assert published.reason.startswith("it does not beat the base rate")  # but it is not worse
    assert memorised.training.refitted
    assert 900 < judged < 1100  # of 1,800: about 600 new rows, and the 400 that the live version was measured on


def test_a_log_whose_rows_repeat_is_still_judged(tmp_path):
    def log(seed):
        rng = np.random.default_rng(seed)
        ads = rng.integers(6, size=3000)
        return write(tmp_path / f"{seed}.csv", pa.table({"click": rng.random(3000) < 0.1 + 0.12 * ads, "ad_id": ads}))

    train(tmp_path / "models", log(0))

    assert "it is worse" in train(tmp_path / "models", log(1), **HOPELESS).reason


def test_changed_fields_or_a_hold_keep_it_from_going_live(own_models, new_rows):
    assert train(own_models, new_rows, ignore="price").reason == "the fields changed: price is gone"
    store = Store(own_models)
    store.promote(clone_version(own_models, "second").name)
    store.rollback()

    published = train(own_models, new_rows)

    assert not published.live and "rollback holds" in published.reason


def test_a_constant_that_comes_to_life_is_a_change_and_scoring_remembers_the_decimal_mark(cli, tmp_path):
    def log(name, countries):
        lines = (
            f"{row % 2};{countries[row % 3 % len(countries)]};{1 + row % 5}.{100 + row % 7}\n" for row in range(300)
        )
        (tmp_path / name).write_text("click;country;views\n" + "".join(lines))
        return tmp_path / name

    train(tmp_path / "models", log("us.csv", ["US"]), decimal=",")
    cli("score", tmp_path / "models", tmp_path / "us.csv", "--out", tmp_path / "out.csv")

    assert agree(
        np.loadtxt(tmp_path / "out.csv", skiprows=1)[:1], Scorer(tmp_path / "models").predict([{"views": 1100}])
    )
    assert train(tmp_path / "models", log("both.csv", ["US", "DE"])).reason == "the fields changed: country is new"


def test_the_spelling_that_a_log_showed_settles_only_what_later_files_leave_open(cli, tmp_path):
    def scores(*lines):
        (tmp_path / "next.csv").write_text("\n".join(["price;day", *lines, ""]))
        assert cli("score", models, tmp_path / "next.csv", "--out", tmp_path / "out.csv").code == 0
        return np.loadtxt(tmp_path / "out.csv", skiprows=1, ndmin=1)

    lines = (f"{row % 2};{1 + row % 49},{row % 7};{1 + row % 27:02}/01/2024 10:00\n" for row in range(600))
    (tmp_path / "log.csv").write_text("click;price;day\n" + "".join(lines))
    train(models := tmp_path / "models", tmp_path / "log.csv")
    expected = Scorer(models).predict([{"price": 1.25, "day": "2024-02-03T10:00"}])

    assert agree(scores("1,250;03/02/2024 10:00"), expected)
    assert agree(scores("1.250;02/03/2024 10:00", "2.5;02/28/2024 10:00")[:1], expected)
    assert not agree(Scorer(models).predict([{"price": 1250, "day": "2024-03-02T10:00"}]), expected)


def test_a_first_version_that_does_not_beat_the_base_rate_goes_live_with_a_warning(tmp_path, caplog):
    table = mixed_log(2000)
    mislabelled = mixed_log(2000, seed=1).set_column(1, "click", table["click"])
    logs = write(tmp_path / "train.csv", table), write(tmp_path / "valid.csv", mislabelled)

    assert train(tmp_path / "models", logs[0], valid=logs[1:], calibrate=False, early_stopping=False, epochs=10).live
    assert "does not beat the base rate" in caplog.text


def test_continuing_keeps_known_embeddings_adds_new_values_and_expires_stale_ones(models, tmp_path):
    table = mixed_log(2000, seed=1)
    topics = ["fresh" if topic == "food" else topic for topic in table["topic"].to_pylist()]
    log = write(tmp_path / "next.csv", table.set_column(table.column_names.index("topic"), "topic", pa.array(topics)))
    old = Scorer(models)

    train(tmp_path / "kept", log, continue_from=models, **HOPELESS)
    train(tmp_path / "expired", log, continue_from=models, decay=1e-6, **HOPELESS)

    def embedding(scorer, topic):
        row = scorer.encoder.encode(scorer.read([{"topic": topic}])).ids[0, scorer.schema.slots.index("topic")]
        return row, np.load(scorer.folder / "embeddings.npy")[row]

    kept, expired = Scorer(tmp_path / "kept"), Scorer(tmp_path / "expired")
    assert embedding(kept, "food")[1] == pytest.approx(embedding(old, "food")[1], abs=1e-5)
    assert embedding(old, "fresh")[0] == embedding(old, "never")[0] != embedding(kept, "fresh")[0]
    assert embedding(expired, "food")[0] == embedding(expired, "never")[0]
    assert np.array_equal(kept.encoder.edges, old.encoder.edges, equal_nan=True)
    assert np.array_equal(kept.encoder.scaling, old.encoder.scaling)
    assert np.load(kept.folder / "counts.npz")["totals"][0] == pytest.approx(0.9 * 6000 + 2000)


def test_continuing_keeps_each_values_row_number_and_reuses_the_rows_of_forgotten_ones(tmp_path):
    def day(number, ads):
        clicks = np.random.default_rng(number).random(10 * len(ads)) < 0.3
        log = pa.table({"click": clicks, "ad_id": [f"a{ad}" for ad in ads] * 10, "day": [number + 0.5] * len(clicks)})
        parent = tmp_path / str(number - 1) if number else None
        options = {"decay": 0.01, "expire_below": 0.05, "numeric": "day", "min_count": 1}
        folder = train(tmp_path / str(number), write(tmp_path / f"{number}.csv", log), continue_from=parent, **options)
        Store(folder.folder.parent).promote(folder.version)
        scorer = Scorer(folder.folder)
        rows = scorer.encoder.encode(scorer.read([{"ad_id": f"a{ad}"} for ad in range(150)])).ids[:, 0]
        return rows, len(np.load(scorer.folder / "embeddings.npy"))

    (first, _), (second, size), (third, last_size) = day(0, range(60)), day(1, range(30, 90)), day(2, range(60, 120))

    assert (second[:60] == first[:60]).all() and (third[30:90] == second[30:90]).all()
    assert sorted(third[90:120]) == sorted(first[:30]) and last_size == size
    assert set(third[:30]) == {third[149]}  # unseen


def test_down_sampling_is_corrected_once_when_continuing(tmp_path):
    logs = [write(tmp_path / f"{seed}.csv", mixed_log(20_000, seed)) for seed in range(2)]
    train(tmp_path / "models", logs[0], keep_negatives=0.25, calibrate=False)

    train(tmp_path / "next", logs[1], continue_from=tmp_path / "models")

    test = mixed_log(20_000, 2)
    assert Scorer(tmp_path / "next").predict(test).mean() == pytest.approx(test["click"].to_numpy().mean(), rel=0.12)


def test_continuing_refuses_a_learned_file_and_another_shape(own_models, log_file, new_rows):
    before = listing(own_models)

    with pytest.raises(DataError, match="has already learned from"):
        train(own_models, new_rows, log_file, continue_from=own_models)
    with pytest.raises(OptionError, match="--embedding-dim is 4"):
        train(own_models, new_rows, continue_from=own_models, embedding_dim=8)
    assert listing(own_models) == before


def test_a_sampled_ledger_vouches_for_unsampled_rows_only_when_it_sees_no_overlap(monkeypatch):
    monkeypatch.setattr("clickrate.training.data.learned_rows._MAX_HASHES", 100)
    old, new = np.random.default_rng(0).integers(2**64, size=(2, 1000), dtype=np.uint64)
    learned_rows = LearnedRows().adding([old], 1000)

    overlapping = learned_rows.surely_unseen(np.concatenate([old, new]))

    assert learned_rows.surely_unseen(new).all()
    assert not overlapping[:1000].any() and 50 < overlapping[1000:].sum() < 150


def test_an_empty_context_clears_the_inherited_one(cli, own_models, new_rows):
    assert Scorer(own_models).schema.context_fields == 4

    cli("train", new_rows, "--out", own_models, "--context", "", "--epochs", 1)

    assert Scorer(own_models / Store(own_models).names()[-1]).schema.context_fields == 0
