"""`clickrate inspect`: what training would make of a log, from its first rows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from clickrate.commands.data import DataReader
from clickrate.commands.training_tables import TrainingTables
from clickrate.discovery.describe import schema_config, schema_rows
from clickrate.discovery.leaks import LabelledCells, refuse_leaks
from clickrate.discovery.log_schema import discover_schema
from clickrate.join_options import NO_JOINS, Joins
from clickrate.logs.header import Expected
from clickrate.logs.log import as_written, wanted_fields
from clickrate.options import SchemaOptions, refuse_reweighted_report
from clickrate.terminal import aligned
from clickrate.values.arrow import read_training_table
from clickrate.values.cells import Rules
from clickrate.values.labels import LabelReader
from clickrate.values.reports import read_report


def inspect_log(data: Sequence[str], options: SchemaOptions, config: Path | None, joins: Joins = NO_JOINS) -> None:
    """Prints the schema, then raises what would stop training in the first rows."""
    log, _, made = DataReader(options, joins, None, None, print).labelled(data, Expected(options.named_columns()))
    options = replace(options, **made)
    log = TrainingTables(joins.tables, log, options).joined(log)
    discovered = discover_schema(log, options)
    schema = discovered.schema
    print(aligned(schema_rows(schema, discovered.notes)), flush=True)
    wanted = wanted_fields(schema) | as_written(schema.label)
    if schema.impressions:
        refuse_reweighted_report(schema.impressions, schema.weight)
        wanted[schema.impressions] = wanted[schema.label] = "numeric"
    batch = next(log.batches_for(schema, wanted, [schema.label, schema.impressions]))
    with batch.located():
        if schema.impressions:
            clicks, impressions = read_report(schema.label, schema.impressions, batch.table)
        else:
            clicks, impressions = LabelReader(schema.label)(batch.table), None
        cells = read_training_table(Rules(schema.fields), batch.table)
    refuse_leaks(schema, LabelledCells(cells, clicks, impressions), np.arange(len(batch)), options, None)
    if config:
        config.write_text(schema_config(schema), encoding="utf-8")
