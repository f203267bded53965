"""A format is told from the content, and is read or refused by name."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import re
import tarfile
import uuid

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from clickrate.errors import DataError, OptionError
from clickrate.logs.header import Expected
from clickrate.logs.log import Log
from clickrate.logs.output import write_tables
from clickrate.options import Dialect
from saved_logs import rows_in, saved
from support import kinds, read

ROWS = [{"click": str(row % 2), "ad.id": f"a{row % 3}", "slot": "top" if row % 4 else None} for row in range(12)]
TABLE = pa.Table.from_pylist(ROWS)
CSV = TABLE.to_pandas().to_csv(index=False).encode()


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def as_ipc(new):
    def write(file):
        with new(file, TABLE.schema) as writer:
            writer.write_table(TABLE, max_chunksize=5)

    return written(write)


def as_tar(file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        (member := tarfile.TarInfo("log.csv")).size = len(CSV)
        archive.addfile(member, io.BytesIO(CSV))


CONTAINERS = {
    "gzip": gzip.compress(CSV[:40]) + gzip.compress(CSV[40:]),
    "bz2": bz2.compress(CSV),
    "xz": lzma.compress(CSV),
    "zstd": pa.compress(CSV, "zstd", asbytes=True),
    "lz4": pa.compress(CSV, "lz4", asbytes=True),
    "orc": written(lambda file: pyarrow.orc.write_table(TABLE, file, compression="zlib")),
    "feather": as_ipc(pa.ipc.new_file),
    "arrow stream": as_ipc(pa.ipc.new_stream),
    "json lines in xz": lzma.compress("\n".join(map(json.dumps, ROWS)).encode()),
    "spaces": CSV.replace(b",", b" "),
    "hive": CSV.replace(b",\n", b",\\N\n").replace(b",", b"\x01"),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_container_is_read_whatever_the_file_is_called(tmp_path, container):
    assert rows_in(saved(tmp_path, CONTAINERS[container], "000000_0")) == ROWS


@pytest.mark.parametrize("container", ["gzip", "bz2", "xz", "zstd", "lz4", "orc", "feather", "arrow stream"])
def test_a_container_that_is_cut_short_is_an_error(tmp_path, container):
    with pytest.raises(DataError, match=r"log.csv (cannot be read|is not a whole)"):
        rows_in(saved(tmp_path, CONTAINERS[container][:-20]))


def test_orc_columns_are_found_after_a_nested_one(tmp_path):
    table = TABLE.add_column(0, "tags", pa.array([["a", "b"]] * len(ROWS)))
    pyarrow.orc.write_table(table, tmp_path / "log.orc")

    (batch,) = Log.open([tmp_path / "log.orc"], Dialect()).batches({"slot": None, "ad.id": None})

    assert batch.table.to_pydict() == table.select(["slot", "ad.id"]).to_pydict()


REFUSED = [
    ("Vowpal Wabbit", "1 |user u1 |ad a1 price:2\n-1 |user u2 |ad a2\n"),
    ("Vowpal Wabbit", "1 2.5 'r1|f u1 a1\n-1 1 'r2|f u2 a2\n"),
    ("Vowpal Wabbit", "1 | u1 a1\n-1 | u2 a2\n"),
    ("Vowpal Wabbit", "|user u1 |ad a1\n|user u2 |ad a2\n"),
    ("libsvm", "1\n0 4:1 13:1\n"),
    ("Avro", b"Obj\x01\x04\x14avro.codec\x08null"),
    ("tar archive", written(as_tar)),
    ("pickle", pickle.dumps(ROWS)),
    ("SQLite", b"SQLite format 3\0\x10\0"),
    ("Parquet inside a compressed file", gzip.compress(written(lambda file: pq.write_table(TABLE, file)))),
    ("nor in a binary format", bytes(range(256))),
    ("name it with --delimiter", CSV.replace(b",", b"~")),
]


@pytest.mark.parametrize(("name", "content"), REFUSED, ids=[name for name, _ in REFUSED])
def test_what_is_not_read_is_refused_by_name(tmp_path, name, content):
    with pytest.raises(DataError, match=re.escape(name)):
        rows_in(saved(tmp_path, content))


@pytest.mark.parametrize(
    "content",
    [
        "1 | New York | top\n0 | Oslo | side\n",
        "1|New York|top\n0|San Jose|side\n",
        "ORCID,click,slot\n7,1,a\n8,0,b\n",
        "1;u1;2024-01-01 10:30:00\n0;u2;2024-01-01 10:31:00\n",
    ],
)
def test_text_that_resembles_another_format_is_still_delimited(tmp_path, content):
    assert [len(row) for row in rows_in(saved(tmp_path, content))] == [3, 3]


def test_any_delimiter_can_be_named(tmp_path):
    path = saved(tmp_path, CSV.replace(b",", b"^"))

    assert rows_in(path, delimiter="^") == ROWS
    with pytest.raises(OptionError, match="one ASCII character"):
        rows_in(path, delimiter="^^")


def test_spaces_in_a_file_of_one_column_separate_nothing(tmp_path):
    expected = Expected(["ad title"], [["ad title"]])

    assert rows_in(saved(tmp_path, "ad title\nred shoes\n"), expected=expected) == [{"ad title": "red shoes"}]


def test_nan_as_python_writes_it_is_missing(tmp_path):
    rows = [{"price": 1.5, "note": "NaN or not"}, {"price": float("nan"), "note": "a NaN"}]

    assert rows_in(saved(tmp_path, "\n".join(map(json.dumps, rows)))) == [
        {"price": "1.5", "note": "NaN or not"},
        {"price": None, "note": "a NaN"},
    ]


def test_libffm_may_start_with_rows_that_have_no_features(tmp_path):
    schema, parsed = read(saved(tmp_path, "1\n0\n0 0:5:1 1:7:1\n1 0:6:1\n"))

    assert kinds(schema) == {"f0": "multi", "f1": "multi"} and parsed.labels.tolist() == [1, 0, 0, 1]


IDS = [None, uuid.UUID(int=7).bytes, b"\xfe" * 16, b"sixteen letters."]
SPELLED = [None, str(uuid.UUID(int=7)), "fefefefe-fefe-fefe-fefe-fefefefefefe", "sixteen letters."]


@pytest.mark.parametrize(
    ("column", "spelled"),
    [
        (pa.array(IDS, pa.binary(16)), SPELLED),
        (pa.array([*IDS, b"\xff\x01"]), [*SPELLED, "ff01"]),
        (pa.array([IDS[1:3], IDS[3:]]), [SPELLED[1:3], SPELLED[3:]]),
    ],
    ids=["fixed", "any length", "lists"],
)
def test_binary_ids_have_a_spelling_that_a_request_can_send(tmp_path, column, spelled):
    pq.write_table(table := pa.table({"user": column}), tmp_path / "log.parquet")
    frames = [pl.from_arrow(table), *[pd.DataFrame(table.to_pydict())] * (column.type.num_fields == 0)]

    for log in (Log.open([tmp_path / "log.parquet"], Dialect()), *(Log.of(frame, Dialect()) for frame in frames)):
        assert next(log.batches({"user": None})).table["user"].to_pylist() == spelled


def test_a_column_of_binary_ids_is_a_field(tmp_path):
    pq.write_table(TABLE.append_column("user", pa.array(IDS * 3, pa.binary(16))), tmp_path / "log.parquet")

    assert kinds(read(tmp_path / "log.parquet")[0])["user"] == "categorical"


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["side", "top"])])
def test_polars_categories_are_their_text(kind):
    parts = [pl.DataFrame({"slot": values}, {"slot": kind}) for values in (["top", None], ["side", "top"])]

    (batch,) = Log.of(pl.concat(parts, rechunk=False), Dialect()).batches({"slot": "categorical"})

    assert batch.table["slot"].to_pylist() == ["top", None, "side", "top"]


NEVER = pa.array([253402300799000] * len(ROWS), pa.timestamp("ms", "Europe/Paris"))  # there, the year is 10000
RECORD = pa.StructArray.from_arrays([NEVER], ["ends"])
IN_LISTS = [pa.ListArray.from_arrays(list(range(len(ROWS) + 1)), members) for members in (NEVER, RECORD)]


@pytest.mark.parametrize("column", [NEVER, RECORD, *IN_LISTS], ids=["plain", "record", "list", "list of records"])
def test_a_date_past_the_year_9999_is_read_or_refused_and_can_be_kept(tmp_path, column):
    pq.write_table(table := TABLE.append_column("campaign", column), tmp_path / "log.parquet")

    try:
        assert len(read(tmp_path / "log.parquet")[1].labels) == len(ROWS)
    except DataError as error:
        assert "campaign" in str(error)
    assert write_tables(tmp_path / "out.csv", [table]) == len(ROWS)
    assert "10000-01-01" in (tmp_path / "out.csv").read_text()
