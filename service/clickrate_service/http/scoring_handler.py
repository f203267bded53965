"""A scoring request from HTTP to the engine and back. No framework: it would cost more than scoring."""

import asyncio
import math

from starlette.types import Receive, Scope

from clickrate.errors import MalformedRequestError, RequestError
from clickrate_service.engine.admission import Ticket
from clickrate_service.engine.engine import Engine
from clickrate_service.errors import CallerGoneError, SlowCallerError, WrongMethodError
from clickrate_service.http.compression import inflated
from clickrate_service.http.replies import Reply, error_reply
from clickrate_service.http.scoring_routes import PathValues, ScoringRoute
from clickrate_service.protocols.bearer_token import check_token

TIMED_OUT = "clickrate.timed_out"  # a key of the request's scope
_DEADLINE = b"x-deadline-ms"


async def handle_scoring(
    engine: Engine, route: ScoringRoute, path: PathValues, scope: Scope, receive: Receive, body: bytes | None
) -> Reply:
    """`body` is given where it has arrived whole; else `receive` brings it."""
    headers = dict(scope["headers"])
    try:
        with engine.ticket(route.name) as ticket:
            if token := engine.settings.token:
                check_token(headers.get(b"authorization", b""), token)
            if scope["method"] != "POST":
                raise WrongMethodError("use POST")
            ticket.check_size(int(headers.get(b"content-length", 0)))
            ticket.admit(_deadline_seconds(headers[_DEADLINE]) if _DEADLINE in headers else math.inf)
            if body is None:
                body = await _receive_body(ticket, scope, receive)
            else:
                ticket.hold(len(body))
            if (coding := headers.get(b"content-encoding")) and coding.lower() != b"identity":
                body = await _inflate(ticket, body, coding)
            request = route.request(engine, path, headers, body)
            return 200, await route.submit(ticket, request), route.reply_headers(request)
    except RequestError as error:
        return error_reply(error.with_traceback(None))


async def _receive_body(ticket: Ticket, scope: Scope, receive: Receive) -> bytes:
    chunks, more = [], True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise (SlowCallerError if scope.get(TIMED_OUT) else CallerGoneError)("the request did not arrive whole")
        chunks.append(message["body"])
        ticket.hold(len(chunks[-1]))
        more = message.get("more_body", False)
    return b"".join(chunks)


async def _inflate(ticket: Ticket, body: bytes, coding: bytes) -> bytes:
    pieces = list[bytes]()
    for piece in inflated(body, coding):
        if pieces:  # other requests get their turns
            await asyncio.sleep(0)
        pieces.append(piece)
        ticket.hold(len(piece), compressed_bytes=len(body))
    return b"".join(pieces)


def _deadline_seconds(header: bytes) -> float:
    try:
        if (seconds := float(header) / 1000) >= 0:
            return seconds
    except ValueError:
        pass
    raise MalformedRequestError("X-Deadline-Ms: expected a number of milliseconds")
