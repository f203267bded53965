"""A column may hold single ids in the rows that discovery samples, and lists further on."""

from collections.abc import Container
from dataclasses import replace

import pyarrow as pa

from clickrate.discovery.column_sample import ColumnSample
from clickrate.discovery.list_columns import LIST_SIGNS, list_field
from clickrate.errors import CellError
from clickrate.schema import Schema
from clickrate.values.arrow import holds_any, is_text, plain


class LateListsError(Exception):
    """The log has to be read again, by `schema`."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema


def watch_for_lists(schema: Schema, declared: Container[str], table: pa.Table) -> None:
    """Raises if these rows show lists in a field of ids whose kind nobody has declared."""
    for at, field in enumerate(schema.fields):
        if not field.holds_id or field.name in declared:
            continue
        values = plain(table[field.name])
        if not (is_text(values.type) and holds_any(values, LIST_SIGNS)):
            continue
        try:
            found = list_field(ColumnSample(field.name, values), None)
        except CellError:  # brackets, but no list
            continue
        if found and not found.holds_vector:
            field = replace(field, kind=found.kind, separator=found.separator, weighted=found.weighted)
            raise LateListsError(replace(schema, fields=(*schema.fields[:at], field, *schema.fields[at + 1 :])))
