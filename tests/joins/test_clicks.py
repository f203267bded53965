import numpy as np
import pandas as pd
import pytest

from clickrate.durations import seconds_of
from clickrate.errors import DataError, OptionError
from clickrate.joins.clicks import labelled
from clickrate.logs.log import Log, as_written
from clickrate.options import SchemaOptions

START = 1_772_409_607  # seconds since 1970, and no whole minute


def at(*seconds):
    return [None if each is None else START + each for each in seconds]


def join(impressions, clicks, on="id", window=None, label=None, **options):
    """(the log, what was said)"""
    said, options = [], SchemaOptions(**options)
    logs = [
        Log.of(each, options) if isinstance(each, dict) else Log.open([each], options) for each in (impressions, clicks)
    ]
    return labelled(*logs, on, window, label, None, said.append), " ".join(said)


def column(log, name=None):
    name = name or log.label
    return [value for batch in log.batches(as_written(name)) for value in batch.table[name].to_pylist()]


def test_a_click_counts_once_and_only_within_the_window():
    impressions = {"id": list("abcdefgh"), "time": at(0, 1, 2, 3, 4, 5, 6, 2000)}
    clicks = {"id": list("aabcdefxh"), "time": at(5, 9, 601, 603, -100, -200, 6, 7, 2001)}

    log, said = join(impressions, clicks)

    assert dict(zip(column(log, "id"), column(log), strict=True)) == dict(a=1, b=1, c=0, d=1, e=0, f=1, g=0)  # noqa: C408
    assert "1 were repeats, 1 were late, 1 came before their impression, and 1 found no impression" in said
    assert "1 whose window of 10m is still open" in said


def test_ids_match_in_any_spelling_and_format(tmp_path):
    pd.DataFrame({"ID": [7.0, 8.0, 9.0, np.nan]}).to_parquet(tmp_path / "clicks.parquet")
    (tmp_path / "log.csv").write_text("id,x\n7,a\n007,b\n 8.0 ,c\n,d\n9,e\n")

    log, said = join(tmp_path / "log.csv", tmp_path / "clicks.parquet")

    assert (column(log, "x"), column(log)) == (list("abce"), [1, 0, 1, 1])
    assert "1 that have no id" in said and "no --window applies" in said
    assert [path.name for path in log.paths] == ["log.csv", "clicks.parquet"]


@pytest.mark.parametrize(("ids", "expected"), [(["ab", "cd", "ef"], [1, 0, 0]), (["ab", "AB", "ef"], [0, 1, 0])])
def test_case_counts_only_where_it_tells_impressions_apart(ids, expected):
    assert column(join({"id": ids}, {"id": ["AB"]})[0]) == expected


def test_where_a_key_repeats_the_last_impression_before_the_click_gets_it():
    impressions = {"user": [1, 1, 1, 1, 2, 3], "ad": [2, 2, 2, 2, 1, 3], "time": at(0, 101, 200, 5000, 100, 9000)}
    clicks = {"user": [1, 1], "ad": [2, 2], "time": at(150, 4991)}

    assert column(join(impressions, clicks, on="user, ad")[0]) == [0, 1, 0, 1, 0]


def test_an_impression_that_is_logged_twice_keeps_one_label():
    log, said = join({"id": [0, *range(30)]}, {"id": [0, 1, 2]})

    assert column(log)[:5] == [1, 1, 1, 1, 0]
    assert "1 fit an impression that is logged more than once" in said


def test_an_id_of_the_whole_slate_is_refused():
    with pytest.raises(DataError, match=r'does not tell which was clicked.*also have \["ad"\]'):
        join({"id": [1, 1, 2, 2], "ad": [1, 2, 1, 2]}, {"id": [1, 2], "ad": [1, 2]})


@pytest.mark.parametrize(
    ("name", "times", "click_time"),
    [
        ("hour", [26030210, 26030211, 26030212], "2026-03-02T11:05:01Z"),
        ("day", ["2026-03-02", "2026-03-03", "2026-03-04"], "2026-03-02 23:59:01"),
        ("time", ["2026-03-02T10:00:01+02:00", "2026-03-02T11:00:07+02:00", "2026-03-03"], "2026-03-02T03:01:01-05:00"),
    ],
)
def test_coarse_times_widen_the_window_and_zones_are_respected(name, times, click_time):
    assert column(join({"id": [1, 2, 3], name: times}, {"id": [1], "when": [click_time]})[0]) == [1, 0]


def test_of_several_times_those_of_the_impression_and_the_click_are_used():
    impressions = {"id": [1, 2, 3, 4], "signup_time": at(-9e5, -8e5, -7e5, -6e5), "shown_at": at(0, 1, 2, 3000)}
    clicks = {"id": [1, 2, 3], "impression_time": at(0, 1, 2), "click_time": at(5, 9, 900)}

    log, said = join(impressions, clicks)

    assert column(log) == [1, 1, 0]
    assert '"click_time" is within 10m of the impression\'s "shown_at"' in said


