"""Which times a join of clicks goes by, and the impressions whose outcome those times leave unknown."""

import re
from dataclasses import dataclass

import numpy as np

from clickrate.durations import in_words
from clickrate.errors import DataError, quoted
from clickrate.joins.database import Database, one_row
from clickrate.joins.keys import Keys
from clickrate.joins.matching import Window

_CLICK_TIME_NAMES = (re.compile(r"(?i)click|clk"), re.compile(r"(?i)^(event[\W_]?)?(time|timestamp|datetime|ts)$"))
_LARGEST_ZONE_GAP = 86_400
_TELLING_CLICKS = 50  # a stretch that should hold this many, and holds none, is not in the click log


@dataclass(frozen=True)
class Timing:
    window: Window
    words: str
    impression_sql: str = "null::double"
    click_sql: str = "null::double"


def chosen_times(db: Database, shown: Keys, clicked: Keys, id_column: str, seconds: float) -> Timing:
    """Of several times, a click's is the one so named, or the latest; an impression's is the nearest to that."""
    if not (shown.times and clicked.times):
        lacking = "the impressions have" if clicked.times else "the clicks have" if shown.times else "the logs have"
        return Timing(Window(seconds), f"{lacking} no column of times, so no --window applies")

    def likeness(index: int) -> tuple[object, ...]:
        named = [bool(pattern.search(clicked.times[index].name)) for pattern in _CLICK_TIME_NAMES]
        return -clicked.times[index].step, named, one_row(db, f"select coalesce(avg(time{index}), 0) from click_keys")

    click = max(range(len(clicked.times)), key=likeness)
    gaps = [f"min(abs(click.time{click} - shown.time{index})) as gap{index}" for index in range(len(shown.times))]
    usual_gaps = one_row(
        db,
        f"""select coalesce(median(columns('gap')), 1e18) from (
            select {", ".join(gaps)} from (from click_keys order by {id_column}, row limit 10000) as click
            join impression_keys as shown using ({id_column}) group by click.row
        )""",
    )
    impression = int(np.argmin(usual_gaps))
    first, second = shown.times[impression], clicked.times[click]
    window = Window(seconds, first.step - 1, second.step - 1)
    # --ignore may mean only that a time is no field. It rules out one that is nowhere near the other log's.
    if (first.ignored or second.ignored) and usual_gaps[impression] > window.latest + _LARGEST_ZONE_GAP:
        return Timing(Window(seconds), "their times are far apart and ignored, so no --window applies")
    for problem in filter(None, [first.problem, second.problem]):
        raise DataError(problem)
    words = (
        f"a click counts if its {quoted(second.name)} is within {in_words(seconds)} of the impression's "
        f"{quoted(first.name)}"
    )
    if (step := max(first.step, second.step)) > 1:
        words += f", and {in_words(step)} more, as the times are that coarse"
    return Timing(window, words, f"time{impression}", f"time{click}")


def unknown_outcomes(db: Database, timing: Timing) -> dict[str, str]:
    """By reason: a query for the rows that cannot be labelled. No row has two reasons."""
    queries = {"that have no id": "select row from impressions where id is null"}
    window = timing.window
    last_impression, first_click, last_click = one_row(
        db, "select (select max(time) from impressions), min(time), max(time) from events"
    )
    if last_impression is None or last_click is None:
        return queries
    latest = max(last_impression + window.impression_slack, last_click + window.event_slack)
    last_closed = latest - window.seconds - window.impression_slack
    with_id = "from impressions where id is not null"
    queries[f"whose window of {in_words(window.seconds)} is still open"] = (
        f"select row {with_id} and time > {last_closed}"
    )
    before, after = f"time < {first_click - window.latest}", f"time > {last_click - window.earliest}"
    rows_before, rows_after, rows = one_row(
        db, f"select count(*) filter ({before}), count(*) filter ({after}), count(*) {with_id}"
    )
    (clicks,) = one_row(db, "select count(distinct row) from matched where fate = 'counted'")
    rate = clicks / max(rows - rows_before - rows_after, 1)
    for why, rows, condition in (
        ("from before the click log begins", rows_before, before),
        ("from after the click log ends", rows_after, f"time > {last_click - window.seconds}"),
    ):
        if rate < 0.5 and rows * rate > _TELLING_CLICKS:
            queries[why] = f"select row {with_id} and {condition} and time <= {last_closed}"
    return queries
