"""Ids that no later request will carry: those of a row, or of one moment, such as a request's."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc

from clickrate.discovery.column_sample import ColumnSample
from clickrate.discovery.sampled_rows import SampledRows
from clickrate.kernels.compiling import Array
from clickrate.logs.log import as_written
from clickrate.schema import Field
from clickrate.values.arrow import as_text, plain
from clickrate.values.cells import MISSING

_OF_AN_EVENT = re.compile(r"(?i)req|session|search|auction|impression|trace|event|slate|(^|[\W_])(pv|bid|qid)")
_OF_A_THING = re.compile(r"(?i)user|customer|member|visitor|device|cookie|item|product|sku|campaign|creative|^(uid|ad)")
# When a user or an ad began is the same in all its rows, and is no moment of the log.
_NO_EVENT_TIME = re.compile(r"(?i)sign|regist|birth|join|since|launch|release|publish|expir|first|(^|[\W_])(start|end)")
_ENOUGH_IDS, _ENOUGH_REPEATS = 50, 10
_STRAYS = 0.01


def recurs_later(column: ColumnSample, sample: SampledRows) -> bool:
    """In a log with a row a user a day, the users of the sample all differ, and come again."""
    if column.name.lower() == "id":
        return False
    again = 0
    for table in sample.others(as_written(column.name)):
        again += pc.is_in(as_text(plain(table[column.name])), column.spellings).true_count
        if again > _STRAYS * column.rows:
            return True
    return False


def is_of_one_moment(
    field: Field, fields: list[Field], columns: Mapping[str, ColumnSample], sample: SampledRows
) -> bool:
    """Whether the rows of each id share their time. Those of a user do not, even where they lie side by side."""
    column, of_an_event = columns[field.name], _OF_AN_EVENT.search(field.name)
    times = [each for each in fields if each.holds_time]
    if not field.holds_id or column.distinct < _ENOUGH_IDS or (_OF_A_THING.search(field.name) and not of_an_event):
        return False
    if all(_NO_EVENT_TIME.search(each.name) for each in times):
        return False
    present = np.flatnonzero((column.as_number != MISSING)[column.indices])
    order = present[np.argsort(column.indices[present], kind="stable")]
    same_id = np.diff(column.indices[order]) == 0
    earlier, later = order[:-1][same_id], order[1:][same_id]
    # Scattered rows may be those of a thing that has a date.
    if len(later) < _ENOUGH_REPEATS or not (of_an_event or np.median(later - earlier) == 1):
        return False
    moments = [_moments(each, columns[each.name]) for each in times]
    if any((each[earlier] != each[later]).mean() > _STRAYS for each in moments):
        return False
    # A time so coarse that most ids must share it says nothing.
    clock, seen = max(zip(times, moments, strict=True), key=lambda pair: len(np.unique(pair[1])))
    if not of_an_event and len(np.unique(seen)) < column.distinct / 10:
        return False
    moment_of = np.empty(len(column.spellings), np.uint64)
    moment_of[column.indices] = seen
    return not _returns_at_another_moment(column, clock, moment_of, sample)


def _moments(field: Field, column: ColumnSample) -> Array:
    moments: Array = column.read(field)[column.indices]
    return moments


def _returns_at_another_moment(column: ColumnSample, clock: Field, moment_of: Array, sample: SampledRows) -> bool:
    present = column.as_number != MISSING
    ids, moment_of, again = column.spellings.filter(present), moment_of[present], 0
    for table in sample.others(as_written(column.name) | {clock.name: clock.kind}):
        places = pc.index_in(as_text(plain(table[column.name])), ids)
        times = ColumnSample(clock.name, plain(table[clock.name]).filter(places.is_valid()))
        again += int((_moments(clock, times) != moment_of[places.drop_null().to_numpy()]).sum())
        if again > _STRAYS * column.rows:
            return True
    return False
