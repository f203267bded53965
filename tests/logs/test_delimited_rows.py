"""Every row of a delimited file arrives as it was written, or its line is reported."""

import csv
import io
import re
from unittest import mock

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickrate import Scorer
from clickrate.errors import DataError
from clickrate.logs import csv_blocks
from clickrate.logs.header import Expected
from clickrate.logs.log import Log
from clickrate.options import Dialect
from saved_logs import rows_in, saved
from support import agree, mixed_log

PLAIN = "click,title\n" + "1,plain\n" * 300  # longer than the head that tells the dialect
cells = st.text('ab ,;"\\\r\né', max_size=6).filter(lambda cell: len(cell.splitlines()) < 3 and cell[:1] != " ")


@given(
    st.lists(st.tuples(cells, cells), min_size=1, max_size=12),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 40),
    st.booleans(),
)
def test_what_python_writes_is_read_back_wherever_blocks_end(tmp_path_factory, rows, separator, quoting, block, slowly):
    rows, text = [("1", "a", "b")] * 3 + [("0", *row) for row in rows], io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerow(["click", "one", "two"])
    writer.writerows([*row, *[""] * slowly] for row in rows)  # Arrow gives up on a trailing separator
    path = saved(tmp_path_factory.getbasetemp(), text.getvalue(), "written.csv")

    with mock.patch.object(csv_blocks, "_BLOCK_LENGTH", block):
        found = rows_in(path, expected=Expected(["one", "two"]))

    assert [tuple(cell or "" for cell in row.values()) for row in found] == rows


@pytest.mark.parametrize("above", ["click,title\n", PLAIN], ids=["at the top", "late"])
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r'"big \"sale\", today"', 'big "sale", today'),
        (r'"tv 55\""', 'tv 55"'),
        (r'"55\", wide"', '55", wide'),
        (r'"{\"a\":1,\"b\":\"c\\d\"}"', r'{"a":1,"b":"c\d"}'),
        (r'"C:\ads\"', "C:\\ads\\"),
        ('  "a, b" ', "a, b"),
    ],
)
def test_a_quote_may_be_escaped_as_spark_does_it(tmp_path, above, written, meant):
    rows = rows_in(saved(tmp_path, above + f"0,{written}\n" * 3))

    assert rows[-3:] == [{"click": "0", "title": meant}] * 3


BROKEN = {
    "line 302: Value with unterminated quote": PLAIN + '1,"open\n0,"shut"\n',
    "line 303: Value with unterminated quote": PLAIN + '0,a\r\n1,"red" shoes\n',
    "line 302: the header comes again": PLAIN + "\ufeffTitle, Click\n1,plain\n",
    "line 2: a row of dashes": "click,title\n-----,-----\n1,plain\n",
    "line 2: a row of dashes or units": "click,title,price\n-,,$\n1,plain,2\n",
    "line 305: expected 2 cells, found 3": PLAIN + '0,"a\r\nb"\r\n\r\n1,a,b\n',
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_line_that_is_no_row_is_reported(tmp_path, message):
    with mock.patch.object(csv_blocks, "_BLOCK_LENGTH", 100), pytest.raises(DataError, match=re.escape(message)):
        rows_in(saved(tmp_path, BROKEN[message]))


@pytest.mark.parametrize("content", ["0,1,2\n0,1,2\n1,0,2\n", "y,n,x\ny,y,x\nn,n,n\n"])
def test_values_that_are_also_names_make_no_header(tmp_path, content):
    assert len(rows_in(saved(tmp_path, content), expected=Expected(["x"], [["x"]]))) == 2


def test_a_long_line_is_read_or_past_the_limit_refused(tmp_path):
    assert len(rows_in(saved(tmp_path, f"{PLAIN}0,{'x' * (9 << 20)}\n1,last\n"))) == 302
    with pytest.raises(DataError, match="line 302 is longer than the limit"):
        rows_in(saved(tmp_path, f"{PLAIN}0,{'x' * (18 << 20)}\n1,last\n"))


def test_score_does_not_take_a_sparse_first_row_for_a_title(tmp_path):
    expected = Expected(layouts=[["ad", "slot", "price"]], blank_rows=True)

    with pytest.raises(DataError, match="line 1 may be a title or a row"):
        rows_in(saved(tmp_path, "a1,,\na2,top,3\n"), expected=expected)


def test_an_empty_line_is_a_row_where_there_is_one_column(tmp_path):
    rows = rows_in(saved(tmp_path, 'ad\na\n\n""\nb\n'), expected=Expected(["ad"], blank_rows=True))

    assert [row["ad"] for row in rows] == ["a", None, None, "b"]


@pytest.mark.parametrize(("readings", "zone", "title"), [(1, "100205", "Sale\nToday"), (2, "100 205", "Sale\r\nToday")])
def test_a_category_is_as_written_unless_the_version_has_the_first_readings(tmp_path, readings, zone, title):
    log = Log.open([saved(tmp_path, 'click;zone;title;price\n1;100 205;"Sale\r\nToday";1 200,5\n')], Dialect())

    (batch,) = log.batches({"zone": "categorical", "title": "categorical", "price": "numeric"}, readings)

    assert batch.table.to_pylist() == [{"zone": zone, "title": title, "price": "1200.5"}]
    assert batch.as_written["title"].to_pylist() == ["Sale\r\nToday"]


def test_score_gives_each_row_the_score_of_its_values(cli, models, tmp_path):
    frame = mixed_log(5).to_pandas().astype(object)
    frame.loc[1], frame.loc[3, "topic"] = None, "two\r\nlines"
    frame.to_csv(tmp_path / "rows.csv", index=False)

    assert not cli("score", models, tmp_path / "rows.csv", "--out", tmp_path / "out.parquet", "--keep", "topic").code

    scored = pq.read_table(tmp_path / "out.parquet")
    assert agree(scored["ctr"].to_numpy(), Scorer(models).predict(frame.to_dict("records")))
    assert scored["topic"].to_pylist() == frame.topic.tolist()
