import json
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from clickrate import Scorer
from clickrate.commands.training_tables import TrainingTables
from clickrate.discovery.log_schema import discover_schema
from clickrate.errors import ClickrateError
from clickrate.join_options import Joins
from clickrate.joins.table_cells import cell_texts
from clickrate.joins.table_files import keys_of
from clickrate.logs.log import Log, wanted_fields
from clickrate.options import Options
from clickrate.schema import Field
from clickrate.tables.folder import TableFolder
from clickrate.values.arrow import read_table
from clickrate.values.cells import Rules, compacted
from shop import by_hand, impressions, tables
from support import agree, kinds, listing, read, train, write


def joined(tmp_path, log, *specs, **files):
    options = Options(ignore=files.pop("ignore", ()))
    for name, text in {"log": log, **files}.items():
        (tmp_path / f"{name}.csv").write_text(text)
    opened = Log.open([tmp_path / "log.csv"], options)
    return TrainingTables([f"{tmp_path}/{spec}" for spec in specs], opened, options).joined(opened)


def column(log, name):
    return [value for batch in log.batches({name: None}) for value in batch.table[name].to_pylist()]


def test_training_sees_what_it_would_of_the_same_log_joined_by_hand(shop, tmp_path):
    schema, options = Scorer(shop.models).schema, Options()
    whole = write(
        tmp_path / "whole.parquet",
        pa.Table.from_pylist([dict.fromkeys(schema.columns) | row for row in by_hand(impressions(6000).to_pylist())]),
    )
    log = Log.open([shop.folder / "log.csv"], options)
    (batch,) = TrainingTables(shop.joins.tables, log, options).joined(log).batches_for(schema, wanted_fields(schema))

    ours, theirs = (
        compacted(schema.fields, cells)
        for cells in (read_table(Rules(schema.fields), batch.table), read(whole, schema=schema)[1].cells)
    )

    assert kinds(schema) == kinds(read(whole, categorical="maker")[0])
    assert (ours.words.tolist(), ours.heap.tolist()) == (theirs.words.tolist(), theirs.heap.tolist())


@pytest.mark.parametrize(
    ("field", "values"),
    [
        (Field("x", "multi"), pa.array([["a b", 'say "hi"', "it's", "c,d", None], [], None, ["7"]])),
        (Field("x", "multi"), pa.array([[1, 2], [2**60]])),
        (Field("x", "multi"), pa.array([[("a", 0.5), ("b", 2)], None], pa.map_(pa.string(), pa.float64()))),
        (Field("x", "multi"), pa.array([{"a": 0.5, "b": None}, {"a": None, "b": 1e-9}])),
        (Field("x", "vector", length=2), pa.array([[0.1, None], None, [1e-20, -3]], pa.list_(pa.float32()))),
        (Field("x", "timestamp"), pa.array([datetime(2026, 3, 1, 23), None], pa.timestamp("us", "Asia/Tokyo"))),
        (Field("x", "timestamp"), pa.array([datetime(2026, 3, 1).date()])),
        (Field("x", "numeric"), pa.array([0.1, np.nan, 1e300, -np.inf])),
        (Field("x", "categorical"), pa.array([True, None])),
    ],
)
def test_a_stored_value_is_read_as_the_value_itself(field, values):
    direct, stored = (
        compacted([field], read_table(Rules([field]), pa.table({"x": each})))
        for each in (values, cell_texts("x", values))
    )

    assert (stored.words.tolist(), stored.heap.tolist()) == (direct.words.tolist(), direct.heap.tolist())


def test_each_impression_gets_the_row_of_its_own_time(tmp_path):
    log = "when,ad,joined_on\n" + "".join(f"2026-03-0{day} 12:00:00,7,20{day}0-01-01\n" for day in (1, 2, 3, 4))
    ads = "ad,since,price\n7.0,2026-03-04T13:00:00Z,9\n7,2026-03-02,1\n7,2026-03-03T14:00:00+02:00,2\n"

    found = joined(tmp_path, log, "ads.csv:ad:since", ads=ads)

    assert column(found, "price") == [None, "1", "2", "2"]
    assert "since" not in found.columns


def test_a_column_without_a_name_is_no_part_of_a_table(tmp_path):
    files = {"ads": ",ad,topic\n0,a,x\n", "users": ",user,age,\n0,u,3,\n"}

    assert joined(tmp_path, "ad,user\na,u\n", "ads.csv:ad", "users.csv:user", **files).columns == [
        "ad",
        "user",
        "topic",
        "age",
    ]


