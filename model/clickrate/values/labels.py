"""Labels and sample weights."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa

from clickrate.errors import CellError, DataError, quoted
from clickrate.kernels.compiling import Array
from clickrate.schema import Field
from clickrate.values.arrow import as_text, plain, python_values, read_table
from clickrate.values.cells import MISSING, Rules

LABEL_NAMES = ("label", "click", "clicked", "clk", "is_click", "is_clicked", "isclick", "target", "y")
_OUTCOME_NAME = re.compile("click|clk|label|target|conver|attribut|install|purchas|outcome|respon", re.IGNORECASE)
_CLICKS_NAME = re.compile(r"(?i)((n|num|total|sum)[\W_]?)?(click|clk)s?([\W_]?(count|cnt|num|sum|total))?")
_WORDS = {"true": 1, "yes": 1, "t": 1, "y": 1, "false": 0, "no": 0, "f": 0, "n": 0}
_MAX_SPELLINGS = 20
_ACCEPTED = "0/1, -1/1, true/false or yes/no"


def label_value(text: str | None) -> int | None:
    """1, 0 or -1; None if the text is no label."""
    text = (text or "").strip().lower()
    with suppress(ValueError):
        number = float(text.replace(",", "."))
        return int(number) if number in (-1, 0, 1) else None
    return _WORDS.get(text)


def _distinct(column: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    values = plain(column)
    if pa.types.is_nested(values.type):
        values = pa.array(map(str, python_values(values)), pa.string())
    return as_text(values).dictionary_encode(null_encoding="encode")


class LabelReader:
    """Reads one log's labels, batch by batch."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._seen: set[int] = set()

    def __call__(self, table: pa.Table) -> Array:
        distinct = _distinct(table[self.name])
        indices, clicked = distinct.indices.to_numpy(), []
        for index, text in enumerate(distinct.dictionary.to_pylist()):
            value = label_value(text)
            if value is None or self._seen | {value} >= {-1, 0}:
                found = "nothing" if not (text or "").strip() else quoted(text)
                both = "" if value is None else ", so that both 0 and -1 appear"
                counted = value is None and re.fullmatch(r"\s*\d+(\.0+)?\s*", text or "")
                hint = "; if it counts clicks, name what they are out of with --impressions" if counted else ""
                problem = f"expected a label ({_ACCEPTED}), got {found}{both}{hint}"
                raise CellError(int(np.argmax(indices == index)), self.name, problem)
            self._seen.add(value)
            clicked.append(value == 1)
        labels: Array = np.array(clicked, np.uint8)[indices]
        return labels


def read_weights(name: str, table: pa.Table) -> Array:
    words = read_table(Rules([Field(name, "numeric")]), table).words[:, 0]
    weights = words.view(np.float64)
    for row in np.flatnonzero(~((weights >= 0) & (weights < 1e30)))[:1]:
        found = "nothing" if words[row] == MISSING else weights[row]
        raise CellError(int(row), name, f"expected a sample weight of 0 or more, got {found}")
    return weights.astype(np.float32)


def label_by_name(columns: list[str]) -> str | None:
    """The one column that can only be the label, whatever it holds."""
    named = [name for name in columns if _bare(name) in LABEL_NAMES]
    return named[0] if len(named) == 1 and _bare(named[0]) != "y" else None


def find_label(columns: list[str], shares: Mapping[str, float], log_name: str) -> str:
    """`shares` are each column's `binary_share`."""
    binary = [name for name in columns if shares[name] == 1]
    named = [name for name in columns if _bare(name) in LABEL_NAMES and (_bare(name) != "y" or name in binary)]
    outcomes = [name for name in binary if _OUTCOME_NAME.search(name)]
    # A label with one bad cell is not binary, and must not hand its place to a flag such as is_mobile.
    rivals = [name for name in columns if name not in binary and (_OUTCOME_NAME.search(name) or shares[name] > 0.95)]
    alone_at_an_end = binary if len(binary) == 1 and not rivals and binary[0] in (columns[0], columns[-1]) else []
    candidates = [name for name in named if name in binary] or named or outcomes or alone_at_an_end
    if len(candidates) == 1:
        return candidates[0]
    if candidates or binary:
        likely = quoted(candidates or binary + rivals, 200)
        raise DataError(f"{log_name}: the label is unclear; it might be {likely}. Name it with --label")
    raise DataError(
        f"{log_name}: no column holds labels ({_ACCEPTED}); name one with --label, and with --impressions if it "
        f"counts clicks. Its columns are {quoted(columns, 200)}"
    )


def named_as_clicks(columns: list[str]) -> list[str]:
    return [name for name in columns if _CLICKS_NAME.fullmatch(name)]


def find_clicks(columns: list[str], log_name: str) -> str:
    """The label of a report."""
    named = named_as_clicks(columns) or [name for name in columns if _bare(name) in LABEL_NAMES]
    if len(named) != 1:
        raise DataError(
            f"{log_name}: it is unclear which column counts the clicks; it might be {quoted(named or columns, 200)}. "
            "Name it with --label"
        )
    return named[0]


def _bare(name: str) -> str:
    """Without the type that RecBole adds."""
    return name.lower().removesuffix(":float").removesuffix(":token")


def label_counts(column: pa.Array | pa.ChunkedArray) -> Counter[int | None] | None:
    """How many cells hold each `label_value`. None for a column of many values."""
    if len(_distinct(column[:200]).dictionary) > _MAX_SPELLINGS:  # spares most columns a whole pass
        return None
    distinct = _distinct(column)
    if len(distinct.dictionary) > _MAX_SPELLINGS:
        return None
    counts = Counter[int | None]()
    for text, count in zip(distinct.dictionary.to_pylist(), np.bincount(distinct.indices.to_numpy()), strict=True):
        counts[label_value(text)] += int(count)
    return counts


def binary_share(counts: Counter[int | None] | None) -> float:
    """The share of cells that are labels, where those are of two classes."""
    if not counts or set(counts) - {None} not in ({0, 1}, {-1, 1}):
        return 0
    return 1 - counts[None] / counts.total()


def is_click(column: pa.Array | pa.ChunkedArray) -> Array:
    """Unlike a LabelReader, it passes over what is no label."""
    distinct = _distinct(column)
    clicks = np.array([label_value(text) == 1 for text in distinct.dictionary.to_pylist()], bool)
    found: Array = clicks[distinct.indices.to_numpy()]
    return found
