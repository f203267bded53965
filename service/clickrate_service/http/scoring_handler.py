"""A scoring request from HTTP to the engine and back. Plain ASGI: a framework would cost more than scoring."""

import asyncio
import math

from starlette.types import Receive, Scope, Send

from clickrate.errors import MalformedRequestError, RequestError
from clickrate_service.engine.admission import Ticket
from clickrate_service.engine.engine import Engine
from clickrate_service.errors import CallerGoneError, SlowCallerError, WrongMethodError
from clickrate_service.http.compression import inflated
from clickrate_service.http.connections.timeouts import TIMED_OUT
from clickrate_service.http.replies import error_reply
from clickrate_service.http.scoring_routes import PathValues, ScoringRoute
from clickrate_service.protocols.bearer_token import check_token

_DEADLINE = b"x-deadline-ms"


async def handle_scoring(
    engine: Engine, route: ScoringRoute, path: PathValues, scope: Scope, receive: Receive, send: Send
) -> None:
    headers = dict(scope["headers"])
    try:
        with engine.ticket(route.name) as ticket:
            if token := engine.settings.token:
                check_token(headers.get(b"authorization", b""), token)
            if scope["method"] != "POST":
                raise WrongMethodError("use POST")
            ticket.check_size(int(headers.get(b"content-length", 0)))
            ticket.admit(_deadline_seconds(headers[_DEADLINE]) if _DEADLINE in headers else math.inf)
            chunks, more = [], True
            while more:
                message = await receive()
                if message["type"] == "http.disconnect":
                    kind = SlowCallerError if scope.get(TIMED_OUT) else CallerGoneError
                    raise kind("the request did not arrive whole")
                chunks.append(message["body"])
                ticket.hold(len(chunks[-1]))
                more = message.get("more_body", False)
            body = b"".join(chunks)
            chunks.clear()
            if (coding := headers.get(b"content-encoding")) and coding.lower() != b"identity":
                body = await _inflate(ticket, body, coding)
            request = route.request(engine, path, headers, body)
            status, reply, reply_headers = 200, await ticket.score(request), route.reply_headers(request)
    except RequestError as error:
        status, reply, reply_headers = error_reply(error.with_traceback(None))
    reply_headers = [*reply_headers, (b"content-length", b"%d" % len(reply))]
    await send({"type": "http.response.start", "status": status, "headers": reply_headers})
    await send({"type": "http.response.body", "body": reply})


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
