"""DATA as a command reads it: with its clicks, and with the columns of its side tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from clickrate.errors import OptionError
from clickrate.join_options import Joins
from clickrate.joins.clicks import labelled
from clickrate.joins.side_tables import JoinedLog
from clickrate.logs.header import Expected
from clickrate.logs.log import Log
from clickrate.options import Dialect
from clickrate.schema import Schema
from clickrate.scoring.scorer import Scorer
from clickrate.served.as_log import ServedLog
from clickrate.served.data import open_data
from clickrate.tables.table import Table


@dataclass(frozen=True)
class DataReader:
    dialect: Dialect
    joins: Joins
    schema: Schema | None  # of the model that is measured, or inherited
    scratch: Path | None
    say: Callable[[str], None]

    def open(self, data: Sequence[str], expected: Expected) -> Log:
        return open_data(data, self.dialect, expected, self.schema, self.joins.window, self.scratch, self.say)

    def labelled(
        self, data: Sequence[str], expected: Expected, valid: Sequence[str] = ()
    ) -> tuple[Log, Log | None, dict[str, Any]]:
        """(the log, the validation log if --clicks has labelled it, the options that name the new columns)"""
        dialect, joins = self.dialect, self.joins
        if not joins.on:
            log = self.open(data, expected)
            roles = ("label", "position", "shuffled") if isinstance(log, ServedLog) else ()
            return log, None, {role: getattr(log, role) for role in roles}
        if getattr(dialect, "impressions", None):
            raise OptionError("--impressions reads a report, which counts its own clicks, so it takes no --clicks")
        expected = replace(expected, names=[*expected.names, *joins.on.split(",")])
        log, *others = (Log.open(each, dialect, expected) for each in (data, valid) if each)
        clicks = Log.open(joins.clicks, of_another_file(dialect), Expected(joins.on.split(",")))
        # Together, or the clicks of each would find no impression in the other.
        both = Log([part for each in (log, *others) for part in each.parts], dialect, (), log.named)
        label = getattr(dialect, "label", None) or (self.schema.label if self.schema else None)
        joined = labelled(both, clicks, joins.on, joins.window, label, self.scratch, self.say)
        parts, rest = joined.parts[: len(log.parts)], joined.parts[len(log.parts) :]
        valid_log = Log(rest, dialect, others[0].paths, log.named) if others else None
        return Log(parts, dialect, log.paths, log.named), valid_log, {"label": joined.label}


def of_another_file(dialect: Dialect) -> Dialect:
    """A click log or a table need not have the impressions' delimiter."""
    return replace(dialect, delimiter=None)


def with_tables_of(scorer: Scorer, log: Log, instead: Mapping[str, Table] | None = None) -> Log:
    tables = {**(scorer.filler.tables if scorer.filler else {}), **(instead or {})}
    return JoinedLog(log, {use: tables[use.key] for use in scorer.schema.tables}) if scorer.filler else log
