"""CSV, TSV and their like. Every cell stays text."""

import logging
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrate.errors import DataError
from clickrate.kernels.compiling import Array
from clickrate.logs.csv_blocks import QUOTING_HINT, Block, BlockParser
from clickrate.logs.header import read_header
from clickrate.logs.source import BATCH_ROWS, FileHead, TextFile, Wanted
from clickrate.logs.streams import open_text
from clickrate.values.arrow import holds_any, matches, plain

log = logging.getLogger(__name__)


class DelimitedFile(TextFile):
    delimited = True

    def __init__(self, head: FileHead) -> None:
        super().__init__(head)
        if "\ufffd" in "".join(head.lines):  # blame the encoding before the header, if it is at fault
            with open_text(self.path, self.encoding) as text:
                text.read(sum(map(len, head.lines)))
        self.header = read_header(self.name, head.lines, head.expected, head.dialect)
        self.columns, self.named = self.header.columns, self.header.named
        self.decimal_commas_likely = self.header.separator == ";"
        self._keeps_blank_rows = head.expected.blank_rows
        if self.header.title_lines:
            log.warning(
                "%s: the title at its top is skipped, and its rows follow line %d", self.name, self.header.lines
            )
        if self.header.stripped:
            log.warning(
                "%s: lines end without their trailing tabs; the cells that they lack are read as missing", self.name
            )
        self._blank_rows_reported = False

    @staticmethod
    def recognises(head: FileHead) -> bool:
        """Any text."""
        return bool(head.lines)

    def tables(self, wanted: Wanted) -> Iterator[pa.Table]:
        waiting, blank_rows = None, 0
        for index, block in enumerate(self._blocks()):
            self._refuse_what_is_no_row(block, under_header=not index and bool(self.header.lines))
            table, blank = block.table.select(list(wanted)), _blank_rows(block.table)
            blank_rows += len(blank)
            if len(blank) and not self._keeps_blank_rows:
                table = table.take(np.delete(np.arange(len(table)), blank))
            waiting = table if waiting is None else pa.concat_tables([waiting, table])
            while len(waiting) >= BATCH_ROWS:
                yield waiting.slice(0, BATCH_ROWS)
                waiting = waiting.slice(BATCH_ROWS)
        if waiting is not None:
            yield waiting
        if blank_rows and not self._blank_rows_reported:
            fate = "read as impressions with every field missing" if self._keeps_blank_rows else "skipped"
            log.warning("%s: %d rows hold nothing but separators, and are %s", self.name, blank_rows, fate)
            self._blank_rows_reported = True

    def row_lines(self) -> Iterator[int]:
        for block in self._blocks():
            yield from (line for line, cells in block.rows() if self._keeps_blank_rows or "".join(cells).strip())

    def _blocks(self) -> Iterator[Block]:
        with open_text(self.path, self.encoding) as text:
            yield from BlockParser(self.name, self.header).blocks(text)

    def _refuse_what_is_no_row(self, block: Block, under_header: bool) -> None:
        def refuse(rows: Array, problem: str) -> None:
            for line, _ in islice(block.rows(), rows[0], None) if len(rows) else ():
                raise DataError(f"{self.name} line {line}: {problem}")

        for _, cells in islice(block.rows(), under_header):
            if len(cells) > 1 and (text := "".join(cells).strip()) and not any(map(str.isalnum, text)):
                refuse(np.zeros(1, int), "a row of dashes or units is under the header; delete it, or empty its cells")
        if self.header.lines:
            refuse(self._headers(block.table), "the header comes again; delete that line, or pass each file by itself")
        if block.lines > len(block.table):  # two stray quotes in one column make one cell of all lines between them
            separator = rf"\x{ord(self.header.separator):02x}"
            cell = rf"[^\r\n{separator}]*"
            whole_row = rf"[\r\n]({cell}{separator}){{{min(len(self.columns) - 1, 1000)}}}{cell}[\r\n]"
            for column in (column for column in map(plain, block.table.columns) if holds_any(column, b"\r\n")):
                runs_on = matches(pc.replace_substring(column, "\r\n", "\n"), whole_row)
                refuse(np.flatnonzero(runs_on), f"a quoted cell runs on over whole rows; {QUOTING_HINT}")

    def _headers(self, table: pa.Table) -> Array:
        """Rows that hold the names of all columns, in any order. The first cell may have a byte-order mark."""
        named = [name for name in reversed(self.columns) if not name.startswith("Unnamed: ")]
        if all(name.isdigit() for name in named):  # 0,1,2 may well be a row
            return np.zeros(0, int)
        table, names = table.select(named), pa.array([name.lower() for name in named], pa.large_string())

        def name_in(cells: pa.Array) -> pa.Array:
            return pc.index_in(pc.utf8_lower(pc.utf8_trim(cells, ' \t"\ufeff')), names)

        if not len(rows := _rows_where(table, lambda cells: name_in(cells).is_valid())):
            return rows
        found = np.sort([name_in(column.take(rows)).to_numpy() for column in table.columns], axis=0)
        headers: Array = rows[np.diff(found, axis=0).all(axis=0)]
        return headers


def _blank_rows(table: pa.Table) -> Array:
    return _rows_where(table, lambda cells: pc.equal(pc.ascii_trim_whitespace(cells), "").fill_null(True))


def _rows_where(table: pa.Table, holds: Callable[[pa.Array], pa.Array]) -> Array:
    """Those in which it holds for every cell. The first column rules most rows out."""
    rows = np.arange(len(table) if table.num_columns else 0)
    for column in table.itercolumns():
        if not len(rows):
            break
        rows = rows[holds(column if len(rows) == len(table) else column.take(rows)).to_numpy(zero_copy_only=False)]
    return rows
