"""Whole columns to cells, from NumPy arrays and spans of text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import uint64

from clickrate.errors import CellError
from clickrate.field_kinds import LIST_CELL, NUMBER_CELL
from clickrate.kernels.compiling import Array, as_int, kernel, prefetch
from clickrate.schema import Field
from clickrate.values.cells import UNREADABLE, Cells, Rules, complaint, integer_cell, number_cell, text_cell
from clickrate.values.lists import add_component, add_text_members, close_list, open_list, text_list_cell


class Texts(NamedTuple):
    """Value i is data[starts[i]:stops[i]]; an empty one is missing."""

    data: Array  # from `as_bytes`
    starts: Array  # int64, read-only
    stops: Array


class Lists(NamedTuple):
    """Row i holds members[bounds[i]:bounds[i + 1]]."""

    members: Texts
    weights: Array  # float64
    bounds: Array  # int64


class Vectors(NamedTuple):
    """Row i holds numbers[bounds[i]:bounds[i + 1]]."""

    numbers: Array  # float64
    bounds: Array


class Seconds(NamedTuple):
    """Timestamps that their source typed as such; NaN is missing."""

    values: Array


Column = Texts | Lists | Vectors | Seconds | Array
_PLAIN_NUMBER = np.array([[NUMBER_CELL, 0, 0]])


def read_columns(rules: Rules, columns: Sequence[Column], rows: int) -> Cells:
    """One column a field, each of `rows` values."""
    cells, unreadable = _read(rules, columns, rows)
    if unreadable:
        row, index = map(int, np.argwhere(cells.words == UNREADABLE)[0])
        field = rules.fields[index]
        raise CellError(row, field.name, complaint(field, _value_at(columns[index], row)))
    return cells


def read_leniently(rules: Rules, columns: Sequence[Column], rows: int) -> Cells:
    """Leaves UNREADABLE where `read_columns` raises."""
    return _read(rules, columns, rows)[0]


def _read(rules: Rules, columns: Sequence[Column], rows: int) -> tuple[Cells, int]:
    """With the number of unreadable cells."""
    texts = [
        column.members if isinstance(column, Lists) else column
        for field, column in zip(rules.fields, columns, strict=True)
        if field.holds_list and isinstance(column, Lists | Texts)
    ]
    numbers = sum(len(column.numbers) // 4 + rows for column in columns if isinstance(column, Vectors))
    heap = rules.new_heap(
        numbers + sum(len(text.starts) + int((text.stops - text.starts).sum()) // 2 for text in texts)
    )
    by_field = np.empty((len(columns), rows), uint64)
    for index, (field, column, out) in enumerate(zip(rules.fields, columns, by_field, strict=True)):
        if isinstance(column, Seconds):
            _read_numbers(np.floor(column.values), 0, _PLAIN_NUMBER, out)
        elif isinstance(column, Lists):
            _refuse_misplaced_lists(field, column)
            _read_lists(*column.members, column.weights, column.bounds, rules.by_column[index, 1], heap, out)
        elif isinstance(column, Vectors):
            _read_vectors(*column, rules.by_column[index, 1], heap, out)
        elif isinstance(column, Texts):
            _read_texts(*column, index, rules.by_column, rules.missing_words, heap, out)
        elif column.dtype.kind == "f":
            _read_numbers(column.astype(np.float64), index, rules.by_column, out)
        else:
            _read_integers(column.astype(uint64), column.dtype.kind == "i", index, rules.by_column, out)
    words = np.empty((rows, len(columns)), uint64)
    return Cells(words, heap[: int(heap[0])]), _by_row(by_field, words)


def _refuse_misplaced_lists(field: Field, column: Lists) -> None:
    if not field.holds_list:
        row = int(np.argmax(np.diff(column.bounds) > 0))
        raise CellError(row, field.name, complaint(field, _value_at(column, row)))


def _value_at(column: Column, row: int) -> object:
    if isinstance(column, Lists):
        members = range(column.bounds[row], min(column.bounds[row + 1], column.bounds[row] + 20))
        if (column.weights[members] == 1).all():
            return [_value_at(column.members, member) for member in members]
        return {_value_at(column.members, member): column.weights[member] for member in members}
    if isinstance(column, Vectors):
        return column.numbers[column.bounds[row] : column.bounds[row + 1]].tolist()
    if isinstance(column, Texts):
        return column.data[column.starts[row] : column.stops[row]].tobytes().decode(errors="replace")
    return (column.values if isinstance(column, Seconds) else column)[row].item()


@kernel
def _by_row(by_field: Array, words: Array) -> int:
    """Transpose, and count the unreadable cells. Eight rows of a field are one cache line."""
    unreadable = 0
    for start in range(0, len(words), 8):
        for column in range(len(by_field)):
            prefetch(by_field, column * len(words) + min(start + 32, len(words) - 1))
            for row in range(start, min(start + 8, len(words))):
                words[uint64(row), column] = cell = by_field[column, uint64(row)]
                unreadable += cell == UNREADABLE
    return unreadable


@kernel
def _read_texts(
    data: Array, starts: Array, stops: Array, column: int, rules: Array, missing_words: Array, heap: Array, out: Array
) -> None:
    for row in range(len(out)):
        if rules[column, 0] == LIST_CELL:
            out[row] = text_list_cell(heap, data, starts[row], stops[row], rules[column, 1])
        else:
            out[row] = text_cell(data, starts[row], stops[row], column, rules, missing_words)


@kernel
def _read_numbers(numbers: Array, column: int, rules: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = number_cell(numbers[row], column, rules)


@kernel
def _read_integers(bits: Array, signed: bool, column: int, rules: Array, out: Array) -> None:
    for row in range(len(out)):
        negative = signed and as_int(bits[row]) < 0
        out[row] = integer_cell(negative, uint64(0) - bits[row] if negative else bits[row], column, rules)


@kernel
def _read_lists(
    data: Array,
    starts: Array,
    stops: Array,
    weights: Array,
    bounds: Array,
    style: int,
    heap: Array,
    out: Array,
) -> None:
    for row in range(len(out)):
        open_list(heap)
        readable = True
        for member in range(bounds[row], bounds[row + 1]):
            start, stop = starts[member], stops[member]
            readable = readable and add_text_members(heap, data, start, stop, style, weights[member])
        out[row] = close_list(heap, style) if readable else UNREADABLE


@kernel
def _read_vectors(numbers: Array, bounds: Array, style: int, heap: Array, out: Array) -> None:
    for row in range(len(out)):
        open_list(heap)
        readable = True
        for at in range(bounds[row], bounds[row + 1]):
            readable = readable and add_component(heap, numbers[at], style)
        out[row] = close_list(heap, style) if readable else UNREADABLE
