"""Whether a request is let in: the bytes that it holds, its deadline, and the count of how it ended."""

import asyncio
import logging
import math
from collections.abc import Sequence
from time import perf_counter
from typing import Any, Self

from clickrate.errors import RequestError
from clickrate.requests.limits import MIB, body_too_large
from clickrate.served.records import Feedback
from clickrate_service.engine.batcher import Batcher
from clickrate_service.engine.recorder import Recorder
from clickrate_service.engine.request import ScoringRequest
from clickrate_service.errors import CallerGoneError, InternalError, NotServedError, UnavailableError
from clickrate_service.monitoring.counters import WorkerCounters
from clickrate_service.settings import Settings

logger = logging.getLogger(__name__)
FEEDBACK_ROUTE = "feedback"


class Admission:
    """What the tickets of one worker share."""

    def __init__(
        self, settings: Settings, batcher: Batcher, counters: WorkerCounters, recorder: Recorder | None = None
    ) -> None:
        self.recorder = recorder
        self.batcher, self.counters, self.deadline_seconds = batcher, counters, settings.deadline_ms / 1000
        self.max_body_bytes, self.max_held_bytes = int(settings.max_body_mib * MIB), int(settings.max_waiting_mib * MIB)
        self.held_bytes = 0  # of the bodies that are arriving, waiting or being scored


class Ticket:
    """One request's place in the engine, from its first byte to its reply. A transport writes:

        with engine.ticket("predict") as ticket:
            ticket.admit()
            ticket.hold(len(body))  # for each part, as it arrives
            reply = await ticket.score(PredictRequest(body))

    Leaving the block frees what was held and counts the outcome. Every error leaves it as a RequestError.
    """

    __slots__ = ("_admission", "_deadline_seconds", "_held_bytes", "_route", "_started")

    def __init__(self, admission: Admission, route: str) -> None:
        self._admission, self._route, self._held_bytes = admission, route, 0
        self._started = perf_counter()

    def __enter__(self) -> Self:
        return self

    def check_size(self, body_bytes: int) -> None:
        """For a transport that knows the size before the body."""
        if body_bytes > self._admission.max_body_bytes:
            raise body_too_large(self._admission.max_body_bytes)

    def admit(self, deadline_seconds: float = math.inf) -> None:
        """Before the body is read. A caller's deadline can only shorten the server's."""
        admission = self._admission
        if deadline_seconds > admission.deadline_seconds:
            deadline_seconds = admission.deadline_seconds
        if admission.batcher.would_miss(deadline_seconds) and self._route != FEEDBACK_ROUTE:  # which never queues there
            admission.counters.shed["deadline"][0] += 1
            raise UnavailableError("overloaded: the request would wait past its deadline, and was not scored")
        self._deadline_seconds = deadline_seconds

    def hold(self, more_bytes: int, compressed_bytes: int = 0) -> None:
        """While a body is inflated, its `compressed_bytes` stay held, but no longer count towards its own size."""
        admission, held = self._admission, self._held_bytes
        if held + more_bytes - compressed_bytes > admission.max_body_bytes:
            raise body_too_large(admission.max_body_bytes)
        # Alone, any body within the limit is served.
        if admission.held_bytes + more_bytes > admission.max_held_bytes and admission.held_bytes > held:
            admission.counters.shed["full"][0] += 1
            raise UnavailableError("overloaded: too much work is waiting, and the request was not scored")
        admission.held_bytes += more_bytes
        self._held_bytes = held + more_bytes

    def score(self, request: ScoringRequest) -> asyncio.Future[bytes]:
        """The deadline counts from here."""
        return self._admission.batcher.submit(request, self._deadline_seconds)

    def record(self, events: Sequence[Feedback], reply: bytes) -> asyncio.Future[bytes]:
        if not (recorder := self._admission.recorder):
            raise NotServedError("this server keeps no served log, so it takes no feedback; start it with --log-dir")
        return recorder.add_feedback(events, reply, self._deadline_seconds)

    def __exit__(self, kind: Any, error: BaseException | None, _: object) -> None:
        self._admission.held_bytes -= self._held_bytes
        counters, outcome = self._admission.counters, kind
        if error is not None and not isinstance(error, RequestError):
            outcome = InternalError if isinstance(error, Exception) else CallerGoneError
        counters.requests[self._route][outcome][0] += 1  # before the reply, so that a scrape after it includes it
        counters.request_seconds[self._route].observe(perf_counter() - self._started)
        if outcome is InternalError:
            logger.error("a request failed", exc_info=error)
            raise InternalError("internal error; the server's log has the details") from None
