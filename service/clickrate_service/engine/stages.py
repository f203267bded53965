"""A batch of decoded requests through the encoder and the network, to their replies."""

from time import perf_counter
from typing import NamedTuple

from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid
from clickrate.requests.candidates import Candidates
from clickrate.values.cells import Cells
from clickrate_service.engine.request import ScoringRequest


class ScoredBatch(NamedTuple):
    replies: list[bytes]
    ctr: Array
    tally: Array
    seconds: tuple[float, float, float]  # to encode, in the network, to respond


def score_batch(batch: list[ScoringRequest]) -> ScoredBatch:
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
    for request in batch:
        replies.append(request.reply(ctr[start : start + request.rows]))
        start += request.rows
    return ScoredBatch(replies, ctr, tally, (encoded_at - started, scored_at - encoded_at, perf_counter() - scored_at))
