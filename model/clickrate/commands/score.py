"""`clickrate score`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from clickrate.commands.data import with_tables_of
from clickrate.commands.unfamiliar_values import UnfamiliarValues
from clickrate.errors import DataError, OptionError
from clickrate.kernels.sigmoid import sigmoid
from clickrate.logs.header import Expected
from clickrate.logs.log import Log, as_written, find_column, wanted_fields
from clickrate.logs.output import write_tables
from clickrate.options import Dialect
from clickrate.scoring.arrow_tables import batch_cells
from clickrate.scoring.scorer import Scorer


def score_files(model: Scorer, paths: Sequence[str], out: Path, keep: Sequence[str], dialect: Dialect) -> int:
    log = with_tables_of(model, Log.open(paths, dialect, replace(Expected.of(model.schema), blank_rows=True)))
    if out.exists() and any(out.samefile(path) for path in log.paths):
        raise OptionError(f"--out: {out} is one of the inputs, and would be lost")
    kept = [find_column(log.column(name, "--keep"), model.schema.names) or log.column(name, "--keep") for name in keep]
    if "ctr" in kept:
        raise OptionError("--keep: the scores take the name ctr; rename that column")

    def tables() -> Iterator[pa.Table]:
        batch, unfamiliar = None, UnfamiliarValues(model)
        for batch in log.batches_for(model.schema, as_written(*kept) | wanted_fields(model.schema)):
            scores = sigmoid(model.logits(cells := batch_cells(model.reader, batch)))
            unfamiliar.add(batch, cells)
            yield pa.table({name: batch.as_written[name] for name in kept} | {"ctr": scores})
        if batch is None:
            raise DataError(f"{log.name} has no rows")
        unfamiliar.warn()

    return write_tables(out, tables())
