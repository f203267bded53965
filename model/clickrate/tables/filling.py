"""Fill in what a row lacks, from the side tables."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from clickrate.encoding.lookup import KNOWN_TALLY, MISSING_TALLY, UNSEEN_TALLY
from clickrate.errors import VersionError, quoted
from clickrate.field_kinds import LIST_CELL
from clickrate.kernels.compiling import Array, kernel
from clickrate.schema import Schema
from clickrate.tables.rows import BETWEEN_CELLS, Texts
from clickrate.tables.segment import index_keys
from clickrate.tables.table import Table
from clickrate.values.cells import MISSING, UNREADABLE, Cells, Rules, text_cell
from clickrate.values.lists import text_list_cell

_BETWEEN = BETWEEN_CELLS[0]


class BoundTable(NamedTuple):
    """A table as one version reads it."""

    table: Table
    key_column: int
    exact: bool
    columns: Array  # for each of the table's, the version's column, or -1
    has_lists: bool

    def places(self, words: Array) -> Array:
        return self.places_of(words[:, self.key_column])

    def places_of(self, keys: Array) -> Array:
        return self.table.places(index_keys(keys), self.exact)


class Filler:
    def __init__(self, schema: Schema, tables: Mapping[str, Table]) -> None:
        self.tables, self._rules, self.bound = tables, Rules(schema.fields), list[BoundTable]()
        for use in schema.tables:
            key_column, table = schema.names.index(use.key), tables[use.key]
            filled = {name.casefold(): column for column, name in enumerate(schema.names) if name in use.columns}
            columns = [filled.get(name.casefold(), -1) for name in table.columns]
            has_lists = any(schema.fields[column].holds_list for column in filled.values())
            for name in filled.keys() - {name.casefold() for name in table.columns}:
                raise VersionError(f"the table of {use.key} has no column {quoted(name)}, which the model reads")
            self.bound.append(
                BoundTable(table, key_column, schema.fields[key_column].exact, np.array(columns), has_lists)
            )

    def fill(self, cells: Cells, tally: Array | None = None, tables: Iterable[int] | None = None) -> Cells:
        """Changes the words in place. The last rows of `tally` count each table's known, unknown and missing keys."""
        tally = np.zeros((len(self.bound), 3)) if tally is None else tally[-len(self.bound) :]
        (words, heap), rules = cells, self._rules
        for index in range(len(self.bound)) if tables is None else tables:
            bound, counts = self.bound[index], tally[index]
            keys = index_keys(words[:, bound.key_column])
            _drop_repeats(keys)
            texts = bound.table.rows_of(keys, bound.exact)
            if bound.has_lists:
                heap = rules.grown_heap(heap, len(texts.text))
            row = np.empty(len(bound.columns), np.uint64)
            _fill(
                *texts, bound.key_column, bound.columns, rules.by_column, rules.missing_words, row, words, heap, counts
            )
        return Cells(words, heap)

    def rows_used(self, words: Array) -> list[Texts]:
        """By table: the row that each of these filled rows has drawn on."""
        return [bound.table.texts(bound.places(words)) for bound in self.bound]

    def texts_by_column(self, words: Array) -> dict[int, str]:
        """What the tables hold for one filled row, with the keys that they have."""
        found: dict[int, str] = {}
        for bound, texts in zip(self.bound, self.rows_used(words[None]), strict=True):
            cells = [cell.decode(errors="replace") for cell in texts.row(0).split(BETWEEN_CELLS) if texts.present[0]]
            found |= dict(zip([bound.key_column, *bound.columns[1:].tolist()], cells, strict=False))
        return found


@kernel
def _drop_repeats(keys: Array) -> None:
    """A context's key is read once, and its lists are then shared."""
    for row in range(len(keys) - 1, 0, -1):
        if keys[row] == keys[row - 1]:
            keys[row] = 0


@kernel
def _read_row(
    text: Array, start: int, stop: int, columns: Array, rules: Array, missing_words: Array, row: Array, heap: Array
) -> None:
    """Changes are checked against the versions that serve. To another version, what it cannot read is missing."""
    for index, column in enumerate(columns):
        end, cell = start, MISSING
        while end < stop and text[np.uint64(end)] != _BETWEEN:
            end += 1
        if column >= 0 and start < end:
            if rules[column, 0] == LIST_CELL:
                cell = text_list_cell(heap, text, start, end, rules[column, 1])
            else:
                cell = text_cell(text, start, end, column, rules, missing_words)
        row[index], start = MISSING if cell == UNREADABLE else cell, end + 1


@kernel
def _fill(
    text: Array, starts: Array, key_column: int, columns: Array, rules: Array, missing_words: Array, row: Array,
    words: Array, heap: Array, tally: Array,
) -> None:  # fmt: skip
    state = MISSING_TALLY
    for at in range(len(words)):
        if at == 0 or words[at, key_column] != words[at - 1, key_column]:
            _read_row(text, starts[at], starts[at + 1], columns, rules, missing_words, row, heap)
            absent = MISSING_TALLY if words[at, key_column] == MISSING else UNSEEN_TALLY
            state = KNOWN_TALLY if starts[at] < starts[at + 1] else absent
        tally[state] += 1
        for index, column in enumerate(columns):
            if column >= 0 and words[at, column] == MISSING:
                words[at, column] = row[index]
