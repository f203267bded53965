"""One spelling of a value, whichever way it comes in."""

import csv
import json
import re
import time
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from itertools import product

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickrate.errors import RequestError
from clickrate.logs.header import Expected
from clickrate.logs.log import Log
from clickrate.options import Dialect
from clickrate.requests.python_values import request_body
from clickrate.requests.reader import RequestReader
from clickrate.schema import Field, Schema
from clickrate.values.arrow import as_column, read_table
from clickrate.values.cells import MISSING, UNREADABLE, Rules
from clickrate.values.columns import read_leniently
from clickrate.values.spelling import VARIANT_BITS


def content(cells, kind):
    """Cells as plain values, with lists taken out of the heap."""
    words = cells.words[:, 0].tolist()
    if kind in ("numeric", "timestamp"):
        return [None if word == MISSING else np.uint64(word).view(np.float64).item() for word in words]
    if kind == "multi":
        return [
            None if word == MISSING else cells.heap[word + 1 : word + 1 + 2 * int(cells.heap[word])].tolist()
            for word in words
        ]
    return [None if word == MISSING else word for word in words]


def from_json(kind, *texts, **settings):
    reader = RequestReader(Schema("click", (Field("x", kind, **settings),)))
    body = '{"impressions": [' + ",".join(f'{{"x": {text}}}' for text in texts) + "]}"
    return content(reader.cells([reader.parse(body.encode())]), kind)


def plain_forms(*texts):
    """What is left of each category when case and trailing zeros are set aside."""
    return [word and word >> VARIANT_BITS for word in from_json("categorical", *texts)]


@pytest.mark.parametrize(
    "spellings",
    [
        ["123", "123.0", '"123"', '"123.0"', '" 123 "', "1.23e2", '"1.23e+2"', '"123."'],
        ["true", '"True"', '"TRUE"', '"true "'],
        ["1.5", '"1.5"', "15e-1"],
        ["0", "-0.0", '"0.000"'],
        ["-7", '"-7"', "-7.0"],
        ["0.00001", '"1e-05"'],
        ["18446744073709551615", '"18446744073709551615"', "18446744073709551615.0"],
        ["99999999999999999999", '"99999999999999999999"'],
        ["-9223372036854775808", '"-9223372036854775808"'],
        ["10000000000000000000", '"1e+19"'],
        ['"é"', '"\\u00e9"'],
        ["null", '""', '"  "'],
    ],
)
def test_these_spellings_are_one_category(spellings):
    assert len(set(from_json("categorical", *spellings))) == 1


def test_these_are_all_different_categories():
    different = [
        '"007"',
        '"7"',
        '"+7"',
        "70",
        "0.7",
        "-7",
        '"68e12345"',
        '"68e12346"',
        '"1e5"',
        "100000",
        '"a"',
        '"A"',
        '"NA"',
        "null",
    ]
    different += ["12345678901234567890", "12345678901234567891", "30792422974944119506", "true", "1", "false", "0"]

    assert len(set(from_json("categorical", *different))) == len(different)


@given(st.lists(st.text("aAzZ@[`{1.0 \u00e9\u00c9\u0436\u0416\u7ea2", min_size=1, max_size=20), min_size=1, max_size=3))
def test_texts_have_one_plain_form_just_where_they_are_equal_in_lower_case(starts):
    texts = [change(f"x{start}x") for start in starts for change in (str, str.lower, str.upper, str.swapcase)]

    assert grouped(plain_forms(*map(json.dumps, texts))) == grouped([text.lower() for text in texts])
    assert grouped(from_json("categorical", *map(json.dumps, texts))) == grouped(texts)


def test_trailing_zeros_tell_fractions_apart_but_not_whole_numbers():
    assert grouped(from_json("categorical", '"10.1"', "10.1", '"10.10"', "10.10", '"10.100"', "10", '"10.00"')) == [
        0,
        0,
        2,
        2,
        4,
        5,
        5,
    ]


def test_numbers_may_be_negative_huge_text_or_missing():
    found = from_json("numeric", "-3", "1e300", '" 4.0 "', '"1e3"', '"007"', "true", '"N/A"', '"nan"', "null", '"-inf"')

    assert found == [-3, 1e300, 4, 1000, 7, 1, None, None, None, -np.inf]


@given(st.lists(st.text("0123456789/:", min_size=1, max_size=10), min_size=1, max_size=4))
def test_short_runs_of_digits_are_their_number_and_their_neighbours_in_ascii_are_not(texts):
    field = Field("x", "numeric")

    found = read_leniently(Rules([field]), [as_column(field, pa.array(texts))], len(texts)).words[:, 0]

    assert found.tolist() == [np.float64(text).view(np.uint64) if text.isdigit() else UNREADABLE for text in texts]


NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?")
LOOKS_LIKE_AN_ID = re.compile(r"\+.*|-?0\d.*|-?\d+[eE]\d+")


def category(text):
    """What docs/data.md says that a text stands for."""
    return Decimal(text) if NUMBER.fullmatch(text) and not LOOKS_LIKE_AN_ID.fullmatch(text) else text


def grouped(values):
    return [values.index(value) for value in values]


@st.composite
def near_decimals(draw):
    """A number, and others a sign, a digit or a power of ten away. Many have about the 19 digits that a word holds."""
    length = draw(st.integers(1, 45) | st.integers(17, 22))
    digits = draw(st.lists(st.sampled_from([0, 0, 0, 9, *range(10)]), min_size=length, max_size=length))
    at, power = draw(st.integers(0, length - 1)), draw(st.integers(-3, 3) | st.integers(-60, 40))
    others = [*digits[:at], (digits[at] + 1) % 10, *digits[at + 1 :]], [*digits[:at], 0, *digits[at:]], digits[::-1]
    numbers = [(0, digits, power), (1, digits, power), (0, digits, power + 1), *((0, each, power) for each in others)]
    return list(map(Decimal, numbers))


def spellings_of(number):
    """All are JSON numbers too."""
    plain, (mantissa, power) = f"{number:f}", f"{number:e}".split("e")
    point = "" if "." in plain else "."
    return [
        plain,
        f"{plain}{point}0",
        f"{plain}{point}{'0' * 25}",
        f"{mantissa}e{power}",
        f"{mantissa}E{int(power):+04}",
    ]


@settings(max_examples=300)
@given(near_decimals())
def test_decimals_are_one_category_just_where_they_are_equal(numbers):
    spelled = [(number, each) for number in numbers for text in spellings_of(number) for each in (text, f'" {text}"')]
    values, texts = zip(*spelled, strict=True)

    assert grouped(from_json("categorical", *texts, readings=1)) == grouped(plain_forms(*texts)) == grouped(values)


@settings(max_examples=300)
@given(near_decimals())
def test_decimal_text_is_read_as_its_number(numbers):
    for number in numbers:
        found = from_json("numeric", *map(json.dumps, spellings_of(number)))

        assert found == pytest.approx([float(number)] * len(found), rel=1e-15, abs=0)
        if len(number.as_tuple().digits) <= 15 and -22 <= number.as_tuple().exponent <= 0:
            assert set(found) == {float(number)}


def test_every_short_text_of_the_signs_of_numbers_is_read_as_decimal_reads_it():
    texts = ["".join(each) for length in range(1, 6) for each in product("015.-+eE", repeat=length)]
    field, firsts = Field("x", "numeric"), ({}, {})

    words = from_json("categorical", *map(json.dumps, texts), readings=1)
    numbers = read_leniently(Rules([field]), [as_column(field, pa.array(texts))], len(texts)).words[:, 0]

    for text, word, cell, number in zip(texts, words, numbers, numbers.view(np.float64), strict=True):
        assert firsts[0].setdefault(word, text) == firsts[1].setdefault(category(text), text)
        if NUMBER.fullmatch(text):
            assert number == pytest.approx(float(Decimal(text)), rel=1e-15, abs=0), text
        else:
            assert cell == (MISSING if text in ("-", "--") else UNREADABLE), text


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_every_spelling_of_a_time_is_one_instant_whatever_the_machines_zone(zone, monkeypatch):
    instant = datetime(2014, 10, 21, 9, tzinfo=UTC).timestamp()
    texts = [
        "2014-10-21T09:00:00Z",
        "2014-10-21 09:00",
        "2014-10-21T11:00:00.5+02:00",
        "2014-10-20 23:30:00-0930",
        "2014-10-21 09:00:00 UTC",
    ]
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        found = from_json("timestamp", *map(json.dumps, texts), instant, int(instant * 1000), f'"{instant:.0f}"')
        found += from_json("timestamp", 14102109, '"14102109"', time_format="yymmddhh")
    time.tzset()

    assert set(found) == {instant}


def test_a_list_joined_text_and_unit_weights_are_one_value():
    found = from_json("multi", '["a", 7]', '"a|7.0"', '" a || 7 "', '{"a": 1, "7": 1.0}', '["a", null, "7"]')

    assert all(each == found[0] for each in found)
    assert from_json("multi", "[]", '""', "{}", "null") == [None] * 4


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *(("numeric", text) for text in ['"cheap"', '"1,5"', '"1e"', '"--1"', "[1]"]),
        *(("timestamp", text) for text in ['"2023-02-29"', '"2024-01-01T25:00"', '"01/02/2024"', "20240131", "true"]),
        *(("categorical", text) for text in ["[1]", '{"a": 1}']),
        *(
            ("multi", text)
            for text in ["[[1]]", '{"a": "heavy"}', '{"a": null}', '{"": [0, 0]}', '{"a": 1e40}', '"[[\\"a\\"]]"']
        ),
        pytest.param("multi", json.dumps([1] * 10_001), id="too-long"),
    ],
)
def test_an_unreadable_value_is_refused_with_its_place(kind, text):
    with pytest.raises(RequestError, match=r"impressions\[1\]\.x: expected"):
        from_json(kind, "null", text)


