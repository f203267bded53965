"""A cell is one raw value, read into 64 bits that do not depend on any vocabulary.

A category is its fingerprint; a number or a timestamp (in seconds) is a float64; a multi-valued cell is the
offset of a list in the heap (lists.py). heap[0] is the number of words in use. Every way in (JSON, files, tables,
tensors) ends in these functions.
"""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np
from numpy import uint64

from clickrate.errors import quoted
from clickrate.field_kinds import CATEGORY_CELL, NUMBER_CELL, TIME_CELL
from clickrate.kernels.compiling import Array, Word, as_int, inlined, kernel, read_only
from clickrate.kernels.hashing import salted
from clickrate.schema import Field, TimeFormat
from clickrate.values.missing import MISSING_WORDS
from clickrate.values.spelling import (
    bytes_fingerprint,
    integer_fingerprint,
    short_count,
    text_fingerprint,
    text_number,
    trim,
)
from clickrate.values.timestamps import EPOCH, iso_seconds, number_seconds

# Three NaNs, so that no number is taken for one of them.
MISSING, UNREADABLE, MASKED = (uint64(0x7FF8_0000_0000_0000 + tag) for tag in range(3))
# A field's style, in bits: its separator, these flags, and a vector's length.
SEPARATOR_BITS, LENGTH_SHIFT = 255, 16
READINGS_2, WITH_WEIGHTS, AS_WORDS, AS_NUMBERS, IN_LOCAL_TIME = (256 << bit for bit in range(5))


class Cells(NamedTuple):
    words: Array  # (rows, fields) uint64
    heap: Array

    def take(self, rows: Array | slice) -> "Cells":
        return Cells(self.words[rows], self.heap)


def _style(field: Field) -> int:
    flags = {
        READINGS_2: field.readings >= 2,
        WITH_WEIGHTS: field.weighted,
        AS_WORDS: field.traits.members == "words",
        AS_NUMBERS: field.holds_vector,
        IN_LOCAL_TIME: field.local_time,
    }
    return ord(field.separator) | sum(flag for flag, is_set in flags.items() if is_set) | field.length << LENGTH_SHIFT


class Rules:
    """How each field's values are read, in the form that the kernels take."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields
        formats = get_args(TimeFormat)
        self.by_column = np.array(  # (fields, 3): what its cells are, its style, its time format
            [(field.traits.cell, _style(field), formats.index(field.time_format)) for field in fields]
        )
        words = [(-1, word) for word in MISSING_WORDS]
        words += [(column, word) for column, field in enumerate(fields) for word in field.missing]
        self.missing_words = np.array(
            [_word_key(as_bytes(word.encode()), 0, len(word.encode()), column) for column, word in words], uint64
        )
        self._has_lists = any(field.holds_list for field in fields)

    def new_heap(self, members: int) -> Array:
        """Room for that many members, each in a list of its own, and one more list."""
        heap = np.empty(3 * members + 2 if self._has_lists else 1, uint64)
        heap[0] = 1
        return heap

    def grown_heap(self, heap: Array, members: int) -> Array:
        """A copy with room for that many more."""
        used = int(heap[0])
        grown = self.new_heap(used // 3 + 1 + members)
        grown[:used] = heap[:used]
        return grown


def as_bytes(buffer: bytes | memoryview) -> Array:
    data = np.frombuffer(buffer, np.uint8)
    return read_only(data) if data.flags.writeable else data


def compacted(fields: Sequence[Field], cells: Cells) -> Cells:
    """A copy whose heap holds only its own lists."""
    words, columns = cells.words.copy(), [column for column, field in enumerate(fields) if field.holds_list]
    offsets = words[:, columns]
    starts = offsets[offsets != MISSING].astype(np.int64)
    sizes = 1 + 2 * cells.heap[starts].astype(np.int64)
    moved = np.cumsum(sizes) - sizes
    offsets[offsets != MISSING] = moved + 1
    words[:, columns] = offsets
    return Cells(
        words, np.append(uint64(sizes.sum() + 1), cells.heap[np.repeat(starts - moved, sizes) + np.arange(sizes.sum())])
    )


def complaint(field: Field, value: object) -> str:
    """Why `value` is unreadable."""
    return f"expected {field.expectation}, got {quoted(value)}"


@kernel
def _word_key(data: Array, start: int, stop: int, column: int) -> Word:
    return salted(bytes_fingerprint(data, start, stop, uint64(0x2020202020202020)), column)


@inlined
def _float_cell(number: float) -> Word:
    return UNREADABLE if np.isnan(number) else np.float64(number + 0.0).view(uint64)  # adding 0 turns -0 into 0


@inlined
def number_cell(number: float, column: int, rules: Array) -> Word:
    """For a numeric or timestamp field."""
    if np.isnan(number):
        return MISSING
    if rules[column, 1] & IN_LOCAL_TIME and rules[column, 2] == EPOCH:
        return UNREADABLE  # it does not say what the local hour was
    return _float_cell(number if rules[column, 0] == NUMBER_CELL else number_seconds(number, rules[column, 2]))


@inlined
def integer_cell(negative: bool, magnitude: Word, column: int, rules: Array) -> Word:
    """For any field but a multi-valued one."""
    if rules[column, 0] == CATEGORY_CELL:
        return integer_fingerprint(negative, magnitude)
    return number_cell(-np.float64(magnitude) if negative else np.float64(magnitude), column, rules)


@kernel
def _measure_cell(data: Array, start: int, stop: int, column: int, rules: Array, missing_words: Array) -> Word:
    number = text_number(data, start, stop)
    if not np.isnan(number):
        return number_cell(number, column, rules)
    local = rules[column, 1] & IN_LOCAL_TIME != 0
    cell = _float_cell(iso_seconds(data, start, stop, local)) if rules[column, 0] == TIME_CELL else UNREADABLE
    if cell == UNREADABLE:
        usual, own = _word_key(data, start, stop, -1), _word_key(data, start, stop, column)
        for word in missing_words:
            if word == usual or word == own:
                return MISSING
    return cell


@inlined
def text_cell(data: Array, start: int, stop: int, column: int, rules: Array, missing_words: Array) -> Word:
    """For any field but a multi-valued one."""
    start, stop = trim(data, start, stop)
    if start == stop:
        return MISSING
    if rules[column, 0] == CATEGORY_CELL:
        return text_fingerprint(data, start, stop, rules[column, 1] & READINGS_2 != 0)
    count = short_count(data, start, stop)
    if count >= 0 and rules[column, 0] == NUMBER_CELL:
        return number_cell(np.float64(count), column, rules)
    return _measure_cell(data, start, stop, as_int(column), rules, missing_words)
