"""CSV and TSV, parsed by DuckDB. Every cell stays text."""

import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrate.errors import DataError
from clickrate.logs.formats.pipe import piped
from clickrate.logs.header import Header, records
from clickrate.logs.source import BATCH_ROWS, TextSource, Wanted, open_text
from clickrate.values.arrow import holds_any, matches, plain

log = logging.getLogger(__name__)
_DUCKDB = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "memory_limit": "1GB",
    "arrow_large_buffer_size": True,
    "threads": 1,
    "async_threads": 0,  # reading ahead of a pipe takes more memory, and gains nothing
}
_MAX_LINE_BYTES = 2**21
_QUOTING_HINT = 'if " is ordinary text in this file, pass --no-quoting'


class DelimitedFile(TextSource):
    def __init__(self, path: Path, encoding: str, header: Header) -> None:
        super().__init__(path, encoding)
        self.header = header
        self.columns = self.header.columns
        self.decimal_commas_likely = self.header.separator == ";"
        if self.header.title_lines:
            log.warning("%s: the title at its top is skipped, and its rows follow line %d", path, self.header.lines)
        if self.header.stripped:
            log.warning("%s: lines end without their trailing tabs; the cells that they lack are read as missing", path)
        self._blank_rows_reported = False

    def tables(self, wanted: Wanted) -> Iterator[pa.Table]:
        types = ", ".join(f"c{index}: VARCHAR" for index in range(len(self.columns)))
        quote, blank_rows, done = '"' * self.header.quoting, 0, 0
        with piped(self._clean_text()) as pipe, duckdb.connect(config=dict(_DUCKDB)) as database:  # type: ignore[arg-type]
            query = f"""FROM read_csv('{pipe}', auto_detect = false, header = false, columns = {{{types}}},
                delim = '{self.header.separator}', quote = '{quote}', escape = '{quote}',
                new_line = '\\n', compression = 'none',
                max_line_size = {_MAX_LINE_BYTES}, buffer_size = {4 * _MAX_LINE_BYTES}, store_rejects = true,
                null_padding = {self.header.stripped}, parallel = {not self.header.stripped})"""
            database.execute("SET streaming_buffer_size = '64KB'")  # rows that wait there would leave the cache
            try:
                with database.sql(query).to_arrow_reader(BATCH_ROWS) as reader:
                    for batch in reader:
                        table = _without_blank_rows(pa.table(batch).rename_columns(self.columns))
                        blank_rows += len(batch) - len(table)
                        self._refuse_swallowed_rows(table, done)
                        done += len(table)
                        yield table.select(list(wanted))
            except (duckdb.Error, OSError) as error:
                raise DataError(f"{self.name} cannot be read: {str(error).splitlines()[0]}") from None
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # what DuckDB makes of Ctrl-C
                    raise KeyboardInterrupt from None
                raise
            broken = database.sql(
                r"SELECT line, error_message FROM reject_errors WHERE regexp_matches(csv_line, '[^\s,;|]') "
                "ORDER BY line LIMIT 1"
            ).fetchall()
        if broken:
            raise self._broken_row(*broken[0])
        if blank_rows and not self._blank_rows_reported:
            log.warning("%s: skipped %d rows that hold nothing but separators", self.name, blank_rows)
            self._blank_rows_reported = True

    def row_lines(self) -> Iterator[int]:
        for line, cells in self._records():
            if any(cells):
                if not self._fits(cells):  # DuckDB has left it out, so every later row would be miscounted
                    raise self._wrong_width(line, cells)
                yield line

    def _refuse_swallowed_rows(self, table: pa.Table, done: int) -> None:
        """Two stray quotes in one column make one cell of all the lines between them."""
        separator = re.escape(self.header.separator).replace("\t", "t")
        whole_row = rf"\n([^\n{separator}]*{separator}){{{min(len(self.columns) - 1, 1000)}}}[^\n{separator}]*\n"
        for column in (column for column in map(plain, table.columns) if holds_any(column, b"\n")):
            for row in np.flatnonzero(matches(column, whole_row))[:1]:
                raise DataError(
                    f"{self.place(done + int(row))}: a quoted cell runs on over whole rows; {_QUOTING_HINT}"
                )

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        with open_text(self.path, self.encoding) as text:
            yield from (
                (line, cells)
                for line, _, cells in records(text, self.header.separator, self.header.quoting)
                if line > self.header.lines
            )

    def _fits(self, cells: list[str]) -> bool:
        return (self.header.stripped or len(cells) >= len(self.columns)) and not any(cells[len(self.columns) :])

    def _wrong_width(self, line: int, cells: list[str]) -> DataError:
        return DataError(f"{self.name} line {line}: expected {len(self.columns)} cells, found {len(cells)}")

    def _broken_row(self, record: int, message: str) -> DataError:
        line, cells = next(islice(self._records(), record - 1, None), (self.header.lines + record, []))
        if "Number of Columns" in message and not self._fits(cells):
            return self._wrong_width(line, cells)
        return DataError(
            f"{self.name} line {line}: {message.rstrip('.')}" + f"; {_QUOTING_HINT}" * ("quote" in message)
        )

    def _clean_text(self) -> Iterator[bytes]:
        """DuckDB gets clean UTF-8. Left to itself it fails on mixed line ends, and misses a truncated zstd file."""
        # DuckDB takes a quote for text if more than one space comes before it.
        padding = re.compile(rf'(?<![^\n{re.escape(self.header.separator)}]) +(?="(?!"))')
        with open_text(self.path, self.encoding) as text:
            for _ in range(self.header.lines):
                text.readline()
            while chunk := text.read(2**18) + text.readline(_MAX_LINE_BYTES):
                # Python finds one character far faster than two.
                padded = self.header.quoting and " " in chunk and ' "' in chunk
                yield (padding.sub("", chunk) if padded else chunk).encode()


def _without_blank_rows(table: pa.Table) -> pa.Table:
    blank = pa.scalar(True)
    for column in table.columns:
        blank = pc.and_(blank, pc.equal(pc.ascii_trim_whitespace(column), "").fill_null(True))
        if not pc.any(blank).as_py():
            return table
    return table.filter(pc.invert(blank))
