"""Decoded requests to cells.

Rows reach the kernel as MessagePack, which msgspec writes far faster than Python can walk them. A packed request
is the array [context or nil, impression, ...]. Each of those is an array of values: the model's fields, then
the accepted columns that it skips. An impression may leave out the leading (context) fields.
"""

import numpy as np
from numpy import uint64

from clickrate.field_kinds import CATEGORY_CELL, LIST_CELL, NUMBER_CELL
from clickrate.kernels.compiling import Array, Word, as_int, inlined, kernel
from clickrate.values.cells import AS_NUMBERS, MISSING, UNREADABLE, integer_cell, number_cell, text_cell
from clickrate.values.lists import add_component, add_member, add_text_members, close_list, open_list, text_list_cell
from clickrate.values.spelling import boolean_fingerprint, integer_fingerprint, text_number, trim

OMITTED = b""  # stands for a key that was left out: no JSON value decodes to bytes
_OMITTED, _NIL, _BOOLEAN, _POSITIVE, _NEGATIVE, _FLOAT, _TEXT, _ARRAY, _MAP = range(9)


def joined(context: bytes, pieces: list[bytes], rows: int) -> bytes:
    """One packed request from that of a context alone, and those of impressions alone, which are `rows` in all."""
    header_sizes = {0xDC: 3, 0xDD: 5}
    impressions = (memoryview(piece)[header_sizes.get(piece[0], 1) + 1 :] for piece in pieces)  # after the nil
    return b"".join([b"\xdd", (rows + 1).to_bytes(4), context[1:], *impressions])


@inlined
def _big_endian(data: Array, at: int, size: int) -> Word:
    word = uint64(0)
    for position in range(at, at + size):
        word = (word << uint64(8)) | uint64(data[position])
    return word


@inlined
def _token(data: Array, at: int) -> tuple[int, Word, int]:
    """(type, value or length, offset after the header). Knows the tags that JSON values can give."""
    tag = as_int(data[uint64(at)])
    if tag >> 5 == 5:
        return _TEXT, uint64(tag & 31), at + 1
    if tag < 0x80:
        return _POSITIVE, uint64(tag), at + 1
    if tag == 0xC4:
        return _OMITTED, uint64(0), at + 2
    if tag == 0xC0:
        return _NIL, uint64(0), at + 1
    if tag < 0xA0:
        return (_MAP if tag < 0x90 else _ARRAY), uint64(tag & 15), at + 1
    if tag >= 0xE0:
        return _NEGATIVE, uint64(256 - tag), at + 1
    if tag <= 0xC3:
        return _BOOLEAN, uint64(tag & 1), at + 1
    if tag == 0xCB:
        return _FLOAT, _big_endian(data, at + 1, 8), at + 9
    if tag <= 0xCF:
        kind, size = _POSITIVE, 1 << (tag - 0xCC)
    elif tag <= 0xD3:
        size = 1 << (tag - 0xD0)
        unused = 64 - 8 * size
        signed = as_int(_big_endian(data, at + 1, size) << uint64(unused)) >> unused
        return _NEGATIVE, uint64(-signed), at + 1 + size
    elif tag <= 0xDB:
        kind, size = _TEXT, 1 << (tag - 0xD9)
    else:
        kind, size = (_ARRAY if tag <= 0xDD else _MAP), 2 << (tag & 1)
    return kind, _big_endian(data, at + 1, size), at + 1 + size


@inlined
def _skip(data: Array, at: int, values: int) -> int:
    while values:
        kind, length, at = _token(data, at)
        values -= 1
        if kind == _TEXT:
            at += as_int(length)
        elif kind >= _ARRAY:
            values += as_int(length) * (2 if kind == _MAP else 1)
    return at


@inlined
def _read_weight(data: Array, at: int) -> tuple[float, int]:
    kind, value, at = _token(data, at)
    if kind == _TEXT:  # a JSON fraction arrives as its text
        end = at + as_int(value)
        start, stop = trim(data, at, end)
        return (text_number(data, start, stop) if start < stop else np.nan), end
    if kind == _POSITIVE or kind == _NEGATIVE:
        return np.float64(value) * (1 if kind == _POSITIVE else -1), at
    return np.nan, at


