"""A request on its way through the batcher, and the JSON protocol of /predict."""

import asyncio
import re
from contextlib import suppress
from typing import Any

import msgspec

from clickrate.kernels.compiling import Array
from clickrate.requests.limits import count_commas, count_containers
from clickrate.requests.reader import Request, RequestReader
from clickrate.requests.refusals import DECODE_ERRORS
from clickrate.values.cells import Cells
from clickrate_service.routing import Loaded, Routing

PREDICT_PATH, INFER_PATH = "/predict", re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")
Headers = list[tuple[bytes, bytes]]
JSON: Headers = [(b"content-type", b"application/json")]
LARGE_BYTES, MANY_VALUES, _MANY_CONTAINERS = 2**20, 2**15, 2**13  # past any of these, a request is decoded on a thread
encode_json = msgspec.json.Encoder().encode


class NeedsThreadError(Exception):
    """Decoding this request would hold up the event loop."""


def slow_to_decode(text: bytes | memoryview) -> bool:
    return len(text) > LARGE_BYTES or count_commas(text) > MANY_VALUES or count_containers(text) > _MANY_CONTAINERS


class _Keyed(msgspec.Struct):
    key: str | int | None = None


_decode_key = msgspec.json.Decoder(_Keyed).decode


class Work:
    """Other protocols override `decode` and `reply`."""

    __slots__ = (
        "arrived",
        "body",
        "decoded",
        "done",
        "expires",
        "had_unknown_fields",
        "headers",
        "loaded",
        "on_thread",
        "reader",
        "rows",
    )
    arrived: float
    expires: float
    done: asyncio.Future[bytes]
    loaded: Loaded
    reader: RequestReader  # a version's reader is replaced when another version brings new fields
    decoded: Request | Cells
    rows: int

    def __init__(self, body: bytes, request_headers: dict[bytes, bytes]) -> None:
        self.body, self.headers, self.had_unknown_fields, self.on_thread = body, JSON, False, False

    def decode(self, routing: Routing, spent: list[Any] | None = None) -> None:
        """`spent` is as in RequestReader.parse."""
        body, key = self.body, None
        if len(body) > routing.choose_live().scorer.reader.quick_bytes and slow_to_decode(body):
            self.require_thread()
        if routing.canary:
            with suppress(*DECODE_ERRORS):  # the full decoding says what is wrong
                key = _decode_key(body).key
        self.loaded = routing.choose(key)
        self.reader = self.loaded.scorer.reader
        self.decoded = request = self.reader.parse(body, spent)
        self.rows, self.had_unknown_fields = request.rows, request.had_unknown_fields

    def require_thread(self) -> None:
        if not self.on_thread:
            raise NeedsThreadError

    def reply(self, ctr: Array) -> bytes:
        return b"%b%b}" % (self.loaded.reply_start, encode_json(ctr.tolist()))
