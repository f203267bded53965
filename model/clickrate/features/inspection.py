"""`clickrate inspect`: what training would make of a log, from its first rows."""

from collections.abc import Sequence

from clickrate.features.arrow import read_training_table
from clickrate.features.cells import Rules
from clickrate.features.describe import aligned, schema_rows
from clickrate.features.inference import infer_schema
from clickrate.features.labels import LabelReader
from clickrate.features.leaks import refuse_leaks
from clickrate.features.schema import Schema
from clickrate.logs.header import Expected
from clickrate.logs.log import Log, as_written, wanted_fields
from clickrate.options import SchemaOptions


def inspect_log(data: Sequence[str], options: SchemaOptions) -> Schema:
    """Prints the schema, then raises what would stop training in the first rows."""
    log = Log.open(data, options, Expected(options.named_columns()))
    inferred = infer_schema(log, options)
    schema = inferred.schema
    print(aligned(schema_rows(schema, inferred.notes)), flush=True)
    batch = next(log.batches(wanted_fields(schema) | as_written(schema.label)))
    with batch.located():
        labels, cells = LabelReader(schema.label)(batch.table), read_training_table(Rules(schema.fields), batch.table)
    refuse_leaks(schema, cells, labels, options, None)
    return schema
