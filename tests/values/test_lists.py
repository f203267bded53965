"""Lists, words and vectors, as programs write them."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickrate.errors import ClickrateError
from clickrate.requests.reader import RequestReader
from clickrate.schema import Field, Schema
from clickrate.values.arrow import read_table
from clickrate.values.cells import MISSING, Rules, compacted

MULTI, TEXT, VECTOR = Field("x", "multi"), Field("x", "text"), Field("x", "vector", length=3)
WEIGHTED = Field("x", "multi", weighted=True)


def contents(field, cells):
    cells = compacted([field], cells)
    return None if cells.words[0, 0] == MISSING else cells.heap[1:].tolist()


def sent(field, value):
    return contents(field, RequestReader(Schema("click", (field,))).read([{"x": value}]))


def stored(field, value, kind=None):
    return contents(field, read_table(Rules([field]), pa.table({"x": pa.array([value], kind)})))


@pytest.mark.parametrize(
    ("field", "text", "meaning"),
    [
        (MULTI, "['t1' 't3'\n 't5']", ["t1", "t3", "t5"]),
        (MULTI, "[24 13  5]", [24, 13, 5]),
        (MULTI, "[t1, new york, NULL]", ["t1", "new york"]),
        (MULTI, "[new york]", ["new york"]),
        (MULTI, '{t1,"a, b",NULL,"NULL"}', ["t1", "a, b", "NULL"]),
        (MULTI, """["it's", 'a', None, 7]""", ["it's", "a", 7]),
        (MULTI, "('a', 'b')", ["a", "b"]),
        (MULTI, "[np.int64(3), np.str_('a')]", [3, "a"]),
        (MULTI, "[a]|[b]", ["[a]", "[b]"]),
        (MULTI, "(not set)", ["(not set)"]),
        (MULTI, " [ ] ", None),
        (MULTI, "{'a': 0.5, 'b': 2}", {"a": 0.5, "b": 2}),
        (MULTI, "{a=0.5, 7=2}", {"a": 0.5, "7": 2}),
        (MULTI, "{a -> 0.5}", {"a": 0.5}),
        (MULTI, "t1:0.73", ["t1:0.73"]),
        (WEIGHTED, "t1:0.73|x:y:2|plain", {"t1": 0.73, "x:y": 2, "plain": 1}),
        (TEXT, "Red  SHOES, size-42! \u201cCaf\u00c9\u201d", ["red", "shoes", "size", 42, "caf\u00e9"]),
        (TEXT, "\u7ea2\u978b\uff0cnike", ["\u7ea2", "\u978b", "nike"]),
        (TEXT, "...", None),
        (VECTOR, "[0.25, -1.5e-3, 2]", [0.25, -0.0015, 2]),
        (VECTOR, "[ 0.25 -0.0015\n 2.  ]", [0.25, -0.0015, 2]),
        (VECTOR, "{0.25,NULL,2}", [0.25, None, 2]),
        (VECTOR, "0.25|1|2", [0.25, 1, 2]),
        (VECTOR, "nan", None),
    ],
)
def test_text_reads_as_what_it_prints_in_a_file_and_in_a_request(field, text, meaning):
    plain = MULTI if field in (WEIGHTED, TEXT) else field

    assert stored(field, text) == sent(field, text) == sent(plain, meaning)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        (MULTI, "[[1, 2], [3]]"),
        (MULTI, '[{"item": 1}]'),
        (MULTI, "[1 2 ... 9]"),
        (MULTI, '{"os": "ios"}'),
        (VECTOR, [1, 2]),
        (VECTOR, [1, 2, 3, 4]),
        (VECTOR, [1, "two", 3]),
        (VECTOR, [[1, 2, 3]]),
        (VECTOR, {"1": 2, "2": 3, "3": 4}),
    ],
)
def test_what_is_no_such_list_is_refused(field, value):
    with pytest.raises(ClickrateError, match=r"impressions\[0\]\.x"):
        sent(field, value)


def test_a_vector_is_the_same_as_float32_float64_and_json():
    numbers = [0.1, -0.0, 3.3]

    forms = (stored(VECTOR, numbers, kind) for kind in (pa.list_(pa.float32(), 3), pa.large_list(pa.float64())))

    assert all(form == sent(VECTOR, numbers) for form in forms)
    assert np.array(sent(VECTOR, numbers)[1:], np.uint64).view(np.float32).tolist() == pytest.approx([*numbers, 0])


@given(st.lists(st.sampled_from([*"[]{}()'\",:=|.1a \\\u00e9\u7ea2", "np.", "->", "nan"]), max_size=12).map("".join))
def test_any_text_is_read_alike_by_both_ways_in_or_refused_by_both(text):
    def outcome(read, field):
        try:
            return read(field, text)
        except ClickrateError:
            return "refused"

    for field in (MULTI, WEIGHTED, TEXT, VECTOR):
        assert outcome(sent, field) == outcome(stored, field)
