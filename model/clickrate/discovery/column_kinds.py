"""What kind of field one column is, judged from a sample of its values."""

import re
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrate.errors import CellError, quoted
from clickrate.kernels.compiling import Array
from clickrate.schema import Field, TimeFormat
from clickrate.values.arrow import as_column, as_text, holds_any, matches
from clickrate.values.cells import MISSING, UNREADABLE, Rules
from clickrate.values.columns import read_leniently

_ID_NAME = re.compile(r"(?i:(^|[\W_]|user|item|ad)id)$|[a-z]I[dD]$")
_INDEX_NAME = re.compile(r"(?i)unnamed: \d+|index|__index_level_\d+__|row_?(id|num|number)")
_TIME_NAME = re.compile(r"(?i)time|date|day|hour|epoch|stamp|when|created|(^|[\W_])(ts|dt|at)$")
# Each of these is a pattern, and characters of which a match needs one.
_WITH_UNIT = r"^([$€£¥] ?-?[\d.,]+|-?[\d.,]+( ?[%$€£¥]| [A-Za-z]{1,4}))$", " %$€£¥"
_ACCOUNTING = r"^(\([\d.,]+\)|\x{2212}[\d.,]+|[\d.,]+-)$", "(\u2212-"  # negative numbers, and no sign of ids
_DATE_AND_CLOCK = r"^.{0,20}\d.{0,12}[ T]\d\d?:\d\d.{0,24}$", ":"
_MANY_IDS = 40_000  # distinct values in the sample: such a field has no end of them
_MAX_STRAY_WORDS = 5


class ColumnSample:
    """A column's distinct spellings, and how the encoder would read them."""

    def __init__(self, name: str, values: pa.Array) -> None:
        self.values = values
        self.name, self.rows, self.nested = name, len(values), pa.types.is_nested(values.type)
        text = pa.nulls(len(values), pa.string()) if self.nested else pc.utf8_trim_whitespace(as_text(values))
        distinct = text.fill_null("").dictionary_encode()
        self.spellings, self.indices = distinct.dictionary, distinct.indices.to_numpy()
        self.counts = np.bincount(self.indices)

    def read(self, field: Field) -> Array:
        return read_leniently(Rules([field]), [as_column(field, self.spellings)], len(self.spellings)).words[:, 0]

    def share(self, chosen: Array) -> float:
        """Of the rows that hold anything."""
        return float(self.counts[chosen].sum() / max(self.counts[self.as_number != MISSING].sum(), 1))

    def matching(self, pattern: str, needs_one_of: str = "") -> Array:
        if needs_one_of and not holds_any(self.spellings, needs_one_of.encode()):
            return np.zeros(len(self.spellings), bool)
        return matches(self.spellings, pattern)

    def first_row(self, chosen: Array) -> int:
        return int(np.argmax(chosen[self.indices]))

    @cached_property
    def as_category(self) -> Array:
        return self.read(Field(self.name, "categorical"))

    @cached_property
    def as_number(self) -> Array:
        return self.read(Field(self.name, "numeric"))

    @cached_property
    def is_number(self) -> Array:
        readable: Array = ~np.isnan(self.as_number.view(np.float64))
        return readable & self.matching(r"(?i)\d|inf")  # true and false alone make a category

    @cached_property
    def numbers(self) -> Array:
        found: Array = self.as_number.view(np.float64)[self.is_number]
        return found

    @cached_property
    def whole(self) -> bool:
        return bool((self.numbers == np.floor(self.numbers)).all())

    @cached_property
    def distinct(self) -> int:
        return int(np.count_nonzero(np.diff(np.sort(self.as_category)))) + 1

    @property
    def constant(self) -> bool:
        return not self.nested and (
            self.distinct == 1 or bool((self.as_number == MISSING).all() and self.distinct <= 2)
        )


def discover_field(profile: ColumnSample, separator: str | None) -> Field:
    name = profile.name
    if profile.nested and _is_record(profile):
        raise CellError(
            0,
            name,
            f"every row has the same keys, like a nested record; flatten it, --ignore it, or pass --multi {name}",
        )
    if profile.nested or _separator(profile, separator):
        return detailed(Field(name, "multi"), profile, separator)
    if (time_format := _time_format(profile, declared=False)) is not None:
        field = Field(name, "timestamp", time_format=time_format)
        return replace(field, missing=_stray_words(profile, profile.read(field))[:_MAX_STRAY_WORDS])
    if _is_numeric(profile):
        days = profile.numbers
        if _TIME_NAME.search(name) and profile.distinct > 10 and (abs(days - 46_000) < 6000).all():  # 2009 to 2042
            problem = f"these look like a spreadsheet's day numbers; save them as dates, or pass --numeric {name}"
            raise CellError(profile.first_row(profile.is_number), name, problem)
        return Field(name, "numeric", missing=_stray_words(profile, profile.as_number))
    if profile.distinct > 10 and profile.share(with_unit := profile.matching(*_WITH_UNIT)) > 0.9:
        value = quoted(profile.spellings[int(np.argmax(with_unit))].as_py())
        problem = f"{value} is a number with a unit; write the number alone, or pass --categorical {quoted(name)}"
        raise CellError(profile.first_row(with_unit), name, problem)
    if profile.distinct > 10 and profile.share(dated := profile.matching(*_DATE_AND_CLOCK)) > 0.9:
        value = quoted(profile.spellings[int(np.argmax(dated))].as_py())
        problem = (
            f"{value} is a time in a spelling that is not read; write it as ISO 8601, or pass --categorical {name}"
        )
        raise CellError(profile.first_row(dated), name, problem)
    return Field(name, "hashed" if profile.distinct > _MANY_IDS else "categorical")


