"""Tables in memory, and batches of a log, as cells."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from clickrate.errors import DataError
from clickrate.logs.log import Batch, Log, wanted_fields
from clickrate.options import Dialect
from clickrate.requests.reader import RequestReader
from clickrate.values.arrow import read_table
from clickrate.values.cells import MISSING, Cells, Rules


def batch_cells(reader: RequestReader, batch: Batch) -> Cells:
    with batch.located():
        return read_table(reader.rules, batch.table)


def table_cells(reader: RequestReader, table: Any, context: Mapping[str, Any], dialect: Dialect) -> Iterator[Cells]:
    log, fields, readings = Log.of(table, dialect), reader.schema.fields, reader.schema.readings
    optional = {*context, *reader.schema.optional}
    own = [column for column, field in enumerate(fields) if field.name not in optional or log.has(field.name)]
    if len(own) == len(fields):
        reader.read([], context)  # a typo there is still an error
        yield from (batch_cells(reader, batch) for batch in log.batches(wanted_fields(reader.schema), readings))
        return
    if not own:
        raise DataError("the table has none of the model's fields")
    shared, rules = reader.read([{}], context), Rules([fields[column] for column in own])
    shared_heap = shared.heap[: int(shared.heap[0])]
    for batch in log.batches({field.name: field.kind for field in rules.fields}, readings):
        with batch.located():
            cells = read_table(rules, batch.table)
        words = shared.words.repeat(len(batch), 0)
        lists = np.array([field.holds_list for field in rules.fields]) & (cells.words != MISSING)
        words[:, own] = cells.words + lists * np.uint64(len(shared_heap))
        heap = np.concatenate([shared_heap, cells.heap])
        heap[0] = len(heap)  # side tables add their lists after these
        yield Cells(words, heap)
