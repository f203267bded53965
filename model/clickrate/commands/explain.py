"""Why this score: what the encoder made of each value, and how far it moves the logit."""

import re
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
from clickrate.scoring.model import Model
from clickrate.terminal import aligned
from clickrate.values.cells import MISSING, Cells, as_bytes
from clickrate.values.lists import components
from clickrate.values.packed import OMITTED
from clickrate.values.spelling import DECIMAL, scan_decimal
from clickrate.values.timestamps import clock_seconds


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
    fields, explanations, sent, cells = model.schema.fields, [], cells.words.copy(), model.filled(cells)
    keys = {use.key for use in model.schema.tables}
    for words, own_words, row in zip(cells.words, sent, rows, strict=True):
        from_tables = model.filler.texts_by_column(words) if model.filler else {}
        row = [OMITTED] * (len(model.reader.names) - len(row)) + row
        tally = model.encoder.new_tally()
        logit = model.logits(Cells(words[None], cells.heap), tally)
        without = model.logits(Cells(np.where(np.eye(len(fields), dtype=bool), MISSING, words), cells.heap))
        effects = []
        for column, field in enumerate(fields):
            value = context[column] if context and row[column] == OMITTED else row[column]
            counts = tally[model.encoder.slots[:, COLUMN] == column].sum(0)
            missing = words[column] == MISSING
            state = _state(counts) if field.slots else "missing" if missing else "known"
            if own_words[column] != words[column]:
                value, state = from_tables[column], f"{state}, from a table"
            elif field.name in keys and column not in from_tables and not missing:
                state += ", not in its table"
            read_as, moved = (
                (None, 0.0)
                if missing
                else (_read_as(model, field, value, words[column], cells.heap), float(logit[0] - without[column]))
            )
            effects.append(Effect(field.name, read_as, state, moved))
        explanations.append(Explanation(float(sigmoid(logit)[0]), sorted(effects, key=lambda each: -abs(each.logit))))
    return explanations


def _state(counts: Array) -> str:
    if counts[MISSING_TALLY]:
        return "missing"
    return "known" if not counts[UNSEEN_TALLY] else "partly unseen" if counts[KNOWN_TALLY] else "unseen"


def _read_as(model: Model, field: Field, value: Any, cell: np.uint64, heap: Array) -> Any:
    number = float(cell.view(np.float64))
    if field.holds_number:
        return number if np.isfinite(number) else str(number)
    if field.holds_time:
        try:
            moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=clock_seconds(number))
        except OverflowError:
            return f"{number:.0f} s"
        return moment.strftime(f"%a %Y-%m-%d %H:%M:%S {'local time' if field.local_time else 'UTC'}")
    if not field.holds_list:
        return _spelling(value, field)
    if field.holds_vector:
        numbers = components(np.array([cell]), heap, range(field.length))[0]
        return [float(str(number)) if np.isfinite(number) else None for number in numbers]
    # Whatever form the list came in, its members are those pieces of its text that give their fingerprints.
    members = heap[int(cell) + 1 :][: 2 * int(heap[cell])]
    spellings = _spellings_by_fingerprint(model, field, value)
    ids, weights = [spellings.get(each, "?") for each in members[::2].tolist()], members[1::2].view(np.float64)
    return (
        ids if (weights == 1).all() and not isinstance(value, dict) else dict(zip(ids, weights.tolist(), strict=True))
    )


def _spellings_by_fingerprint(model: Model, field: Field, value: Any) -> dict[int, str]:
    texts = [str(each) for each in (value if isinstance(value, list | dict) else [value])]
    is_text, cuts = field.traits.members == "words", re.escape(field.separator)
    ways = (r"[\W_]", "") if is_text else (cuts, rf"[\[\]{{}}(),'\"{cuts}]", rf"[\[\]{{}}(),'\"\s:={cuts}]")
    found = {piece.strip() for text in texts for way in ways for piece in re.split(way, text)}
    pieces = sorted(found | {piece.rpartition(":")[0] for piece in found}, key=len, reverse=True)  # the shortest wins
    words, heap = model.read([{field.name: [piece]} for piece in pieces])
    return {
        int(heap[cell + 1]): _spelling(piece.lower() if is_text else piece, field)
        for piece, cell in zip(pieces, words[:, model.schema.names.index(field.name)].tolist(), strict=True)
        if cell != MISSING and heap[cell] == 1
    }


def _spelling(value: Any, field: Field) -> str:
    """The plainest of the spellings that share this value's fingerprint."""
    text = str(value).strip()
    data = as_bytes(text.encode())
    if len(data) and scan_decimal(data, 0, len(data))[0] == DECIMAL:
        digits = f"{Decimal(text):f}"
        plainest = digits.rstrip("0").rstrip(".") if "." in digits else digits
        return digits if "." in plainest and field.readings >= 2 else plainest
    return text.lower() if text.lower() in ("true", "false") else text
