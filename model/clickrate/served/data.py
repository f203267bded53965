"""DATA that may name served logs, beside files."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from clickrate.durations import in_words
from clickrate.errors import DataError
from clickrate.joins.matching import window_seconds
from clickrate.logs.header import Expected
from clickrate.logs.log import Log
from clickrate.options import Dialect, Options
from clickrate.schema import Schema
from clickrate.served.as_log import ServedLog
from clickrate.served.files import is_served_log
from clickrate.served.health import health_of
from clickrate.served.joined import Joined
from clickrate.served.reader import join_served
from clickrate.values.labels import label_by_name

logger = logging.getLogger(__name__)


def open_data(
    patterns: Sequence[str | Path],
    dialect: Dialect,
    expected: Expected | None,
    schema: Schema | None,
    window: str | None,
    scratch: Path | None,
    say: Callable[[str], None],
) -> Log:
    """`schema` is that of the model to be judged, or inherited. The files come first, as they hold the older rows."""
    folders = list({Path(each).resolve(): Path(each) for each in patterns if is_served_log(Path(each))}.values())
    files = [each for each in patterns if not is_served_log(Path(each))]
    logs = [Log.open(files, dialect, expected)] if files else []
    label = label_by_name(logs[0].columns) if logs else None
    for folder in folders:
        joined = join_served(folder, seconds := window_seconds(window), scratch=scratch)
        joined.refuse_clicks_without_shown()
        if not len(joined.rows):
            raise DataError(f"{folder} has no rows yet. {joined.counts.in_words(seconds)}")
        say(f"Joined {folder} with a window of {in_words(seconds)}. {joined.counts.in_words(seconds)}")
        if isinstance(dialect, Options):
            joined = _without_broken_stretches(joined)
        if (share := getattr(dialect, "logged_negatives", 1)) < 1:  # the scores will be corrected for that
            say(f"Keeping {share:.3g} of its unclicked rows, as --logged-negatives says the log does.")
            joined = joined.only(joined.rows["clicked"] | (np.random.default_rng(0).random(len(joined.rows)) < share))
        logs.append(ServedLog(joined, dialect, schema, label))
    if len(logs) == 1:
        return logs[0]
    parts, paths = [part for log in logs for part in log.parts], [path for log in logs for path in log.paths]
    return Log(parts, dialect, paths, logs[0].named)


def _without_broken_stretches(joined: Joined) -> Joined:
    """For training. Where all the rows are far from their scores, the model may be at fault, and the gate decides."""
    health = health_of(joined, None, None, was_broken=False)
    if not (health.faults and health.sound.any()):
        return joined
    logger.warning("leaving out %s", "; and ".join(health.faults))
    return joined.only(health.sound)
