import numpy as np
import pandas as pd
import pytest

from clickrate.discovery import log_schema
from clickrate.errors import DataError
from days import saved
from reports import report
from support import kinds, read

ROWS = 1000
rng = np.random.default_rng(0)
CLICKS, FLAGS, ADS = (rng.random(ROWS) < 0.3).astype(int), rng.integers(2, size=ROWS), rng.choice(list("abcde"), ROWS)


@pytest.fixture
def schema_of(tmp_path, monkeypatch):
    monkeypatch.setattr(log_schema, "SAMPLE_ROWS", 200)
    return lambda frame, **options: read(saved(tmp_path / "log.csv", pd.DataFrame(frame)), **options)[0]


@pytest.mark.parametrize("first", [FLAGS, FLAGS * 7])
def test_without_a_header_labels_in_the_last_column_are_asked_about(tmp_path, first):
    pd.DataFrame([first, ADS, CLICKS]).T.to_csv(path := tmp_path / "log.csv", header=False, index=False)

    with pytest.raises(DataError, match="Pass --label f2 for the last column, or --label label for the first"):
        read(path)
    assert read(path, label="f2")[1].labels.tolist() == CLICKS.tolist()


def test_without_a_header_a_flag_in_the_middle_is_no_rival(tmp_path):
    pd.DataFrame([CLICKS, FLAGS, ADS]).T.to_csv(path := tmp_path / "log.csv", header=False, index=False)

    assert read(path)[1].labels.tolist() == CLICKS.tolist()


@pytest.mark.parametrize("ascending", [True, False])
def test_a_log_sorted_by_its_label_has_the_label_of_the_unsorted_one(schema_of, ascending):
    frame = pd.DataFrame({"tapped": CLICKS, "ad": ADS, "is_mobile": FLAGS}).sort_values("tapped", ascending=ascending)

    with pytest.raises(DataError, match=r'label is unclear; it might be \["tapped", "is_mobile"\]'):
        schema_of(frame)
    assert schema_of(frame.drop(columns="is_mobile")).label == "tapped"


def test_a_count_that_starts_with_two_values_is_no_label(schema_of):
    with pytest.raises(DataError, match="no column holds labels"):
        schema_of({"ad": ADS, "position": np.arange(ROWS) // 150})


def test_a_log_sorted_by_its_label_has_the_kinds_and_skips_of_the_unsorted_one(schema_of):
    frame = pd.DataFrame(
        {
            "click": CLICKS,
            "n": np.arange(ROWS),
            "uuid": [f"r{row}" for row in range(ROWS)],
            "size": np.where(CLICKS & FLAGS, np.char.add("9x", ADS), rng.integers(9, size=ROWS).astype(str)),
        }
    )

    shuffled, ordered = schema_of(frame), schema_of(frame.sort_values("click", kind="stable"))

    assert ordered == shuffled
    assert (kinds(ordered), ordered.skipped) == ({"size": "categorical"}, {"n": "row index", "uuid": "row id"})


def test_recboles_label_is_found_beside_another_outcome(schema_of):
    assert schema_of({"item:token": ADS, "label:float": CLICKS, "is_install:float": FLAGS}).label == "label:float"


@pytest.mark.parametrize("size", [30, 0.4])
def test_a_report_is_asked_about_and_never_read_as_a_log(schema_of, size):
    frame = report(0, ROWS, size=size)[0].assign(conversions=FLAGS)
    frame = frame.assign(clicks=frame["clicks"].clip(upper=1 if size < 1 else None))

    with pytest.raises(DataError, match="Pass --impressions shown"):
        schema_of(frame)
    assert schema_of(frame, impressions="shown").label == "clicks"
    assert schema_of(frame.assign(click=CLICKS)).label == "click"


def test_a_label_that_counts_suggests_impressions(schema_of):
    with pytest.raises(DataError, match="--impressions"):
        schema_of({"ad": ADS, "taps": CLICKS * 3}, label="taps")
