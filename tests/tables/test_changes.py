import json
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickrate import Scorer
from clickrate.errors import DataError, VersionError
from clickrate.joins.table_cells import as_columns
from clickrate.joins.table_files import TableFile, changed, keys_of
from clickrate.logs.log import Log
from clickrate.options import Dialect
from clickrate.tables import table as table_module
from clickrate.tables.folder import TableFolder
from clickrate.tables.table import Table
from clickrate.versions.store import Store
from shop import tables
from support import ROOT, agree, clone_version, listing, write


def applied(table, columns, clock=None, delete=False):
    file = TableFile("", Log.of(columns, Dialect()), "id", clock)
    return changed(table, file, [] if delete else file.columns).table.compacted(lambda _: None)


def looked_up(table, keys, times=None):
    rows = table.rows_of(keys_of("id", pa.table({"id": keys})), times=times and np.array(times, float))
    return as_columns(rows, [1])[0].to_pylist()


_CHANGES = st.lists(st.tuples(st.booleans(), st.sets(st.integers(0, 30), min_size=1)), min_size=1, max_size=8)


@given(_CHANGES, st.sampled_from([0, 4096]))
def test_a_table_is_what_a_dict_would_be_after_any_changes(changes, merged_rows):
    table, expected = Table(("id", "value")), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table_module, "_ALWAYS_MERGED_ROWS", merged_rows)
        for turn, (delete, keys) in enumerate(changes):
            table = applied(table, {"id": list(keys), "value": [f"v{turn}"] * len(keys)}, delete=delete)
            expected |= dict.fromkeys(keys, None if delete else f"v{turn}")

    keys = list(range(32))
    assert looked_up(table, keys) == list(map(expected.get, keys))
    assert (table.places(keys_of("id", pa.table({"id": keys}))) >= 0).tolist() == [bool(expected.get(n)) for n in keys]


@given(
    st.lists(st.sets(st.tuples(st.integers(0, 9), st.integers(1, 5)), min_size=1), min_size=1, max_size=5),
    st.sampled_from([0, 4096]),
)
def test_a_timed_table_gives_each_row_as_it_was_in_whatever_order_they_came(changes, merged_rows):
    table, written, start = Table(("id",)), {}, 1_700_000_000
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table_module, "_ALWAYS_MERGED_ROWS", merged_rows)
        for turn, rows in enumerate(map(list, changes)):
            values = [f"v{turn}-{second}" for _, second in rows]
            columns = {"id": [key for key, _ in rows], "at": [start + second for _, second in rows], "value": values}
            table, written = applied(table, columns, "at"), written | dict(zip(rows, values, strict=True))

    for second in range(7):
        expected = [
            next((written[key, at] for at in range(second, 0, -1) if (key, at) in written), None) for key in range(11)
        ]
        assert looked_up(table, list(range(11)), [start + second] * 11) == expected
    assert looked_up(table, list(range(11))) == expected


def test_keys_are_spelled_as_the_encoder_spells_them():
    table = applied(Table(("id",)), {"id": ["7", "Abc", "007", "1.50"], "value": list("wxyz")})

    assert looked_up(table, [" 7.0", "ABC", "007", "1.5", "07", ""]) == ["w", "x", "y", "z", None, None]
    for delete in (False, True):
        with pytest.raises(DataError, match='differs from the table\'s "Abc" only by case'):
            applied(table, {"id": ["abc"], "value": ["other"]}, delete=delete)
    table = applied(table, {"id": ["abc", "Abc"], "value": ["other", "x"]})
    assert looked_up(table, ["Abc", "abc", "ABC"]) == ["x", "other", None]


def test_a_change_without_times_is_the_latest_in_a_timed_table():
    soon = time.time() + 3600
    table = applied(Table(("id",)), {"id": [1, 1, 2], "at": [soon - 1e6, soon, soon], "value": list("xyz")}, "at")

    table = applied(applied(table, {"id": [2], "value": ["new"]}), {"id": [1], "at": [soon - 1e6]}, "at", delete=True)

    assert (looked_up(table, [1, 2]), looked_up(table, [1], [soon - 10])) == ([None, "new"], ["x"])
    with pytest.raises(DataError, match=r"row 0 .*at: it lies in the future"):
        applied(table, {"id": [1], "at": [soon + 1e6], "value": ["later"]}, "at")