@kernel
def _read_list(data: Array, at: int, style: int, heap: Array) -> tuple[Word, int]:
    outer, length, inside = _token(data, at)
    if outer == _TEXT:
        return text_list_cell(heap, data, inside, inside + as_int(length), style), inside + as_int(length)
    members = 1
    if outer >= _ARRAY:
        members, at = as_int(length), inside
    open_list(heap)
    for _ in range(members):
        kind, value, at = _token(data, at)
        if kind == _TEXT:
            start, stop = at, at + as_int(value)
            weight, at = _read_weight(data, stop) if outer == _MAP else (1.0, stop)
            # After a weight that is no number, `at` may point into the middle of it.
            readable = not np.isnan(weight) and add_text_members(heap, data, start, stop, style, weight)
        elif style & AS_NUMBERS:
            whole = np.float64(value) * (-1 if kind == _NEGATIVE else 1)
            number = uint64(value).view(np.float64) if kind == _FLOAT else np.nan if kind == _NIL else whole
            readable = (kind == _NIL and outer == _NIL) or (kind < _TEXT and add_component(heap, number, style))
        elif kind == _POSITIVE or kind == _NEGATIVE:
            readable = add_member(heap, integer_fingerprint(kind == _NEGATIVE, value), 1.0)
        elif kind == _BOOLEAN:
            readable = add_member(heap, boolean_fingerprint(value != 0), 1.0)
        else:
            readable = kind == _NIL
        if not readable:
            return UNREADABLE, at
    return close_list(heap, style), at


@inlined
def _read_value(
    data: Array, at: int, column: int, rules: Array, missing_words: Array, inherited: Array, heap: Array
) -> tuple[Word, int]:
    """(its cell, the offset after it)"""
    kind, value, after = _token(data, at)
    if kind == _OMITTED:
        cell = inherited[column]
    elif rules[column, 0] == LIST_CELL:
        cell, after = _read_list(data, at, rules[column, 1], heap)
    elif kind == _TEXT:
        cell = text_cell(data, after, after + as_int(value), column, rules, missing_words)
        after += as_int(value)
    elif kind == _POSITIVE or kind == _NEGATIVE:
        cell = integer_cell(kind == _NEGATIVE, value, column, rules)
    elif kind == _NIL:
        cell = MISSING
    elif kind == _FLOAT and rules[column, 0] != CATEGORY_CELL:
        cell = number_cell(uint64(value).view(np.float64), column, rules)
    elif kind == _BOOLEAN and rules[column, 0] == CATEGORY_CELL:
        cell = boolean_fingerprint(value != 0)
    elif kind == _BOOLEAN and rules[column, 0] == NUMBER_CELL:
        cell = number_cell(np.float64(value), column, rules)
    else:
        cell = UNREADABLE
    return cell, after


@inlined
def _read_row(
    data: Array, at: int, width: int, rules: Array, missing_words: Array, inherited: Array, row: Array, heap: Array
) -> tuple[int, int]:
    """(offset after the row, the first unreadable column or -1)"""
    _, length, at = _token(data, at)
    first = width - as_int(length)
    for column in range(first):
        row[column] = inherited[column]
    for column in range(uint64(first), uint64(len(rules))):  # unsigned, or each index is checked for a minus sign
        cell, after = _read_value(data, at, column, rules, missing_words, inherited, heap)
        if cell == UNREADABLE:
            return at, as_int(column)
        row[column], at = cell, after
    return _skip(data, at, width - len(rules)), -1


@kernel
def read_packed_column(data: Array, column: int, rules: Array, missing_words: Array, cells: Array, heap: Array) -> int:
    """From one array of a field's values. Gives the place of the first unreadable one, or -1."""
    at = _token(data, 0)[2]
    for row in range(len(cells)):
        cells[row], at = _read_value(data, at, column, rules, missing_words, cells, heap)
        if cells[row] == UNREADABLE:
            return row
    return -1


@kernel
def read_packed(
    data: Array, width: int, rules: Array, missing_words: Array, words: Array, heap: Array
) -> tuple[int, int]:
    """Fill `words` from packed requests laid end to end; its last row is scratch for each context.

    Gives the first unreadable value as (index in its request's array, column), or column -1.
    """
    context, at, filled = words[len(words) - 1], 0, 0
    while at < len(data):
        _, length, at = _token(data, at)
        context[:] = MISSING
        for index in range(as_int(length)):
            if index == 0 and data[at] == 0xC0:
                at += 1
                continue
            row = words[filled] if index else context
            at, column = _read_row(data, at, width, rules, missing_words, context, row, heap)
            if column >= 0:
                return index, column
            filled += index > 0
    return 0, -1
