"""The ids and times of a log's rows, read into the join's database."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from clickrate.errors import DataError, quoted
from clickrate.joins.database import Database, append
from clickrate.joins.times import Coarseness, all_time_fields, is_ignored
from clickrate.kernels.compiling import Array
from clickrate.kernels.hashing import ODD
from clickrate.logs.log import Log, as_written
from clickrate.schema import Field
from clickrate.values.arrow import as_column
from clickrate.values.cells import MISSING, UNREADABLE, Rules, complaint
from clickrate.values.columns import read_leniently
from clickrate.values.labels import LabelReader
from clickrate.values.spelling import VARIANT_BITS


@dataclass
class TimeColumn:
    name: str
    ignored: bool
    coarseness: Coarseness = field(default_factory=Coarseness)
    problem: str | None = None  # with its first unreadable value. It matters only if the join goes by this column

    @property
    def step(self) -> int:
        return self.coarseness.step


@dataclass(frozen=True)
class Keys:
    """Its table has `row`, `exact_id`, `loose_id`, and `time0`, `time1` and so on. What is missing is null."""

    times: list[TimeColumn]
    part_rows: list[int]


def read_keys(db: Database, table: str, log: Log, on: Sequence[str], only_where: str | None = None) -> Keys:
    """`only_where` names a column of labels, whose rows without a click are passed over."""
    ids = [Field(log.column(name, "--on"), "hashed") for name in on]
    for part in log.parts:
        for lacking in (each for each in ids if not (part.has(each.name) or part.source.sparse)):
            raise DataError(f"--on: {part.source.name} has no column {quoted(lacking.name)}")
    times = [each for each in all_time_fields(log) if each.name not in {key.name for key in ids}]
    rules, found = Rules([*ids, *times]), [TimeColumn(each.name, is_ignored(log, each.name)) for each in times]
    rows_by_source, done = dict.fromkeys((id(part.source) for part in log.parts), 0), 0
    read_labels = LabelReader(only_where) if only_where else None
    for batch in log.batches({each.name: each.kind for each in rules.fields} | as_written(only_where)):
        with batch.located():
            words = read_leniently(
                rules, [as_column(each, batch.table[each.name]) for each in rules.fields], len(batch)
            ).words
            kept = np.flatnonzero(read_labels(batch.table)) if read_labels else np.arange(len(batch))
        id_words, seconds = words[kept, : len(ids)], words[kept, len(ids) :].T.copy().view(np.float64)
        lacking = (id_words == MISSING).any(axis=1)
        columns = {
            "row": done + kept,
            "exact_id": pa.array(_combined(id_words), mask=lacking),
            "loose_id": pa.array(_combined(id_words >> np.uint64(VARIANT_BITS)), mask=lacking),
        }
        for index, own in enumerate(seconds):
            found[index].coarseness.add(own)
            for row in () if found[index].problem else kept[own.view(np.uint64) == UNREADABLE][:1]:
                name, value = times[index].name, batch.as_written[times[index].name][row].as_py()
                found[index].problem = f"{batch.place(row)}: {name}: {complaint(times[index], value)}"
            columns[f"time{index}"] = pa.array(own, from_pandas=True)
        append(db, table, columns)
        for span in batch.spans:
            rows_by_source[id(span.source)] += span.rows
        done += len(batch)
    if not done:
        raise DataError(f"{log.name} has no rows")
    return Keys(found, [*rows_by_source.values()])


def _combined(words: Array) -> Array:
    """(rows, columns) -> (rows,)"""
    combined: Array = words[:, 0].copy()
    for column in words.T[1:]:
        combined = (combined ^ combined >> np.uint64(32)) * ODD + column
    return combined