def test_what_a_record_or_a_file_leaves_out_is_kept(own_shop, cli, tmp_path):
    (folder := tmp_path / "changes").mkdir()
    (folder / "a.jsonl").write_text('{"ad_id": "a1", "price": 3}\n{"ad_id": "a2", "topic": ""}\n')
    (folder / "b.csv").write_text("ad_id,price,segment\na3,4,s1\n")
    (folder / "c.csv").write_text("ad_id,topic,price\na4,t0,\n")
    keys = keys_of("id", pa.table({"id": ["a1", "a2", "a3", "a4"]}))

    said = cli("table", own_shop.models, folder, "--key", "ad_id").out

    table = TableFolder(own_shop.models).read(["ad_id"])["ad_id"]
    topics, prices = (each.to_pylist() for each in as_columns(table.rows_of(keys), [1, 2]))
    assert (topics, prices) == (["t1", None, "t3", "t0"], ["3", str(tables()["ad_id"]["price"][2]), "4", None])
    assert "segment" not in table.columns
    assert 'Left out: the table of ad_id has no column "segment"' in said


def test_a_small_change_leaves_the_files_of_a_large_table_alone(tmp_path):
    folder = TableFolder(tmp_path)
    with folder.locked():
        folder.write([applied(Table(("id",)), {"id": np.arange(100_000), "value": np.arange(100_000)})])
        (large,) = folder.path.glob("segment-*")
        for turn in range(20):
            folder.write(
                [applied(folder.read(["id"])["id"], {"id": np.arange(100) + 50 * turn, "value": [f"v{turn}"] * 100})]
            )

    assert large.exists()
    assert len(list(folder.path.glob("segment-*"))) == 2
    assert looked_up(folder.read(["id"])["id"], [0, 120, 99_999]) == ["v0", "v2", "99999"]


def test_rows_are_changed_added_and_deleted_without_retraining(own_shop, cli, tmp_path):
    scorer, context = Scorer(own_shop.models), {"user_id": "u1"}
    candidates = {"ad_id": ["a1", "a2", "a3", "fresh"]}
    scorer.rank(candidates, context)
    scorer.filler, before = None, scorer.filler
    rows = [{"ad_id": "a1", "price": 77, "topic": None}, {"ad_id": "fresh", "price": 2, "topic": "t4"}]
    kept = json.loads(json.dumps(before.texts_by_column(before.fill(scorer.read([{"ad_id": "a1"}])).words[0])))
    a1 = {scorer.schema.names[int(column)]: text for column, text in kept.items()} | rows[0] | {"land": "moved"}
    expected = scorer.predict([a1, {"ad_id": "a2"}, rows[1]], context | {"segment": "s1"})
    scorer.filler = before
    (tmp_path / "gone.csv").write_text("ad_id\na2\nnever\n")
    (tmp_path / "makers.csv").write_text("Maker;land\n101.0;moved\n")

    said = [
        cli("table", own_shop.models, write(tmp_path / "new.csv", pa.Table.from_pylist(rows)), "--key", "ad_id").out,
        cli("table", own_shop.models, tmp_path / "gone.csv", "--key", "ad_id", "--delete").out,
    ]
    assert scorer.refresh_tables()
    scorer.rank(candidates, context)
    cli("table", own_shop.models, tmp_path / "makers.csv", "--key", "maker")
    assert [scorer.refresh_tables(), scorer.refresh_tables()] == [True, False]

    ranked = scorer.rank(candidates, context)
    assert agree(ranked.ctr[np.argsort(ranked.index)][[0, 1, 3]], expected)
    assert ranked.unknown.tolist() == [1]
    assert said == [
        "Changed 1 rows of the table of ad_id, and added 1.\n",
        "Deleted 1 rows of the table of ad_id; 1 keys were not in it.\n",
    ]


