"""`clickrate inspect`: what training would make of a log, from its first rows."""

from collections.abc import Sequence
from pathlib import Path

from clickrate.discovery.describe import schema_config, schema_rows
from clickrate.discovery.leaks import refuse_leaks
from clickrate.discovery.log_schema import discover_schema
from clickrate.logs.header import Expected
from clickrate.logs.log import Log, as_written, wanted_fields
from clickrate.options import SchemaOptions
from clickrate.terminal import aligned
from clickrate.values.arrow import read_training_table
from clickrate.values.cells import Rules
from clickrate.values.labels import LabelReader


def inspect_log(data: Sequence[str], options: SchemaOptions, config: Path | None) -> None:
    """Prints the schema, then raises what would stop training in the first rows."""
    log = Log.open(data, options, Expected(options.named_columns()))
    discovered = discover_schema(log, options)
    schema = discovered.schema
    print(aligned(schema_rows(schema, discovered.notes)), flush=True)
    batch = next(log.batches_for(schema, wanted_fields(schema) | as_written(schema.label), [schema.label]))
    with batch.located():
        labels, cells = LabelReader(schema.label)(batch.table), read_training_table(Rules(schema.fields), batch.table)
    refuse_leaks(schema, cells, labels, options, None)
    if config:
        config.write_text(schema_config(schema), encoding="utf-8")
