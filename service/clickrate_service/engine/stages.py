"""A batch of decoded requests through the encoder and the network, to their replies."""

from time import perf_counter
from typing import NamedTuple

from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid
from clickrate.requests.candidates import Candidates
from clickrate.values.cells import Cells
from clickrate_service.engine.log_records import Served, job_of
from clickrate_service.engine.log_thread import Job
from clickrate_service.engine.recorder import Recorder
from clickrate_service.engine.request import ScoringRequest


class ScoredBatch(NamedTuple):
    replies: list[bytes]
    ctr: Array
    tally: Array
    seconds: tuple[float, float, float]  # to encode, in the network, to respond
    logged: Served | Job | None  # a large request's record is made at once, off the event loop


def score_batch(batch: list[ScoringRequest], recorder: Recorder | None = None) -> ScoredBatch:
    """Touches no shared counter, so that either thread may run it."""
    started, first = perf_counter(), batch[0]
    scorer, cells = first.version.scorer, first.decoded
    filler, tally = scorer.filler, scorer.new_tally()
    if isinstance(cells, Candidates):  # these and Cells come alone
        encoded_at = started  # encoding and the network take turns
        ctr, first.unknown = scorer.score_candidates(cells, filler, tally)
    else:
        if not isinstance(cells, Cells):
            cells = first.reader.cells([request.decoded for request in batch])  # type: ignore[misc]
        if filler:
            cells = filler.fill(cells, tally)
        encoded = scorer.encoder.encode(cells, tally)
        encoded_at = perf_counter()
        ctr = sigmoid(scorer.in_position(scorer.network.logits(encoded), cells))
    scored_at = perf_counter()
    replies, start = [], 0
    served = recorder.named(batch, ctr, filler, cells) if recorder else None
    for request in batch:
        replies.append(request.reply(ctr[start : start + request.rows]))
        start += request.rows
    logged = job_of([served]) if served and first.on_thread else served
    seconds = encoded_at - started, scored_at - encoded_at, perf_counter() - scored_at
    return ScoredBatch(replies, ctr, tally, seconds, logged)
