"""The ids and times of a log's rows, read into the join's database."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from clickrate.errors import DataError, quoted
from clickrate.joins.database import Database, append
from clickrate.joins.times import Coarseness, time_fields
from clickrate.kernels.compiling import Array
from clickrate.logs.log import Log, as_written
from clickrate.schema import Field
from clickrate.values.arrow import read_table
from clickrate.values.cells import MISSING, Rules
from clickrate.values.labels import LabelReader
from clickrate.values.spelling import VARIANT_BITS

_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Keys:
    """The table has `row`, `exact_id`, `loose_id`, and `time0`, `time1` and so on. What is missing is null."""

    table: str
    times: list[str]  # the log's names of those columns
    steps: list[int]  # in seconds: how coarse each is
    part_rows: list[int]


def read_keys(db: Database, table: str, log: Log, on: Sequence[str], only_where: str | None = None) -> Keys:
    """`only_where` names a column of labels, whose rows without a click are passed over."""
    ids = [Field(log.column(name, "--on"), "hashed") for name in on]
    for part in log.parts:
        for field in (field for field in ids if not (part.has(field.name) or part.source.sparse)):
            raise DataError(f"--on: {part.source.name} has no column {quoted(field.name)}")
    times = [field for field in time_fields(log) if field.name not in {each.name for each in ids}]
    rules, coarseness = Rules([*ids, *times]), [Coarseness() for _ in times]
    rows_by_source, done = dict.fromkeys((id(part.source) for part in log.parts), 0), 0
    read_labels = LabelReader(only_where) if only_where else None
    for batch in log.batches({field.name: field.kind for field in rules.fields} | as_written(only_where)):
        with batch.located():
            words = read_table(rules, batch.table).words
            kept = np.flatnonzero(read_labels(batch.table)) if read_labels else np.arange(len(batch))
        id_words, seconds = words[kept, : len(ids)], words[kept, len(ids) :].T.copy().view(np.float64)
        lacking = (id_words == MISSING).any(axis=1)
        columns = {
            "row": done + kept,
            "exact_id": pa.array(_combined(id_words), mask=lacking),
            "loose_id": pa.array(_combined(id_words >> np.uint64(VARIANT_BITS)), mask=lacking),
        }
        for index, own in enumerate(seconds):
            coarseness[index].add(own)
            columns[f"time{index}"] = pa.array(own, from_pandas=True)
        append(db, table, columns)
        for span in batch.spans:
            rows_by_source[id(span.source)] += span.rows
        done += len(batch)
    if not done:
        raise DataError(f"{log.name} has no rows")
    return Keys(table, [each.name for each in times], [each.step for each in coarseness], [*rows_by_source.values()])


def _combined(words: Array) -> Array:
    """(rows, columns) -> (rows,)"""
    combined: Array = words[:, 0].copy()
    for column in words.T[1:]:
        combined = (combined ^ combined >> np.uint64(32)) * _ODD + column
    return combined
