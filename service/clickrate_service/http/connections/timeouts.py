"""How long a connection may keep a worker waiting, and how many a worker holds."""

import asyncio
import math
import time
from typing import Any

from clickrate_service.http.connections.descriptors import OpenConnections
from clickrate_service.http.connections.pipelining import PipelinedConnection
from clickrate_service.http.scoring_handler import TIMED_OUT

_LOOKS_A_TIMEOUT = 5


class TimedConnection(PipelinedConnection):
    """Each connection is looked at now and then; timers for each request would cost a tenth of a small one."""

    _seen: tuple[Any, str, int] = (None, "", 0)  # at the last look: the latest request, the phase, the unsent bytes

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state["server"] = self.server_state  # /readyz asks it whether shutdown has begun
        self._look()
        self._open: OpenConnections = self.app_state["open_connections"]
        if not self._open.admit(self):
            self.refuse(503, "overloaded: too many connections are open, and the request was not read")

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._open.leave(self)
        super().connection_lost(exc)

    def shutdown(self) -> None:
        self.retire(0)
        if self.cycle and not self.cycle.response_complete:
            self.cycle.keep_alive = False
        elif not self.in_headers:
            self.transport.close()

    def unused_since(self) -> float:
        """When it began to wait for its client. Infinity while it is the client that waits."""
        return math.inf if self._observe() == "working" else self._since

    def evict(self) -> None:
        self.transport.abort()

    def _observe(self) -> str:
        """Its phase. `_since` becomes the time at which it was first seen as it is now."""
        if unsent := self.transport.unsent_bytes():
            phase = "sending"
        elif self.transport.is_closing():
            phase = "closing"
        else:
            phase = "working" if self.owes_reply else "arriving" if self.arriving else "idle"
        latest = None if unsent else self.scope  # sending more requests does not make up for reading no replies
        if self._seen[0] is not latest or self._seen[1:] != (phase, unsent):
            self._seen, self._since = (latest, phase, unsent), time.monotonic()
        return phase

    def _look(self) -> None:
        timeout = self.settings.read_timeout_seconds
        self._timer = self.loop.call_later(min(timeout, self.timeout_keep_alive) / _LOOKS_A_TIMEOUT, self._look)
        phase = self._observe()
        waited = time.monotonic() - self._since
        if phase == "idle" and waited >= self.timeout_keep_alive:
            self.transport.close()
        elif phase == "sending" and waited >= timeout:
            self.transport.abort()
        elif phase == "arriving" and waited >= timeout:
            self.scope[TIMED_OUT] = True  # type: ignore[literal-required]
            self.refuse(408, f"the request took more than {timeout:g} seconds to arrive")
