import os
import stat

import numpy as np
import pytest

from clickrate.errors import DataError
from clickrate.logs.log import as_written
from clickrate.options import SchemaOptions
from clickrate.schema import Field, Schema
from clickrate.served.appender import Appender, Entry
from clickrate.served.as_log import ServedLog
from clickrate.served.files import is_served_log, served_files
from clickrate.served.reader import first_time, join_served
from clickrate.served.writer import ServedWriter

T = 1_700_000_000.0


def serve(writer, time, request_id, ads="abc", **more):
    writer.slate(T + time, request_id, "v1", {"ad": list(ads)}, [0.1] * len(ads), {"user": request_id}, **more)


def table(joined, schema=None, **options):
    log = ServedLog(joined, SchemaOptions(**options), schema)
    return [tuple(row.values()) for batch in log.batches(as_written(*log.columns)) for row in batch.table.to_pylist()]


def test_only_what_was_shown_or_clicked_in_time_becomes_a_row(tmp_path):
    with ServedWriter(tmp_path) as writer:
        for time, name in enumerate(["r0", "r1", "r2", "r3"]):
            serve(writer, time, name)
        writer.feedback(T - 5, "r0", clicked=[0])  # early
        for _ in range(2):
            writer.feedback(T + 5, "r0", shown=[2, 0], clicked=[0])
        writer.feedback(T + 5, "r1", shown=[1, 7])
        writer.feedback(T + 62, "r1", clicked=[1])  # late
        writer.feedback(T + 9, "r2", clicked=[1])
        writer.feedback(T + 9, "nobody", shown=[0])

    joined = join_served(tmp_path, 60)

    assert table(joined) == [("r0", "c", 0, 1), ("r0", "a", 1, 2), ("r1", "b", 0, 1), ("r2", "b", 1, None)]
    assert joined.rows["delay"][joined.rows["clicked"]].tolist() == [-5, 7]
    assert {name: count for name, count in vars(joined.counts).items() if count} == {
        "requests": 4, "scored_rows": 12, "shown_requests": 2, "shown": 3, "clicks": 2, "clicks_not_shown": 1,
        "late_clicks": 1, "unknown_request_events": 1, "unknown_indices": 1,
    }  # fmt: skip


def test_replicas_may_each_have_a_folder(tmp_path):
    with ServedWriter(tmp_path / "a") as one, ServedWriter(tmp_path / "b") as other:
        serve(one, 0, "r")
        other.feedback(T + 1, "r", [0], [0])

    assert is_served_log(tmp_path) and table(join_served(tmp_path, 60)) == [("r", "a", 1)]


def test_the_window_closes_by_the_clock(tmp_path):
    with ServedWriter(tmp_path) as writer:
        serve(writer, 0, "r")
        writer.feedback(T + 1, "r", [0], [0])

    still_open, closed = (join_served(tmp_path, 60, now=T + seconds) for seconds in (59, 62))

    assert (len(still_open.rows), still_open.counts.open_requests, len(closed.rows)) == (0, 1, 1)
    assert table(still_open) == []


@pytest.mark.parametrize(
    ("lists", "ads"), [([[0], [1, 0]], "ba"), ([[1, 0], [1, 0, 2]], "bac"), ([[2], [0, 1], [2]], "cab")]
)
def test_several_lists_of_what_was_shown_make_one_order(tmp_path, lists, ads):
    with ServedWriter(tmp_path) as writer:
        serve(writer, 0, "r")
        for shown in lists:
            writer.feedback(T + 1, "r", shown)

    assert "".join(row[1] for row in table(join_served(tmp_path, 60))) == ads


def test_a_slate_is_marked_shuffled_only_where_it_was_shown_so(tmp_path):
    with ServedWriter(tmp_path) as writer:
        for name, shown in {"kept": [9, 4], "sorted again": [4, 9]}.items():
            serve(writer, 0, name, "xy", index=[9, 4], shuffled=True)
            writer.feedback(T + 1, name, shown)

    assert [row[1:] for row in table(join_served(tmp_path, 60))] == [
        ("x", 0, 1, 1), ("y", 0, 2, 1), ("y", 0, 1, 0), ("x", 0, 2, 0)
    ]  # fmt: skip


