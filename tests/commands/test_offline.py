"""Scorer, score, evaluate and explain."""

import csv
import json
import multiprocessing
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from clickrate import Scorer
from clickrate.errors import RequestError
from support import agree, clone_version, logit, mixed_log, write

TABLE = mixed_log(2000, seed=1)
ROWS = TABLE.to_pylist()


@pytest.fixture(scope="module")
def scorer(models):
    return Scorer(models)


def test_dicts_and_every_kind_of_table_score_alike(scorer):
    expected = scorer.predict(ROWS)

    for table in (
        TABLE,
        TABLE.to_pandas(),
        pl.from_arrow(TABLE),
        TABLE.to_pydict(),
        TABLE.to_pandas().to_dict("records"),
    ):
        assert agree(scorer.predict(table), expected)


def test_a_table_takes_a_context(scorer):
    context, items = {"user_id": "u1", "interests": ["food", "cars"]}, TABLE.drop_columns(["user_id", "interests"])

    assert agree(scorer.predict(items, context), scorer.predict([row | context for row in ROWS]))


def test_a_score_depends_on_its_own_row_alone(scorer):
    rows = ROWS[:300]

    assert agree(scorer.predict([{"price": 1e30}, *rows])[1:], [scorer.predict([row])[0] for row in rows])


def test_numpy_values_and_no_rows_are_fine_and_a_typo_is_not(scorer):
    assert agree(
        scorer.predict([{"price": np.float32(1.1), "ad_id": np.str_("a3")}]),
        scorer.predict([{"price": 1.1, "ad_id": "a3"}]),
    )
    assert len(scorer.predict([])) == len(scorer.predict(TABLE.slice(0, 0))) == 0
    with pytest.raises(RequestError, match='did you mean "price"'):
        scorer.predict([{"prize": 1}])


def test_it_pickles_by_path_for_other_processes(scorer):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        parts = pool.map(scorer.predict, [ROWS[:50], ROWS[50:100]])

    assert agree(np.concatenate(parts), scorer.predict(ROWS[:100]))


def test_onnx_scoring_imports_nothing_from_the_train_extra(models):
    script = f"""
import sys, clickrate
clickrate.Scorer({str(models)!r}).predict([{{}}])
print(sorted(clickrate.errors.TRAIN_EXTRA & set(sys.modules)))"""

    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_score_writes_the_same_numbers_in_input_order_without_a_label(cli, models, scorer, tmp_path, name):
    log = write(tmp_path / "in.csv", TABLE.drop_columns("click"))

    assert cli("score", models, log, "--out", tmp_path / name, "--keep", "id").code == 0

    scored = (pd.read_csv if name.endswith("csv") else pd.read_parquet)(tmp_path / name)
    assert list(scored) == ["id", "ctr"] and scored["id"].tolist() == TABLE["id"].to_pylist()
    assert agree(scored["ctr"], scorer.predict(ROWS))


def test_kept_text_never_becomes_a_formula(cli, models, tmp_path):
    notes = ["=1+1", "@cmd", "-2+3", "-5", "007", "12345678901234567890"]
    log = write(tmp_path / "in.csv", TABLE.slice(0, 6).append_column("=note", pa.array(notes)))

    cli("score", models, log, "--out", tmp_path / "out.csv", "--keep", "=note")

    with (tmp_path / "out.csv").open() as file:
        assert [row[0] for row in csv.reader(file)] == ["'=note", "'=1+1", "'@cmd", "'-2+3", *notes[3:]]


def test_a_failed_score_leaves_the_old_output_and_no_other(cli, models, new_rows, tmp_path):
    out, broken = tmp_path / "out.csv", tmp_path / "broken.csv"
    out.write_text("old")
    broken.write_text(new_rows.read_text() + "short,row\n")
    lacking = write(tmp_path / "lacking.csv", TABLE.drop_columns("price"))

    assert "broken.csv line 2002" in cli("score", models, new_rows, broken, "--out", out).err
    assert 'has no column "price"' in cli("score", models, lacking, "--out", out).err
    assert "one of the inputs" in cli("score", models, broken, "--out", broken).err
    assert out.read_text() == "old" and len(list(tmp_path.iterdir())) == 3


def test_evaluate_matches_scikit_learn_overall_and_by_segment(cli, models, scorer, new_rows):
    frame = TABLE.to_pandas().assign(ctr=scorer.predict(TABLE))

    result = json.loads(cli("evaluate", models, new_rows, "--json", "--by", "device", "--group", "topic").out)

    for figures, rows in [
        (result, frame),
        *((result["segments"][name], rows) for name, rows in frame.groupby("device")),
    ]:
        by_topic = [
            (roc_auc_score(each.click, each.ctr), len(each))
            for _, each in rows.groupby("topic")
            if each.click.nunique() == 2
        ]
        assert figures["rows"] == len(rows)
        assert figures["auc"] == pytest.approx(roc_auc_score(rows.click, rows.ctr), abs=1e-4)
        assert figures["log_loss"] == pytest.approx(log_loss(rows.click, rows.ctr))
        assert figures["calibration"] == pytest.approx(rows.ctr.sum() / rows.click.sum())
        assert figures["group_auc"] == pytest.approx(
            np.average(np.array(by_topic)[:, 0], weights=np.array(by_topic)[:, 1]), abs=1e-4
        )


def test_evaluate_compares_two_versions_with_a_paired_interval(cli, own_models, new_rows):
    clone_version(own_models, "twin")

    result = json.loads(cli("evaluate", own_models, new_rows, "--against", "twin", "--json").out)

    assert result["against"]["version"] == "twin"
    assert result["log_loss_difference"] == result["auc_difference"] == {"difference": 0, "low": 0, "high": 0}
    assert "95% interval" in cli("evaluate", own_models, new_rows, "--against", "twin", "--by", "slot").out


def test_explain_shows_how_each_field_was_read_and_what_it_adds(cli, models, scorer, tmp_path):
    context = {"interests": "food|knitting", "when": "2026-03-02T10:00+01:00"}
    row = {"ad_id": "7.50", "price": " 2.5", "slot": "top"}
    (tmp_path / "request.json").write_text(json.dumps({"context": context, "impressions": [row]}))

    (explained,) = json.loads(cli("explain", models, tmp_path / "request.json", "--json").out)

    fields = {each["field"]: each for each in explained["fields"]}
    assert {name: (fields[name]["read_as"], fields[name]["state"]) for name in [*context, *row, "topic"]} == {
        "interests": (["food", "knitting"], "partly unseen"),
        "when": ("Mon 2026-03-02 09:00:00 UTC", "known"),
        "ad_id": ("7.50", "unseen"),
        "price": (2.5, "known"),
        "slot": ("top", "known"),
        "topic": (None, "missing"),
    }
    with_slot, without = logit(scorer.predict([row, row | {"slot": None}], context))
    assert fields["slot"]["logit"] == pytest.approx(with_slot - without, abs=1e-4)
    assert "partly unseen" in cli("explain", models, tmp_path / "request.json").out