def test_the_logs_own_value_counts_first_and_each_file_has_its_own_spelling(tmp_path):
    found = joined(
        tmp_path, "Ad:token,price\na,5\na,\nb, \nc,\n", "ads.csv:ad:token", ads="ad:token;Price\na;1,25\nb;2,5\n"
    )

    assert column(found, "price") == ["5", "1.25", "2.5", None]


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        (["ads.csv"], "expected FILE:KEY"),
        (["adds.csv:ad"], "adds.csv: no such file"),
        (["ads.csv:add"], 'has no column "add"; did you mean "ad"'),
        (["ads.csv:name"], 'log.csv has no column "name"'),
        (["ads.csv:ad:when"], 'has no column "when"'),
        (["ads.csv:ad", "ads.csv:ad"], "the key of two files"),
        (["ads.csv:ad", "users.csv:user"], 'both have a column "name"'),
        (["twice.csv:ad"], "twice, at .* line 2 and .* line 3; keep one, or train with FILE:KEY:TIME"),
        (["twice.csv:ad:since"], "has no column of times"),
        (["same.csv:ad:since"], "twice for one time"),
        (["other.csv:ad"], 'no row of .* finds its ad in the table; one of its keys is "a"'),
    ],
)
def test_a_table_that_cannot_be_joined_says_why(tmp_path, specs, message):
    files = {"ads": "ad,name\na,x\n", "users": "user,name\nu,y\n", "other": "ad,name\nad-a,x\n"}
    files |= {name: f"ad,since,name\na,2026-01-01,x\na,2026-01-0{day},y\n" for name, day in (("twice", 2), ("same", 1))}

    with pytest.raises(ClickrateError, match=message):
        joined(tmp_path, "ad,user,click\na,u,1\n", *specs, **files)


def test_a_key_is_an_id_whatever_it_looks_like_and_may_be_ignored(tmp_path):
    log = "ad,user,click\n" + "".join(f"{n % 50},{n % 7},{n % 2}\n" for n in range(200))
    files = {"ads": "ad,clicked\n" + "".join(f"{n},{n % 2}\n" for n in range(50)), "users": "user,age\n1,x\n2,y\n"}

    schema = discover_schema(
        joined(tmp_path, log, "ads.csv:ad", "users.csv:user", **files), Options(ignore=("user",))
    ).schema

    assert (schema.label, kinds(schema)["ad"], kinds(schema)["user"]) == ("click", "categorical", "key")


def test_every_way_in_fills_in_what_a_row_lacks(shop, cli, tmp_path):
    scorer, log = Scorer(shop.models), impressions(60, seed=3).drop_columns("position")
    log = log.append_column("price", pa.array(["9", "", "NA", None] * 15))
    rows = by_hand([row | {"price": 9 if row["price"] == "9" else None} for row in log.to_pylist()])
    by_ids = scorer.predict(log.to_pylist()), scorer.predict(log.to_pandas())
    cli("score", shop.models, write(tmp_path / "ids.csv", log), "--out", tmp_path / "out.csv", "--keep", "land")
    evaluated = json.loads(cli("evaluate", shop.models, tmp_path / "ids.csv", "--by", "segment", "--json").out)
    (tmp_path / "request.json").write_text(json.dumps({"impressions": [log.to_pylist()[1], {"ad_id": "nowhere"}]}))
    explained = json.loads(cli("explain", shop.models, tmp_path / "request.json", "--json").out)
    scorer.filler = None
    expected = scorer.predict(rows)

    assert all(agree(ctr, expected) for ctr in (*by_ids, pd.read_csv(tmp_path / "out.csv").ctr))
    assert evaluated["mean_ctr"] == pytest.approx(expected.mean(), rel=1e-4)
    assert sorted(evaluated["segments"]) == ["s0", "s1", "s2"]
    assert agree([explained[0]["ctr"]], expected[1:2])
    known, unknown = ({each["field"]: (each["read_as"], each["state"]) for each in row["fields"]} for row in explained)
    assert known["segment"] == (rows[1]["segment"], "known, from a table")
    assert unknown["ad_id"] == ("nowhere", "unseen, not in its table")


def test_a_dataframes_own_lists_stay_whole_beside_those_of_a_table(shop):
    scorer, rows = Scorer(shop.models), impressions(40, seed=5).to_pandas()
    rows["tags"] = [["p", "q", "r"], ["s"], None, ["t", "u"]] * 10

    assert agree(scorer.predict(rows), scorer.predict(rows.to_dict("records")))


