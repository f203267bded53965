"""Lists of ids, of words and of numbers, into the heap of cells.py.

A list is its length, then a fingerprint and a float64 weight for each member, in order. A vector has the same frame,
but packs four float32s into each member's two words.
"""

import numpy as np
from numpy import float32, float64, uint64

from clickrate.field_kinds import MAX_LIST_LENGTH
from clickrate.kernels.compiling import Array, Word, as_int, inlined, kernel
from clickrate.values.cells import (
    AS_NUMBERS,
    AS_WORDS,
    LENGTH_SHIFT,
    MISSING,
    READINGS_2,
    SEPARATOR_BITS,
    UNREADABLE,
    WITH_WEIGHTS,
)
from clickrate.values.spelling import is_null_word, text_fingerprint, text_number, trim, word_fingerprint

MAX_WEIGHT = 1e30
_SPACE, _COMMA, _COLON, _BACKSLASH, _BRACE, _ROUND, _CLOSING_ROUND, _POINT, _EQUALS = b" ,:\\{().="
_QUOTES, _AFTER_BRACKET, _BETWEEN_NUMBERS = tuple(b"\"'"), tuple(b"\"'-]}0123456789"), tuple(b",;|^[]{}()\"'")
_N, _P, _ARROW_HEAD = b"np>"


@inlined
def open_list(heap: Array) -> None:
    heap[heap[0]] = 0


@inlined
def add_member(heap: Array, fingerprint: Word, weight: float) -> bool:
    """Add to the open list; False if it cannot take the member."""
    start = as_int(heap[0])
    length = as_int(heap[start])
    if length == MAX_LIST_LENGTH or not abs(weight) <= MAX_WEIGHT:
        return False
    heap[start + 1 + 2 * length] = fingerprint
    heap[start + 2 + 2 * length] = float64(weight).view(uint64)
    heap[start] = length + 1
    return True


@inlined
def add_component(heap: Array, number: float, style: int) -> bool:
    """Add to the open vector, which counts its components until it is closed."""
    start = as_int(heap[0])
    count = as_int(heap[start])
    if count == style >> LENGTH_SHIFT:
        return False
    bits = uint64(float32(number + 0.0 if np.isfinite(number) else np.nan).view(np.uint32))
    at = start + 1 + count // 2
    heap[at], heap[start] = (heap[at] | bits << uint64(32) if count & 1 else bits), count + 1
    return True


