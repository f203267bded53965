"""Whether a column holds several things in each cell, and what: ids, weighted ids, words, or a vector's numbers."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrate.discovery.column_sample import ColumnSample
from clickrate.errors import CellError, quoted
from clickrate.schema import Field
from clickrate.values.arrow import plain, python_values
from clickrate.values.cells import UNREADABLE

_SURE_SEPARATORS = "|^\x02"  # no ordinary value holds one, but for prose
LIST_SIGNS = f"{_SURE_SEPARATORS}[{{".encode()
_USUAL_SEPARATORS = ",; "
_ODD_SEPARATORS = "\t\x01\x03/>#&+~:_-"
_PRINTED = r"(?s)^(\[.*\]|\{.*\}|\(['\"\d-].*,.*\))$", "[{("
# Pairs in a list, Spark's sparse vector, and array([...]) or WrappedArray(...).
_UNREAD_PRINTED = r"^(\[\(.*,.*\)\]$|\(\d+, ?\[|[\w.]+\(\[|\w*(Array|List|Set|Vector)\w*\()", "("
_IN_PRINTED = re.compile(r"(?:np\.\w+\(|[\s,;|^\[\]{}()'\"])+")
_NUMBER = re.compile(r"(?i)[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|null|none")
_WEIGHTED = re.compile(r"(.+):\s*(-?\d+(\.\d+)?([eE][-+]?\d+)?)")
_CELLS = 2000  # distinct ones that are looked at
_FEW_MEMBERS = 100  # fractions that recur so much are sizes or versions, and not measurements


@dataclass(frozen=True)
class _Split:
    """Some distinct cells, each cut into members."""

    cells: list[list[str]]

    @classmethod
    def of(cls, sample: ColumnSample, between: str | re.Pattern[str]) -> "_Split":
        pattern = re.compile(re.escape(between)) if isinstance(between, str) else between
        spellings = sample.spellings[:_CELLS].to_pylist()
        cells = ([member for part in pattern.split(text) if (member := part.strip())] for text in spellings)
        return cls(list(filter(None, cells)))

    @cached_property
    def members(self) -> set[str]:
        return {member for cell in self.cells for member in cell}

    @cached_property
    def lengths(self) -> list[int]:
        return [len(cell) for cell in self.cells]

    @property
    def recurs(self) -> bool:
        """Whether members come again in other cells, as tags do and the halves of New Town do not."""
        return 2 * len(self.members) < sum(self.lengths) and fmean(self.lengths) > 1.3

    @property
    def spaces_a_member(self) -> float:
        return fmean(member.count(" ") for member in self.members)

    @property
    def is_measurements(self) -> bool:
        present = [cell for cell in self.cells if len(cell) > 1 or cell[0].lower() not in ("nan", "null", "none")]
        numbers = {member for cell in present for member in cell}
        if not numbers or not all(map(_NUMBER.fullmatch, numbers)):
            return False
        lengths = set(map(len, present))
        if len(lengths) == 1 and (all("." in each for each in numbers) or (numbers == {"0", "1"} and min(lengths) > 2)):
            return True
        signed_or_fractional = any(float(each) % 1 or float(each) < -1 for each in numbers if each[-1].isdigit())
        return signed_or_fractional and (len(numbers) > _FEW_MEMBERS or len(lengths) == 1)

    @property
    def usual_length(self) -> int:
        return int(np.bincount(self.lengths, minlength=1).argmax())


def list_field(sample: ColumnSample, declared_separator: str | None) -> Field | None:
    """Where the column's form leaves no doubt."""
    if sample.share(sample.matching(*_UNREAD_PRINTED)) > 0.5:
        _ask(sample, "is a list in a form that is not read; write it as JSON")
    if sample.nested or _is_printed(sample):
        _refuse_records(sample)
        return _of_members(sample, "|")
    if declared_separator and declared_separator not in _SURE_SEPARATORS:
        split = _Split.of(sample, declared_separator)
        joins = _holds(sample, declared_separator, 0.01) and len(split.members) < len(split.cells)
        return _of_members(sample, declared_separator) if joins or split.recurs else None
    separator = next((each for each in _SURE_SEPARATORS if _holds(sample, each, 0.01)), None)
    return _of_members(sample, separator) if separator and not _is_prose(sample, separator) else None


def _is_prose(sample: ColumnSample, separator: str) -> bool:
    """As in the title "Red shoes on sale | Shop": what the separator divides are phrases, and mostly new ones."""
    split = _Split.of(sample, separator)
    fewest_spaces = 1.5 if fmean(split.lengths or [0]) > 1.3 else 0.5
    return len(split.members) > max(len(split.cells) / 2, 50) and split.spaces_a_member > fewest_spaces


