"""The queue between admission and the model.

Small requests are scored on the event loop, a few hundred rows a turn: a thread would cost more than they do. A
batch is whatever is already waiting; nothing ever sleeps to fill one. Large requests go to a thread, so that probes
and small requests go on being answered.
"""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any

from clickrate.errors import RequestError
from clickrate.requests.packed_rows import PackedRows
from clickrate_service.engine.context_hint import hint_at_context
from clickrate_service.engine.recorder import Recorder
from clickrate_service.engine.request import NeedsThreadError, ScoringRequest
from clickrate_service.engine.stages import ScoredBatch, score_batch
from clickrate_service.errors import UnavailableError
from clickrate_service.models.watcher import ModelWatcher
from clickrate_service.monitoring.counters import WorkerCounters

_TURN_ROWS = 512  # a turn ends once it has this many
_TURN_REQUESTS = 256  # failing ones add no rows, and must end a turn too
_RANKING_ROWS = 16  # from here on, sharing a context saves more than sharing a batch
_TURN_SECONDS = 0.01  # few rows can still be slow to decode


class Batcher:
    def __init__(self, watcher: ModelWatcher, counters: WorkerCounters, recorder: Recorder | None = None) -> None:
        self._watcher, self._counters, self._recorder = watcher, counters, recorder
        self._queued, self._decoding, *self._stages = counters.stage_seconds.values()
        self._waiting: deque[ScoringRequest] = deque()
        self._seconds_a_request = 0.0  # a moving average
        self._thread, self._thread_is_free = ThreadPoolExecutor(1, "large-requests"), asyncio.Lock()
        self._large: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()

    def would_miss(self, deadline_seconds: float) -> bool:
        """Whether a new request would only expire in the queue. Refusing it unread is far cheaper."""
        waiting = self._waiting
        congested = bool(waiting) and perf_counter() - waiting[0].arrived > deadline_seconds / 4
        return congested and len(waiting) * self._seconds_a_request > 0.7 * deadline_seconds

    def submit(self, request: ScoringRequest, deadline_seconds: float) -> asyncio.Future[bytes]:
        request.arrived = perf_counter()
        request.expires, request.done = request.arrived + deadline_seconds, self._loop.create_future()
        if not self._waiting:  # else a turn is due already
            self._loop.call_soon(self._turn)  # runs after the handlers of everything that arrived with this request
        self._waiting.append(request)
        return request.done

    def _turn(self) -> None:
        try:
            self._score_next_batch()
        finally:
            if self._waiting:
                self._loop.call_soon(self._turn)

    def _score_next_batch(self) -> None:
        waiting, serving, rows, now = self._waiting, self._watcher.serving, 0, perf_counter()
        began = now
        batches: dict[object, list[ScoringRequest]] = {}
        # Alone, a request is answered before its objects are freed. In company they go at once, while in the cache.
        free_later: list[Any] | None = [] if len(waiting) == 1 else None
        for _ in range(min(len(waiting), _TURN_REQUESTS)):
            if now - began > _TURN_SECONDS:
                break
            request = waiting.popleft()
            if now > request.expires:
                self._shed(request, now)
                continue
            try:
                request.decode(serving, free_later)
            except NeedsThreadError:
                self._set_aside(request, decoded=False)
                break
            except Exception as error:
                _fail(request, error)
                now = perf_counter()
                continue
            started, now = now, perf_counter()
            if started > request.expires:  # its body asked for a shorter deadline
                self._shed(request, started)
                continue
            self._queued.observe(started - request.arrived)
            self._decoding.observe(now - started)
            if request.rows > request.version.most_rows_on_loop:
                self._set_aside(request, decoded=True)
                break
            # In company a ranking request would lose its shared context.
            decoded = request.decoded
            alone = not isinstance(decoded, PackedRows) or (decoded.context and request.rows >= _RANKING_ROWS)
            batches.setdefault(request if alone else request.reader, []).append(request)
            rows += request.rows
            if rows >= _TURN_ROWS:
                break
        for batch in batches.values():
            self._answer(batch)
        if free_later:
            self._loop.call_soon(free_later.clear)
        if answered := sum(map(len, batches.values())):
            self._seconds_a_request += ((perf_counter() - began) / answered - self._seconds_a_request) / 16

    def _answer(self, batch: list[ScoringRequest]) -> None:
        try:
            self._deliver(batch, score_batch(batch, self._recorder))
        except Exception as error:
            if len(batch) == 1:
                _fail(batch[0], error)
            else:  # so that a bad request fails alone
                for request in batch:
                    self._answer([request])

    def _deliver(self, batch: list[ScoringRequest], scored: ScoredBatch) -> None:
        counters = self._counters
        batch[0].version.counters.add(scored.ctr, scored.tally)
        counters.impressions[0] += len(scored.ctr)
        counters.batch_rows.observe(len(scored.ctr))
        for stage, seconds in zip(self._stages, scored.seconds, strict=True):
            stage.observe(seconds)
        for request, reply in zip(batch, scored.replies, strict=True):
            if request.had_unknown_fields:
                counters.unknown_field_requests[0] += 1
            if not request.done.done():
                request.done.set_result(reply)
        if scored.logged and self._recorder:
            self._recorder.add(scored.logged)
        if (
            batch[0].rows >= _RANKING_ROWS
            and not batch[0].version.context_hint_given
            and isinstance(batch[0].decoded, PackedRows)
        ):
            self._loop.call_soon(hint_at_context, batch[0])  # after the reply

    def _shed(self, request: ScoringRequest, now: float) -> None:
        self._queued.observe(now - request.arrived)
        self._counters.shed["deadline"][0] += 1
        _fail(request, UnavailableError("overloaded: the request waited past its deadline, and was not scored"))

    def _set_aside(self, request: ScoringRequest, decoded: bool) -> None:
        request.on_thread = True
        task = self._loop.create_task(self._answer_in_thread(request, decoded))
        self._large.add(task)
        task.add_done_callback(self._large.discard)

    async def _answer_in_thread(self, request: ScoringRequest, decoded: bool) -> None:
        try:
            async with asyncio.timeout(request.expires - perf_counter()):
                await self._thread_is_free.acquire()
        except TimeoutError:
            return self._shed(request, perf_counter())
        try:
            if (started := perf_counter()) > request.expires:
                return self._shed(request, started)
            if not decoded:
                await self._loop.run_in_executor(self._thread, request.decode, self._watcher.serving)
                if started > request.expires:  # its body asked for a shorter deadline
                    return self._shed(request, started)
                self._queued.observe(started - request.arrived)
                self._decoding.observe(perf_counter() - started)
            self._deliver(
                [request], await self._loop.run_in_executor(self._thread, score_batch, [request], self._recorder)
            )
        except Exception as error:
            _fail(request, error)
        finally:
            self._thread_is_free.release()


def _fail(request: ScoringRequest, error: Exception) -> None:
    if not request.done.done():
        # A traceback would tie the request's body into a cycle that only the garbage collector frees.
        request.done.set_exception(type(error)(str(error)) if isinstance(error, RequestError) else error)
