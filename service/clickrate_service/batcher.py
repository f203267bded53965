"""The queue between the HTTP handlers and the model.

Small requests are scored on the event loop, a few hundred rows a turn: a thread would cost more than they do. A
batch is whatever is already waiting; nothing ever sleeps to fill one. Large requests go to a thread, so that probes
and small requests go on being answered.
"""

import asyncio
import logging
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any, NamedTuple

from clickrate.errors import RequestError
from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid
from clickrate.requests.reader import Request
from clickrate.values.cells import Cells
from clickrate.values.packed import OMITTED
from clickrate_service.counters import Counters
from clickrate_service.lifecycle import Lifecycle
from clickrate_service.logs import fields
from clickrate_service.work import NeedsThreadError, Work

log = logging.getLogger(__name__)
_TURN_ROWS = 512  # a turn ends once it has this many
_TURN_REQUESTS = 256  # failing ones add no rows, and must end a turn too
_RANKING_ROWS = 16  # from here on, sharing a context saves more than sharing a batch
_TURN_SECONDS = 0.01  # few rows can still be slow to decode


class _Scored(NamedTuple):
    replies: list[bytes]
    ctr: Array
    tally: Array
    seconds: tuple[float, float, float]  # to encode, in the network, to respond


class Batcher:
    def __init__(self, lifecycle: Lifecycle, counters: Counters) -> None:
        self._lifecycle, self._counters = lifecycle, counters
        self._queued, self._decoding, *self._stages = counters.stage_seconds.values()
        self._waiting: deque[Work] = deque()
        self._seconds_a_request = 0.0  # a moving average
        self._loop = asyncio.get_running_loop()
        self._thread, self._thread_is_free = ThreadPoolExecutor(1, "large-requests"), asyncio.Lock()
        self._large: set[asyncio.Task[None]] = set()

    def would_miss(self, deadline_seconds: float) -> bool:
        """Whether a new request would only expire in the queue. Refusing it unread is far cheaper."""
        waiting = self._waiting
        congested = bool(waiting) and perf_counter() - waiting[0].arrived > deadline_seconds / 4
        return congested and len(waiting) * self._seconds_a_request > 0.7 * deadline_seconds

    def submit(self, work: Work, deadline_seconds: float) -> asyncio.Future[bytes]:
        work.arrived = perf_counter()
        work.expires, work.done = work.arrived + deadline_seconds, self._loop.create_future()
        if not self._waiting:  # else a turn is due already
            self._loop.call_soon(self._turn)  # runs after the handlers of everything that arrived with this request
        self._waiting.append(work)
        return work.done

    def _turn(self) -> None:
        try:
            self._score_next_batch()
        finally:
            if self._waiting:
                self._loop.call_soon(self._turn)

    def _score_next_batch(self) -> None:
        waiting, routing, rows, now = self._waiting, self._lifecycle.routing, 0, perf_counter()
        began = now
        batches: dict[object, list[Work]] = {}
        # Alone, a request is answered before its objects are freed. In company they go at once, while in the cache.
        spent: list[Any] | None = [] if len(waiting) == 1 else None
        for _ in range(min(len(waiting), _TURN_REQUESTS)):
            if now - began > _TURN_SECONDS:
                break
            work = waiting.popleft()
            if now > work.expires:
                self._shed(work, now)
                continue
            try:
                work.decode(routing, spent)
            except NeedsThreadError:
                self._set_aside(work, decoded=False)
                break
            except Exception as error:
                _fail(work, error)
                now = perf_counter()
                continue
            started, now = now, perf_counter()
            if started > work.expires:  # its body asked for a shorter deadline
                self._shed(work, started)
                continue
            self._queued.observe(started - work.arrived)
            self._decoding.observe(now - started)
            if work.rows > work.loaded.most_rows_on_loop:
                self._set_aside(work, decoded=True)
                break
            # In company a ranking request would lose its shared context.
            alone = isinstance(work.decoded, Cells) or (work.decoded.context and work.rows >= _RANKING_ROWS)
            batches.setdefault(work if alone else work.reader, []).append(work)
            rows += work.rows
            if rows >= _TURN_ROWS:
                break
        for batch in batches.values():
            self._answer(batch)
        if spent:
            self._loop.call_soon(spent.clear)
        if answered := sum(map(len, batches.values())):
            self._seconds_a_request += ((perf_counter() - began) / answered - self._seconds_a_request) / 16

    def _answer(self, batch: list[Work]) -> None:
        try:
            self._deliver(batch, _score(batch))
        except Exception as error:
            if len(batch) == 1:
                _fail(batch[0], error)
            else:  # so that a bad request fails alone
                for work in batch:
                    self._answer([work])

    def _deliver(self, batch: list[Work], scored: _Scored) -> None:
        counters = self._counters
        batch[0].loaded.counters.add(scored.ctr, scored.tally)
        counters.impressions[0] += len(scored.ctr)
        counters.batch_rows.observe(len(scored.ctr))
        for stage, seconds in zip(self._stages, scored.seconds, strict=True):
            stage.observe(seconds)
        for work, reply in zip(batch, scored.replies, strict=True):
            if work.had_unknown_fields:
                counters.unknown_field_requests[0] += 1
            if not work.done.done():
                work.done.set_result(reply)
        if batch[0].rows >= _RANKING_ROWS and not batch[0].loaded.context_hint_given:
            self._loop.call_soon(_hint_at_context, batch[0])  # after the reply

    def _shed(self, work: Work, now: float) -> None:
        self._queued.observe(now - work.arrived)
        self._counters.shed["deadline"][0] += 1
        _fail(work, RequestError("overloaded: the request waited past its deadline, and was not scored", 503))

    def _set_aside(self, work: Work, decoded: bool) -> None:
        work.on_thread = True
        task = self._loop.create_task(self._answer_in_thread(work, decoded))
        self._large.add(task)
        task.add_done_callback(self._large.discard)

    async def _answer_in_thread(self, work: Work, decoded: bool) -> None:
        try:
            async with asyncio.timeout(work.expires - perf_counter()):
                await self._thread_is_free.acquire()
        except TimeoutError:
            return self._shed(work, perf_counter())
        try:
            if (started := perf_counter()) > work.expires:
                return self._shed(work, started)
            if not decoded:
                await self._loop.run_in_executor(self._thread, work.decode, self._lifecycle.routing)
                if started > work.expires:  # its body asked for a shorter deadline
                    return self._shed(work, started)
                self._queued.observe(started - work.arrived)
                self._decoding.observe(perf_counter() - started)
            self._deliver([work], await self._loop.run_in_executor(self._thread, _score, [work]))
        except Exception as error:
            _fail(work, error)
        finally:
            self._thread_is_free.release()


