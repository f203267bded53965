"""Why this score: what the encoder made of each value, and how far it moves the logit."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np

from clickrate.encoding.lookup import COLUMN, KNOWN_TALLY, MISSING_TALLY, UNSEEN_TALLY
from clickrate.errors import quoted
from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid
from clickrate.schema import Field
from clickrate.scoring.scorer import Model
from clickrate.terminal import aligned
from clickrate.values.cells import MISSING, Cells, as_bytes
from clickrate.values.packed import OMITTED
from clickrate.values.spelling import DECIMAL, scan_decimal


@dataclass(frozen=True)
class Effect:
    field: str
    read_as: Any
    state: str
    logit: float  # with this value, less with the field missing


@dataclass(frozen=True)
class Explanation:
    ctr: float
    fields: list[Effect]  # the largest first

    def __str__(self) -> str:
        rows = [
            (each.field, "" if each.read_as is None else quoted(each.read_as), each.state, f"{each.logit:+.3f}")
            for each in self.fields
        ]
        return aligned([("field", "read as", "state", "moves the logit by"), *rows])


def explain(model: Model, body: bytes) -> list[Explanation]:
    request = model.reader.parse(body)
    cells, (context, *rows) = model.reader.cells([request]), msgspec.msgpack.decode(request.packed)
    fields, explanations = model.schema.fields, []
    for words, row in zip(cells.words, rows, strict=True):
        row = [OMITTED] * (len(model.reader.names) - len(row)) + row
        tally = model.encoder.new_tally()
        logit = model.logits(Cells(words[None], cells.heap), tally)
        without = model.logits(Cells(np.where(np.eye(len(fields), dtype=bool), MISSING, words), cells.heap))
        effects = []
        for column, field in enumerate(fields):
            value = context[column] if context and row[column] == OMITTED else row[column]
            counts = tally[model.encoder.slots[:, COLUMN] == column].sum(0)
            missing = words[column] == MISSING
            read_as, moved = (
                (None, 0.0) if missing else (_read_as(field, value, words[column]), float(logit[0] - without[column]))
            )
            effects.append(Effect(field.name, read_as, _state(counts), moved))
        explanations.append(Explanation(float(sigmoid(logit)[0]), sorted(effects, key=lambda each: -abs(each.logit))))
    return explanations


def _state(counts: Array) -> str:
    if counts[MISSING_TALLY]:
        return "missing"
    return "known" if not counts[UNSEEN_TALLY] else "partly unseen" if counts[KNOWN_TALLY] else "unseen"


def _read_as(field: Field, value: Any, cell: np.uint64) -> Any:
    number = float(cell.view(np.float64))
    if field.holds_number:
        return number if np.isfinite(number) else str(number)
    if field.holds_time:
        try:
            return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=number)).strftime("%a %Y-%m-%d %H:%M:%S UTC")
        except OverflowError:
            return f"{number:.0f} s"
    if not field.holds_list:
        return _spelling(value)
    if isinstance(value, dict):
        return {_spelling(key): float(weight) for key, weight in value.items()}
    parts = (
        part
        for member in (value if isinstance(value, list) else [value])
        if member is not None
        for part in str(member).split(field.separator)
    )
    return [_spelling(part) for part in parts if part.strip()]


def _spelling(value: Any) -> str:
    """The plainest of the spellings that share this value's fingerprint."""
    text = str(value).strip()
    data = as_bytes(text.encode())
    if len(data) and scan_decimal(data, 0, len(data))[0] == DECIMAL:
        digits = f"{Decimal(text):f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return text.lower() if text.lower() in ("true", "false") else text
