"""A sample of one column's values."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrate.kernels.compiling import Array
from clickrate.schema import Field
from clickrate.values.arrow import as_column, as_text, holds_any, matches
from clickrate.values.cells import MISSING, Cells, Rules
from clickrate.values.columns import read_leniently


class ColumnSample:
    """A column's distinct spellings, and how the encoder would read them."""

    def __init__(self, name: str, values: pa.Array) -> None:
        self.values = values
        self.name, self.rows, self.nested = name, len(values), pa.types.is_nested(values.type)
        text = pa.nulls(len(values), pa.string()) if self.nested else pc.utf8_trim_whitespace(as_text(values))
        distinct = text.fill_null("").dictionary_encode()
        self.spellings, self.indices = distinct.dictionary, distinct.indices.to_numpy()
        self.counts = np.bincount(self.indices)

    def read(self, field: Field) -> Array:
        return read_leniently(Rules([field]), [as_column(field, self.spellings)], len(self.spellings)).words[:, 0]

    def first_cells(self, field: Field, count: int) -> Cells:
        values = self.values[:count]
        return read_leniently(Rules([field]), [as_column(field, values)], len(values))

    def share(self, chosen: Array) -> float:
        """Of the rows that hold anything."""
        return float(self.counts[chosen].sum() / max(self.counts[self.as_number != MISSING].sum(), 1))

    def matching(self, pattern: str, needs_one_of: str = "") -> Array:
        if needs_one_of and not holds_any(self.spellings, needs_one_of.encode()):
            return np.zeros(len(self.spellings), bool)
        return matches(self.spellings, pattern)

    def first_row(self, chosen: Array) -> int:
        return int(np.argmax(chosen[self.indices]))

    @cached_property
    def as_category(self) -> Array:
        return self.read(Field(self.name, "categorical"))

    @cached_property
    def as_number(self) -> Array:
        return self.read(Field(self.name, "numeric"))

    @cached_property
    def is_number(self) -> Array:
        readable: Array = ~np.isnan(self.as_number.view(np.float64))
        return readable & self.matching(r"(?i)\d|inf")  # true and false alone make a category

    @cached_property
    def numbers(self) -> Array:
        found: Array = self.as_number.view(np.float64)[self.is_number]
        return found

    @cached_property
    def whole(self) -> bool:
        return bool((self.numbers == np.floor(self.numbers)).all())

    @cached_property
    def distinct(self) -> int:
        return int(np.count_nonzero(np.diff(np.sort(self.as_category)))) + 1

    @property
    def constant(self) -> bool:
        return not self.nested and (
            self.distinct == 1 or bool((self.as_number == MISSING).all() and self.distinct <= 2)
        )