def _score(batch: list[Work]) -> _Scored:
    """Touches no shared counter, so that either thread may run it."""
    started, first = perf_counter(), batch[0]
    scorer = first.loaded.scorer
    cells = first.decoded if isinstance(first.decoded, Cells) else first.reader.cells([work.decoded for work in batch])  # type: ignore[misc]
    tally = scorer.encoder.new_tally()
    encoded = scorer.encoder.encode(cells, tally)
    encoded_at = perf_counter()
    ctr = sigmoid(scorer.network.logits(encoded))
    scored_at = perf_counter()
    replies, start = [], 0
    for work in batch:
        replies.append(work.reply(ctr[start : start + work.rows]))
        start += work.rows
    return _Scored(replies, ctr, tally, (encoded_at - started, scored_at - encoded_at, perf_counter() - scored_at))


def _fail(work: Work, error: Exception) -> None:
    if not work.done.done():
        # A traceback would tie the request's body into a cycle that only the garbage collector frees.
        work.done.set_exception(RequestError(str(error), error.status) if isinstance(error, RequestError) else error)


def _hint_at_context(work: Work) -> None:
    if work.loaded.context_hint_given or not isinstance(work.decoded, Request) or work.decoded.context is None:
        return
    scorer = work.loaded.scorer
    values, declared = work.decoded.context[: len(scorer.schema.fields)], work.loaded.context_fields
    count = len(values) - values.count(OMITTED)
    if count in (0, len(values)) or (count == declared and OMITTED not in values[:declared]):
        return
    work.loaded.context_hint_given = True
    if scorer.manifest.training.options["product"] == "inner":
        sent = [name for name, value in zip(scorer.schema.names, values, strict=True) if value != OMITTED]
        log.info(
            "this version does not fold the context that requests carry; retrain with this flag to speed them up",
            extra=fields(version=work.loaded.version, flag=f"--context {','.join(sent)}"),
        )
