"""What kind of field one column is, judged from a sample of its values."""

import re
from dataclasses import replace

import numpy as np

from clickrate.discovery.column_sample import ColumnSample
from clickrate.discovery.list_columns import declared_list, joined_text_field, list_field
from clickrate.errors import CellError, quoted
from clickrate.field_kinds import Kind
from clickrate.kernels.compiling import Array
from clickrate.logs.local_spellings import VERSION_NAME
from clickrate.schema import Field, TimeFormat
from clickrate.values.cells import MISSING, UNREADABLE
from clickrate.values.spelling import VARIANT_BITS

_ID_NAME = re.compile(r"(?i:(^|[\W_]|user|item|ad)id)$|[a-z]I[dD]$")
_INDEX_NAME = re.compile(r"(?i)unnamed: \d+|index|__index_level_\d+__|row_?(id|num|number)")
_TIME_NAME = re.compile(r"(?i)time|date|day|hour|epoch|stamp|when|created|(^|[\W_])(ts|dt|at)$")
_CODE_NAME = re.compile(
    rf"(?i)(^|[\W_])(osv|ver|firmware|zip|plz|pincode)$|{VERSION_NAME}|(zip|post|postal)[\W_]?code|postal$"
)
_TYPE_IN_NAME: dict[str, Kind] = {"token": "categorical", "token_seq": "multi", "float_seq": "vector"}  # RecBole's
# Each of these is a pattern, and characters of which a match needs one.
_WITH_UNIT = r"^([$€£¥] ?-?[\d.,]+|-?[\d.,]+( ?[%$€£¥]| [A-Za-z]{1,4}))$", " %$€£¥"
_ACCOUNTING = r"^(\([\d.,]+\)|\x{2212}[\d.,]+|[\d.,]+-)$", "(\u2212-"  # negative numbers, and no sign of ids
_DATE_AND_CLOCK = r"^.{0,20}\d.{0,12}[ T]\d\d?:\d\d.{0,24}$", ":"
_MANY_IDS = 40_000  # distinct values in the sample: such a field has no end of them
_MAX_STRAY_WORDS = 5
_LAST_POSITION = 100


def discover_field(sample: ColumnSample, separator: str | None) -> Field:
    name = sample.name
    if kind := _TYPE_IN_NAME.get(name.rpartition(":")[2] if ":" in name else ""):
        return detailed(Field(name, kind), sample, separator or (" " if kind == "multi" else None))
    if listed := list_field(sample, separator):
        return listed
    if (time_format := _time_format(sample, declared=False)) is not None:
        field = Field(name, "timestamp", time_format=time_format, local_time=_has_several_offsets(sample))
        return replace(field, missing=_stray_words(sample, sample.read(field))[:_MAX_STRAY_WORDS])
    if _is_numeric(sample):
        days = sample.numbers
        if _TIME_NAME.search(name) and sample.distinct > 10 and (abs(days - 46_000) < 6000).all():  # 2009 to 2042
            problem = f"these look like a spreadsheet's day numbers; save them as dates, or pass --numeric {name}"
            raise CellError(sample.first_row(sample.is_number), name, problem)
        return Field(name, "numeric", missing=_stray_words(sample, sample.as_number))
    if sample.distinct > 10 and sample.share(with_unit := sample.matching(*_WITH_UNIT)) > 0.9:
        value = quoted(sample.spellings[int(np.argmax(with_unit))].as_py())
        problem = (
            f"{value} is a number with a unit; write the number alone, or pass --categorical {name} or --ignore {name}"
        )
        raise CellError(sample.first_row(with_unit), name, problem)
    if sample.distinct > 10 and sample.share(dated := sample.matching(*_DATE_AND_CLOCK)) > 0.9:
        value = quoted(sample.spellings[int(np.argmax(dated))].as_py())
        problem = (
            f"{value} is a time in a spelling that is not read; write it as ISO 8601, or pass --categorical {name}"
        )
        raise CellError(sample.first_row(dated), name, problem)
    return joined_text_field(sample) or id_field(sample)


def id_field(sample: ColumnSample) -> Field:
    return detailed(Field(sample.name, "hashed" if sample.distinct > _MANY_IDS else "categorical"), sample, None)


def looks_like_position(sample: ColumnSample) -> bool:
    if sample.name.lower() != "position" or sample.nested or sample.share(sample.is_number) < 1:
        return False
    slots = sample.numbers
    return len(set(slots)) > 1 and sample.whole and slots.min() >= 0 and slots.max() <= _LAST_POSITION


def looks_like_shuffled(sample: ColumnSample) -> bool:
    return (
        sample.name.lower() == "shuffled"
        and not sample.nested
        and sample.matching(r"(?i)^(|[01](\.0)?|true|false)$").all().item()
    )


def detailed(field: Field, sample: ColumnSample, separator: str | None) -> Field:
    """Add what declaring a kind leaves open."""
    if field.holds_list:
        return declared_list(field, sample, separator)
    if field.holds_time:
        time_format = _time_format(sample, declared=True) or field.time_format
        return replace(field, time_format=time_format, local_time=_has_several_offsets(sample))
    if field.kind == "hashed":  # its buckets hide from the vocabulary whether spellings differ by case alone
        forms = np.unique(sample.as_category)
        mixed_case = sample.share(sample.matching(r"^[\w-]*[a-z][\w-]*[A-Z][\w-]*$")) > 0.2
        return replace(field, exact=mixed_case or len(np.unique(forms >> np.uint64(VARIANT_BITS))) < len(forms))
    return field


