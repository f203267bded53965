"""uvicorn's HTTP protocol, with limits on how a request may arrive."""

import asyncio
import time
from typing import Any

import httptools

from clickrate_service.shortcuts import ShortcutProtocol
from clickrate_service.work import encode_json

TIMED_OUT = "clickrate.timed_out"  # a key of the request's scope
_LOOKS_A_TIMEOUT = 5
_MAX_HEADER_BYTES = 2**16


class TimedProtocol(ShortcutProtocol):
    """Each connection is looked at now and then; timers for each request would cost a tenth of a small one."""

    _slow_head: Any = None  # the scope of the last request whose head arrived in pieces
    _seen: Any = None  # the latest request and its phase, at the last look

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state["server"] = self.server_state  # /readyz asks it whether shutdown has begun
        self._timeout_seconds = self.app_state["read_timeout_seconds"]
        self._look()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self._refuse(b"400 Bad Request", "the request is not valid HTTP/1.1")
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        else:
            self._limit_headers(len(data))
        self.start_due()

    def _limit_headers(self, received: int) -> None:
        """Counts from a head's second piece on: the first may also hold earlier requests."""
        if not self._in_headers:
            return
        if self._slow_head is not self.scope:
            self._slow_head, self._header_bytes = self.scope, 0
        else:
            self._header_bytes += received
            if self._header_bytes > _MAX_HEADER_BYTES:
                self._refuse(b"431 Request Header Fields Too Large", "the headers are too large")

    def _should_upgrade(self) -> bool:
        return True  # so that uvicorn starts nothing for the head that `_decline_upgrade` will feed it again

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's HttpClient offers HTTP/2 with every plain request, and the parser then skips the body."""
        headers = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        if len(headers) == len(self.headers):
            self._refuse(b"400 Bad Request", "this server is no proxy")
            return
        start = b"%b %b HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
        self.parser = httptools.HttpRequestParser(self)
        self.loop.call_soon(self._feed_again, b"".join([start, *headers, b"\r\n", rest]))
        self.transport.pause_reading()

    def _feed_again(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading()
            self.data_received(data)

    @property
    def _in_headers(self) -> bool:
        return self.scope is not None and (self.cycle is None or self.cycle.scope is not self.scope)

    def _refuse(self, status: bytes, message: str) -> None:
        """Then close. Says nothing where the reply would be taken for that of an earlier request."""
        cycle = self.cycle
        if not self.pipeline and (
            cycle is None or cycle.response_complete or (cycle.more_body and not self._in_headers)
        ):
            body = encode_json({"error": message})
            head = b"HTTP/1.1 %b\r\ncontent-type: application/json\r\nconnection: close\r\n" % status
            self.transport.write(b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body))
        self.transport.close()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()  # makes the next one due
            self.loop.call_soon(self.start_due)
        elif not self.transport.is_closing():
            self.flow.resume_reading()

    def _look(self) -> None:
        self._timer = self.loop.call_later(
            min(self._timeout_seconds, self.timeout_keep_alive) / _LOOKS_A_TIMEOUT, self._look
        )
        cycle, now = self.cycle, time.monotonic()
        arriving = self._in_headers or (cycle is not None and cycle.more_body and not cycle.response_complete)
        phase = "arriving" if arriving else "idle" if cycle is None or cycle.response_complete else "working"
        if self._seen is None or self._seen[0] is not self.scope or self._seen[1] != phase:
            self._seen, self._since = (self.scope, phase), now
        elif phase == "idle" and now - self._since >= self.timeout_keep_alive:
            self.transport.close()
        elif arriving and now - self._since >= self._timeout_seconds:
            self.scope[TIMED_OUT] = True
            self._refuse(
                b"408 Request Timeout", f"the request took more than {self._timeout_seconds:g} seconds to arrive"
            )
