"""The life of a scoring request, as plain ASGI: a framework's routing and objects would cost more than scoring."""

import asyncio
import logging
from collections.abc import Callable
from time import perf_counter

from starlette.types import Receive, Scope, Send

from clickrate.errors import RequestError
from clickrate_service.batcher import Batcher
from clickrate_service.compression import inflated
from clickrate_service.connections import TIMED_OUT
from clickrate_service.counters import Counters
from clickrate_service.settings import MIB, Settings
from clickrate_service.work import JSON, Headers, Work, encode_json

log = logging.getLogger(__name__)
DEADLINE_HEADER = b"x-deadline-ms"
_EXTRA_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 405: [(b"allow", b"POST")], 503: [(b"retry-after", b"1")]}
MakeWork = Callable[[bytes, dict[bytes, bytes]], Work]


def error_reply(error: RequestError) -> tuple[int, bytes, Headers]:
    message = str(error).encode(errors="replace").decode()
    return error.status, encode_json({"error": message}), JSON + _EXTRA_HEADERS.get(error.status, [])


class Gateway:
    def __init__(
        self,
        settings: Settings,
        batcher: Batcher,
        counters: Counters,
        authorize: Callable[[dict[bytes, bytes]], None] | None,
    ) -> None:
        self._batcher, self._counters, self._authorize = batcher, counters, authorize
        self._deadline_seconds, self._max_body = settings.deadline_ms / 1000, int(settings.max_body_mib * MIB)
        self._room = int(settings.max_waiting_mib * MIB)
        self._held = 0  # bytes of the bodies that are arriving, waiting or being scored

    async def handle(self, scope: Scope, receive: Receive, send: Send, route: str, make_work: MakeWork) -> None:
        started, held, headers = perf_counter(), 0, dict(scope["headers"])
        try:
            if self._authorize:
                self._authorize(headers)
            if scope["method"] != "POST":
                raise RequestError("use POST", 405)
            if int(headers.get(b"content-length", 0)) > self._max_body:
                raise self._too_large()
            deadline = self._deadline_seconds
            if DEADLINE_HEADER in headers:
                deadline = _deadline_seconds(headers[DEADLINE_HEADER], deadline)
            if self._batcher.would_miss(deadline):
                self._counters.shed["deadline"][0] += 1
                raise RequestError("overloaded: the request would wait past its deadline, and was not scored", 503)
            chunks, more = [], True
            while more:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise RequestError("the request did not arrive whole", 408 if scope.get(TIMED_OUT) else 499)
                chunks.append(message["body"])
                held, more = self._hold(held, len(chunks[-1])), message.get("more_body", False)
            body = chunks.pop() if len(chunks) == 1 else b"".join(chunks)
            chunks.clear()
            if (coding := headers.get(b"content-encoding")) and coding.lower() != b"identity":
                for piece in inflated(body, coding):
                    if chunks:  # other requests get their turns
                        await asyncio.sleep(0)
                    chunks.append(piece)
                    held = self._hold(held, len(piece), len(body))
                body = b"".join(chunks)
                chunks.clear()
            work = make_work(body, headers)
            status, reply, reply_headers = 200, await self._batcher.submit(work, deadline), work.headers
        except RequestError as error:
            status, reply, reply_headers = error_reply(error.with_traceback(None))
        except Exception:
            log.exception("a request failed")
            status, reply, reply_headers = error_reply(
                RequestError("internal error; the server's log has the details", 500)
            )
        finally:
            self._held -= held
        self._counters.requests[route][status][0] += 1  # before the reply, so that a scrape after it includes it
        self._counters.request_seconds[route].observe(perf_counter() - started)
        reply_headers = [*reply_headers, (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": status, "headers": reply_headers})
        await send({"type": "http.response.body", "body": reply})

    def _hold(self, held: int, more: int, compressed: int = 0) -> int:
        if held + more - compressed > self._max_body:
            raise self._too_large()
        if self._held + more > self._room and self._held > held:  # alone, any body within the limit is served
            self._counters.shed["full"][0] += 1
            raise RequestError("overloaded: too much work is waiting, and the request was not scored", 503)
        self._held += more
        return held + more

    def _too_large(self) -> RequestError:
        return RequestError(f"the body is larger than {self._max_body / MIB:g} MiB; split the request", 413)


def _deadline_seconds(header: bytes, longest: float) -> float:
    try:
        if (seconds := float(header) / 1000) >= 0:
            return min(seconds, longest)
    except ValueError:
        pass
    raise RequestError("X-Deadline-Ms: expected a number of milliseconds", 400)