def reason_to_skip(sample: ColumnSample, field: Field) -> str | None:
    if sample.constant:
        return "empty" if (sample.as_number == MISSING).all() else "constant"
    if field.holds_list or field.holds_time:
        return None
    counting = (sample.is_number | (sample.as_number == MISSING)).all() and sample.whole
    if (
        counting
        and _INDEX_NAME.fullmatch(sample.name)
        and (sample.name != "index" or sample.distinct > sample.rows / 2)
    ):
        return "row index"
    absent = int(sample.counts[sample.as_category == MISSING].sum())  # some files may lack the column
    rows = sample.rows - absent
    repeats = rows - (sample.distinct - bool(absent))
    if rows < max(20, 500 * bool(absent)) or repeats > (rows // 100 if sample.name.lower() == "id" else 0):
        return None
    if not field.holds_number:
        return "row id"
    in_order = counting and ((np.diff(sample.numbers) > 0).all() or np.ptp(sample.numbers) < sample.rows)
    return "row index" if in_order else None


def _time_format(sample: ColumnSample, declared: bool) -> TimeFormat | None:
    def reads_all_numbers(time_format: TimeFormat) -> bool:
        return bool(
            (sample.read(Field("", "timestamp", time_format=time_format))[sample.is_number] != UNREADABLE).all()
        )

    as_time = sample.read(Field("", "timestamp"))
    if sample.share((sample.as_number == UNREADABLE) & (as_time != UNREADABLE)) > 0.5:
        return "epoch"
    if sample.share(sample.is_number) < 0.9 or (_ID_NAME.search(sample.name) and not declared):
        return None
    named = declared or bool(_TIME_NAME.search(sample.name))
    if sample.whole and sample.numbers.min() >= 1e6 and (named or sample.distinct > 48):
        formats: list[TimeFormat] = ["yymmddhh", "yyyymmdd"]
        if found := next(filter(reads_all_numbers, formats if "hour" in sample.name.lower() else formats[::-1]), None):
            return found
    seconds = as_time.view(np.float64)[sample.is_number & (as_time != 0)]
    if len(seconds) and (seconds > (3e8 if named else 1e9)).all() and (seconds < (4.2e9 if named else 2.2e9)).all():
        # Without a telling name, only a log's typical span tells times from ids that happen to be this large.
        return "epoch" if named or (sample.distinct > 20 and 3600 < np.ptp(seconds) < 400 * 86400) else None
    return "elapsed" if declared and not reads_all_numbers("epoch") else None


def _has_several_offsets(sample: ColumnSample) -> bool:
    """Side by side. Daylight saving changes the offset too, but only twice a year."""
    if sample.nested or sample.share(sample.matching(r"\d\d:\d\d.*[-+]\d\d", ":")) < 0.01:
        return False
    times = np.sort(sample.read(Field("", "timestamp", local_time=True)).view(np.float64)[sample.indices])
    times = times[np.isfinite(times)]
    changes, years = np.count_nonzero(np.diff(times % 1)), np.ptp(times) / (365 * 86400) if len(times) else 0
    return bool(changes > max(4 + 2 * years, len(times) / 100))


def _stray_words(sample: ColumnSample, cells: Array) -> tuple[str, ...]:
    """Placeholders such as "unknown". Unreadable text that holds a digit is a broken value, and stays an error."""
    return tuple(sorted(sample.spellings.filter((cells == UNREADABLE) & ~sample.matching(r"\pN")).to_pylist()))


def _is_version_or_postal_code(sample: ColumnSample) -> bool:
    """A price is written with a fixed number of decimals, or with no trailing zero. A version has 10.9 beside 10.10."""
    if _CODE_NAME.search(sample.name) or sample.matching(r"^(\d+\.\d+\.\d{1,2}|\d{5}-\d{4})$", ".-").any():
        return True
    if sample.name.lower().split("_")[-1] == "os" and not sample.whole:  # whole numbers there are codes
        return True
    return sample.distinct < 100 and all(
        sample.matching(pattern, ".").any() for pattern in (r"^\d{1,3}\.[1-9]0$", r"^\d{1,3}\.[1-9]$")
    )


def _is_numeric(sample: ColumnSample) -> bool:
    accounting = sample.matching(*_ACCOUNTING)
    if sample.share(sample.is_number | accounting) <= 0.5:
        return False
    unreadable = (sample.as_number == UNREADABLE) & ~accounting
    words = len(_stray_words(sample, sample.as_number))
    if words > _MAX_STRAY_WORDS or len(sample.numbers) < 3 * words:
        return False
    if _is_version_or_postal_code(sample):
        return False
    if not sample.whole:
        return sample.share(unreadable & sample.matching(r"\d")) < 0.1
    codes = unreadable & sample.matching(r"^[\w<>]*\d[\w+-]*$")
    too_long = np.abs(sample.numbers) >= 2**53  # a float would merge neighbouring ids
    hexadecimal = sample.matching(r"^([0-9a-fA-F]{6,})?$").all() and sample.matching("[a-fA-F]").any()
    return not (
        _ID_NAME.search(sample.name)
        or hexadecimal
        or sample.matching(r"^0\d").any()
        or (sample.counts[codes].sum() > 1 and sample.share(codes) > 0.005)
        or sample.share(unreadable & sample.matching(r"\d")) >= 0.1
        or (too_long.sum() > 1 and too_long.mean() > 0.05)
    )