def test_the_columns_follow_the_model_that_is_to_learn(tmp_path):
    with ServedWriter(tmp_path) as writer:
        serve(writer, 0, "r")
        writer.feedback(T + 1, "r", [0, 1], [1])
    joined, fields = join_served(tmp_path, 60), (Field("ad", "categorical"), Field("new", "numeric"))

    plain = ServedLog(joined, SchemaOptions(), Schema("y", fields, weight="w"))
    placed = ServedLog(joined, SchemaOptions(), Schema("y", (*fields, Field("slot", "position")), shuffled="random"))

    assert plain.columns == ["ad", "new", "user", "y", "w"]
    assert placed.columns == ["ad", "new", "user", "y", "slot", "random"]
    assert table(joined.only(joined.rows["clicked"])) == [("r", "b", 1)]


def test_spans_together_give_what_one_span_does_and_read_only_their_own_files(tmp_path):
    rng = np.random.default_rng(0)
    with ServedWriter(tmp_path) as writer:
        for time in np.sort(rng.uniform(0, 7200, 4000)):
            serve(writer, time, name := f"r{rng.integers(1500)}")  # ids repeat
            writer.feedback(T + time + rng.uniform(-130, 20), name, rng.permutation(3))
            writer.feedback(T + time + rng.uniform(-130, 80), name, clicked=[rng.integers(3)])

    whole = join_served(tmp_path, 60)
    spans = [join_served(tmp_path, 60, T + start, T + start + 1800) for start in range(0, 7200, 1800)]

    assert [row for span in spans for row in table(span)] == table(whole)
    assert len(whole.rows) > 10_000 and len(spans[1].paths) < len(whole.paths) / 2
    assert T <= first_time(tmp_path) <= whole.rows["time"][0]


def test_a_torn_or_damaged_record_harms_no_other(tmp_path):
    with ServedWriter(tmp_path) as writer:
        for number in range(5):
            serve(writer, number, f"r{number}")
            writer.feedback(T + 9, f"r{number}", [0])
    requests, feedback = (file.path for file in served_files(tmp_path))
    requests.write_bytes(requests.read_bytes().replace(b"r1", b"zz") + b"\0" * 40)
    feedback.write_bytes(feedback.read_bytes()[:-3])

    joined = join_served(tmp_path, 60)

    assert ([row[0] for row in table(joined)], joined.counts.damaged_records) == (["r0", "r2", "r3"], 3)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    with ServedWriter(tmp_path) as writer:
        serve(writer, 0, "r")
    path = served_files(tmp_path)[0].path
    path.write_bytes(path.read_bytes().replace(b"format 1", b"format 2"))

    with pytest.raises(DataError, match=r"format 2.*upgrade"):
        join_served(tmp_path, 60)


def test_clicks_without_shown_are_refused(tmp_path):
    with ServedWriter(tmp_path) as writer:
        serve(writer, 0, "r")
        writer.feedback(T + 1, "r", clicked=[1])

    with pytest.raises(DataError, match='Send "shown"'):
        join_served(tmp_path, 60).refuse_clicks_without_shown()


def test_the_log_is_private_and_bounded_by_size_and_age(tmp_path):
    folder, mask = tmp_path / "served", os.umask(0)
    try:
        appenders = [Appender(folder, "requests", 3600, 64_000) for _ in range(2)]
        for second in range(1000):
            appenders[second % 2].append([Entry(T + second, bytes(200))])
    finally:
        os.umask(mask)
    (folder / "notes.txt").write_text("not the log's")
    files = served_files(folder)

    assert 50_000 < sum(file.path.stat().st_size for file in files) <= 64_000 and files[0].start > T + 700
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, files[0].path)} == {0o770, 0o640}
    appenders[0].append([Entry(T + 5000, b"")])
    assert len(list(folder.iterdir())) == 2
    for appender in appenders:
        appender.close()
