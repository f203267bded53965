"""Scoring requests go without ASGI, and without a task each. docs/performance.md has what that saves."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from clickrate_service.engine.engine import Engine
from clickrate_service.http.scoring_handler import handle_scoring
from clickrate_service.http.scoring_routes import PathValues, ScoringRoute, scoring_route

_header_line = b": ".join


class TasklessConnection(HttpToolsProtocol):
    """A scoring request runs as soon as its bytes are parsed, and is answered in one write. Others go to the app."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._engine: Engine = self.app_state["engine"]
        self.answering: Any = None  # uvicorn's `cycle` is the latest request, which may wait behind this one
        self._due: Coroutine[Any, Any, None] | None = None

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        self.answering = cycle
        if found := scoring_route(cycle.scope["path"]):
            cycle.body = bytes(cycle.body)  # a bytearray would copy what arrives, twice
            self._due = self._answer(cycle, found[0], found[1])
        else:
            cycle.keep_alive &= not cycle.waiting_for_100_continue  # no other route asks for a body
            super()._start_asgi_task(cycle, app)

    def start_due(self) -> None:
        due, self._due = self._due, None
        if due:
            _advance(self.loop, due)

    async def _answer(self, cycle: Any, route: ScoringRoute, path: PathValues) -> None:
        """The reply's headers hold no text of the caller's, so they need no checks."""
        cycle.on_response = None  # it would tie a closed connection into a cycle that only the garbage collector frees
        whole = None if cycle.more_body or cycle.waiting_for_100_continue or cycle.disconnected else cycle.body
        status, body, headers = await handle_scoring(self._engine, route, path, cycle.scope, cycle.receive, whole)
        if self.flow.write_paused:
            await self.flow.drain()
        cycle.response_started, cycle.response_complete, cycle.body = True, True, b""
        if cycle.waiting_for_100_continue:  # whether its body will follow, only the client knows
            cycle.keep_alive = False
        if not self.transport.is_closing():
            self.transport.write(
                b"%b%b\r\ncontent-length: %d\r\n%b\r\n%b"
                % (
                    STATUS_LINE[status],
                    b"\r\n".join(map(_header_line, cycle.default_headers + headers)),
                    len(body),
                    b"" if cycle.keep_alive else b"connection: close\r\n",
                    b"" if cycle.scope["method"] == "HEAD" else body,
                )
            )
            if not cycle.keep_alive:
                self.transport.close()
            self.on_response_complete()


def _advance(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, None], _: object = None) -> None:
    """Run it up to its next wait, and again when that is over."""
    try:
        awaited = coroutine.send(None)
    except StopIteration:
        return
    if awaited is None:
        loop.call_soon(_advance, loop, coroutine)
    else:
        awaited.add_done_callback(partial(_advance, loop, coroutine))
