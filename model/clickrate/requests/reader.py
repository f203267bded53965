"""JSON requests to cells, through msgspec structs made from the schema."""

import re
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple, replace

from clickrate.errors import InvalidRequestError, RequestError
from clickrate.requests.ids import RequestId
from clickrate.requests.limits import (
    ALWAYS_SAFE_BYTES,
    MAX_CONTAINERS,
    MAX_DEPTH,
    MAX_ROW_BYTES,
    check_counts,
    check_row_sizes,
    too_deep,
)
from clickrate.requests.packed_rows import PackedRows, pieces
from clickrate.requests.python_values import request_body
from clickrate.requests.records import flatten, records_of
from clickrate.requests.refusals import DECODE_ERRORS, counted_from, refusal
from clickrate.requests.scan import check_shape, count_containers
from clickrate.schema import Schema
from clickrate.values.cells import Cells, Rules, as_bytes, complaint
from clickrate.values.packed import OMITTED, read_packed

_SCALAR: Any = int | float | str | bool | None
_VECTOR: Any = list[float | str | None] | _SCALAR
_SKIPPED: Any = _SCALAR
for _ in range(3):
    _SKIPPED = _SCALAR | list[_SKIPPED] | dict[str, _SKIPPED]
_NEEDS_ESCAPES = re.compile(r'["\\\x00-\x1f]')  # msgspec has no struct field for such a name
_FEW_ROWS_BYTES = 2**11
_WHOLE_BYTES = 3 * 2**18  # past this, Python maps and unmaps memory for the objects of every request
_WHOLE_CELLS = 2**19  # rows times columns
_pack = msgspec.msgpack.Encoder().encode


def fraction_as_text(text: str) -> str:
    """msgspec's float hook. Being Python, it also lets other threads run while a long list is decoded."""
    return str(Decimal(text))


class _Outline(msgspec.Struct, forbid_unknown_fields=True):
    impressions: list[msgspec.Raw]
    context: msgspec.Raw = msgspec.Raw(b"null")
    key: str | int | None = None
    request_id: RequestId | None = None


class _Loose(msgspec.Struct, forbid_unknown_fields=True):
    impressions: list[dict[str, msgspec.Raw]]
    context: dict[str, msgspec.Raw] | None = None
    key: str | int | None = None
    request_id: RequestId | None = None


