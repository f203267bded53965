"""What became of a click log's rows, and whether too many were lost to trust the join."""

from collections.abc import Sequence
from dataclasses import dataclass

from clickrate.durations import in_words
from clickrate.errors import DataError, quoted
from clickrate.joins.database import Database, one_row
from clickrate.logs.log import Log, as_written, find_column

_DAY_SECONDS = 86_400
_ZONE_SECONDS = 1500  # a usual delay past this may be a difference of time zones


@dataclass(frozen=True)
class ClickCounts:
    total: int
    counted: int
    late: int
    early: int
    unknown: int
    tied: int  # of the counted: those that fit several impressions equally well
    usual_missed_delay: float | None

    @classmethod
    def of(cls, db: Database) -> "ClickCounts":
        """Any further click on an impression that was clicked in time is a repeat, however late."""
        counts = one_row(
            db,
            """
            with clicked as (select row, max(ties) as ties from matched where fate = 'counted' group by row)
            select (select count(*) from matched), (select count(*) from clicked),
                count(*) filter (fate = 'late'), count(*) filter (fate = 'early'), count(*) filter (fate = 'unknown'),
                (select count(*) from clicked where ties > 1), approx_quantile(delay, 0.5)
            from matched anti join clicked using (row)
            """,
        )
        return cls(*counts)

    def in_words(self, ids_are_unique: bool) -> str:
        repeats = self.total - self.counted - self.late - self.early - self.unknown
        early = f"{self.early:,} came before their impression, " if self.early else ""
        words = (
            f"Of {self.total:,} clicks, {self.counted:,} count: {repeats:,} were repeats, {self.late:,} were late, "
            f"{early}and {self.unknown:,} found no impression."
        )
        if self.tied:
            fate = "an impression that is logged more than once" if ids_are_unique else "several, and label the last"
            words += f" {self.tied:,} fit {fate}."
        return words

    def refuse_if_most_are_lost(self, impressions: Log, clicks: Log, keys: Sequence[str], timing: str) -> None:
        of_all = f"of the {self.total:,} clicks in {clicks.name}"
        if not self.total:
            raise DataError(f"{clicks.name} holds no click: the label in each of its rows is 0")
        if self.late + self.early + self.unknown > self.counted:
            if self.unknown > self.late + self.early:
                examples = " and ".join(f"{quoted(_first_id(log, keys))}" for log in (clicks, impressions))
                raise DataError(
                    f"{self.unknown:,} {of_all} found no impression in {impressions.name}, and {self.late:,} were "
                    f"late. Check that --on {','.join(keys)} names the same ids in both logs, which begin with "
                    f"{examples}, and that both cover the same time"
                )
            delay = self.usual_missed_delay or 0
            cure = "lengthen --window" if delay > 0 else "check the clocks"
            zones = ", or write both logs' times with their time zones" if abs(delay) > _ZONE_SECONDS else ""
            if abs(delay) > 2 * _DAY_SECONDS:
                zones = ", or --ignore a column that is not the time of the impression or the click"
            raise DataError(
                f"{self.late:,} {of_all} were late, {self.early:,} came before their impression, and {self.unknown:,} "
                f"found no impression; {timing}. Those that missed came about {in_words(abs(delay))} "
                f"{'after' if delay > 0 else 'before'} it: {cure}{zones}"
            )
        if self.tied > self.counted / 2:
            shared = [name for name in clicks.columns if name not in keys and find_column(name, impressions.columns)]
            raise DataError(
                f"{self.tied:,} {of_all} fit several impressions each, so --on {','.join(keys)} does not tell which "
                "was clicked. Name more columns, joined by commas"
                + (f"; both logs also have {quoted(shared, 200)}" if shared else ", or log an id for each impression")
            )


def _first_id(log: Log, keys: Sequence[str]) -> str:
    table = next(log.batches(as_written(*(log.column(name, "--on") for name in keys)))).table
    return ",".join(str(column[0]) for column in table.columns)
