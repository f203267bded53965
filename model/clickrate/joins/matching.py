"""The one join: each event, such as a click, finds the impression that it belongs to."""

from dataclasses import dataclass

from clickrate.durations import seconds_of
from clickrate.joins.database import Database

DEFAULT_WINDOW = "10m"
SKEW_SECONDS = 120.0  # an event may be stamped this long before its impression, by another machine's clock


def window_seconds(window: str | None) -> float:
    return seconds_of(DEFAULT_WINDOW if window is None else window, "--window")


@dataclass(frozen=True)
class Window:
    seconds: float
    # Where times are cut to the hour or the day: how much later than its stamp each side may have happened.
    impression_slack: float = 0
    event_slack: float = 0

    @property
    def earliest(self) -> float:
        return -SKEW_SECONDS - max(self.impression_slack, self.event_slack)

    @property
    def latest(self) -> float:
        return self.seconds + max(self.impression_slack, self.event_slack)


def match(db: Database, window: Window) -> None:
    """From `impressions(row, id, time)` and `events(id, time, ...)`, make the table `matched`.

    It has each event's columns, and: the `row` and `impression_time` of its impression; `ties`, the impressions
    with that id and time; its `delay`; and its `fate`, which is counted, late, early or unknown.

    Where an id repeats, an event belongs to the last impression before it. If that one's window has closed, it
    belongs to the next, should that follow within the skew. A time that is null fits any window.
    """
    db.execute(f"""
        create or replace table matched as
        with candidates as (
            select id, coalesce(time, -1e18) as since, struct_pack(row := max(row), time, ties := count(*)) as found
            from impressions semi join events using (id) group by id, time
        ), timed as (
            select *, coalesce(time + {window.event_slack}, 1e18) as until from events
        ), paired as (
            select timed.* exclude (until), case
                when earlier.id is null or (
                    time - earlier.found.time > {window.latest} and time - later.since >= {window.earliest}
                ) then later.found else earlier.found end as found
            from timed
            asof left join candidates earlier on timed.id = earlier.id and until >= earlier.since
            asof left join candidates later on timed.id = later.id and until < later.since
        )
        select * exclude (found), found.row as row, found.time as impression_time, found.ties as ties,
            time - found.time as delay,
            case when found.row is null then 'unknown' when delay > {window.latest} then 'late'
                when delay < {window.earliest} then 'early' else 'counted'
            end::enum('counted', 'late', 'early', 'unknown') as fate
        from paired
    """)
