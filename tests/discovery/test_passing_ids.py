import numpy as np
import pandas as pd
import pytest

from clickrate.discovery import log_schema
from clickrate.discovery.log_schema import discover_schema
from clickrate.logs.log import Log
from clickrate.options import Options

ROWS = 2000
rng = np.random.default_rng(0)
REQUESTS = np.arange(ROWS) // 4
LOG = pd.DataFrame(
    {
        "click": rng.integers(2, size=ROWS),
        "when": pd.Timestamp("2026-03-01") + pd.to_timedelta(REQUESTS * 7, "s"),
        "request_id": REQUESTS,
        "user_id": rng.integers(100, size=ROWS // 4)[REQUESTS],
    }
)


def skipped(frame, **given):
    options = Options(**given)
    return discover_schema(Log.of(frame, options), options).schema.skipped


@pytest.mark.parametrize("frame", [LOG, LOG.sort_values("user_id"), LOG.sample(frac=1, random_state=0)])
def test_an_id_of_one_moment_is_skipped_and_a_users_is_kept(frame):
    assert skipped(frame) == {"request_id": "id of one moment"}


def test_it_is_told_by_its_rows_whatever_its_name_unless_its_kind_is_declared():
    frame = LOG.rename(columns={"request_id": "k_id", "user_id": "p_id"}).sort_values("p_id", kind="stable")

    assert skipped(frame) == {"k_id": "id of one moment"}
    assert skipped(frame, categorical=("k_id",)) == {}


@pytest.mark.parametrize(("owner", "time"), [("user_id", "when"), ("p_id", "signup_time")])
def test_a_date_that_belongs_to_a_user_is_no_moment(owner, time):
    assert skipped(LOG.drop(columns="user_id").rename(columns={"request_id": owner, "when": time})) == {}


def test_an_id_that_returns_after_the_sample_is_kept(monkeypatch):
    monkeypatch.setattr(log_schema, "SAMPLE_ROWS", 400)

    assert skipped(LOG.assign(p_id=REQUESTS % 100)) == {"request_id": "id of one moment"}
