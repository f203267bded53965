"""Files as people save them give the clean file's rows, or a message that says why not."""

import gzip
import json
import re
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clickrate.errors import DataError
from clickrate.training.data.learned_rows import row_hashes
from saved_logs import saved
from support import kinds, read

HEADER = ["click", "city", "price", "views", "when", "tags"]
ROWS = [
    [
        str(row % 2),
        ["Köln", "Lyon", "Oslo"][row % 3],
        f"{1000 + 7 * (row % 40)}.25",
        str(row % 7),
        f"2024-01-{1 + row % 28:02} {row % 24:02}:30:00",
        f"a|t{row % 4}",
    ]
    for row in range(60)
]


def text(header=HEADER, rows=ROWS, separator=",", **changes):
    changed = (
        [[changes.get(name, str)(cell) for name, cell in zip(HEADER, row, strict=True)] for row in rows]
        if changes
        else rows
    )
    return "".join(separator.join(row) + "\n" for row in ([header] if header else []) + changed)


def dates(form):
    return lambda cell: form.format(y=cell[:4], m=cell[5:7], d=cell[8:10], t=cell[11:])


def rows_of(schema, parsed):
    return list(zip(row_hashes(schema, parsed.cells).tolist(), parsed.labels.tolist(), strict=True))


@pytest.fixture
def clean(tmp_path):
    schema, parsed = read(saved(tmp_path, text(), "clean.csv"))
    assert list(kinds(schema).values()) == ["categorical", "numeric", "numeric", "timestamp", "multi"]
    return schema, rows_of(schema, parsed)


