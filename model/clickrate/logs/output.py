"""Write a table as CSV or Parquet, whole or not at all."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

from clickrate.atomic import replacing
from clickrate.errors import DataError, OptionError, quoted
from clickrate.logs.binary_ids import ids_as_text
from clickrate.values.arrow import is_text, plain, python_values

_CSV_COMPRESSION = {".csv": None, ".csv.gz": "gzip", ".csv.zst": "zstd"}
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def write_tables(path: Path, tables: Iterable[pa.Table]) -> int:
    """There must be at least one table. Gives the number of rows."""
    suffix = next((suffix for suffix in (*_CSV_COMPRESSION, ".parquet") if path.name.lower().endswith(suffix)), None)
    if suffix is None:
        raise OptionError(f"--out: {path} should end in .csv, .csv.gz, .csv.zst or .parquet")
    rows, writer = 0, None
    with replacing(path) as staged, ExitStack() as opened:
        for table in tables:
            table = table if suffix == ".parquet" else _for_spreadsheets(table)
            if writer is None:
                schema = table.schema
                if suffix == ".parquet":
                    writer = opened.enter_context(pq.ParquetWriter(staged, schema))
                else:
                    stream = opened.enter_context(pa.output_stream(staged, compression=_CSV_COMPRESSION[suffix]))
                    names = table.column_names
                    quoting = "none" if all(name.replace("_", "").isalnum() for name in names) else "needed"
                    writer = opened.enter_context(
                        csv.CSVWriter(stream, schema, write_options=csv.WriteOptions(quoting_header=quoting))
                    )
            try:
                writer.write_table(table.cast(schema))
            except pa.ArrowException as error:
                raise DataError(
                    f"the kept columns {quoted(schema.names)} differ in type between files: {error}"
                ) from None
            rows += len(table)
    return rows


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    columns = []
    for column in map(ids_as_text, map(plain, table.columns)):
        if pa.types.is_nested(column.type):
            column = pa.array(
                [None if value is None else quoted(value, 2**31) for value in python_values(column)], pa.string()
            )
        columns.append(_never_a_formula(column) if is_text(column.type) else column)
    return pa.table(columns, _never_a_formula(pa.array(table.column_names)).to_pylist())


def _never_a_formula(text: pa.Array) -> pa.Array:
    defused = pc.replace_substring_regex(text, r"^(\s*[-+=@]|[\t\r])", r"'\1")
    return pc.if_else(pc.match_substring_regex(text, _NUMBER), text, defused)
