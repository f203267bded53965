"""`--clicks`: label a log of impressions from a separate log of clicks."""

import os
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np

from clickrate.errors import DataError, OptionError, quoted
from clickrate.joins.click_counts import ClickCounts
from clickrate.joins.click_times import chosen_times, unknown_outcomes
from clickrate.joins.database import Database, database, one_row, record_batches
from clickrate.joins.keys import read_keys
from clickrate.joins.labelled_rows import CLICKED, LEFT_OUT, LabelledLog
from clickrate.joins.matching import match, window_seconds
from clickrate.kernels.compiling import Array
from clickrate.logs.log import Log, as_written, find_column
from clickrate.values.arrow import plain
from clickrate.values.labels import label_by_name, label_counts

_NEARLY_UNIQUE = 0.9  # of ids: those that repeat are then impressions that were logged twice
_CLICKED = "from matched where fate = 'counted'"
_CLICKED_WITH_COPIES = f"""
    select row from impressions semi join ({_CLICKED}) as click
    on impressions.id = click.id and impressions.time is not distinct from click.impression_time
"""


def labelled(
    impressions: Log,
    clicks: Log,
    on: str,
    window: str | None,
    label: str | None,
    scratch: Path | None,
    say: Callable[[str], None],
) -> LabelledLog:
    """The impressions whose outcome is known, with a column of 0 and 1 that the result's `label` names."""
    seconds, names = window_seconds(window), _key_names(on, impressions)
    label, hidden = _label_and_old_labels(impressions, label, names)
    with database(scratch) as db:
        marks = [name for name in _label_columns(clicks) if not find_column(name, names)]
        clicked = read_keys(db, "click_keys", clicks, names, marks[0] if marks else None)
        shown = read_keys(db, "impression_keys", impressions, names)
        rows, exact_ids, loose_ids = one_row(
            db, "select count(exact_id), count(distinct exact_id), count(distinct loose_id) from impression_keys"
        )
        # As in a field: AB12 is ab12, unless the impressions hold ids that differ only in such ways.
        id_column = "loose_id" if loose_ids == exact_ids else "exact_id"
        timing = chosen_times(db, shown, clicked, id_column, seconds)
        db.execute(f"""
            create view impressions as select row, {id_column} as id, {timing.impression_sql} as time
            from impression_keys;
            create view events as select {id_column} as id, {timing.click_sql} as time from click_keys
        """)
        match(db, timing.window)
        ids_are_unique = exact_ids >= _NEARLY_UNIQUE * rows
        counts = ClickCounts.of(db)
        counts.refuse_if_most_are_lost(impressions, clicks, names, timing.words)
        outcomes = _new_outcomes(sum(shown.part_rows), scratch)
        _mark(db, outcomes, CLICKED, _CLICKED_WITH_COPIES if ids_are_unique else _CLICKED)
        left_out = {why: _mark(db, outcomes, LEFT_OUT, rows) for why, rows in unknown_outcomes(db, timing).items()}
    kept = len(outcomes) - sum(left_out.values())
    reasons = ", ".join(f"{number:,} {why}" for why, number in left_out.items() if number)
    if not kept:
        raise DataError(f"{impressions.name}: every impression is left out: {reasons}. Shorten --window, or log longer")
    say(f"Joined {clicks.name} on {', '.join(names)}; {timing.words}.")
    say(counts.in_words(ids_are_unique))
    say(f"{kept:,} impressions are labelled" + (f". Left out: {reasons}." if reasons else "."))
    if hidden:
        say(f"The labels that {impressions.name} holds in {quoted(hidden[0])} are not used.")
    return LabelledLog(impressions, np.split(outcomes, np.cumsum(shown.part_rows)[:-1]), label, hidden, clicks.paths)


def _key_names(on: str, impressions: Log) -> list[str]:
    names = [on] if find_column(on, impressions.columns) else [name.strip() for name in on.split(",")]
    if not all(names):
        raise OptionError(f"--on: expected the columns that both logs have, joined by commas, got {quoted(on)}")
    return list(dict.fromkeys(impressions.column(name, "--on") for name in names))


def _holds_labels(log: Log, name: str) -> bool:
    for batch in log.batches(as_written(name)):
        values = plain(batch.table[name])
        counts = label_counts(values)
        return counts is not None and counts[None] <= max(values.null_count, len(values) / 20)
    return False


def _label_columns(log: Log) -> list[str]:
    return [name for name in log.columns if label_by_name([name]) and _holds_labels(log, name)]


def _label_and_old_labels(impressions: Log, label: str | None, keys: list[str]) -> tuple[str, list[str]]:
    """A column of labels that the impressions already have would give the answer away, as a field."""
    old = [name for name in _label_columns(impressions) if name not in keys]
    if label and (taken := find_column(label, impressions.columns)) and taken not in old:
        if taken in keys or not _holds_labels(impressions, taken):
            raise OptionError(
                f"--clicks makes the label {quoted(label)}, but {impressions.name} has such a column, and it holds no "
                "labels; choose another name with --label"
            )
        old.append(taken)
    others = [name for name in impressions.columns if name not in old]
    free = (name for number in count(1) if not find_column(name := f"click{number}" if number > 1 else "click", others))
    return label or next(free), old


def _new_outcomes(rows: int, scratch: Path | None) -> Array:
    """A byte a row, on disk. The file has no name, so it goes with the mapping."""
    try:
        with tempfile.TemporaryFile(dir=scratch) as file:
            os.posix_fallocate(file.fileno(), 0, rows)  # a full disk is then an error, and not a SIGBUS
            return np.asarray(np.memmap(file, np.uint8, "r+", shape=rows))
    except OSError as error:
        raise DataError(f"the join cannot keep its labels: {error.strerror}; choose a folder with --scratch") from None


def _mark(db: Database, outcomes: Array, outcome: int, query: str) -> int:
    marked = 0
    for batch in record_batches(db, query):
        outcomes[batch["row"].to_numpy()] = outcome
        marked += len(batch)
    return marked
