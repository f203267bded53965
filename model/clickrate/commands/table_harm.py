"""Whether a table's new rows belong to their keys. The gate cannot tell: it shows both versions the same values."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from clickrate import metrics
from clickrate.commands.data import with_tables_of
from clickrate.errors import DataError, VersionError
from clickrate.logs.log import Log, as_written, wanted_fields
from clickrate.schema import Schema
from clickrate.scoring.arrow_tables import batch_cells
from clickrate.scoring.scorer import Scorer
from clickrate.tables.table import Table
from clickrate.values.labels import LabelReader
from clickrate.values.reports import Outcomes, read_report

_TOLERATED = 0.002  # of the log loss


def harm_to_live_version(models: Path, log: Log, schema: Schema, tables: Mapping[str, Table]) -> float | None:
    """By what share its log loss on the log's first rows rises with these tables, if it surely does."""
    with suppress(DataError, VersionError):  # the gate says why it cannot score this log
        live = Scorer(models, device="cpu", item_cache_mib=0)
        if not any(use.key in tables for use in live.schema.tables):
            return None
        wanted = wanted_fields(live.schema) | as_written(schema.label)
        if schema.impressions:
            wanted[schema.impressions] = wanted[schema.label] = "numeric"
        old, new = (next(with_tables_of(live, log, each).batches_for(live.schema, wanted)) for each in (None, tables))
        before, after = (live.logits(batch_cells(live.reader, batch)) for batch in (old, new))
        rows = weights = None
        if schema.impressions:
            rows, labels, weights = Outcomes.of(*read_report(schema.label, schema.impressions, old.table))
            before, after = before[rows], after[rows]
        else:
            labels = LabelReader(schema.label)(old.table)
        rise, loss = (
            metrics.log_loss_difference(after, before, labels, weights, rows),
            metrics.log_loss(before, labels, weights),
        )
        return rise.difference / loss if rise.low > _TOLERATED * loss else None
    return None