FORMS = {
    "tabs": text(separator="\t"),
    "hive": text(separator="\x01"),
    "spaces": text(separator=" ", when=lambda cell: f'"{cell}"'),
    "cr": text().replace("\n", "\r"),
    "no last line end": text().rstrip(),
    "trailing separator in rows only": text(tags=lambda cell: f"{cell},"),
    "bom": "\ufeff" + text(),
    "crlf": text().replace("\n", "\r\n"),
    "mixed line ends": text().replace("\n", "\r\n", 9),
    "blank lines": "\n" + text().replace("\n", "\n\n  \n,,,,,\n", 3),
    "title": "Clicks, January 2024\n\n" + text(),
    "padded title": "Exported,2024,,,,\n" + text(),
    "padded cells": text(separator=" , "),
    "quoted": text([f'"{name}"' for name in HEADER], [[f'"{cell}"' for cell in row] for row in ROWS]),
    "trailing separator": text().replace("\n", ",\n"),
    "column order": text(HEADER[::-1], [row[::-1] for row in ROWS]),
    "12.0": text(views=lambda cell: f"{cell}.0", click=lambda cell: f"{cell}.0"),
    "decimal comma": text(separator=";", price=lambda cell: cell.replace(".", ",")),
    "thousands points": text(separator=";", price=lambda cell: f"{cell[0]}.{cell[1:].replace('.', ',')}"),
    "thousands commas": text(price=lambda cell: f'"{cell[0]},{cell[1:]}"'),
    "day first": text(when=dates("{d}/{m}/{y} {t}")),
    "month first": text(when=dates("{m}/{d}/{y} {t}")),
    "dotted dates": text(when=dates("{d}.{m}.{y} {t}")),
    "slashed dates": text(when=dates("{y}/{m}/{d} {t}")),
    "month names": text(when=dates("{d} Jan {y} {t}")),
    "two-digit years": text(when=lambda cell: f"{cell[8:10]}.01.24 {cell[11:]}"),
    "apache dates": text(when=dates("{d}/Jan/{y}:{t} +0000")),
    "gmt": text(when=dates("{y}-{m}-{d} {t} GMT")),
    "padded quotes": text(city=lambda cell: f'   "{cell}"  '),
    "python lists": text(tags=lambda cell: f'"{cell.split("|")}"'),
    "json lines": "".join(
        json.dumps(dict(zip(HEADER, [*row[:5], row[5].split("|")], strict=True))) + "\n" for row in ROWS
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_it_trains_and_scores_as_the_clean_file(tmp_path, clean, form):
    path, (schema, expected) = saved(tmp_path, FORMS[form]), clean

    discovered, parsed = read(path)

    assert kinds(discovered) == kinds(schema) and rows_of(discovered, parsed) == expected
    assert rows_of(*read(path, schema=schema)) == expected


@pytest.mark.parametrize(
    "content",
    [text([name.upper() + " " for name in HEADER]), text(None), text([*HEADER, "more"], [[*row, "x"] for row in ROWS])],
    ids=["header case", "no header", "extra column"],
)
def test_a_trained_schema_finds_its_columns(tmp_path, clean, content):
    assert rows_of(*read(saved(tmp_path, content), schema=clean[0])) == clean[1]


def test_compact_times_are_not_taken_for_epoch_times(tmp_path, clean):
    path = saved(tmp_path, text(when=lambda cell: re.sub(r"\D", "", cell)))

    assert rows_of(*read(path)) == clean[1]
    with pytest.raises(DataError, match="line 2: when: expected a timestamp"):
        read(path, schema=clean[0])


@pytest.mark.parametrize("title", ["", "Clicks,,,,,\n"])
def test_columns_without_names_get_made_up_ones(tmp_path, title):
    assert read(saved(tmp_path, title + text(None)))[0].columns == ("label", "f1", "f2", "f3", "f4", "f5")


def test_compressed_files_globs_and_odd_names_are_read_in_order(tmp_path, clean):
    saved(tmp_path, gzip.compress(text(rows=ROWS[:20]).encode()), "day 1 [it's].CSV.GZ")
    saved(tmp_path, pa.compress(text(None, ROWS[20:40]).encode(), "zstd", asbytes=True), "day 2.csv.zst")
    pq.write_table(pa.table(list(zip(*ROWS[40:], strict=True)), names=HEADER), tmp_path / "day 3.parquet")

    assert rows_of(*read(tmp_path / "day *")) == clean[1]


def test_a_spark_folder_keeps_its_partition_column(tmp_path, clean):
    pq.write_to_dataset(
        pa.table(list(zip(*ROWS, strict=True)), names=HEADER), tmp_path / "out", partition_cols=["city"]
    )
    (tmp_path / "out/_SUCCESS").touch()
    (tmp_path / "out/.part-0.crc").write_bytes(b"crc")

    assert sorted(rows_of(*read(tmp_path / "out"))) == sorted(clean[1])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_has_to_be_named(tmp_path, clean, encoding):
    path = saved(tmp_path, text().encode(encoding))

    with pytest.raises(DataError, match="--encoding"):
        read(path)
    assert rows_of(*read(path, encoding=encoding)) == clean[1]


def test_quotes_may_be_ordinary_text(tmp_path):
    queries = ['"red shoes" cheap', '"red', "tv", 'tv 55"']
    lines = [f"{row % 2}\t{query}\n" for row, query in enumerate(queries * 5)]
    early, late = (
        saved(tmp_path, "click\tquery\n" + "0\tbag\n" * before + "".join(lines), f"{before}.tsv") for before in (0, 300)
    )

    with pytest.raises(DataError, match=r"line 302: .*--no-quoting"):
        read(late)
    assert (len(read(early)[1].labels), len(read(late, quoting=False)[1].labels)) == (20, 320)


def test_libffm_fields_become_weighted_lists(tmp_path):
    schema, parsed = read(saved(tmp_path, "1 0:5:0.5 2:7:1 2:8:1\n0 2:7:1\n", "log.txt"))

    assert kinds(schema) == {"f0": "multi", "f2": "multi"} and parsed.labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("content", "message", "option"),
    [
        (text(rows=ROWS[1:12], when=dates("{d}/{m}/{y} {t}")), "line 2: when: .*--date-order", {"date_order": "dmy"}),
        (text(price=lambda cell: f'"{cell[0]},{cell[1:4]}"'), "line 2: price: .*--decimal", {"decimal": "."}),
        (
            text(price=lambda cell: cell[2:4] if cell[1] == "0" else f"1.{cell[1:4]}").replace(",0", ",1"),
            "price: .*--decimal",
            {"decimal": ","},
        ),
    ],
    ids=["date order", "thousands comma", "thousands point"],
)
def test_an_ambiguous_form_names_the_option_that_settles_it(tmp_path, content, message, option):
    with pytest.raises(DataError, match=message):
        read(saved(tmp_path, content))

    assert kinds(read(saved(tmp_path, content), **option)[0])["price"] == "numeric"


BROKEN = {
    "line 62: expected 6 cells, found 2": text() + "1,Oslo\n",
    "line 62: expected 6 cells, found 7": text() + ",".join([*ROWS[0], "x"]) + "\n",
    "line 62: Value with unterminated quote": text() + '1,"Oslo,1,1,2024-01-01,a\n' + text(None),
    'line 65: price: expected a number, got "about 3"': text()
    + '\n1,"two\nlines",1,1,2024-01-01,a\n1,Oslo,about 3,1,2024-01-01,a\n',
    "line 62: a quoted cell runs on over whole rows": text()
    + '1,"Oslo,1,1,2024-01-01,a\n'
    + text(None)
    + '1,55",1,1,2024-01-01,a\n',
    "line 62: the header comes again": text() + text(),
    "line 62: click: expected a label": text() + text(None, [["maybe", *ROWS[0][1:]]]),
    "line 2: expected one JSON object a line": '{"click": 1}\n{"click": \n',
    "line 2: expected field:index:value": "1 0:1:1\n0 0:1\n",
    "is libsvm": "1 4:1 13:1\n",
    "is empty": "\n",
    "has no rows": text(rows=[]),
    'has 2 columns named "city"': text([*HEADER[:5], "city"]),
    "is not a whole Parquet file": "PAR1 and no more",
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_file_is_reported_with_its_line(tmp_path, message):
    with pytest.raises(DataError, match=f"log.csv {re.escape(message)}"):
        read(saved(tmp_path, BROKEN[message]))


@pytest.mark.parametrize(("codec", "suffix"), [("gzip", "gz"), ("zstd", "zst")])
def test_a_truncated_archive_is_an_error_not_fewer_rows(tmp_path, codec, suffix):
    rows = "".join(f"{row % 2},u{row * row % 9973}\n" for row in range(300_000))
    whole = pa.compress(f"click,user\n{rows}".encode(), codec, asbytes=True)

    with pytest.raises(DataError, match="cannot be read"):
        read(saved(tmp_path, whole[:-9], f"log.csv.{suffix}"))


def test_a_file_that_is_still_being_read_does_not_hold_up_the_exit(tmp_path):
    path = saved(tmp_path, "click,user\n" + f"1,{'u' * 100}\n" * 400_000)
    script = f"""
from clickrate.logs.log import Log
from clickrate.options import Dialect
batches = Log.open([{str(path)!r}], Dialect()).batches({{"user": None}})
next(batches)
"""

    assert subprocess.run([sys.executable, "-c", script], timeout=60, check=False).returncode == 0
