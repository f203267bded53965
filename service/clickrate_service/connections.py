"""uvicorn's HTTP protocol, with a limit on how long a request may take to arrive."""

import asyncio
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from clickrate_service.work import encode_json

TIMED_OUT = "clickrate.timed_out"  # a key of the request's scope
_CHECKS_A_TIMEOUT = 5


class TimedProtocol(HttpToolsProtocol):
    """Each connection is looked at now and then; a timer for each request would cost a tenth of a small one."""

    _arriving: Any = None  # the scope of the request that was incomplete at the last look

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state["server"] = self.server_state  # /readyz asks it whether shutdown has begun
        self._since, self._timeout_seconds = time.monotonic(), self.app_state["read_timeout_seconds"]
        self._look()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _look(self) -> None:
        self._timer = self.loop.call_later(self._timeout_seconds / _CHECKS_A_TIMEOUT, self._look)
        cycle = self.cycle
        if self.scope is None:  # a pool's spare connection is idle, not slow
            if time.monotonic() - self._since > self.timeout_keep_alive:
                self.transport.close()
            return
        in_headers = cycle is None or cycle.scope is not self.scope
        if not (in_headers or cycle.more_body):
            self._arriving = None
        elif self._arriving is not self.scope:
            self._arriving, self._since = self.scope, time.monotonic()
        elif time.monotonic() - self._since >= self._timeout_seconds:
            self.scope[TIMED_OUT] = True
            if not self.pipeline and (in_headers or not cycle.response_started):
                body = encode_json({"error": f"the request took more than {self._timeout_seconds:g} seconds to arrive"})
                head = b"HTTP/1.1 408 Request Timeout\r\ncontent-type: application/json\r\nconnection: close\r\n"
                self.transport.write(b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body))
            self.transport.close()
