"""Labels and sample weights."""

import re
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
                raise CellError(
                    int(np.argmax(indices == index)), self.name, f"expected a label ({_ACCEPTED}), got {found}{both}"
                )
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


def find_label(columns: list[str], sample: Mapping[str, pa.Array], log_name: str) -> str:
    shares = {name: _binary_share(sample[name]) for name in columns}
    binary = [name for name in columns if shares[name] == 1]
    named = [name for name in columns if name.lower() in LABEL_NAMES and (name.lower() != "y" or name in binary)]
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
        f"{log_name}: no column holds labels ({_ACCEPTED}); name one with --label. "
        f"Its columns are {quoted(columns, 200)}"
    )


def _binary_share(column: pa.Array) -> float:
    """The share of cells that are labels, where those are of two classes."""
    if len(_distinct(column[:200]).dictionary) > _MAX_SPELLINGS:  # spares most columns a whole pass
        return 0
    distinct = _distinct(column)
    if len(distinct.dictionary) > _MAX_SPELLINGS:
        return 0
    values = [label_value(text) for text in distinct.dictionary.to_pylist()]
    if set(values) - {None} not in ({0, 1}, {-1, 1}):
        return 0
    return float(np.array([value is not None for value in values])[distinct.indices.to_numpy()].mean())
