"""A file's own way of writing numbers, dates and lists, rewritten to the way that the encoder reads."""

import ast
import re
from contextlib import suppress
from decimal import Decimal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser as dates

from clickrate.errors import CellError, quoted
from clickrate.logs.binary_ids import ids_as_text
from clickrate.logs.objects import from_objects
from clickrate.logs.source import Source, Wanted
from clickrate.options import Dialect
from clickrate.schema import Readings
from clickrate.values.arrow import holds_any, is_text, matches, plain

VERSION_NAME = r"(?i:(?<!con)version$)"  # of a column whose 2024.10.2 is no date
_GAPS = "[ '\u00a0\u202f]"
_NUMBER_WITH = {  # by decimal mark
    ".": rf"^[-+]?(\d+|[1-9]\d{{0,2}}((,|{_GAPS})\d{{3}})+)(\.\d+)?([eE][-+]?\d+)?$",
    ",": rf"^[-+]?(\d+|[1-9]\d{{0,2}}((\.|{_GAPS})\d{{3}})+)(,\d+)?([eE][-+]?\d+)?$",
}
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:\d\d\.\d\d\.\d\d|(\d{1,2})([/-])(\d{1,2})[/-](?:\d{2}|\d{4})|\d{1,2}\.\d{1,2}\.\d{4}|\d{4}[/.-]\d{1,2}[/.-]\d{1,2}"
    rf"|\d{{1,2}}[ /-]{_MONTH}[ /-]\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}})"
    r"(?:(?:T|:|,? )\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:Z|UTC|GMT|[-+]\d\d:?(?:\d\d)?)?)?$"
)
_ISO = r"^\d{4}-\d\d-\d\d($|[T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?($| ?[-+ZU]))"
_between_strings = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?:\s*,|(?=\s*['"\]]))""")
_json = msgspec.json.Decoder(float_hook=Decimal)


class Settled:
    """The decimal marks and date orders that a log's files have shown."""

    def __init__(self) -> None:
        self.decimal: set[str] = set()
        self.date_order: set[str] = set()

    def unanimous(self) -> dict[str, str]:
        return {name: min(found) for name, found in vars(self).items() if len(found) == 1}


class LocalSpellings:
    """For one file: what its earlier rows settled holds for its later ones."""

    def __init__(self, dialect: Dialect, source: Source, readings: Readings, settled: Settled) -> None:
        self._settled, self._as_scored = settled, source.as_scored
        self._decimal, self._date_order = dialect.decimal, dialect.date_order
        self._usual = dialect.usual_spelling or {}
        self._commas_likely, self._readings = source.decimal_commas_likely, readings
        self._unifies_line_ends = source.delimited and readings == 1
        self._marks: dict[str, str] = {}
        self._points_examined: set[str] = set()

    def __call__(self, table: pa.Table, wanted: Wanted) -> pa.Table:
        columns = {name: plain(table[name]) for name in wanted}
        if self._as_scored:
            return pa.table(columns)
        if self._readings > 1:
            columns = {name: ids_as_text(column) for name, column in columns.items()}
        elif self._unifies_line_ends:
            columns = {name: _with_newlines(column) for name, column in columns.items()}
        texts = {name: column for name, column in columns.items() if is_text(column.type)}
        also_categories = self._commas_likely and self._readings == 1
        may_be_numbers = ("numeric", None, "categorical") if also_categories else ("numeric", None)
        columns |= self._numbers({name: text for name, text in texts.items() if wanted[name] in may_be_numbers}, wanted)
        for name, text in texts.items():
            if wanted[name] in ("timestamp", None) and holds_any(text, b"/.- ") and columns[name] is text:
                columns[name] = self._dates(name, text, wanted[name] is None)
            if wanted[name] in ("multi", "history", None) and holds_any(text, b"[{" if self._readings == 1 else b"\\"):
                columns[name] = _lists(name, text, wanted[name] is None, self._readings)
        return pa.table(columns)

    def _numbers(self, texts: dict[str, pa.Array], wanted: Wanted) -> dict[str, pa.Array]:
        grouped = {name for name, text in texts.items() if holds_any(text, b", '\xa0\xaf")}
        if not self._decimal:
            grouped |= {name for name, text in texts.items() if self._may_hold_thousands_points(name, text, wanted)}
        if not grouped and "," not in (self._decimal or self._usual.get("decimal"), *self._marks.values()):
            return {}
        fits = {}
        for name, text in texts.items():
            text = pc.utf8_trim_whitespace(text)
            point, comma = (matches(text, _NUMBER_WITH[mark]) for mark in ".,")
            if wanted[name] != "numeric" and (point | comma).sum() < 0.9 * matches(text, r"\d").sum():
                continue
            if wanted[name] is None and _are_joined_ids(text):
                continue
            fits[name] = text, {".": point, ",": comma}
            if name not in self._marks and (point != comma).any():
                self._marks[name] = "." if (point & ~comma).sum() > (comma & ~point).sum() else ","
        self._settled.decimal |= set(self._marks.values())
        found: set[str | None] = {*self._marks.values()} or {self._usual.get("decimal")}
        usual = self._decimal or (found.pop() if len(found) == 1 else None)
        respelled = {}
        for name, (text, fit) in fits.items():
            mark = self._marks.get(name, usual)
            if mark is None:
                unclear = fit["."] & matches(text, "[,.]" if name in grouped else ",")
                for row in np.flatnonzero(unclear)[:1] if wanted[name] != "categorical" else ():
                    problem = "may have a decimal mark or a thousands mark; pass --decimal , or --decimal ."
                    raise CellError(int(row), name, f"{quoted(text[row].as_py())} {problem}")
                mark = "."
            if holds_any(text, b",. '\xa0\xaf") and fit[mark].any():
                digits = pc.replace_substring_regex(text, f"{_GAPS}|[{'.' if mark == ',' else ','}]", "")
                respelled[name] = pc.if_else(fit[mark], pc.replace_substring(digits, ",", "."), text)
        return respelled

    def _may_hold_thousands_points(self, name: str, text: pa.Array, wanted: Wanted) -> bool:
        """Counts such as 7, 120 and 1.382: whole numbers stop at 999, and every point has three digits after it."""
        if name in self._points_examined or wanted[name] == "categorical" or not holds_any(text, b"."):
            return False
        self._points_examined.add(name)
        distinct = pc.utf8_trim_whitespace(text.slice(0, 5000).drop_null()).unique()
        small, pointed = matches(distinct, r"^-?\d{0,3}$"), matches(distinct, r"^-?[1-9]\d{0,2}(\.\d{3})+$")
        likely = pointed.any() if self._commas_likely else small.sum() > 5 and pointed.sum() > 2
        return bool((small | pointed).all() and likely)

    def _dates(self, name: str, text: pa.Array, undecided: bool) -> pa.Array:
        distinct = pc.utf8_trim_whitespace(text).dictionary_encode()
        spellings = distinct.dictionary
        if matches(spellings, _ISO).all() or (undecided and re.search(VERSION_NAME, name)):
            return text
        dated = matches(spellings, _DATE)
        if undecided and dated.sum() <= len(spellings) / 2:
            return text
        values = spellings.to_pylist()
        found = {index: re.match(_DATE, values[index]) for index in np.flatnonzero(dated & ~matches(spellings, _ISO))}
        open_order = [(int(match[1]), int(match[3]), index) for index, match in found.items() if match and match[1]]
        if open_order and self._date_order is None:
            day_first, month_first = (any(parts[at] > 12 for parts in open_order) for at in (0, 1))
            if not (day_first or month_first):
                day_first, month_first = (self._usual.get("date_order") == order for order in ("dmy", "mdy"))
            if day_first == month_first and (unclear := [index for one, two, index in open_order if one != two]):
                problem = "may have its day or its month first; pass --date-order dmy or --date-order mdy"
                row = pc.index(distinct.indices, unclear[0]).as_py()
                raise CellError(row, name, f"{quoted(values[unclear[0]])} {problem}")
            self._date_order = "dmy" if day_first else "mdy" if month_first else None
            self._settled.date_order |= {self._date_order} if self._date_order else set()
        for index, match in found.items():
            by_order = bool(match and match[1])
            day_first = self._date_order == "dmy" if by_order else not values[index][:4].isdigit()
            if match and by_order and int(match[3 if day_first else 1]) > 12:
                continue  # dateutil would swap day and month; the encoder refuses it as it stands
            with suppress(ValueError, OverflowError):
                values[index] = dates.parse(
                    re.sub(r"(?<=/\d{4}):", " ", values[index]).upper().replace("GMT", "UTC"), dayfirst=day_first
                ).isoformat()
        return pa.array(values, pa.string()).take(distinct.indices)


def _with_newlines(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, r"\r\n?", "\n") if holds_any(text, b"\r") else text


def _are_joined_ids(text: pa.Array) -> bool:
    """497,589,522 and 141 974: among real numbers the first group would sometimes be shorter."""
    return bool(matches(text, r"^(\d{3}([, ]\d{3})*)?$").sum() == len(text) - text.null_count > 20)


def _lists(name: str, text: pa.Array, undecided: bool, readings: Readings) -> pa.Array:
    """Lists in JSON or Python, such as ['a', 'b']. From readings 2 on, the encoder reads those that have no escapes."""
    bracketed = matches(text, r"""^\s*[\[{]\s*[-\d"'\]}]""")
    if readings > 1 and (matches(text, r"^\s*[\[{]") & ~bracketed).any():  # as a database prints them
        return text
    if bracketed.sum() <= (matches(text, r"\S").sum() / 2 if undecided else 0):
        return text
    values = pc.utf8_trim_whitespace(text).to_pylist()
    try:
        for row in np.flatnonzero(bracketed):
            try:
                values[row] = _json.decode(values[row])
            except msgspec.DecodeError:
                # NumPy prints no commas, and Python would join its strings.
                commas = _between_strings.sub(r"\1,", values[row]) if readings > 1 else values[row]
                values[row] = ast.literal_eval(commas)
        return from_objects(name, values, "multi")
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
