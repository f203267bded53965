"""Scoring requests go without uvicorn's task and its checks of a reply. docs/performance.md has what that saves."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any

from starlette.types import Message
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from clickrate_service.http.scoring_routes import scoring_route


class TasklessConnection(HttpToolsProtocol):
    """A scoring request runs without a task, as soon as its bytes are parsed, and is answered in one write."""

    answering: Any = None  # uvicorn's `cycle` is the latest request, which may wait behind this one
    _due: Coroutine[Any, Any, None] | None = None

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        path, self.answering = cycle.scope["path"], cycle
        if scoring_route(path):
            cycle.send, cycle.body = self._send, bytes(cycle.body)  # a bytearray would copy what arrives, twice
            self._due = cycle.run_asgi(app)
        else:
            cycle.keep_alive &= not cycle.waiting_for_100_continue  # no other route asks for a body
            super()._start_asgi_task(cycle, app)

    def start_due(self) -> None:
        due, self._due = self._due, None
        if due:
            _advance(self.loop, due)

    async def _send(self, message: Message) -> None:
        """The scoring handler's headers hold no text of the caller's, so they need no checks. Its body is whole."""
        cycle = self.answering
        if message["type"] == "http.response.start":
            if self.flow.write_paused:
                await self.flow.drain()
            self._start, cycle.response_started = message, True
            if cycle.waiting_for_100_continue:  # whether its body will follow, only the client knows
                cycle.keep_alive = False
            return
        lines = [b"%b: %b\r\n" % header for header in cycle.default_headers + self._start["headers"]]
        lines += (b"\r\n" if cycle.keep_alive else b"connection: close\r\n\r\n",)
        lines += () if cycle.scope["method"] == "HEAD" else (message["body"],)
        cycle.response_complete, cycle.body = True, b""
        del cycle.send  # it would tie a closed connection into a cycle that only the garbage collector frees
        if not self.transport.is_closing():
            self.transport.write(STATUS_LINE[self._start["status"]] + b"".join(lines))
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
