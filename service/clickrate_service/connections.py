"""uvicorn's HTTP protocol, with a limit on how long a request may take to arrive, and two savings for small ones."""

import asyncio
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from clickrate_service.work import encode_json

TIMED_OUT = "clickrate.timed_out"  # a key of the request's scope
_LOOKS_A_TIMEOUT = 5


class _OneWrite:
    """A transport that sends a reply's head together with its body. uvicorn would make two system calls and packets."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.is_closing, self.head = transport, transport.is_closing, b""

    def write(self, data: bytes) -> None:
        if not self.head and data.startswith(b"HTTP/1.1 200"):
            self.head = data
        else:
            self._transport.write(self.head + data)
            self.head = b""

    def close(self) -> None:
        if self.head:
            self.write(b"")
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class TimedProtocol(HttpToolsProtocol):
    """Each connection is looked at now and then; timers for each request would cost a tenth of a small one."""

    transport: Any
    _seen: Any = None  # the latest request and its phase, at the last look

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = _OneWrite(transport)
        self.app_state["server"] = self.server_state  # /readyz asks it whether shutdown has begun
        self._timeout_seconds = self.app_state["read_timeout_seconds"]
        self._look()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        if self.transport.head:  # a reply to HEAD has no body to go with
            self.transport.write(b"")
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.flow.resume_reading()

    def _look(self) -> None:
        self._timer = self.loop.call_later(
            min(self._timeout_seconds, self.timeout_keep_alive) / _LOOKS_A_TIMEOUT, self._look
        )
        cycle, now = self.cycle, time.monotonic()
        in_headers = self.scope is not None and (cycle is None or cycle.scope is not self.scope)
        arriving = in_headers or (cycle is not None and cycle.more_body and not cycle.response_complete)
        phase = "arriving" if arriving else "idle" if cycle is None or cycle.response_complete else "working"
        if self._seen is None or self._seen[0] is not self.scope or self._seen[1] != phase:
            self._seen, self._since = (self.scope, phase), now
        elif phase == "idle" and now - self._since >= self.timeout_keep_alive:
            self.transport.close()
        elif arriving and now - self._since >= self._timeout_seconds:
            self.scope[TIMED_OUT] = True
            if not self.pipeline and (cycle is None or cycle.response_complete or not in_headers):
                body = encode_json({"error": f"the request took more than {self._timeout_seconds:g} seconds to arrive"})
                head = b"HTTP/1.1 408 Request Timeout\r\ncontent-type: application/json\r\nconnection: close\r\n"
                self.transport.write(b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body))
            self.transport.close()
