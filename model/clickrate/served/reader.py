"""Join a served log's requests with their feedback."""

import hashlib
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from clickrate.errors import DataError
from clickrate.joins.database import Database, database, one_row, record_batches
from clickrate.joins.matching import SKEW_SECONDS, Window, match
from clickrate.kernels.compiling import Array
from clickrate.served.files import files_of_log
from clickrate.served.joined import ROW, Counts, Joined
from clickrate.served.loading import Loader
from clickrate.served.records import Layout
from clickrate.served.stored_values import StoredValues
from clickrate.served.values import LoggedRecord

_CHUNK_ROWS = 2**14


def closed_until(window_seconds: float, now: float | None = None) -> float:
    """Whatever was served before this has all its feedback on disk."""
    return (time.time() if now is None else now) - window_seconds - min(window_seconds / 50, 2.0)


def first_time(folder: Path) -> float | None:
    """No request that the log still holds was served before this."""
    return next((file.start for file in files_of_log(folder) if file.stream == "requests"), None)


def join_served(
    folder: Path,
    window_seconds: float,
    start: float = -math.inf,
    stop: float = math.inf,
    *,
    now: float | None = None,
    with_values: bool = True,
    scratch: Path | None = None,
) -> Joined:
    """The rows that were served in [start, stop), were shown or clicked, and whose window has closed.

    Spans that follow each other give each row once, and together what one long span gives.
    """
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder; give the one that `clickrate serve --log-dir` writes")
    closed = max(start, min(stop, closed_until(window_seconds, now)))
    with database(scratch) as db:
        loader = Loader(db, folder)
        # Feedback first: whatever it refers to is then on disk. Requests around the span may have the same ids.
        loader.load_events(start - SKEW_SECONDS, stop + window_seconds + 0.001)
        loader.load_requests(start - SKEW_SECONDS - window_seconds, stop + window_seconds + SKEW_SECONDS)
        match(db, Window(window_seconds))
        for name, value in {"start": start, "closed": closed, "stop": stop}.items():
            db.execute(f"create macro span_{name}() as '{value}'::double")
        db.execute(
            "create view own as from matched where impression_time >= span_start() and impression_time < span_closed()"
        )
        maker = _RowMaker(loader, _counts(db, loader.damaged), StoredValues(scratch) if with_values else None)
        rows = np.concatenate(list(maker.chunks()))
    return Joined(folder, closed, rows, list(loader.layouts.values()), maker.counts, loader.paths, maker.values)


def _counts(db: Database, damaged: int) -> Counts:
    counts = Counts(damaged_records=damaged)
    counts.requests, counts.scored_rows, counts.open_requests = one_row(
        db,
        """select count(*) filter (time < span_closed()),
        coalesce(sum(scored_rows) filter (time < span_closed()), 0),
        count(*) filter (time >= span_closed())
        from impressions where time >= span_start() and time < span_stop()""",
    )
    counts.unknown_request_events, counts.late_shown_events, counts.late_clicks = one_row(
        db,
        """select (select count(*) from matched where fate in ('unknown', 'early')
            and time >= span_start() and time < span_stop()),
        (select count(*) from own where fate = 'late' and len(shown) > 0),
        (select count(*) from (
            select row, unnest(clicked) from own where fate = 'late'
            except select row, unnest(clicked) from own where fate = 'counted'
        ))""",
    )
    return counts


_REQUESTS_WITH_FEEDBACK = """
    with distinct_events as (
        select row, shown, clicked, min(delay) as delay, min(number) as number from own where fate = 'counted'
        group by all
    )
    select time, file, first_byte, bytes, place, events from impressions join (
        select row, list({'delay': delay, 'number': number, 'shown': shown, 'clicked': clicked}) as events
        from distinct_events group by row
    ) using (row) order by time, row
"""


