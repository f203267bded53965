"""One turn: join the rows whose window has closed, judge their feedback, learn, and move the cursor."""

import math
import shlex
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from clickrate.commands.learn.bookkeeping import cursor_of, follow, prune_own
from clickrate.commands.learn.journal import Journal
from clickrate.commands.learn.watching import FEW_CLICKS, StreamWatch
from clickrate.errors import DataError, DivergenceError
from clickrate.publishing.gate.verdict import BROKEN_LOG
from clickrate.publishing.learner import Learner
from clickrate.served.as_log import ServedLog
from clickrate.served.cursor import Cursor
from clickrate.served.files import FILE_SECONDS
from clickrate.served.health import Health, clock_time, usual_after
from clickrate.served.joined import Joined
from clickrate.served.learner_status import LearnerStatus
from clickrate.served.pieces import piece_end
from clickrate.served.reader import closed_until, first_time, join_served
from clickrate.training.data.split import TooFewRowsError
from clickrate.versions.manifest import Manifest
from clickrate.versions.store import Store

MIN_ROWS, MIN_CLICKS = 300, 20
_OFFERS = 3  # of the same rows to the gate, each time with a quarter more


class ShownMissingError(DataError):
    """Callers send clicks but no `shown`, which no waiting will mend."""


class Turns:
    """Only a published version says that rows were learned. The status file adds which ones were skipped since."""

    def __init__(
        self,
        served: Path,
        models: Path,
        window: float,
        keep: int,
        every: float,
        given: Mapping[str, Any],
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`every` is 0 where no further turn is planned."""
        self._served, self._store, self._window, self._keep, self._clock = served, Store(models), window, keep, clock
        self._learner, self.journal = Learner(models, given), Journal()
        self.status = LearnerStatus.read(models) or LearnerStatus(turn_ended=0, every_seconds=every)
        self.status.every_seconds = every
        self._watch = StreamWatch(self.status, self.journal, window)
        LearnerStatus.remove_leftovers(models)

    def take(self) -> bool:
        """Deals with one piece of the log, and says whether a backlog is left."""
        status, live = self.status, self._follow_live()
        prune_own(self._store, self._keep)  # first too, so that a full disk cannot stop it
        closed, obstacle = closed_until(self._window, self._clock()), self._learner.obstacle()
        status.paused, backlog = bool(obstacle), False
        if obstacle:
            self.journal.say(f"Not learning, as {obstacle}. The rows wait.")
            latest = max(closed - max(status.every_seconds, FILE_SECONDS), status.learned_until or -math.inf)
            self._watch.will_see_again(0)
            self._watch.judge(self._join(latest, closed, with_values=False), live)
            self._watch.will_see_again(0)
        elif (start := self._start()) is None:
            self.journal.say(f"{self._served} holds no requests yet.")
        else:
            stop = piece_end(self._served, start)
            backlog = stop < closed
            joined = self._join(start, min(stop, closed))
            self._deal_with(joined, self._watch.judge(joined, live), live, can_wait=not backlog)
            self._follow_live()
            prune_own(self._store, self._keep)
            backlog &= (status.learned_until or start) > start
        self._save()
        return backlog

    def _follow_live(self) -> Manifest:
        live = self._learner.live()
        follow(self.status, live, self._store)
        return live

    def _save(self) -> None:
        self.status.turn_ended = self._clock()
        self.status.write(self._store.path)

    def _start(self) -> float | None:
        first, until = first_time(self._served), self.status.learned_until
        if first is not None and until is not None and first > until + FILE_SECONDS:
            self.journal.warn(
                f"{self._served} begins at {clock_time(first)}. Whatever was served since {clock_time(until)} and "
                "before that has been deleted, and is not learned from."
            )
            self.status.learned_until = first
        return first if first is None or until is None else max(first, until)

    def _join(self, start: float, stop: float, with_values: bool = True) -> Joined:
        scratch = self._learner.options().scratch
        return join_served(
            self._served, self._window, start, stop, now=self._clock(), with_values=with_values, scratch=scratch
        )

    def _deal_with(self, joined: Joined, health: Health, live: Manifest, can_wait: bool) -> None:
        status, rows, sound = self.status, joined.rows, joined.only(health.sound)
        offered = sound if len(sound.rows) or health.lacks_shown else joined
        clicks, needed = int(offered.rows["clicked"].sum()), max([MIN_ROWS, *(1.25 * n for n in status.refused_rows)])
        enough = len(offered.rows) >= (needed if can_wait else MIN_ROWS) and clicks >= MIN_CLICKS
        # What is broken throughout may be a real change, so it makes a version that `promote` can accept.
        doubt = health.faults[0] if health.faults and offered is joined else None
        if enough and not (health.suspect and can_wait) and self._learn(offered, joined, live, doubt, can_wait):
            return
        if not can_wait or not len(rows):
            self._skip(joined, joined.stop)
        elif not health.faults or (not len(sound.rows) and clicks):
            self.journal.say(
                f"Waiting for more than {len(offered.rows):,} rows and {clicks:,} clicks, "
                + ("which are too few to trust." if enough else f"as a turn needs {needed:,.0f} and {MIN_CLICKS}.")
            )
        else:  # the few sound rows before a fault go with it, or the rows that wait would grow for as long as it lasts
            after = len(rows) - int(health.sound[::-1].argmin())
            self._skip(joined, float(rows["time"][after]) if after < len(rows) else joined.stop)
        if health.lacks_shown:
            self._stop_without_shown(joined)

    def _stop_without_shown(self, joined: Joined) -> None:
        """A stream that has been sound may recover. One that never was needs its callers changed."""
        if not self.status.every_seconds or (not self.status.rows_learned and joined.counts.clicks >= FEW_CLICKS):
            self._save()
            try:
                joined.refuse_clicks_without_shown()
            except DataError as error:
                raise ShownMissingError(str(error)) from None

    def _learn(self, offered: Joined, joined: Joined, live: Manifest, doubt: str | None, can_wait: bool) -> bool:
        """Gives False if the rows are too few after all."""
        status, rows, earlier, started = self.status, offered.rows, cursor_of(live), time.monotonic()
        usual = usual_after(None if doubt else status.usual, rows, joined)
        cursor = Cursor(until=joined.stop, continues=live.version, rows=len(rows), usual=usual)
        elapsed = joined.stop - min(earlier.until if earlier else math.inf, float(rows["time"][0]))
        span = f"{len(rows):,} rows with {rows['clicked'].sum():,} clicks, served until {clock_time(joined.stop)}"
        try:
            log = ServedLog(offered, self._learner.options(), live.fields)
            turn = self._learner.turn(log, elapsed, cursor.model_dump(), doubt)
        except TooFewRowsError:
            return False
        except (DataError, DivergenceError) as error:
            self.journal.warn(f"Could not learn from {span}: {error}")
            self._refused(joined, len(rows), final=not can_wait)
            return True
        published = turn.published
        self.journal.say(f"Before learning from {span}, {live.version} scored them: {turn.before}.")
        if published.live:
            self.journal.say(
                f"{published.version} is live, after {time.monotonic() - started:.1f} s: {published.reason}."
            )
            status.rows_skipped += len(joined.rows) - len(rows)
            self._watch.will_see_again(0)
            return True
        promoting = shlex.join(["clickrate", "promote", str(self._store.path), published.version])
        self.journal.warn(f"{published.version} is NOT live: {published.reason}. To accept it anyway: {promoting}")
        if (
            not self._learner.obstacle() and self._learner.live().version == live.version
        ):  # else the rows are not at fault
            self._refused(joined, len(rows), final=BROKEN_LOG in published.reason or not can_wait)
        return True

    def _refused(self, joined: Joined, rows: int, final: bool) -> None:
        self.status.refused = True
        self.status.refused_rows.append(rows)
        if final or len(self.status.refused_rows) >= _OFFERS:
            self._skip(joined, joined.stop)

    def _skip(self, joined: Joined, until: float) -> None:
        status, rows = self.status, int((joined.rows["time"] < until).sum())
        status.learned_until, status.refused_rows = until, []
        status.rows_skipped += rows
        self._watch.will_see_again(len(joined.rows) - rows)
        if rows:
            self.journal.warn(f"Skipped {rows:,} rows, served until {clock_time(until)}.")
        elif not status.stream_stalled:
            self.journal.say("No new rows.")
