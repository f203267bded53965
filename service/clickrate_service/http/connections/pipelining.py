"""The requests of one connection: read no further ahead than they are answered, and answered in order to the last."""

import asyncio
from http import HTTPStatus
from time import perf_counter
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT, FlowControl

from clickrate.requests.limits import MAX_HEADER_BYTES, MIB
from clickrate_service.http.connections.lingering import MAX_DROPPED_BYTES, LingeringTransport
from clickrate_service.http.connections.taskless import TasklessConnection
from clickrate_service.http.replies import error_body
from clickrate_service.settings import Settings

_SLICE_BYTES = 2**14  # a parsed request can take a hundred times its bytes, so few are parsed at a time
_TURN_SECONDS = 0.002


class _HeldFlow(FlowControl):
    """uvicorn resumes reading for every request that it starts, however many wait behind that one."""

    def __init__(self, transport: asyncio.Transport) -> None:
        super().__init__(transport)
        self.held = False

    def resume_reading(self) -> None:
        if self.read_paused and not self.held:
            super().resume_reading()


class PipelinedConnection(TasklessConnection):
    transport: LingeringTransport  # type: ignore[assignment]
    flow: _HeldFlow

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.settings: Settings = self._engine.settings
        self._unparsed = b""
        self._header_bytes = 0  # parsed since the last byte of a body or the end of a request, so trailers count too
        self._refusal: bytes | None = None  # once no further request will be read: the reply to one that is cut off
        lingering: Any = LingeringTransport(transport, self.settings.read_timeout_seconds)
        super().connection_made(lingering)
        self.flow = _HeldFlow(lingering)

    def connection_lost(self, exc: Exception | None) -> None:
        self._abandon_requests()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self.transport.lingers:
            self.transport.drop(len(data))
        elif len(data) > _SLICE_BYTES or self.flow.held:
            self._unparsed += data
            self._go_on()
        else:
            self._parse(data)
            if self.pipeline or self._unparsed or self._refusal:
                self._go_on()
            else:
                self.start_due()

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client that has closed its sending side may still be reading."""
        if self.transport.lingers:
            return False
        if self.arriving:
            self._stop_reading(400, "the connection was closed before the request was whole")
        elif self._refusal is None:
            self._refusal = b""
        self._go_on()
        return True

    def on_body(self, body: bytes) -> None:
        cycle, self._header_bytes = self.cycle, 0
        if cycle.response_complete:  # refused early; the connection can serve on once the body has passed
            self.transport.drop(len(body))
            return
        cycle.body += body
        if len(cycle.body) > HIGH_WATER_LIMIT:
            self.flow.pause_reading()
        cycle.message_event.set()

    def on_message_complete(self) -> None:
        self._header_bytes, self.transport.droppable_bytes = 0, MAX_DROPPED_BYTES
        if cycle := self.cycle:
            cycle.more_body = False
            cycle.message_event.set()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()  # starts the next one, or makes it due
        if self.flow.held:
            self.loop.call_soon(self._go_on)
        else:
            self.flow.resume_reading()

    @property
    def in_headers(self) -> bool:
        return self.scope is not None and (self.cycle is None or self.cycle.scope is not self.scope)

    @property
    def arriving(self) -> bool:
        return self.in_headers or (self.cycle is not None and self.cycle.more_body)

    @property
    def owes_reply(self) -> bool:
        """To a request that has arrived whole."""
        cycle = self.answering
        return bool(self.pipeline) or not (cycle is None or cycle.response_complete or cycle.more_body)

    def refuse(self, status: int, message: str) -> None:
        """The request that is arriving, once those before it have their replies. Then close."""
        self._stop_reading(status, message)
        self._go_on()

    def _stop_reading(self, status: int, message: str) -> None:
        body = error_body(message)
        head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\nconnection: close"
        self._refusal = self._refusal or b"%b\r\ncontent-length: %d\r\n\r\n%b" % (head.encode(), len(body), body)
        self.transport.droppable_bytes = int((self.settings.max_body_mib + 1) * MIB)

    def _go_on(self) -> None:
        """Parse, start and read as much as the requests that wait allow."""
        turn_ends = perf_counter() + _TURN_SECONDS
        while self._can_parse and perf_counter() < turn_ends:
            in_body = self.arriving and not self.in_headers  # no further head can end before the next line does
            stop = self._unparsed.find(b"\n", _SLICE_BYTES) + 1 or None if in_body else _SLICE_BYTES
            piece = self._unparsed[:stop]
            self._unparsed = self._unparsed[len(piece) :]
            self._parse(piece)
        self.flow.held = bool(self.pipeline or self._unparsed) or self._refusal is not None
        self.start_due()
        if self.transport.is_closing():
            return
        if self._refusal is not None and not self.owes_reply:
            self._close_with(self._refusal)
        elif self.flow.held:
            self.flow.pause_reading()
            if self._can_parse:
                self.loop.call_soon(self._go_on)
        else:
            self.flow.resume_reading()

    @property
    def _can_parse(self) -> bool:
        return bool(self._unparsed) and not (self.pipeline or self._refusal or self.transport.is_closing())

    def _parse(self, data: bytes) -> None:
        self._header_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self._stop_reading(400, "the request is not valid HTTP/1.1")
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        if self._header_bytes > MAX_HEADER_BYTES:
            self._stop_reading(431, "the headers are too large")

    def _should_upgrade(self) -> bool:
        return True  # so that uvicorn starts nothing for the head that `_decline_upgrade` will feed it again

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's HttpClient offers HTTP/2 with every plain request, and the parser then skips the body."""
        headers = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        if len(headers) == len(self.headers):
            self._stop_reading(400, "this server is no proxy")
            return
        start = b"%b %b HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
        self.parser = httptools.HttpRequestParser(self)
        self._unparsed = b"".join([start, *headers, b"\r\n", rest, self._unparsed])

    def _close_with(self, refusal: bytes) -> None:
        if self.in_headers or not (self.cycle is None or self.cycle.response_started):
            self.transport.write(refusal)
        self._abandon_requests()
        self.transport.close()

    def _abandon_requests(self) -> None:
        """uvicorn tells only the latest request, which need not be the one that is being answered."""
        self.pipeline.clear()
        self._unparsed = b""
        if self.answering and not self.answering.response_complete:
            self.answering.disconnected = True
            self.answering.message_event.set()