words = st.text(st.characters(categories=["L", "N", "P"], exclude_characters="|[{"), min_size=1, max_size=20)
zones = st.integers(-12 * 60, 14 * 60).map(lambda minutes: timezone(timedelta(minutes=minutes)))
times = st.datetimes(datetime(1980, 1, 1), datetime(2100, 1, 1))
weights = st.integers(-4000, 4000).map(lambda eighths: eighths / 8)
VALUES = {
    "categorical": [
        words,
        st.integers(-(2**63), 2**63 - 1),
        st.booleans(),
        st.floats(allow_nan=False, allow_infinity=False),
    ],
    "hashed": [st.integers(0, 10**25).map(str)],
    "numeric": [st.integers(-(2**53), 2**53), st.floats(-1e30, 1e30), st.booleans()],
    "timestamp": [
        times,
        st.builds(lambda at, zone: at.replace(tzinfo=zone), times, zones),
        st.integers(10**9, 4 * 10**9).map(lambda at: at * 1000 ** (at % 2)),
        st.dates(datetime(1980, 1, 1).date()),
    ],
    "multi": [
        st.lists(words, max_size=4),
        st.lists(st.integers(0, 10**12), max_size=4),
        st.dictionaries(words, weights, max_size=1),
    ],
}
columns = st.one_of(
    st.tuples(st.just(kind), st.lists(st.none() | values, min_size=1, max_size=5))
    for kind, strategies in VALUES.items()
    for values in strategies
)


@given(columns)
def test_a_value_is_encoded_alike_from_csv_parquet_json_lines_dataframes_and_json(tmp_path_factory, column):
    kind, values = column
    field, folder = Field("x", kind), tmp_path_factory.mktemp("formats")
    reader = RequestReader(Schema("click", (field,)))
    expected = content(reader.cells([reader.parse(request_body([{"x": value} for value in values]))]), kind)

    with (folder / "log.csv").open("w", newline="", encoding="utf-8") as file:
        cells = (
            json.dumps(value)
            if isinstance(value, dict)
            else "|".join(map(str, value))
            if isinstance(value, list)
            else value
            for value in values
        )
        csv.writer(file).writerows([("row", "x"), *enumerate(cells)])
    (folder / "log.jsonl").write_bytes(b"\n".join(msgspec.json.encode({"x": value}) for value in values))
    is_map = any(isinstance(value, dict) for value in values)
    arrow = pa.table({"x": pa.array(values, pa.map_(pa.string(), pa.float64()) if is_map else None)})
    pq.write_table(arrow, folder / "log.parquet")
    dialect, names = Dialect(decimal="."), Expected(["x"])
    logs = [Log.open([folder / name], dialect, names) for name in ("log.csv", "log.jsonl", "log.parquet")]
    utc = arrow.cast(pa.schema({"x": pa.timestamp("us", "UTC")})) if getattr(arrow["x"].type, "tz", None) else arrow
    tables = [
        arrow,
        pd.DataFrame({"x": pd.Series(values, dtype=object)}),
        arrow.to_pandas(types_mapper=pd.ArrowDtype),
        pl.from_arrow(utc),
    ]

    for log in [*logs, *(Log.of(table, dialect) for table in tables)]:
        (batch,) = log.batches({"x": kind})
        found = content(read_table(Rules([field]), batch.table), kind)
        if kind == "numeric":  # seventeen digits of text may be read one last bit off
            np.testing.assert_allclose(np.array(found, float), np.array(expected, float), 1e-14, 1e-300)
        else:
            assert found == expected, log.name


@given(st.datetimes(datetime(1, 1, 2), datetime(9999, 12, 30), timezones=zones))
def test_iso_times_are_read_as_python_reads_them(at):
    assert from_json("timestamp", f'"{at.isoformat()}"') == [at.replace(microsecond=0).timestamp()]


def test_empty_lists_need_no_offsets_for_their_members():
    members = pa.Array.from_buffers(pa.string(), 0, [None, pa.py_buffer(b""), pa.py_buffer(b"")])
    table = pa.table({"x": pa.ListArray.from_arrays([0, 0, 0], members)})

    assert content(read_table(Rules([Field("x", "multi")]), table), "multi") == [None, None]
