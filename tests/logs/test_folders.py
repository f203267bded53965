"""Many files are one log."""

import gzip
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clickrate.errors import DataError
from clickrate.logs.header import Expected
from clickrate.logs.log import Log
from clickrate.options import Dialect
from saved_logs import rows_in, saved
from support import kinds, read

DAY = "click,ad\n" + "1,a\n0,b\n" * 3
WITH_PRICE = "click,AD,price\n" + "".join(f"{row % 2},a{row % 3},{row}.5\n" for row in range(20))


def test_a_column_that_some_files_lack_is_missing_there(tmp_path, caplog):
    pq.write_table(pa.table({"click": [1], "ad": ["a"]}), tmp_path / "1.parquet")
    saved(tmp_path, "price,AD,click\n2.5,b,0\n", "2.csv")

    assert rows_in(tmp_path) == [{"click": 1, "ad": "a", "price": None}, {"click": "0", "ad": "b", "price": "2.5"}]
    assert list(kinds(read(tmp_path)[0])) == ["ad", "price"]
    assert '1.parquet has no column "price"' in caplog.text


def test_a_column_that_starts_after_the_sample_is_a_field(tmp_path):
    saved(tmp_path, "click,ad\n" + "1,a\n0,b\n" * 40_000, "1.csv")
    saved(tmp_path, WITH_PRICE, "2.csv")

    assert kinds(read(tmp_path)[0]) == {"ad": "categorical", "price": "numeric"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ad,price\na,1\n", r'2.csv has no column "click"'),
        ("click,owner\n1,me\n", r'2.csv has no column "ad" \(nor \["price"\]\)'),
        ("1,a,2.5,more\n", r'2.csv has no column "ad" '),
    ],
    ids=["no label", "no field", "no header and another width"],
)
def test_a_file_that_does_not_belong_is_refused_by_name(tmp_path, content, message):
    schema = read(saved(tmp_path, WITH_PRICE.replace("AD", "ad"), "1.csv"))[0]
    saved(tmp_path, content, "2.csv")

    with pytest.raises(DataError, match=message):
        read(tmp_path, schema=schema)


def test_a_field_that_no_file_has_is_an_error(tmp_path):
    schema = read(saved(tmp_path, WITH_PRICE))[0]

    with pytest.raises(DataError, match=r'1.csv \(and 1 more\) has no column "price"'):
        read(saved(tmp_path, DAY, "1.csv"), saved(tmp_path, DAY, "2.csv"), schema=schema)


def test_partition_values_stay_as_they_are_written(tmp_path):
    for folder in ("shop=007/city=New%20York", "shop=7/city=__HIVE_DEFAULT_PARTITION__", "shop=8/ad=z"):
        saved(tmp_path, "click,ad\n1,a\n", f"{folder}/part=0.csv")
    saved(tmp_path, DAY, "_temporary/shop=9/part-0.csv")

    assert [(row["ad"], row["shop"], row["city"]) for row in rows_in(tmp_path)] == [
        ("a", "007", "New York"),
        ("a", "7", None),
        ("a", "8", None),
    ]
    assert rows_in(tmp_path / "shop=*/**/*.csv") == rows_in(tmp_path)


def test_a_partition_takes_no_place_among_the_cells_of_a_headerless_file(tmp_path):
    expected = Expected(layouts=[["label", "f1", "slot"], ["f1", "slot"]])

    assert rows_in(saved(tmp_path, "1,a\n", "slot=top/000000_0"), expected=expected) == [
        {"label": "1", "f1": "a", "slot": "top"}
    ]


def test_a_headerless_file_needs_no_folder_that_was_constant_in_training(tmp_path):
    expected = Expected.of(read(saved(tmp_path, WITH_PRICE, "day=3/part.csv"))[0])

    for content, columns in {"1,a,2\n": "click AD price", "a,2,4\n": "AD price day", "a,2\n": "AD price"}.items():
        assert list(rows_in(saved(tmp_path, content), expected=expected)[0]) == columns.split()


def test_a_hidden_folder_is_read_if_it_is_named(tmp_path):
    assert len(rows_in(saved(tmp_path, DAY, ".cache/_logs/day.csv").parent)) == 6


def test_empty_parts_are_skipped(tmp_path):
    for name, content in {"0.csv": "", "1.csv.gz": gzip.compress(b""), "2.parquet": "", "3.csv": "\ufeff\n"}.items():
        saved(tmp_path, content, name)
    pq.write_table(pa.table({}), tmp_path / "4.parquet")

    with pytest.raises(DataError, match=r"0\.csv is empty, as are the other files"):
        rows_in(tmp_path)
    saved(tmp_path, "click,ad\n", "5.csv")
    whole = saved(tmp_path, DAY, "6.csv")
    assert rows_in(tmp_path) == rows_in(whole)


@pytest.mark.parametrize(
    ("kind", "marker"),
    [("Delta Lake", "_delta_log/0.json"), ("Hudi", ".hoodie/0.commit"), ("Iceberg", "metadata/v1.metadata.json")],
)
@pytest.mark.parametrize("pattern", ["", "table", "table/data/*/*.parquet"])
def test_a_table_that_keeps_deleted_rows_is_refused_by_name(tmp_path, kind, marker, pattern):
    saved(tmp_path, "{}", f"table/{marker}")
    pq.write_to_dataset(pa.table({"click": [1, 0], "day": [1, 2]}), tmp_path / "table/data", partition_cols=["day"])

    with pytest.raises(DataError, match=f"table is a table of {kind}"):
        rows_in(tmp_path / pattern)


def test_small_files_share_a_batch_and_keep_their_own_lines(tmp_path):
    for day in range(30):
        saved(tmp_path, WITH_PRICE.replace("\n", "\n\n", day), f"{day:02}.csv")
    schema, parsed = read(tmp_path)

    assert [len(batch) for batch in Log.open([tmp_path], Dialect()).batches({"price": "numeric"})] == [600]
    assert [(Path(part.name).name, part.rows) for part in parsed.parts] == [
        (f"{day:02}.csv", slice(20 * day, 20 * day + 20)) for day in range(30)
    ]
    saved(tmp_path, WITH_PRICE.replace("3.5", "about 3"), "17.csv")
    with pytest.raises(DataError, match=r"17\.csv line 5: price"):
        read(tmp_path, schema=schema)


def test_each_small_file_has_its_own_dialect(tmp_path):
    saved(tmp_path, "click;price;day\n1;1.234,5;13/01/2024\n", "1.csv")
    saved(tmp_path, "click;price;day\n1;1,234.5;01/13/2024\n", "2.csv")
    saved(tmp_path, "Title\nday,price,click\n2024-01-13T00:00:00,1234.5,1\n", "3.csv")

    batches = Log.open([tmp_path], Dialect()).batches({"price": "numeric", "day": "timestamp"})

    assert [row for batch in batches for row in batch.table.to_pylist()] == [
        {"price": "1234.5", "day": "2024-01-13T00:00:00"}
    ] * 3
