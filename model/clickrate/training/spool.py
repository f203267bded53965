"""A log, parsed once into memory-mapped cells."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from clickrate.compiled import Array
from clickrate.errors import DataError
from clickrate.features.arrow import read_training_table
from clickrate.features.cells import MASKED, MISSING, Cells, Rules
from clickrate.features.labels import LabelReader, read_weights
from clickrate.features.schema import Schema
from clickrate.logs.log import Log, as_written, find_column, wanted_fields
from clickrate.training.scratch import ScratchArray

CHUNK_ROWS = 65_536
LIST_WORDS = 3  # of a list of one member


@dataclass(frozen=True)
class Spool:
    """The heap starts with a list for each column that holds one masked member, at 1 + LIST_WORDS * column."""

    cells: Cells
    labels: Array  # uint8
    weights: Array  # float32
    ends: list[int]  # where each log's rows end

    def chunks(self) -> Iterator[slice]:
        return (
            slice(start, min(start + CHUNK_ROWS, len(self.labels))) for start in range(0, len(self.labels), CHUNK_ROWS)
        )

    def spread(self, count: int) -> Array:
        """About `count` rows from all over the first log."""
        if self.ends[0] <= count:
            return np.arange(self.ends[0])
        rows = np.sort(np.random.default_rng(0).integers(self.ends[0], size=count))
        distinct: Array = rows[np.diff(rows, prepend=-1) > 0]  # np.unique would hash them, which is slower
        return distinct


def spool_logs(logs: Sequence[Log], schema: Schema, folder: Path | None, progress: Any) -> Spool:
    rules, read_labels, ends = Rules(schema.fields), LabelReader(schema.label), list[int]()
    list_columns = [column for column, field in enumerate(schema.fields) if field.kind == "multi"]
    with ExitStack() as opened:
        words, heap, labels, weights = (
            opened.enter_context(closing(ScratchArray(folder, *layout)))
            for layout in ((np.uint64, len(schema.fields)), (np.uint64,), (np.uint8,), (np.float32,))
        )
        heap.append(np.array([0, *[1, MASKED, np.float64(1).view(np.uint64)] * len(schema.fields)], np.uint64))
        for log in logs:
            wanted = wanted_fields(schema) | as_written(schema.label)
            if weighted := schema.weight and find_column(schema.weight, log.columns) and schema.weight:
                wanted[weighted] = "numeric"
            for batch in log.batches(wanted):
                with batch.located():
                    labels.append(read_labels(batch.table))
                    weights.append(read_weights(weighted, batch.table) if weighted else np.ones(len(batch), np.float32))
                    cells = read_training_table(rules, batch.table)
                for column in list_columns:
                    offsets = cells.words[:, column]
                    offsets[offsets != MISSING] += np.uint64(heap.length)
                words.append(cells.words)
                heap.append(cells.heap)
                progress.update(len(batch))
            if words.length == (ends or [0])[-1]:
                raise DataError(f"{log.name} has no rows")
            ends.append(words.length)
        return Spool(Cells(words.mapped(), heap.mapped()), labels.mapped(), weights.mapped(), ends)