def test_an_ignored_time_still_bounds_the_window_unless_it_is_of_something_else():
    clicks = {"id": [1, 2, 3], "time": at(5, 9, 900)}
    signed_up = {"id": [1, 2, 3, 4], "signup_time": at(-9e5, -8e5, -7e5, -6e5)}

    assert column(join({"id": [1, 2, 3, 4], "time": at(0, 1, 2, 3000)}, clicks, ignore=("time",))[0]) == [1, 1, 0]
    assert column(join(signed_up, clicks, ignore=("signup_time",))[0]) == [1, 1, 1, 0]
    with pytest.raises(DataError, match="--ignore a column that is not the time"):
        join(signed_up, clicks)


def test_only_the_columns_that_the_join_goes_by_must_be_readable(tmp_path):
    impressions, good = {"id": [1, 2, 3, 4], "time": at(0, 1, 2, 3000)}, "2026-03-02T00:00:1"
    lines = [f'{n},{good}{n},"1,23{n}",{good if n < 3 else "0"}1' for n in (1, 2, 3)]
    (path := tmp_path / "clicks.csv").write_text("\n".join(["id,click_time,cost,loaded_time", *lines]))

    assert column(join(impressions, path)[0]) == [1, 1, 1]
    path.write_text(path.read_text().replace(f"2,{good}2", "2,2026-13-45"))
    with pytest.raises(DataError, match=r'clicks.csv line 3: click_time: expected a timestamp.*"2026-13-45"'):
        join(impressions, path)


def test_a_row_without_a_time_fits_any_window():
    impressions = {"id": [1, 2, 3, 4], "time": at(None, 1, 2, 3000)}

    assert column(join(impressions, {"id": [1, 2, 4], "time": at(2000, None, 3001)})[0]) == [1, 1, 0]


@pytest.mark.parametrize(
    ("clicks", "message"),
    [
        ({"id": ["i1", "i2", "1"]}, r'2 of the 3 clicks .* found no impression.*"i1" and "1"'),
        ({"id": [1, 2], "time": at(7205, 7210)}, "2 of the 2 clicks .* were late.*about 2h after.*time zones"),
        ({"id": [1, 2], "time": at(-7205, -7210)}, "about 2h before"),
        ({"id": [1], "time": at(9)}, "every impression is left out: 3 whose window"),
        ({"id": []}, "has no rows"),
        ({"id": [1], "click": [0]}, "holds no click"),
        ({"key": [1]}, '--on: the table has no column "id"'),
    ],
)
def test_a_join_that_cannot_be_trusted_stops(clicks, message):
    with pytest.raises(DataError, match=message):
        join({"id": [1, 2, 3], "time": at(0, 1, 2)}, clicks)


def test_impressions_that_the_click_log_does_not_cover_are_left_out():
    ids = np.arange(4000)
    clicked = ids[1000:3000:5]

    log, said = join(
        {"id": ids, "time": START + 7 * ids}, {"id": clicked, "time": START + 7 * clicked + 1}, window="7s"
    )

    assert np.mean(column(log)) == pytest.approx(0.2, abs=0.001)
    assert "before the click log begins" in said and "after the click log ends" in said


def test_labels_that_either_log_holds_are_not_taken_for_anything_else():
    log, said = join({"id": [1, 2, 3], "clicked": [1, 1, 1], "click": list("abc")}, {"id": [1, 2], "click": [0, 1]})

    assert (log.columns, column(log)) == (["id", "click", "click2"], [0, 1, 0])
    assert 'in "clicked" are not used' in said
    with pytest.raises(OptionError, match="choose another name"):
        join({"id": [1], "x": ["a"]}, {"id": [1]}, label="x")


def test_a_place_is_that_of_the_file_whatever_was_left_out(tmp_path):
    (tmp_path / "a.csv").write_text("id,x\n1,a\n,b\n")
    (tmp_path / "b.csv").write_text("id,x\n,c\n\n2,d\n")

    log, _ = join(tmp_path, {"id": [2]})

    assert column(log) == [0, 1]
    assert next(log.batches(as_written("x"))).place(1).endswith("b.csv line 4")


def test_many_batches_agree_with_a_plain_merge():
    rng = np.random.default_rng(0)
    impressions = pd.DataFrame({"id": rng.permutation(140_000), "time": START + rng.integers(86_400, size=140_000)})
    clicks = impressions.sample(9000, replace=True, random_state=0)
    clicks["time"] += rng.integers(-150, 700, len(clicks))
    delays = clicks.time - impressions.time[clicks.index]
    closed = impressions[impressions.time + 600 <= max(impressions.time.max(), clicks.time.max())]

    log, _ = join(dict(impressions), dict(clicks))

    assert column(log, "id") == closed.id.tolist()
    assert column(log) == closed.id.isin(clicks.id[delays.between(-120, 600)]).tolist()


@pytest.mark.parametrize(("text", "seconds"), [("10m", 600), ("1h30m", 5400), ("1.5 s", 1.5), ("250ms", 0.25)])
def test_a_window_has_units(text, seconds):
    assert seconds_of(text, "--window") == seconds


@pytest.mark.parametrize("text", ["10", "", "-5m", "0s", "soon", "1M", "1e3s", "5m later"])
def test_any_other_window_is_refused(text):
    with pytest.raises(OptionError, match="--window: expected a length of time"):
        join({"id": [1]}, {"id": [1]}, window=text)
