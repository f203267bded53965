"""Public click logs, as they were found."""

import csv
import gzip
import json
from collections import Counter

import pyarrow.csv
import pytest

from clickrate.errors import DataError
from support import REAL_DATA, Server, agree, kinds, needs_real_data, read, train

pytestmark = needs_real_data
FOUND = REAL_DATA / "as_found"
CRITEO = {"numeric": 13, "categorical": 26}
TAOBAO = {"timestamp": 1, "categorical": 6, "numeric": 9, "multi": 1}


@pytest.mark.parametrize(
    ("name", "label", "rows", "clicks", "field_kinds"),
    [
        ("avazu_random10k_floatids.csv.gz", "click", 9982, 1612, {"timestamp": 1, "numeric": 12, "categorical": 9}),
        ("criteo_dnn_ctr_index_train.csv.gz", "label", 10000, 2563, {"numeric": 39}),
        ("criteo_id_label_1599.csv", "Label", 1599, 334, CRITEO),
        ("criteo_noheader.tsv", "label", 1000, 205, CRITEO),
        ("criteo_small_test.libffm", "label", 200, 46, {"multi": 17}),
        ("criteo_small_train.libffm", "label", 200, 48, {"multi": 18}),
        ("criteo_spark_part.snappy.parquet", "label", 1648, 439, CRITEO),
        (
            "open_bandit_bts_all.csv.gz",
            "click",
            10000,
            42,
            {"timestamp": 1, "categorical": 5, "numeric": 58, "position": 1},
        ),
        ("taobao_fuxictr_test.csv", "clk", 100, 4, TAOBAO),
        ("taobao_fuxictr_train.csv", "clk", 100, 4, TAOBAO),
    ],
)
def test_each_file_is_read_with_no_flag(name, label, rows, clicks, field_kinds):
    schema, parsed = read(FOUND / name)

    assert (schema.label, len(parsed.labels), parsed.labels.sum()) == (label, rows, clicks)
    assert Counter(kinds(schema).values()) == field_kinds


def test_libsvm_is_refused_because_it_names_no_fields():
    with pytest.raises(DataError, match="does not say which field"):
        read(FOUND / "ipinyou_test.libsvm.gz")


@pytest.mark.parametrize(
    ("training", "scored", "rows"),
    [
        ("criteo_id_label_1599.csv", "criteo_id_unlabelled_400.csv", 400),
        ("criteo_small_train.libffm", "criteo_small_test.libffm", 200),
        ("taobao_fuxictr_train.csv", "taobao_fuxictr_test.csv", 100),
    ],
)
def test_pairs_work_as_train_then_score(cli, tmp_path, training, scored, rows):
    train(tmp_path / "models", FOUND / training)

    assert cli("score", tmp_path / "models", FOUND / scored, "--out", tmp_path / "out.csv").code == 0
    assert len(pyarrow.csv.read_csv(tmp_path / "out.csv")) == rows


def test_talkingdata_stops_at_its_leak(cli, tmp_path):
    assert (
        "--ignore attributed_time"
        in cli("train", REAL_DATA / "talkingdata/train.csv.gz", "--out", tmp_path / "models").err
    )


def test_criteo_trains_well_and_the_server_agrees_with_score(cli, tmp_path):
    data, models = REAL_DATA / "criteo", tmp_path / "models"
    assert (
        cli("train", data / "train.csv.gz", "--valid", data / "valid.csv.gz", "--out", models, "--threads", 1).code == 0
    )
    cli("score", models, data / "test.csv.gz", "--out", tmp_path / "out.csv")
    with gzip.open(data / "test.csv.gz", "rt") as file:
        rows = [
            {name: (int(cell) if name[0] == "I" else cell) if cell else None for name, cell in row.items()}
            for row in csv.DictReader(file)
        ]

    with Server(models) as server:
        served = server.ctr(rows)

    assert json.loads(cli("evaluate", models, data / "test.csv.gz", "--json").out)["auc"] >= 0.754
    assert agree(served, pyarrow.csv.read_csv(tmp_path / "out.csv")["ctr"].to_numpy())
