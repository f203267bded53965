"""Delimited text to tables, a block of whole rows at a time. Every row is read, or reported with its line."""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TextIO

import pyarrow as pa
import pyarrow.csv

from clickrate.errors import DataError
from clickrate.logs.header import HIVE_SEPARATOR, Header
from clickrate.logs.quotes import BadQuote, standard_forms

QUOTING_HINT = 'if " is ordinary text in this file, pass --no-quoting'
MAX_ROW_LENGTH = 2**24  # in characters. Without a limit, an open quote would draw the rest of the file into memory
_BLOCK_LENGTH = 2**20
Rows = Iterator[tuple[int, list[str]]]  # (the line on which it starts, its cells)


@dataclass(frozen=True)
class Block:
    table: pa.Table
    lines: int
    rows: Callable[[], Rows]  # those of the table again, slowly


class BlockParser:
    def __init__(self, name: str, header: Header) -> None:
        self.name, self.header = name, header
        self._missing = ["", "\\N"] if header.separator == HIVE_SEPARATOR else [""]

    def blocks(self, file: TextIO) -> Iterator[Block]:
        for _ in range(self.header.lines):
            file.readline()
        line = self.header.lines + 1
        while text := self._whole_lines(file, _BLOCK_LENGTH, "", line):
            while isinstance(block := self._block(text, line), BadQuote):
                start = line + _count_lines(text[: block.at])
                within_limit = block.may_close_later and len(text) - block.at <= MAX_ROW_LENGTH
                longer = self._whole_lines(file, len(text) - block.at, text, line) if within_limit else text
                if len(longer) == len(text):
                    raise DataError(f"{self.name} line {start}: Value with unterminated quote; {QUOTING_HINT}")
                text = longer
            yield block
            line += block.lines

    def _whole_lines(self, file: TextIO, length: int, text: str, line: int) -> str:
        """`text`, which starts on `line`, and about `length` more characters."""
        text += file.read(length)
        rest = file.readline(MAX_ROW_LENGTH + 1)
        if len(rest) > MAX_ROW_LENGTH:
            raise DataError(
                f"{self.name} line {line + _count_lines(text)} is longer than the limit of "
                f"{MAX_ROW_LENGTH:,} characters; shorten it, or use Parquet"
            )
        text += rest
        return text if not text or text[-1] in "\r\n" else text + "\n"

    def _block(self, text: str, line: int) -> Block | BadQuote:
        """By the first way of quoting that gives whole rows. Failing that, the last is the one to report."""
        problems: list[BadQuote | DataError] = []
        for form in standard_forms(text, self.header.separator) if self.header.quoting else [text]:
            if isinstance(form, BadQuote):
                problems.append(form)
                continue
            try:
                return Block(self._table(form, line), _count_lines(text), partial(self._rows, form, line))
            except DataError as error:
                problems.append(error)
        unfinished = [problem for problem in problems if isinstance(problem, BadQuote) and problem.may_close_later]
        if isinstance(problem := (unfinished or problems)[-1], DataError):
            raise problem
        return problem

    def _table(self, text: str, line: int) -> pa.Table:
        data, columns = text.encode(), self.header.columns
        try:
            return pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=columns),
                pyarrow.csv.ParseOptions(
                    delimiter=self.header.separator,
                    quote_char=self.header.quoting and '"',
                    newlines_in_values=True,
                    ignore_empty_lines=len(columns) > 1,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    default_column_type=pa.large_string(),
                    null_values=self._missing,
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:  # some line has another width: it is harmless, or `_rows` says which it is
            by_column = list(zip(*(cells for _, cells in self._rows(text, line)), strict=True)) or [()] * len(columns)
            nulled = ([None if cell in self._missing else cell for cell in cells] for cells in by_column)
            return pa.table([pa.array(cells, pa.large_string()) for cells in nulled], columns)

    def _rows(self, text: str, first_line: int) -> Rows:
        width, line = len(self.header.columns), first_line
        quote = '"' if self.header.quoting else None
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=self.header.separator, quotechar=quote)
        for cells in reader:
            is_stray_line = len(cells) < width > 1 and not "".join(cells).strip()
            if not is_stray_line:
                too_few = 0 < len(cells) < width and not self.header.stripped
                if too_few or "".join(cells[width:]).strip():
                    raise DataError(f"{self.name} line {line}: expected {width} cells, found {len(cells)}")
                yield line, cells[:width] + [""] * (width - len(cells))
            line = first_line + reader.line_num


def _count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)
