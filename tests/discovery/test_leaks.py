import numpy as np
import pandas as pd
import pytest

from clickrate.discovery.leaks import LabelledCells, refuse_leaks
from clickrate.errors import DataError
from clickrate.options import Options
from days import saved
from reports import report
from support import REAL_DATA, needs_real_data, read

ROWS = 4000
rng = np.random.default_rng(0)
CLICKS = (rng.random(ROWS) < 0.2).astype(int)
BOUGHT, SECONDS = CLICKS * (rng.random(ROWS) < 0.05), rng.integers(1, 300, ROWS)
REPORT, TRUTH = report(0, 600)


def complaint(path, sample=50_000, **options):
    schema, parsed = read(path, **options)
    labelled = LabelledCells(parsed.cells, parsed.clicks, parsed.weights if parsed.is_report else None)
    try:
        refuse_leaks(schema, labelled, parsed.spread(sample), Options(), None)
    except DataError as error:
        return str(error)
    return ""


@pytest.fixture
def about(tmp_path):
    def check(columns, **options):
        return complaint(saved(tmp_path / "log.parquet", pd.DataFrame({"click": CLICKS} | columns)), **options)

    return check


@pytest.mark.parametrize(
    "values",
    [
        BOUGHT,
        np.where(BOUGHT, SECONDS, -1),
        np.where(BOUGHT, SECONDS, np.where(SECONDS % 2, 0, np.nan)),
        np.where(BOUGHT, "card", "none"),
        np.where(BOUGHT, "a|b", ""),
        np.where(BOUGHT, "2026-03-01 10:00", ""),
        np.where(np.arange(ROWS) % 1000 == 0, 1, CLICKS * SECONDS * (SECONDS > 100)),
    ],
)
def test_a_column_set_in_just_some_clicked_rows_is_a_leak(about, values):
    assert "after gives the label away: it is set only in clicked rows" in about({"after": values})


def test_it_is_found_where_the_sample_holds_hardly_any_of_those_rows(about):
    assert "set only in clicked rows" in about({"after": BOUGHT}, sample=100)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_number_that_all_but_ranks_the_clicks_is_a_leak(about, sign):
    assert "with an AUC of 0.98" in about({"played": sign * rng.normal(3 * CLICKS)})


@pytest.mark.parametrize(
    "values",
    [
        rng.normal(2 * CLICKS),  # AUC 0.92
        CLICKS * (np.cumsum(CLICKS) <= 5),  # by chance
        (rng.random(ROWS) < np.where(CLICKS, 0.1, 0.003)).astype(int),  # nine of ten are clicked
    ],
)
def test_a_strong_or_lucky_field_is_no_leak(about, values):
    assert about({"before": values}) == ""


def test_the_message_names_every_leak(about):
    found = about({"bought": BOUGHT, "bid": SECONDS, "dwell": CLICKS * SECONDS * (SECONDS > 90)})

    assert "Pass --ignore bought,dwell, or --numeric bought --numeric dwell if they" in found


def test_what_a_report_works_out_from_its_clicks_is_a_leak_and_the_true_probability_is_not(tmp_path):
    frame = REPORT.assign(
        ctr=(100 * REPORT["clicks"] / REPORT["shown"]).round(1),
        paid=REPORT["clicks"] * rng.uniform(0.1, 3, 600),
        conversions=rng.binomial(REPORT["clicks"], 0.02),
        forecast=TRUTH,
        is_large=(REPORT["shown"] > 150).astype(int),
    )

    assert "--ignore ctr,paid,conversions, or" in complaint(saved(tmp_path / "report.csv", frame), impressions="shown")


@needs_real_data
@pytest.mark.parametrize("name", ["open_bandit_bts_all.csv.gz", "avazu_random10k_floatids.csv.gz"])
def test_real_logs_have_no_leak(name):
    assert complaint(REAL_DATA / "as_found" / name) == ""