def detailed(field: Field, profile: ColumnSample, separator: str | None) -> Field:
    """Add what declaring a kind leaves open."""
    if field.holds_list:
        return replace(field, separator=separator or _separator(profile, None) or field.separator)
    if field.holds_time:
        return replace(field, time_format=_time_format(profile, declared=True) or field.time_format)
    return field


def reason_to_skip(profile: ColumnSample, field: Field) -> str | None:
    if profile.constant:
        return "empty" if (profile.as_number == MISSING).all() else "constant"
    if field.holds_list or field.holds_time:
        return None
    counting = profile.is_number.all() and profile.whole
    if (
        counting
        and _INDEX_NAME.fullmatch(profile.name)
        and (profile.name != "index" or profile.distinct > profile.rows / 2)
    ):
        return "row index"
    repeats = profile.rows - profile.distinct
    if profile.rows < 20 or repeats > (profile.rows // 100 if profile.name.lower() == "id" else 0):
        return None
    if not field.holds_number:
        return "row id"
    in_order = counting and ((np.diff(profile.numbers) > 0).all() or np.ptp(profile.numbers) < profile.rows)
    return "row index" if in_order else None


def _is_record(profile: ColumnSample) -> bool:
    """{"id": 48213, "age": 30} has the form of weighted ids, but its "weights" are values."""
    field, rows = Field(profile.name, "multi"), min(profile.rows, 1000)
    words, heap = read_leniently(Rules([field]), [as_column(field, profile.values.slice(0, rows))], rows)
    lists = [heap[start + 1 : start + 1 + 2 * int(heap[start])] for start in words[words < len(heap)].tolist()]
    weighted = any((members[1::2].view(np.float64) != 1).any() for members in lists)
    return (
        weighted
        and len(lists) >= 20
        and len(lists[0]) > 2
        and len({frozenset(members[::2].tolist()) for members in lists}) == 1
    )


def _separator(profile: ColumnSample, declared: str | None) -> str | None:
    for separator in declared or "|^":
        joined = pc.match_substring(profile.spellings, separator).to_numpy(zero_copy_only=False)
        if joined.any() and (profile.share(joined) >= 0.01 or profile.share(joined | profile.is_number) == 1):
            return separator
    return None


def _time_format(profile: ColumnSample, declared: bool) -> TimeFormat | None:
    def reads_all_numbers(time_format: TimeFormat) -> bool:
        return bool(
            (profile.read(Field("", "timestamp", time_format=time_format))[profile.is_number] != UNREADABLE).all()
        )

    as_time = profile.read(Field("", "timestamp"))
    if profile.share((profile.as_number == UNREADABLE) & (as_time != UNREADABLE)) > 0.5:
        return "epoch"
    if profile.share(profile.is_number) < 0.9 or (_ID_NAME.search(profile.name) and not declared):
        return None
    named = declared or bool(_TIME_NAME.search(profile.name))
    if profile.whole and profile.numbers.min() >= 1e6 and (named or profile.distinct > 48):
        formats: list[TimeFormat] = ["yymmddhh", "yyyymmdd"]
        if found := next(filter(reads_all_numbers, formats if "hour" in profile.name.lower() else formats[::-1]), None):
            return found
    seconds = as_time.view(np.float64)[profile.is_number & (as_time != 0)]
    if len(seconds) and (seconds > (3e8 if named else 1e9)).all() and (seconds < (4.2e9 if named else 2.2e9)).all():
        # Without a telling name, only a log's typical span tells times from ids that happen to be this large.
        return "epoch" if named or (profile.distinct > 20 and 3600 < np.ptp(seconds) < 400 * 86400) else None
    return "elapsed" if declared and not reads_all_numbers("epoch") else None


def _stray_words(profile: ColumnSample, cells: Array) -> tuple[str, ...]:
    """Placeholders such as "unknown". Unreadable text that holds a digit is a broken value, and stays an error."""
    return tuple(sorted(profile.spellings.filter((cells == UNREADABLE) & ~profile.matching(r"\pN")).to_pylist()))


def _is_numeric(profile: ColumnSample) -> bool:
    accounting = profile.matching(*_ACCOUNTING)
    if profile.share(profile.is_number | accounting) <= 0.5:
        return False
    unreadable = (profile.as_number == UNREADABLE) & ~accounting
    words = len(_stray_words(profile, profile.as_number))
    if words > _MAX_STRAY_WORDS or len(profile.numbers) < 3 * words:
        return False
    if profile.matching(r"^\d+\.\d+\.\d{1,2}$").any():  # version strings
        return False
    if not profile.whole:
        return profile.share(unreadable & profile.matching(r"\d")) < 0.1
    codes = unreadable & profile.matching(r"^[\w<>]*\d[\w+-]*$")
    too_long = np.abs(profile.numbers) >= 2**53  # a float would merge neighbouring ids
    hexadecimal = profile.matching(r"^([0-9a-fA-F]{6,})?$").all() and profile.matching("[a-fA-F]").any()
    return not (
        _ID_NAME.search(profile.name)
        or hexadecimal
        or profile.matching(r"^0\d").any()
        or (profile.counts[codes].sum() > 1 and profile.share(codes) > 0.005)
        or profile.share(unreadable & profile.matching(r"\d")) >= 0.1
        or (too_long.sum() > 1 and too_long.mean() > 0.05)
    )