@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        ("ad_id,price\na1,3\na2,cheap\n", "ad_id", 'the row of ad_id "a2": price: expected a number, got "cheap"'),
        ("ad_id,look\na1,1 2\n", "ad_id", "look: expected a list of 9 numbers"),
        ("ad_id,price\n7,3\na2,4\n7.0,5\n", "ad_id", 'has ad_id "7" twice, at FILE line 2 and FILE line 4'),
        ("ad_id,price\na1,3\n,4\n", "ad_id", "FILE line 3: ad_id: it is empty"),
        ("ad_id,prise\na1,3\n", "ad_id", 'has no column "prise"; did you mean "price"?'),
        (
            '{"ad_id": "a1", "tags": ["a\\\\b"]}',
            "ad_id",
            "line 1: tags: in a table, a list's member cannot hold a backslash",
        ),
        ("ad_id\na1\n", "ad_id", "no column besides its key"),
        ("ad_id,price\n", "ad_id", "has no rows"),
        ("ad,price\na1,3\n", "ad_id", 'has no column "ad_id"'),
        ("ad,price\na1,3\n", "ad", 'has no table of "ad"; did you mean "ad_id"?'),
    ],
)
def test_a_bad_file_changes_nothing(own_shop, cli, tmp_path, text, key, message):
    (file := tmp_path / "rows.csv").write_text(text)
    before = listing(own_shop.models)

    outcome = cli("table", own_shop.models, file, "--key", key)

    assert outcome.code == 1
    assert message.replace("FILE", str(file)) in outcome.err
    assert listing(own_shop.models) == before


def test_a_change_that_fails_while_it_is_written_leaves_nothing(own_shop, cli, tmp_path, monkeypatch):
    before = listing(own_shop.models)

    def disk_is_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", disk_is_full)
    file = write(tmp_path / "new.csv", pa.table({"ad_id": ["a1"], "price": [3]}))

    assert "No space left" in cli("table", own_shop.models, file, "--key", "ad_id").err
    assert listing(own_shop.models) == before


def test_changes_at_the_same_time_are_all_kept_and_a_reader_never_fails(own_shop, tmp_path):
    from clickrate.commands.table import change_table

    scorer = Scorer(own_shop.models)
    files = [write(tmp_path / f"{n}.csv", pa.table({"ad_id": [f"new{n}"], "price": [n]})) for n in range(8)]
    writers = [
        threading.Thread(target=change_table, args=(own_shop.models, str(file), "ad_id", False, {})) for file in files
    ]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        scorer.refresh_tables()
    scorer.refresh_tables()

    assert scorer.rank({"ad_id": [f"new{n}" for n in range(9)]}).unknown.tolist() == [8]


def test_tables_outlive_promote_rollback_and_prune(own_shop, cli, tmp_path):
    store = Store(own_shop.models)
    for name in ("v2", "v3", "v4"):
        store.promote(clone_version(own_shop.models, name).name)
    cli(
        "table",
        own_shop.models,
        write(tmp_path / "new.csv", pa.table({"ad_id": ["new"], "price": [1]})),
        "--key",
        "ad_id",
    )

    store.rollback()
    assert store.prune(0)

    assert Scorer(own_shop.models).rank({"ad_id": ["new", "a1", "other"]}).unknown.tolist() == [2]


@pytest.mark.parametrize("damage", ["no folder", "no segment", "flipped byte", "cut catalogue", "later format"])
def test_a_version_does_not_open_without_whole_tables(own_shop, damage):
    tables = own_shop.models / "tables"
    segment, catalogue = next(tables.glob("segment-*")), tables / "catalogue.json"
    if damage in ("no folder", "no segment"):
        shutil.rmtree(tables if damage == "no folder" else segment)
    elif damage == "flipped byte":
        (segment / "text.npy").write_bytes((segment / "text.npy").read_bytes()[:-1] + b"!")
    else:
        catalogue.write_text(catalogue.read_text()[:50] if damage == "cut catalogue" else '{"format": 2}')

    with pytest.raises(
        VersionError, match={"no folder": "copy that folder", "later format": "upgrade"}.get(damage, "damaged")
    ):
        Scorer(own_shop.models)


def test_tables_of_format_1_give_their_scores_and_take_changes(cli, tmp_path):
    fixture = ROOT / "tests/fixtures/tables-1"
    models, (request, reply) = (
        shutil.copytree(fixture / "models", tmp_path / "models"),
        json.loads((fixture / "expected.json").read_text()).values(),
    )
    scorer = Scorer(models)
    earlier = scorer.filler.tables["maker"].rows_of(
        keys_of("id", pa.table({"id": [100]})), times=np.array([1_772_409_600.0])
    )
    ranked = scorer.rank(**request)
    cli("table", models, write(tmp_path / "back.csv", pa.table({"ad_id": ["a2"], "price": [1]})), "--key", "ad_id")

    assert (ranked.index.tolist(), ranked.unknown.tolist()) == (reply["index"], [2, 7])
    assert agree(ranked.ctr, reply["ctr"])
    assert earlier.row(0) == b"100\xffl0"
    assert Scorer(models).rank(**request).unknown.tolist() == [7]
