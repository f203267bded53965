"""Score tables and files."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from clickrate.errors import DataError, OptionError
from clickrate.features.arrow import read_table
from clickrate.features.cells import MISSING, Cells, Rules
from clickrate.features.schema import Schema
from clickrate.logs.header import Expected
from clickrate.logs.log import Batch, Log, as_written, find_column, wanted_fields
from clickrate.logs.output import write_tables
from clickrate.options import Dialect
from clickrate.scoring.network import sigmoid
from clickrate.scoring.scorer import Model


def open_log(paths: Sequence[str], schema: Schema, dialect: Dialect) -> Log:
    return Log.open(paths, dialect, Expected.of(schema))


def batch_cells(model: Model, batch: Batch) -> Cells:
    with batch.located():
        return read_table(model.reader.rules, batch.table)


def table_cells(model: Model, table: Any, context: Mapping[str, Any]) -> Iterator[Cells]:
    log, fields = Log.of(table, Dialect(**model.dialect)), model.schema.fields
    own = [
        column
        for column, field in enumerate(fields)
        if field.name not in context or find_column(field.name, log.columns)
    ]
    if len(own) == len(fields):
        model.read([], context)  # a typo there is still an error
        yield from (batch_cells(model, batch) for batch in log.batches(wanted_fields(model.schema)))
        return
    if not own:
        raise DataError("the table has none of the model's fields")
    shared, rules = model.read([{}], context), Rules([fields[column] for column in own])
    shared_heap = shared.heap[: int(shared.heap[0])]
    for batch in log.batches({field.name: field.kind for field in rules.fields}):
        with batch.located():
            cells = read_table(rules, batch.table)
        words = shared.words.repeat(len(batch), 0)
        lists = np.array([field.kind == "multi" for field in rules.fields]) & (cells.words != MISSING)
        words[:, own] = cells.words + lists * np.uint64(len(shared_heap))
        yield Cells(words, np.concatenate([shared_heap, cells.heap]))


def score_files(model: Model, paths: Sequence[str], out: Path, keep: Sequence[str], dialect: Dialect) -> int:
    log = open_log(paths, model.schema, dialect)
    if out.exists() and any(out.samefile(path) for path in log.paths):
        raise OptionError(f"--out: {out} is one of the inputs, and would be lost")
    kept = [find_column(log.column(name, "--keep"), model.schema.names) or log.column(name, "--keep") for name in keep]
    if "ctr" in kept:
        raise OptionError("--keep: the scores take the name ctr; rename that column")

    def tables() -> Iterator[pa.Table]:
        batch = None
        for batch in log.batches(as_written(*kept) | wanted_fields(model.schema)):
            scores = sigmoid(model.logits(batch_cells(model, batch)))
            yield pa.table({name: batch.as_written[name] for name in kept} | {"ctr": scores})
        if batch is None:
            raise DataError(f"{log.name} has no rows")

    return write_tables(out, tables())
