"""Two versions' scores of logged rows, where they may differ in what they make of the rows' slots."""

import numpy as np

from clickrate.encoding.position import logits_times
from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid
from clickrate.metrics import Interval, log_loss_difference
from clickrate.schema import Schema
from clickrate.scoring.model import Model
from clickrate.scoring.scorer import Scorer
from clickrate.training.calibration import shift_to_mean
from clickrate.training.data.exposure import Exposure, InSlots
from clickrate.values.cells import Cells
from clickrate.versions.manifest import Training

_ROWS_AT_ONCE = 2048


def as_logged(version: Model, record: Training, schema: Schema, cells: Cells) -> Array:
    """Its logits for the slots that the rows were shown in. `schema` has its fields, perhaps in another order."""
    cells = _in_its_order(version, schema, cells)
    factors = Exposure.of(version.schema, record.position).factors(cells)
    return logits_times(_network_logits(version, cells), factors)


def in_our_slots(live: Scorer, ours: Model, schema: Schema, cells: Cells, logged: Array, scored: InSlots) -> InSlots:
    """The `scored` rows with the live version's opinion of them, and our factors.

    `logged` are its logits with its own idea of the slots, from before it learned from a row.
    """
    unplaced = _in_its_order(live, schema, cells)
    name = ours.schema.names[ours.schema.position_column or 0]
    if name in live.schema.names:  # as an ordinary field, a ranking request would send the first slot
        first, column = float(ours.encoder.positions.numbers[0]), live.schema.names.index(name)
        unplaced.words[:, column] = live.read([{name: int(first) if first.is_integer() else first}]).words[0, column]
    logits = _network_logits(live, unplaced) + logged - as_logged(live, live.manifest.training, schema, cells)
    if live.manifest.training.position is None:  # its level is not that of a first slot
        return _levelled(scored.scored_by(logits))
    theirs = Exposure.of(live.schema, live.manifest.training.position).factors(_in_its_order(live, schema, cells))
    mean = (scored.weights * theirs) @ sigmoid(logits) / scored.exposures.sum()  # so that it expects as many clicks
    return scored.scored_by(logits + shift_to_mean(logits, scored.exposures, min(mean, 0.999)))


def difference_without_position(ours: InSlots, theirs: InSlots) -> Interval:
    """In log loss, within each slot: both are told its click rate, so neither gains by knowing or guessing the slot."""
    slots, logits = np.unique(ours.factors, return_inverse=True)[1], []
    clicks = np.bincount(slots, ours.weights * ours.labels)
    imagined = ours.weights.mean()
    for scored in (ours, theirs):
        ctr = sigmoid(_levelled(scored).logits)
        ctr *= ((clicks + imagined) / (np.bincount(slots, ours.weights * ctr) + imagined))[slots]
        logits.append(np.log(ctr + 1e-12) - np.log1p(-ctr.clip(max=0.999)))
    return log_loss_difference(logits[0], logits[1], ours.labels, ours.weights, ours.report_rows)


def _levelled(scored: InSlots) -> InSlots:
    rate = np.clip(scored.weights @ scored.labels / scored.exposures.sum(), 1e-9, 0.999)
    return scored.rescaled(1, shift_to_mean(scored.network_logits, scored.exposures, rate))


def _network_logits(version: Model, cells: Cells) -> Array:
    parts = (cells.take(slice(start, start + _ROWS_AT_ONCE)) for start in range(0, len(cells.words), _ROWS_AT_ONCE))
    return np.concatenate([np.empty(0), *(version.network.logits(version.encoder.encode(part)) for part in parts)])


def _in_its_order(version: Model, schema: Schema, cells: Cells) -> Cells:
    return Cells(cells.words.take([schema.names.index(name) for name in version.schema.names], 1), cells.heap)