class RequestReader:
    def __init__(
        self,
        schema: Schema,
        also_accepted: Iterable[str] = (),
        allow_unknown: bool = False,
        max_impressions: int = sys.maxsize,
    ) -> None:
        self.schema, self.rules = schema, Rules(schema.fields)
        self.allow_unknown, self.max_impressions = allow_unknown, max_impressions
        self.guarded = max_impressions < sys.maxsize  # the limits guard a server, not a caller's own process
        self.names = list(dict.fromkeys([*schema.names, *schema.unused, *also_accepted]))
        self.columns = {name: column for column, name in enumerate(self.names)}
        # Where a category is an untyped value, a fraction reaches the hook as text, and never becomes a float.
        self.types = [
            _SCALAR if field.is_measured else _VECTOR if field.holds_vector else Any for field in schema.fields
        ]
        self.types += [_SKIPPED] * (len(self.names) - len(self.types))
        # No body this small is slow to parse, though each `{},` in it is packed with every column.
        self.quick_bytes = min(ALWAYS_SAFE_BYTES, 6 * _WHOLE_CELLS // len(self.names))
        self._aliases = {name: f"\ufdd0{index}" for index, name in enumerate(self.names) if _NEEDS_ESCAPES.search(name)}
        self.records = records_of(self.names, schema.names)
        self._record_keys = [msgspec.json.encode(name) for name in self.records if "." not in name]
        self._strict = self._decoder(0, strict=True)
        # Impressions that leave the context's fields to the context decode into smaller structs.
        self._narrow = self._decoder(schema.context_fields, strict=True) if schema.context_fields else None
        self._lenient = self._decoder(0, strict=False) if allow_unknown else None

    def _decoder(self, first_field: int, strict: bool) -> Any:
        fields = [
            (f"f{index}", kind, msgspec.field(default=OMITTED, name=self._aliases.get(name, name)))
            for index, (name, kind) in enumerate(zip(self.names, self.types, strict=True))
        ]
        context: Any = msgspec.defstruct("Context", fields, forbid_unknown_fields=strict, gc=False)
        row: Any = msgspec.defstruct("Impression", fields[first_field:], forbid_unknown_fields=strict, gc=False)
        parts: list[Any] = [
            ("impressions", list[row]),
            ("context", context | None, None),
            ("key", str | int | None, None),
            ("request_id", RequestId | None, None),
        ]
        return msgspec.json.Decoder(
            msgspec.defstruct("Body", parts, forbid_unknown_fields=True, gc=False), float_hook=fraction_as_text
        ).decode

    def parse(self, body: bytes, free_later: list[Any] | None = None) -> PackedRows:
        """`free_later` takes over a small body's decoded objects, for a caller that would rather reply first."""
        if len(body) <= self.quick_bytes:
            return self._parse_whole(body, 0, free_later)
        containers = count_containers(body) if len(body) <= MAX_ROW_BYTES else sys.maxsize
        if self.guarded and containers > min(self.max_impressions, MAX_CONTAINERS):
            check_shape(body, self.max_impressions)
        if len(body) > _WHOLE_BYTES or containers * len(self.names) > _WHOLE_CELLS:
            return self._parse_in_pieces(body)
        return self._parse_whole(body, 0, free_later)

    def _refusal(self, error: Exception, body: bytes, first_row: int = 0) -> RequestError:
        try:
            if self.guarded:
                check_shape(body, self.max_impressions)
        except RequestError as past_a_limit:
            return counted_from(first_row, past_a_limit)
        return counted_from(first_row, refusal(error, body, self.schema, self.names, self._aliases))

    def _parse_whole(self, body: bytes, first_row: int = 0, free_later: list[Any] | None = None) -> PackedRows:
        try:
            decoded, had_unknown_fields = self._decode(self._respelled(body) if self._aliases or self.records else body)
        except DECODE_ERRORS as error:
            raise self._refusal(error, body, first_row) from None
        context, rows = decoded.context and astuple(decoded.context), list(map(astuple, decoded.impressions))
        if free_later is not None:
            free_later += decoded, rows
        check_counts(len(rows), self.max_impressions)
        packed = packed_values([context, *rows])
        return PackedRows(packed, len(rows), context, had_unknown_fields, decoded.key, decoded.request_id)

    def _parse_in_pieces(self, body: bytes) -> PackedRows:
        """Keeps the objects few and in the cache, and lets other threads run between the pieces."""
        try:
            outline = msgspec.json.decode(body, type=_Outline)
        except DECODE_ERRORS as error:
            raise self._refusal(error, body) from None
        rows = outline.impressions
        sizes = np.fromiter(map(len, rows), np.int64, len(rows))
        if self.guarded:
            check_counts(len(rows), self.max_impressions)
            check_row_sizes(sizes, len(outline.context))
        head = self._parse_whole(b'{"context":%b,"impressions":[]}' % outline.context)
        parts = [
            self._parse_whole(b'{"impressions":[%b]}' % b",".join(rows[start:stop]), start)
            for start, stop in pieces(sizes, len(self.names))
        ]
        return replace(PackedRows.of_pieces(head, parts), key=outline.key, request_id=outline.request_id)

    def _decode(self, body: bytes) -> tuple[Any, bool]:
        if self._narrow and len(body) > _FEW_ROWS_BYTES:
            try:
                return self._narrow(body), False
            except msgspec.ValidationError:
                pass
        try:
            return self._strict(body), False
        except msgspec.ValidationError:
            if self._lenient is None:
                raise
            return self._lenient(body), True

    def _respelled(self, body: bytes) -> bytes:
        """With the keys that the structs have."""
        if not (self._aliases or b"\\u" in body or any(key in body for key in self._record_keys)):
            return body
        loose = msgspec.json.decode(body, type=_Loose)
        for row in filter(None, [loose.context, *loose.impressions]):
            flatten(row, self.records)
            for name in row.keys() & self._aliases:
                row[self._aliases[name]] = row.pop(name)
        return msgspec.json.encode(loose)

    def pack(self, context: tuple[Any, ...] | None, rows: list[Any]) -> PackedRows:
        """Each row holds a value for each of `names`, or for each after the context fields."""
        check_counts(len(rows), self.max_impressions)
        return PackedRows(packed_values([context, *rows]), len(rows), context)

    def read(self, impressions: Any, context: Any = None) -> Cells:
        """Of Python values."""
        return self.cells([self.parse(request_body(impressions, context))])

    def cells(self, requests: Sequence[PackedRows]) -> Cells:
        """The rows of all the requests, in order. An error names an impression by its place in its own request."""
        data = as_bytes(b"".join([request.packed for request in requests]))
        words = np.empty((sum([request.rows for request in requests]) + 1, len(self.rules.by_column)), np.uint64)
        heap = self.rules.new_heap(len(data))
        index, column = read_packed(data, len(self.names), self.rules.by_column, self.rules.missing_words, words, heap)
        if column < 0:
            return Cells(words[:-1], heap)
        if len(requests) > 1:
            raise InvalidRequestError("one of these requests holds an unreadable value")
        field, where = self.schema.fields[column], f"impressions[{index - 1}]" if index else "context"
        try:
            row = msgspec.msgpack.decode(requests[0].packed, type=list[msgspec.Raw])[index]
            value = msgspec.msgpack.decode(row)[column - len(self.names)]
            raise InvalidRequestError(f"{where}.{field.name}: {complaint(field, value)}")
        except RecursionError:
            raise too_deep() from None


def packed_values(values: list[Any]) -> bytes:
    try:
        return _pack(values)
    except (OverflowError, RecursionError):
        return _pack(_long_integers_as_text(values))


def _long_integers_as_text(value: Any, depth: int = 0) -> Any:
    """MessagePack stops at 64 bits."""
    if depth > MAX_DEPTH:
        raise too_deep()
    if isinstance(value, list | tuple):
        return [_long_integers_as_text(each, depth + 1) for each in value]
    if isinstance(value, dict):
        return {key: _long_integers_as_text(each, depth + 1) for key, each in value.items()}
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value