class _RowMaker:
    def __init__(self, loader: Loader, counts: Counts, values: StoredValues | None) -> None:
        self._db, self._paths, self._layouts = loader.db, loader.paths, loader.layouts
        self._layout_places = {number: place for place, number in enumerate(loader.layouts)}
        self.counts, self.values, self._made = counts, values, 0

    def chunks(self) -> Iterator[Array]:
        rows, record_at = list[tuple[Any, ...]](), lru_cache(1)(self._record_at)
        for batch in record_batches(self._db, _REQUESTS_WITH_FEEDBACK):
            for part in (batch[at : at + 1024] for at in range(0, len(batch), 1024)):
                for served, file, offset, size, request, events in zip(*part.to_pydict().values(), strict=True):
                    with suppress(FileNotFoundError):  # it has just been deleted for its age
                        rows += self._rows(served, record_at(file, offset, size), request, events)
                if len(rows) >= _CHUNK_ROWS:
                    yield np.array(rows, ROW)
                    rows = []
        if self.values:
            self.values.flush()
        yield np.array(rows, ROW)

    def _record_at(self, file: int, offset: int, size: int) -> LoggedRecord:
        with self._paths[file].open("rb", buffering=0) as content:
            content.seek(offset)
            return LoggedRecord(content.read(size), self._layouts)

    def _rows(self, served: float, record: LoggedRecord, request: int, events: list[Any]) -> list[tuple[Any, ...]]:
        events.sort(key=lambda event: (event["delay"], event["number"]))
        shown = _slot_order([event["shown"] for event in events])
        delays = {index: event["delay"] for event in reversed(events) for index in event["clicked"]}
        indices = list(dict.fromkeys([*shown, *sorted(delays)]))
        known = [(slot, place) for slot, place in enumerate(record.places(request, indices)) if place is not None]
        layout, scored, counts = record.layout, record.scored, self.counts
        shown_places = [place for slot, place in known if slot < len(shown)]
        clicks = sum(indices[slot] in delays for slot, _ in known)
        counts.unknown_indices += len(indices) - len(known)
        counts.shown_requests += bool(shown_places)
        counts.shown += len(shown_places)
        counts.clicks += clicks
        counts.clicks_not_shown += len(known) - len(shown_places)
        # A caller that sorts an explored slate again has undone the shuffle.
        shuffled = bool(scored.slate and scored.slate.shuffled) and shown_places == sorted(shown_places)
        key = scored.keys[request]
        group = hashlib.blake2b((f"id {scored.ids[request]}" if key is None else f"key {key}").encode(), digest_size=8)
        needs_values = self.values or layout.position is not None
        values = record.values(request, [place for _, place in known]) if needs_values else []
        rows = []
        for at, (slot, place) in enumerate(known):
            named = math.nan if layout.position is None else _number(values[at][layout.position])
            position = layout.slots[0] + slot if slot < len(shown) else math.nan
            if len(shown) <= 1 and not math.isnan(named):  # one row alone says nothing of its slot
                position = named
            ctr = record.ctr(request, place)
            if layout.position is not None and not math.isnan(position):
                ctr = min(ctr * _factor(layout, position) / _factor(layout, named), 1.0)
            delay = delays.get(indices[slot], math.nan)
            rows.append((
                served, self._layout_places[scored.layout], int.from_bytes(group.digest()), ctr, position,
                shuffled and slot < len(shown), indices[slot] in delays, delay, self._made + at,
            ))  # fmt: skip
            if self.values:
                self.values.add(layout.columns, values[at])
        self._made += len(rows)
        return rows


def _slot_order(lists: Sequence[list[int]]) -> list[int]:
    """The longest list, where it holds all the others. Otherwise each adds slots, as scrolling does."""
    together, longest = list(dict.fromkeys(chain(*lists))), max(lists, key=len)
    return list(dict.fromkeys(longest)) if len(set(longest)) == len(together) else together


def _number(value: Any) -> float:
    try:
        return number if math.isfinite(number := float(value)) else math.nan
    except (TypeError, ValueError):
        return math.nan


def _factor(layout: Layout, position: float) -> float:
    return _interpolated(layout.slots, layout.factors, layout.slots[0] if math.isnan(position) else position)


@lru_cache(4096)
def _interpolated(slots: tuple[float, ...], factors: tuple[float, ...], position: float) -> float:
    return max(float(np.interp(position, slots, factors)), 1e-9)