@inlined
def close_list(heap: Array, style: int) -> Word:
    start = as_int(heap[0])
    length = as_int(heap[start])
    if length == 0:
        return MISSING
    if style & AS_NUMBERS:
        if length != style >> LENGTH_SHIFT:
            return UNREADABLE
        heap[start + 1 + (length + 1) // 2 : start + 1 + (length + 3) // 4 * 2] = 0
        heap[start] = length = (length + 3) // 4
    heap[0] = start + 1 + 2 * length
    return uint64(start)


@kernel
def add_text_members(heap: Array, data: Array, start: int, stop: int, style: int, weight: float) -> bool:
    if style & AS_NUMBERS:
        return weight == 1 and _add_components(heap, data, start, stop, style)
    if style & AS_WORDS:
        return _add_words(heap, data, start, stop, weight)
    for end in range(start, stop + 1):
        if end == stop or data[end] == style & SEPARATOR_BITS:
            first, last = trim(data, start, end)
            own_weight = 1.0
            if style & WITH_WEIGHTS:
                last, own_weight = _without_weight(data, first, last, _COLON)
            if first < last:
                fingerprint = text_fingerprint(data, first, last, style & READINGS_2 != 0)
                if not add_member(heap, fingerprint, weight * own_weight):
                    return False
            start = end + 1
    return True


@inlined
def _without_weight(data: Array, start: int, stop: int, mark: int) -> tuple[int, float]:
    """(where the id ends, the number after its last `mark`); all of it and 1 where there is none."""
    at = stop - 1
    while at > start and data[at] != mark:
        at -= 1
    first, last = trim(data, at + 1, stop)
    weight = text_number(data, first, last) if start < at and first < last else np.nan
    return (stop, 1.0) if np.isnan(weight) else (trim(data, start, at - (mark == _ARROW_HEAD))[1], weight)


@kernel
def _add_components(heap: Array, data: Array, start: int, stop: int, style: int) -> bool:
    """Whatever stands between the numbers."""
    for end in range(start, stop + 1):
        if end == stop or data[end] <= _SPACE or data[end] in _BETWEEN_NUMBERS:
            if start < end and not _is_numpy_type(data, start, end):
                number = text_number(data, start, end)
                if (np.isnan(number) and not is_null_word(data, start, end)) or not add_component(heap, number, style):
                    return False
            start = end + 1
    return True


@inlined
def _is_numpy_type(data: Array, start: int, stop: int) -> bool:
    """A Python list prints NumPy's scalars as np.int64(3)."""
    return bool(stop - start > 3 and data[start] == _N and data[start + 1] == _P and data[start + 2] == _POINT)


@kernel
def _add_words(heap: Array, data: Array, start: int, stop: int, weight: float) -> bool:
    """Runs of letters and digits. Chinese and Japanese have no spaces, so each of their characters is a word."""
    at = start
    while at <= stop:
        byte = as_int(data[at]) if at < stop else 0
        size = min(1 if byte < 0xC0 else 2 if byte < 0xE0 else 3 if byte < 0xF0 else 4, max(stop - at, 1))
        second = as_int(data[at + 1]) if size > 1 else 0
        in_word = 0 <= byte - 48 <= 9 or 0 <= (byte | 32) - 97 < 26 or byte >= 0x80
        punctuation = byte == 0xC2 or (byte in (0xE2, 0xE3) and second == 0x80) or (byte == 0xEF and second == 0xBC)
        alone = (0xE3 <= byte <= 0xE9 or byte >= 0xF0) and not punctuation
        if alone or punctuation or not in_word:
            if start < at and not add_member(heap, word_fingerprint(data, start, at), weight):
                return False
            if alone and not add_member(heap, word_fingerprint(data, at, at + size), weight):
                return False
            start = at + size
        at += size
    return True


@kernel
def _add_printed_members(heap: Array, data: Array, start: int, stop: int, style: int) -> bool:
    """Between the brackets of a list or a map, as JSON, Python, NumPy or a database prints it."""
    is_map, only_numbers = data[start - 1] == _BRACE, True
    for at in range(start, stop):
        only_numbers &= data[at] <= _SPACE or (_COMMA < data[at] < _COLON)
    at = start
    while at < stop:
        if data[at] <= _SPACE or data[at] == _COMMA:
            at += 1
            continue
        wrapped = _is_numpy_type(data, at, stop)
        while wrapped and at < stop and data[at - 1] != _ROUND:
            at += 1
        first = last = at
        quote = data[at] if at < stop and data[at] in _QUOTES else 0
        if quote:
            first = last = at + 1
            while last < stop and data[last] != quote and data[last] != _BACKSLASH:
                last += 1
            if last == stop or data[last] == _BACKSLASH:
                return False
            at = last + 1
        ends_at_space = only_numbers or (quote != 0 and not is_map)  # NumPy prints no commas
        while at < stop and data[at] != _COMMA and not (ends_at_space and data[at] <= _SPACE):
            if data[at] | 32 in (_BRACE, _BRACE + 2) or data[at] in _QUOTES[:1]:
                return False  # nested
            at += 1
        end, weight = trim(data, first, at - (wrapped and data[at - 1] == _CLOSING_ROUND))[1], 1.0
        if quote and end > last + 1:
            key_end, weight = _without_weight(data, last, end, _COLON)
            if key_end == end:
                return False
        elif not quote:
            last = end
            for mark in (_COLON, _EQUALS, _ARROW_HEAD):
                if is_map and last == end:
                    last, weight = _without_weight(data, first, end, mark)
            if last - first == 3 and data[first] == data[first + 1] == data[first + 2] == _POINT:
                return False  # NumPy has left members out
            if first < last and is_null_word(data, first, last):
                continue
        if not add_text_members(heap, data, first, last, style, weight):
            return False
    return True


@kernel
def text_list_cell(heap: Array, data: Array, start: int, stop: int, style: int) -> Word:
    open_list(heap)
    first, last = trim(data, start, stop) if style & READINGS_2 else (start, stop)
    if last - first >= 2 and not style & (AS_WORDS | AS_NUMBERS):
        opening, second = data[first], data[first + 1]
        bracketed = opening | 32 == _BRACE and data[last - 1] == opening + 2
        if not style & READINGS_2:
            if bracketed and second in _AFTER_BRACKET:
                return UNREADABLE
        elif bracketed or (opening == _ROUND and data[last - 1] == _CLOSING_ROUND and second in _AFTER_BRACKET):
            if _add_printed_members(heap, data, first + 1, last - 1, style):
                return close_list(heap, style)
            if second in _AFTER_BRACKET or second | 32 == _BRACE:
                return UNREADABLE  # it would become one unseen id
            open_list(heap)  # ids such as [a]|[b]
    elif style & AS_NUMBERS and first < last and is_null_word(data, first, last):
        return MISSING
    return close_list(heap, style) if add_text_members(heap, data, start, stop, style, 1.0) else UNREADABLE


def components(cells: Array, heap: Array, which: range) -> Array:
    """(rows, components) of vectors that are not missing."""
    numbers: Array = heap.view(float32)[2 * (cells.astype(np.int64)[:, None] + 1) + np.array(which)]
    return numbers
