"""Binary tensors of the Open Inference Protocol: little-endian, unaligned, and a BYTES element is a uint32 length
followed by its bytes. Nothing here trusts a length before checking it against the buffer."""

from typing import Any

import numpy as np
from numpy import uint64

from clickrate.field_kinds import LIST_CELL
from clickrate.kernels.compiling import Array, as_int, inlined, kernel
from clickrate.requests.binary_values import FLOAT, SIGNED, TEXT
from clickrate.requests.scan import CLOSE, COMMA, OPEN, QUOTE, closing_quote
from clickrate.values.cells import UNREADABLE, as_bytes, integer_cell, number_cell, text_cell
from clickrate.values.lists import add_component, close_list, open_list, text_list_cell

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{
        f"{name}{8 * size}": np.dtype(f"<{code}{size}")
        for name, code in (("INT", "i"), ("UINT", "u"))
        for size in (1, 2, 4, 8)
    },
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
_LIST_START, _SPACE = b"[ "


@inlined
def _little_endian(data: Array, at: int, size: int) -> Any:
    word = uint64(0)
    for offset in range(size):
        word |= uint64(data[uint64(at + offset)]) << uint64(8 * offset)
    return word


@inlined
def _float(word: Any, size: int) -> float:
    return np.float64(np.uint32(word).view(np.float32)) if size == 4 else uint64(word).view(np.float64)


@inlined
def _vector_cell(data: Array, start: int, size: int, width: int, style: int, heap: Array) -> Any:
    open_list(heap)
    for at in range(start, start + size * width, size):
        word = _little_endian(data, at, 4) if size == 4 else _little_endian(data, at, 8)
        if not add_component(heap, _float(word, size), style):
            return UNREADABLE
    return close_list(heap, style)


@kernel
def read_tensors(data: Array, tensors: Array, rules: Array, missing_words: Array, words: Array, heap: Array) -> bool:
    """Fill columns of `words`. False if anything is amiss; `binary_values` then finds out what.

    A row of `tensors` is (column, type, element size, count, width, start, stop), with start and stop inside `data`,
    and a count of len(words) or of 1, which then stands for every row. Only a vector is wider than 1.
    """
    for index in range(len(tensors)):
        column, kind, size, count, width, at, stop = tensors[index]
        for row in range(count):
            if at + size * width > stop:
                return False
            word = _little_endian(data, at, 4) if size == 4 else _little_endian(data, at, size)
            at += size
            if kind == TEXT:
                start, at = at, at + as_int(word)
                if at > stop:
                    return False
                if rules[column, 0] == LIST_CELL:
                    cell = text_list_cell(heap, data, start, at, rules[column, 1])
                else:
                    cell = text_cell(data, start, at, column, rules, missing_words)
            elif kind == FLOAT and rules[column, 0] == LIST_CELL:
                cell = _vector_cell(data, at - size, size, width, rules[column, 1], heap)
                at += size * (width - 1)
            elif kind == FLOAT:
                cell = number_cell(_float(word, size), column, rules)
            else:
                signed = as_int(word << uint64(64 - 8 * size)) >> (64 - 8 * size)
                negative = kind == SIGNED and signed < 0
                cell = integer_cell(negative, uint64(-signed) if negative else word, column, rules)
            if cell == UNREADABLE:
                return False
            words[row, column] = cell
        if at != stop:
            return False
        for row in range(count, len(words)):
            words[row, column] = words[0, column]
    return True


@kernel
def find_text_rows(data: Array, width: int, bounds: Array) -> bool:
    """Fill `bounds`, for rows of `width` BYTES elements. False unless the data holds exactly those."""
    at = 0
    for row in range(1, len(bounds)):
        for _ in range(width):
            if at + 4 > len(data):
                return False
            at += 4 + as_int(_little_endian(data, at, 4))
        bounds[row] = at
    return at == len(data)


@kernel
def find_json_rows(data: Array, width: int, bounds: Array) -> bool:
    """The same for a valid JSON list."""
    if len(data) < 2 or data[0] != _LIST_START:
        return False
    at, depth, commas, row, empty = 1, 0, 0, 1, True
    while at < len(data) - 1:
        byte = data[at]
        empty &= byte <= _SPACE
        if byte == QUOTE:
            at = closing_quote(data, at)
        elif byte | 32 == OPEN:
            depth += 1
        elif byte | 32 == CLOSE:
            depth -= 1
        elif byte == COMMA and not depth:
            commas += 1
            if commas == row * width and row < len(bounds):
                bounds[row], row = at, row + 1
        at += 1
    bounds[len(bounds) - 1] = len(data) - 1
    return (0 if empty else commas + 1) == (len(bounds) - 1) * width


def compile_kernels() -> None:
    for find_rows in (find_text_rows, find_json_rows):
        find_rows(as_bytes(b""), 1, np.zeros(1, np.int64))
    integers, words = np.zeros((0, 7), np.int64), np.zeros((1, 1), uint64)
    read_tensors(as_bytes(b""), integers, integers, words[0], words, words[0])