def joined_text_field(sample: ColumnSample) -> Field | None:
    """For text that is no number and no time. Commas and spaces stand in single values too, so this asks for more."""
    many_cells = sample.distinct > max(sample.rows / 20, 20)
    for separator in (each for each in _USUAL_SEPARATORS if _holds(sample, each, 0.3)):
        split = _Split.of(sample, separator)
        if split.is_measurements and split.usual_length > 1:
            return _of_members(sample, separator)
        are_ids = sum(any(map(str.isdigit, each)) for each in split.members) > 0.9 * len(split.members)
        if separator == " " and not are_ids:
            is_prose = sample.distinct > 50 and fmean(split.lengths) >= 3
            return Field(sample.name, "text") if is_prose or (many_cells and split.recurs) else None
        if split.recurs and split.spaces_a_member <= 1 and (many_cells or len(set(split.lengths)) > 2):
            return _of_members(sample, separator)
    if sample.distinct > max(sample.rows / 2, 20):  # as a category it would teach nothing
        if sample.share(sample.matching(r"[\p{Han}\p{Hiragana}\p{Katakana}]{4}")) > 0.5:
            return Field(sample.name, "text")
        for separator in (each for each in _ODD_SEPARATORS if _holds(sample, each, 0.5)):
            split = _Split.of(sample, separator)
            if (
                len(set(split.lengths)) > 2
                and 5 * len(split.members) < sum(split.lengths)
                and len(split.members) < len(split.cells)
            ):
                _ask(sample, f"may be a list; pass --multi {sample.name} --separator {quoted(separator)}")
    return None


def declared_list(field: Field, sample: ColumnSample, separator: str | None) -> Field:
    """Add what declaring its kind leaves open."""
    if field.holds_vector:
        return replace(field, length=_members(sample, "|", field).usual_length)
    if field.traits.members == "words":
        return field
    is_joined = not (sample.nested or _is_printed(sample))
    found = (
        each
        for each in _SURE_SEPARATORS + _USUAL_SEPARATORS
        if _holds(sample, each, 0 if each in _SURE_SEPARATORS else 0.3)
    )
    field = replace(field, separator=separator or (next(found, None) if is_joined else None) or field.separator)
    return replace(field, weighted=_are_weighted(_members(sample, field.separator, field)))


def _is_printed(sample: ColumnSample) -> bool:
    return sample.share(sample.matching(*_PRINTED)) > 0.5


def _holds(sample: ColumnSample, separator: str, share: float) -> bool:
    joined = sample.matching(re.escape(separator) if separator.isprintable() else f"\\x{ord(separator):02x}", separator)
    return bool(joined.any() and (sample.share(joined) >= share or sample.share(joined | sample.is_number) == 1))


def _members(sample: ColumnSample, separator: str, field: Field | None = None) -> _Split:
    if not sample.nested:
        printed = _is_printed(sample) or (field and field.holds_vector)
        return _Split.of(sample, _IN_PRINTED if printed else separator)
    if pa.types.is_struct(sample.values.type) or pa.types.is_map(sample.values.type):
        return _Split([])
    cells = (row for row in python_values(sample.values[:_CELLS]) if row)
    return _Split(
        [[str(next(iter(each.values())) if isinstance(each, dict) else each) for each in row] for row in cells]
    )


def _of_members(sample: ColumnSample, separator: str) -> Field:
    split = _members(sample, separator)
    floats = (
        sample.nested
        and hasattr(sample.values.type, "value_type")
        and pa.types.is_floating(sample.values.type.value_type)
    )
    same_length = split.lengths.count(split.usual_length) > 0.9 * len(split.cells)
    if split.is_measurements or (floats and same_length):
        if not same_length:
            _ask(
                sample,
                f"holds numbers, but not as many in each row; pad them, or pass --multi {sample.name} if they are ids",
            )
        return Field(sample.name, "vector", length=split.usual_length)
    field = Field(sample.name, "multi", separator=separator, weighted=_are_weighted(split))
    if not sample.nested and sample.share(sample.read(field) == UNREADABLE) > 0.5:
        _ask(sample, "is no list of ids; flatten it into columns")
    return field


def _are_weighted(split: _Split) -> bool:
    """t1:0.73 and t1:3 are, but not brand:12, where a few names go before many numbers."""
    found = [match for member in split.members if (match := _WEIGHTED.fullmatch(member))]
    if len(found) <= 0.9 * len(split.members):
        return False
    ids, weights = ({match[group] for match in found} for group in (1, 2))
    return any(float(weight) % 1 for weight in weights) or len(ids) > len(weights)


def _refuse_records(sample: ColumnSample) -> None:
    """{"id": 48213, "age": 30} has the form of weighted ids, but its "weights" are values."""
    words, heap = sample.first_cells(Field(sample.name, "multi"), 1000)
    lists = [heap[start + 1 : start + 1 + 2 * int(heap[start])] for start in words[words < len(heap)].tolist()]
    if len(lists) < 20 or not any((members[1::2].view(np.float64) != 1).any() for members in lists):
        return
    rows_a_key = np.unique(np.concatenate([members[::2] for members in lists]), return_counts=True)[1]
    if (rows_a_key == len(lists)).sum() > 1:
        _ask(sample, f"has the same keys in every row, like a record; flatten it, or pass --multi {sample.name}")


def _ask(sample: ColumnSample, problem: str) -> None:
    row = 0 if sample.nested else sample.first_row(np.asarray(pc.utf8_length(sample.spellings)) > 2)
    value = quoted(plain(sample.values)[row].as_py())
    other = "" if sample.nested else f"--categorical {sample.name} or "
    raise CellError(row, sample.name, f"{value} {problem}. Otherwise pass {other}--ignore {sample.name}")
