"""A request on its way through the engine: all that the engine asks of a protocol."""

import asyncio
from abc import ABC, abstractmethod
from typing import Any

from clickrate.kernels.compiling import Array
from clickrate.requests.candidates import Candidates
from clickrate.requests.packed_rows import PackedRows
from clickrate.requests.reader import RequestReader
from clickrate.served.records import Id
from clickrate.values.cells import Cells
from clickrate_service.models.loaded import LoadedVersion, Serving


class NeedsThreadError(Exception):
    """Decoding this request would hold up the event loop."""


class ScoringRequest(ABC):
    __slots__ = (
        "arrived",
        "body",
        "decoded",
        "done",
        "expires",
        "had_unknown_fields",
        "key",
        "on_thread",
        "reader",
        "request_id",
        "rows",
        "sent_id",
        "unknown",
        "version",
    )
    # The batcher sets these. Times are those of perf_counter.
    arrived: float
    expires: float
    done: asyncio.Future[bytes]
    # `decode` sets these.
    version: LoadedVersion
    reader: RequestReader  # a version's reader is replaced when another version brings new fields
    decoded: PackedRows | Cells | Candidates
    rows: int
    key: Id | None
    sent_id: Id | None
    request_id: Id | None  # only the served log sets it, before the reply
    unknown: Array  # scoring sets it for Candidates: those whose key is not in its table

    def __init__(self, body: bytes) -> None:
        self.body, self.had_unknown_fields = body, False
        self.on_thread, self.request_id = False, None

    @property
    def names_version(self) -> bool:
        """Whether the caller chose the version, and not chance."""
        return False

    @abstractmethod
    def decode(self, serving: Serving, free_later: list[Any] | None = None) -> None:
        """Get a version from routing.py, and read the body for it. `free_later` is as in RequestReader.parse."""

    @abstractmethod
    def reply(self, ctr: Array) -> bytes:
        """Given a score for each of its rows."""

    def require_thread(self) -> None:
        """For `decode` to call before anything slow. On the event loop it raises, and `decode` runs again off it."""
        if not self.on_thread:
            raise NeedsThreadError

    def shorten_deadline(self, seconds: float) -> None:
        self.expires = min(self.expires, self.arrived + seconds)
