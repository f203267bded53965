"""The separator and the column names of a delimited file, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from clickrate.errors import DataError, quoted
from clickrate.options import Dialect
from clickrate.schema import Schema
from clickrate.values.labels import LABEL_NAMES, label_value

CRITEO = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
HIVE_SEPARATOR = "\x01"
_SEPARATORS = ",\t;|" + HIVE_SEPARATOR
_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?")
_CRITEO_ID = re.compile(r"([0-9a-f]{8})?")
_ROWS_ABOVE_HEADER = 30

csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Header:
    separator: str
    quoting: bool
    columns: list[str]
    lines: int  # before the first row
    title_lines: int = 0
    stripped: bool = False  # whether lines lost their trailing tabs, and so their empty last cells
    named: bool = True  # False where the names are made up, or taken from a layout


@dataclass(frozen=True)
class Expected:
    """Names that tell a header from a row, and layouts that name the columns of a file without one."""

    names: Sequence[str] = ()
    layouts: Sequence[Sequence[str]] = ()
    label: str | None = None
    blank_rows: bool = False  # whether a row of nothing but separators is an impression, as it is without labels
    first_header: Header | None = None  # of the log's first file

    @classmethod
    def of(cls, schema: Schema) -> "Expected":
        stored = list(schema.columns)
        while stored and schema.skipped.get(stored[-1]) == "constant":  # as a folder such as day=3 adds one
            stored.pop()
        from_tables = {column for use in schema.tables for column in use.columns}
        layouts = [schema.columns, stored, [column for column in schema.columns if column not in from_tables]]
        unlabelled = [[column for column in layout if column != schema.label] for layout in layouts]
        return cls(schema.columns, [*layouts, *unlabelled], schema.label)


def normal(name: str) -> str:
    return name.strip().casefold()


def find_column(name: str, columns: Sequence[str]) -> str | None:
    if name in columns:
        return name
    alike = [column for column in columns if normal(column) == normal(name)]
    return alike[0] if len(alike) == 1 else None


def records(lines: Iterable[str], separator: str, quoting: bool) -> Iterator[tuple[int, int, list[str]]]:
    """(first line, last line, cells) of each record, blank ones included."""
    reader, first = (
        csv.reader(
            lines,
            delimiter=separator,
            skipinitialspace=separator != " ",
            quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        ),
        1,
    )
    for cells in reader:
        yield first, reader.line_num, [cell.strip() for cell in cells]
        first = reader.line_num + 1


def read_header(name: str, lines: list[str], expected: Expected, dialect: Dialect) -> Header:
    known = _known_names(tuple(expected.names))
    quoting = dialect.quoting and not _has_stray_quotes(lines)
    if (first := expected.first_header) and first.quoting == quoting and _is_like(first, lines, known):
        return first
    separator = dialect.delimiter or _find_separator(lines, quoting, known, expected)
    if any('\\"' in line for line in lines):  # Spark's way to write a quote inside a cell, if rows agree better so
        doubled = [line.replace('\\"', '""') for line in lines]
        lines = max(lines, doubled, key=lambda each: _regularity(each, separator, quoting)[:2])
    rows = [record for record in records(lines, separator, quoting) if any(record[2])]
    if not rows:
        raise DataError(f"{name} is empty")
    widths = [len(cells) for _, _, cells in rows]
    width = _usual_width(widths)[2] or 1
    if width == 1 and normal(rows[0][2][0]) not in known and 1 not in map(len, expected.layouts):
        raise DataError(
            f"{name} has the one column {quoted(rows[0][2][0])}; "
            "if some character separates its cells, name it with --delimiter"
        )
    short_rows = sum(each < max(widths) for each in widths[widths.index(max(widths)) :])
    none_end_empty = all(cells[-1] for _, _, cells in rows if 2 * sum(map(bool, cells)) > len(cells))
    stripped = separator == "\t" and none_end_empty and short_rows > 1 and widths.count(max(widths)) > 1
    width = max(widths) if stripped else width
    padded = [cells + [""] * (width - len(cells)) * (stripped and len(cells) > width / 2) for _, _, cells in rows]
    found = _find_header(padded[:_ROWS_ABOVE_HEADER], width, known, bool(expected.layouts))
    if found is None:
        return Header(separator, quoting, _made_up_names(padded, width, expected), 0, stripped=stripped, named=False)
    _, last_line, cells = rows[found]
    if width > 2 and not any(cells[1:]) and normal(cells[0]) not in known:  # a title, above rows that have no header
        if expected.blank_rows and len(cells) == width:
            raise DataError(f"{name} line {last_line} may be a title or a row; delete it, or add a header")
        names = _made_up_names(padded[found + 1 :], width, expected)
        return Header(separator, quoting, names, last_line, found + 1, stripped, named=False)
    columns = [cell or f"Unnamed: {index}" for index, cell in enumerate(cells)]
    return Header(separator, quoting, checked_names(name, columns), last_line, found, stripped)


def checked_names(name: str, columns: list[str]) -> list[str]:
    for column, count in Counter(columns).items():
        if count > 1:
            raise DataError(f"{name} has {count} columns named {quoted(column)}; give each its own name")
    return columns


@lru_cache(maxsize=4)  # the parts of a log all ask
def _known_names(names: tuple[str, ...]) -> set[str]:
    return {normal(name) for name in (*names, *LABEL_NAMES) if label_value(name) is None}


def _is_like(header: Header, lines: list[str], known: set[str]) -> bool:
    """A quick look, which spares the many parts of one export the whole search."""
    width, (_, _, cells) = len(header.columns), next(records(lines, header.separator, header.quoting))
    if header.stripped or (header.separator == "\t" and any(line.count("\t") < width - 1 for line in lines)):
        return False
    if header.named:
        return header.lines == 1 and cells == header.columns
    return not header.lines and len(cells) == width and _is_data(cells, width) and not known & set(map(normal, cells))


def _find_separator(lines: list[str], quoting: bool, known: set[str], expected: Expected) -> str:
    def evidence(separator: str) -> tuple[bool, bool, int, int]:
        everywhere, count, width = _regularity(lines, separator, quoting)
        top = records(lines[:_ROWS_ABOVE_HEADER], separator, quoting)
        named = any(len(cells) == width and known & set(map(normal, cells)) for _, _, cells in top)
        return everywhere, named, count, width

    text, first = "".join(lines), next((line for line in lines if not line.isspace()), "")
    present = [separator for separator in _SEPARATORS if separator in text] or [","]
    # Spaces are in ordinary text too, so they need every row to agree, and no rival.
    if " " in first and not set(present) & set(first) and 1 not in map(len, expected.layouts):
        everywhere, count, _ = _regularity(lines, " ", quoting)
        agree = everywhere and count == sum(any(cells) for _, _, cells in records(lines, " ", quoting))
        if agree and not any(_regularity(lines, rival, quoting)[0] for rival in present if rival != "|"):
            return " "
    return max(present, key=evidence)


def _has_stray_quotes(lines: list[str]) -> bool:
    """A TSV or Hive file in which each line is a whole row, though a cell opens a quote that it does not close."""
    if '"' not in (text := "".join(lines)) or ("\t" not in text and HIVE_SEPARATOR not in text):
        return False
    rows = [re.split(f"[\t{HIVE_SEPARATOR}]", line.rstrip("\n")) for line in lines if line.strip()]
    regular = len({len(cells) for cells in rows}) == 1 and len(rows[0]) > 1
    return regular and any(cell.startswith('"') and not cell.rstrip().endswith('"') for cells in rows for cell in cells)


def _regularity(lines: list[str], separator: str, quoting: bool) -> tuple[bool, int, int]:
    return _usual_width(len(cells) for _, _, cells in records(lines, separator, quoting) if any(cells))


def _usual_width(of_records: Iterable[int]) -> tuple[bool, int, int]:
    """(whether nearly every record holds the separator, how many have the usual width, that width)"""
    widths = Counter(of_records)
    usual = max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))
    return widths[1] <= widths.total() / 10, *usual


def _find_header(rows: list[list[str]], width: int, known: set[str], names_are_sure: bool) -> int | None:
    first_data = next((index for index, cells in enumerate(rows) if _is_data(cells, width)), len(rows))
    named = [
        sum(normal(cell) in known for cell in cells) * (len(cells) >= width - 1) for cells in rows[: first_data + 1]
    ]
    # A header may hold numbers (click,2019,2020), and a row may hold a word such as "click".
    if first_data < len(rows) and label_value(rows[first_data][0]) is not None and not names_are_sure:
        named[first_data] = 0
    if max(named):
        return max(range(len(named)), key=lambda index: (named[index], sum(map(bool, rows[index]))))
    if rows[0] == [str(index) for index in range(width)] and width > 2:  # what pandas writes for unnamed columns
        return 0
    above = [index for index in range(first_data) if len(rows[index]) >= width - 1]
    return max(above, key=lambda index: sum(map(bool, rows[index])), default=None)


def _is_data(cells: list[str], width: int) -> bool:
    if len(cells) < width:
        return False
    starts_with_label = label_value(cells[0]) is not None and cells[0].lower() != "y"
    return starts_with_label or (any(map(_NUMBER.fullmatch, cells)) and 2 * sum(map(bool, cells)) > width)


def _made_up_names(rows: list[list[str]], width: int, expected: Expected) -> list[str]:
    def misplaces_label(layout: Sequence[str]) -> bool:
        pairs = (pair for cells in rows for pair in zip(layout, cells, strict=False))
        return any(label_value(cell) is None for name, cell in pairs if name == expected.label)

    if fitting := [layout for layout in expected.layouts if len(layout) == width]:
        return list(min(fitting, key=misplaces_label))
    ids = [cell for cells in rows for cell in cells[-26:]]
    if width in (39, 40) and any(ids) and all(map(_CRITEO_ID.fullmatch, ids)):
        return CRITEO[-width:]
    return ["label", *(f"f{index}" for index in range(1, width))]
