"""The quotes of delimited text: checked, and rewritten to the standard form where a writer used another.

Arrow's parser takes any quoting without complaint, so that one stray quote would join two rows.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

_DOUBLED, _BACKSLASHED = r'(?:[^"]++|"")*+', r'(?:[^"\\]++|\\.)*+'  # what lies between a cell's quotes


@dataclass(frozen=True)
class BadQuote:
    at: int  # where its cell starts
    may_close_later: bool  # the text ends inside the cell


def standard_forms(text: str, separator: str) -> Iterator[str | BadQuote]:
    """Whole lines, read with "" as the quote inside a cell, and then with Spark's \\". Each stays on its line."""
    yield text if _is_standard(text, separator) else _rewritten(text, separator, _DOUBLED)
    if '\\"' in text:
        yield _rewritten(text, separator, _BACKSLASHED)


def _is_standard(text: str, separator: str) -> bool:
    end = rf"\x{ord(separator):02x}\r\n"
    cell = rf'"([^"]|"")*"|{_padding(separator)}([^" {end}][^{end}]*)?'
    return '"' not in text or pc.match_substring_regex(pa.scalar(text.encode()), rf"^(({cell})[{end}])*$").as_py()


def _padding(separator: str) -> str:
    return "" if separator == " " else " *"


def _rewritten(text: str, separator: str, inside: str) -> str | BadQuote:
    end, padding = rf"\x{ord(separator):02x}\r\n", _padding(separator)
    quoted_cells = re.finditer(rf'(?<![^{end}]){padding}"({inside})("{padding}(?=[{end}]))?', text, re.DOTALL)
    parts, done = [], 0
    for cell in quoted_cells:
        if not cell[2]:
            return BadQuote(cell.start(), cell.end() == len(text))
        content = cell[1]
        if inside is _BACKSLASHED:
            content = re.sub(r'\\(["\\])', r"\1", content).replace('"', '""')
        parts += [text[done : cell.start()], f'"{content}"']
        done = cell.end()
    return "".join([*parts, text[done:]])
