"""A ranking request: one context, and a column of values for each field that the candidates differ in."""

import struct
from functools import cache
from typing import Annotated, Any

import msgspec
import numpy as np

from clickrate.errors import InvalidRequestError, quoted, suggestion
from clickrate.kernels.compiling import Array
from clickrate.requests.ids import RequestId
from clickrate.requests.limits import ALWAYS_SAFE_BYTES, MAX_ROW_BYTES, check_counts, check_row_sizes
from clickrate.requests.packed_rows import PackedRows
from clickrate.requests.reader import RequestReader, fraction_as_text, packed_values
from clickrate.requests.records import flatten
from clickrate.requests.refusals import DECODE_ERRORS, candidates_refusal
from clickrate.requests.scan import check_candidates_shape
from clickrate.values.cells import Cells, as_bytes, complaint
from clickrate.values.packed import read_packed_column


class RankingBody(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """What can be decoded before the version is known."""

    candidates: dict[str, msgspec.Raw]
    context: msgspec.Raw = msgspec.Raw(b"null")
    bids: list[Annotated[float, msgspec.Meta(ge=0)]] | None = None
    top_k: Annotated[int, msgspec.Meta(ge=1)] | None = None
    key: str | int | None = None
    request_id: RequestId | None = None


class Candidates(msgspec.Struct, gc=False):
    context: Cells  # one row. Its heap holds the candidates' lists too
    columns: tuple[int, ...]  # the fields that were sent for each candidate, ascending
    words: Array  # (those fields, candidates)
    bids: Array | None
    top_k: int | None
    sent_context: PackedRows
    sent_values: dict[int, list[Any]]  # as decoded, by the reader's column
    had_unknown_fields: bool

    def __len__(self) -> int:
        return int(self.words.shape[1])

    def cells_of(self, column: int) -> Array:
        """Its own for each candidate, or the context's one for all."""
        return self.words[self.columns.index(column)] if column in self.columns else self.context.words[:, column]

    def written_out(self, rows: Array | slice) -> Cells:
        """As the impressions of a request that has the same context."""
        own = self.words[:, rows]
        words = self.context.words.repeat(own.shape[1], 0)
        words[:, self.columns] = own.T
        return Cells(words, self.context.heap)


_decode_body = msgspec.json.Decoder(RankingBody).decode
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


@cache
def _column_decoder(value_type: Any) -> Any:
    return msgspec.json.Decoder(list[value_type], float_hook=fraction_as_text).decode


def ranking_body(body: bytes, reader: RequestReader) -> RankingBody:
    """Any version's reader will do: they have the same limits."""
    if reader.guarded and len(body) > ALWAYS_SAFE_BYTES:
        check_candidates_shape(body, reader.max_impressions)
    try:
        return _decode_body(body)
    except DECODE_ERRORS as error:
        if reader.guarded:
            check_candidates_shape(body, reader.max_impressions)
        raise candidates_refusal(error, body) from None


def read_candidates(body: RankingBody, reader: RequestReader) -> Candidates:
    context = reader.parse(b'{"context":%b,"impressions":[{}]}' % body.context)
    values, count, had_unknown_fields = _decoded_columns(body.candidates, reader)
    if body.bids is not None and len(body.bids) != count:
        raise InvalidRequestError(f"bids: expected {count:,}, one for each candidate, got {len(body.bids):,}")
    rules, (shared, heap) = reader.rules, reader.cells([context])
    columns = tuple(sorted([column for column in values if column < len(rules.fields)]))
    words = np.empty((len(columns), count), np.uint64)
    for column, cells in zip(columns, words, strict=True):
        field, data = rules.fields[column], as_bytes(packed_values(values[column]))
        heap = rules.grown_heap(heap, len(data)) if field.holds_list else heap
        if (row := read_packed_column(data, column, rules.by_column, rules.missing_words, cells, heap)) >= 0:
            raise InvalidRequestError(f"candidates.{field.name}[{row}]: {complaint(field, values[column][row])}")
    bids = None if body.bids is None else np.frombuffer(struct.pack(f"{count}d", *body.bids))  # thrice np.array's speed
    had_unknown_fields |= context.had_unknown_fields
    return Candidates(Cells(shared, heap), columns, words, bids, body.top_k, context, values, had_unknown_fields)


def _decoded_columns(sent: dict[str, msgspec.Raw], reader: RequestReader) -> tuple[dict[int, list[Any]], int, bool]:
    """(by column, how many candidates there are, whether some field was unknown)"""
    values, lengths, fields = {}, {}, reader.schema.fields
    if reader.records:
        flatten(sent, reader.records)
    for name, raw in sent.items():
        column, where = reader.columns.get(name), f"candidates.{name[:60]}"
        if column is None and not reader.allow_unknown:
            hint = suggestion(name, reader.names) or "; GET /model lists the fields"
            raise InvalidRequestError(f"candidates: unknown field {quoted(name)}{hint}")
        try:
            decoded = _split(raw) if column is None else _column_decoder(reader.types[column])(raw)
        except DECODE_ERRORS as error:
            expected = fields[column].expectation if column is not None and column < len(fields) else "less nesting"
            raise candidates_refusal(error, b"", where, expected) from None
        lengths[where] = len(decoded)
        if column is not None:
            values[column] = decoded
    if not lengths:
        raise InvalidRequestError("candidates: expected a list for at least one field")
    (first, count), *others = lengths.items()
    for where, length in others:
        if length != count:
            raise InvalidRequestError(f"{where}: expected {count:,} values, as {first} has, got {length:,}")
    check_counts(count, reader.max_impressions)
    if reader.guarded and sum(map(len, sent.values())) > MAX_ROW_BYTES:
        sizes = sum(np.fromiter(map(len, _split(raw)), np.int64, count) for raw in sent.values())
        check_row_sizes(np.asarray(sizes), 0, "candidates")
    return values, count, len(values) < len(lengths)