def test_retraining_inherits_the_tables_and_their_rows_change_only_as_a_version_goes_live(own_shop, cli, tmp_path):
    models, log = own_shop.models, write(tmp_path / "next.csv", impressions(6000, seed=1))
    users = tables()["user_id"].append_column("age", pa.array(np.arange(40) % 9 + 0.5))

    def joins_with(*more):
        rows = pa.table({"user_id": more, "segment": ["s0"] * len(more), "age": [1.5] * len(more)})
        return Joins(tables=[f"{write(tmp_path / 'users.csv', pa.concat_tables([users, rows]))}:user_id"])

    def stored(*keys):
        rows = TableFolder(models).read(["user_id"])["user_id"].rows_of(keys_of("id", pa.table({"id": keys})))
        return [rows.row(row).replace(b"\xff", b" ").decode() for row in range(len(keys))]

    withheld = train(models, log, joins=joins_with("late", "hot"), epochs=8)
    assert (withheld.reason, stored("u1", "late")) == ("the fields changed: age is new", ["u1 s1 1.5", ""])
    cli("table", models, write(tmp_path / "hot.csv", pa.table({"user_id": ["hot"], "age": [7]})), "--key", "user_id")
    cli("promote", models, withheld.version)
    assert stored("late", "hot") == ["late s0 1.5", "hot  7"]

    write(log, impressions(12_000, seed=2))
    canary = train(models, log, joins=joins_with("canary"), share=0.01, epochs=8)
    assert canary.role == "canary", canary.reason
    cli("promote", models, withheld.version)
    assert train(models, log, joins=joins_with("live"), epochs=8).live
    assert stored("canary", "live", "hot") == ["", "live s0 1.5", "hot  7"]
    assert {use.key for use in Scorer(models).schema.tables} == {"ad_id", "maker", "user_id"}


def test_a_table_whose_keys_are_mixed_up_stops_the_run(own_shop, tmp_path):
    ads, before = tables()["ad_id"], listing(own_shop.models)
    mixed_up = write(tmp_path / "ads.parquet", ads.set_column(0, "ad_id", pa.array(np.roll(ads["ad_id"], 1))))

    with pytest.raises(ClickrateError, match=r"log loss on this log is .*% higher"):
        train(
            own_shop.models,
            write(tmp_path / "next.csv", impressions(6000, seed=1)),
            joins=Joins(tables=[f"{mixed_up}:ad_id"]),
        )
    assert listing(own_shop.models) == before


def test_a_fresh_run_sees_only_its_own_file(shop, tmp_path):
    log, ads = (
        Log.open([shop.folder / "log.csv"], Options()),
        write(tmp_path / "ads.csv", pa.table({"ad_id": ["a1"], "topic": ["x"]})),
    )

    found = TrainingTables([f"{ads}:ad_id"], log, Options(), None, shop.models).joined(log)

    assert (found.columns, set(column(found, "topic"))) == ([*log.columns, "topic"], {"x", None})


def test_a_tables_own_time_and_position_are_not_the_impressions(tmp_path):
    log = "ad,time,click\n" + "".join(f"a{n % 3},2026-03-02 10:{n:02}:00,{n % 2}\n" for n in range(60))
    ads = "ad,time,position\n" + "".join(f"a{n},2020-01-01,{n}\n" for n in range(3))

    schema = discover_schema(joined(tmp_path, log, "ads.csv:ad", ads=ads), Options()).schema

    assert (schema.tables[0].columns, schema.position_column) == (("position",), None)


def test_continuing_into_another_folder_takes_the_tables_along(shop, tmp_path):
    train(tmp_path / "other", write(tmp_path / "next.csv", impressions(1000, seed=2)), continue_from=shop.models)

    assert Scorer(tmp_path / "other").rank({"ad_id": ["a1", "other"]}).unknown.tolist() == [1]


def test_evaluate_also_measures_without_position(shop, cli, tmp_path):
    log = impressions(2000, seed=4)
    placed, unplaced = (
        json.loads(cli("evaluate", shop.models, write(tmp_path / "log.csv", each), "--json").out)
        for each in (log, log.drop_columns("position"))
    )

    assert placed["without_position"]["auc"] == pytest.approx(unplaced["auc"], abs=1e-3)
    assert placed["auc"] > unplaced["auc"] + 0.02
    assert placed["without_position"]["mean_ctr"] == pytest.approx(placed["mean_ctr"], rel=0.03)
