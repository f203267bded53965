"""DATA as a command reads it: with its clicks, and with the columns of its side tables."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from clickrate.errors import OptionError
from clickrate.join_options import Joins
from clickrate.joins.clicks import labelled
from clickrate.joins.side_tables import JoinedLog
from clickrate.logs.header import Expected
from clickrate.logs.log import Log
from clickrate.options import Dialect
from clickrate.scoring.scorer import Scorer

Say = Callable[[str], None]


def open_labelled(
    data: Sequence[str],
    dialect: Dialect,
    expected: Expected,
    joins: Joins,
    label: str | None,
    scratch: Path | None,
    say: Say,
    valid: Sequence[str] = (),
) -> tuple[Log, Log | None, str | None]:
    """(the log, the validation log if --clicks has labelled it, the label's name)"""
    if not joins.on:
        return Log.open(data, dialect, expected), None, label
    if getattr(dialect, "impressions", None):
        raise OptionError(
            "--impressions reads a report, which counts its own clicks, so it cannot be used with --clicks"
        )
    expected = replace(expected, names=[*expected.names, *joins.on.split(",")])
    log, *others = (Log.open(each, dialect, expected) for each in (data, valid) if each)
    clicks = Log.open(joins.clicks, of_another_file(dialect), Expected(joins.on.split(",")))
    # Together, or the clicks of each would find no impression in the other.
    both = Log([part for each in (log, *others) for part in each.parts], dialect, (), log.named)
    joined = labelled(both, clicks, joins.on, joins.window, label, scratch, say)
    parts, rest = joined.parts[: len(log.parts)], joined.parts[len(log.parts) :]
    valid_log = Log(rest, dialect, others[0].paths, log.named) if others else None
    return Log(parts, dialect, log.paths, log.named), valid_log, joined.label


def of_another_file(dialect: Dialect) -> Dialect:
    """A click log or a table need not have the impressions' delimiter."""
    return replace(dialect, delimiter=None)


def with_tables_of(scorer: Scorer, log: Log) -> Log:
    return JoinedLog(log, list(scorer.filler.tables.values()), list(scorer.schema.skipped)) if scorer.filler else log
