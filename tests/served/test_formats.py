"""format-1 was written by a real server, on the made-up data of shop.py. It is never written again."""

from pathlib import Path

import pytest

from clickrate.logs.log import as_written
from clickrate.options import SchemaOptions
from clickrate.served.as_log import ServedLog
from clickrate.served.reader import join_served


def test_a_log_of_format_1_opens_whole():
    joined = join_served(Path(__file__).with_name("format-1"), 60, now=1e10)
    names = ["user_id", "ad_id", "topic", "price", "discount", "land", "click", "position", "shuffled"]
    (batch,) = ServedLog(joined, SchemaOptions()).batches(as_written(*names))

    assert [tuple(row.values()) for row in batch.table.to_pylist()] == [
        ("u1", "a2", "own", "0.88", None, "l2", 0, 1, 0),  # /predict
        ("u1", "a1", "t1", "1.13", "0.5", "l1", 1, 2, 0),
        ("u2", "a3", "t3", "2.5", None, "l0", 0, 1, 1),  # /rank, exploring
        (None, "a4", "t4", "1.11", "0.25", "l1", 0, 1, 0),  # binary tensors
        (None, "new", None, None, "0.25", None, 1, 2, 0),
    ]
    assert joined.rows["ctr"] == pytest.approx([0.16778, 0.59569 * 0.47666, 0.08258, 0.24720, 0.12226], abs=1e-5)
    assert (joined.counts.scored_rows, joined.counts.damaged_records) == (6, 0)
