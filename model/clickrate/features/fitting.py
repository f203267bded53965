"""Fit an encoder to training rows: bucket edges and scaling from a sample, the vocabulary from counts."""

from dataclasses import dataclass, replace

import numpy as np

from clickrate.compiled import Array, Word, inlined, kernel
from clickrate.features import lookup
from clickrate.features.cells import MISSING, Cells
from clickrate.features.counting import FOLDS, Counter, History
from clickrate.features.encoder import Encoder
from clickrate.features.lookup import BUCKETS, COLUMN, FIRST_BUCKET_ROW, FIRST_ROW, KIND, UNSEEN_ROW, log_scale
from clickrate.features.schema import Schema
from clickrate.features.vocabulary import embedding_rows, insert, locate, packed_statistics, statistics
from clickrate.lanes import LANES
from clickrate.options import Options

_SLOT_KINDS = {
    "categorical": [lookup.CATEGORY],
    "hashed": [lookup.HASHED],
    "numeric": [lookup.NUMBER],
    "multi": [lookup.LIST],
    "timestamp": [lookup.HOUR, lookup.WEEKDAY],
}
_EXTRA_ROWS = {lookup.NUMBER: BUCKETS, lookup.MINMAX: BUCKETS, lookup.LIST: 1}
# Each value starts with imagined rows at the base rate: as many as hold about this much of the rarer outcome.
_IMAGINED_OUTCOMES = 0.7
_FREQUENCY_GAIN = 0.2  # brings log counts to about the size of the other values


@dataclass(frozen=True)
class Fitted:
    encoder: Encoder
    table_rows: int  # of embeddings. The last LANES are spare: serving reads whole vectors from any row on
    history: History
    fold_statistics: Array  # (places, FOLDS) statistics that leave one fold out, for training


def _fixed_rows(slots: Array) -> Array:
    return np.array([FIRST_BUCKET_ROW + _EXTRA_ROWS.get(kind, 0) for kind in slots[:, KIND].tolist()])


def frame_encoder(schema: Schema, sample: Cells, options: Options) -> Encoder:
    """An encoder that knows no value yet. This much stays frozen when training continues from a version."""
    minmax = options.numbers == "minmax"
    slots = np.array(
        [
            (
                column,
                lookup.MINMAX if minmax and kind == lookup.NUMBER else kind,
                0,
                field.hash_buckets or options.hash_buckets,
            )
            for column, field in enumerate(schema.fields)
            for kind in _SLOT_KINDS[field.kind]
        ]
    )
    slots[1:, FIRST_ROW] = np.cumsum(_fixed_rows(slots))[:-1]
    edges, scaling = np.full((len(slots), BUCKETS), np.nan, np.float32), np.tile([0.0, 1.0], (len(slots), 1))
    for slot, (column, kind) in enumerate(slots[:, [COLUMN, KIND]].tolist()):
        present = sample.words[sample.words[:, column] != MISSING, column]
        if not len(present):
            continue
        if kind == lookup.LIST:
            first_weights = sample.heap[present + np.uint64(2)].view(np.float64)
            scaling[slot, 1] = _inverse(np.sqrt(np.mean(first_weights**2)))
        elif kind in (lookup.NUMBER, lookup.MINMAX):
            numbers = present.view(np.float64).clip(-1e38, 1e38)
            if kind == lookup.MINMAX:
                scaling[slot] = numbers.min(), _inverse(np.ptp(numbers))
                continue
            cuts = np.quantile(numbers, np.arange(BUCKETS) / BUCKETS, method="lower").astype(np.float32)
            cuts = np.unique(cuts)[1:]  # no training row would fall below the first
            edges[slot, : len(cuts)] = cuts
            _log_scale_all(numbers)
            scaling[slot] = numbers.mean(), _inverse(numbers.std())
    return Encoder(slots, edges, scaling, np.zeros((1, 2), np.uint64))


def _inverse(spread: float) -> float:
    return 1 / spread if spread > 1e-12 else 1.0


@kernel
def _log_scale_all(numbers: Array) -> None:
    for index in range(len(numbers)):
        numbers[index] = log_scale(numbers[index])


def fit_vocabulary(previous: Encoder, counter: Counter, schema: Schema, options: Options) -> Fitted:
    """`previous` with the counted values for its vocabulary. Those that had a row of their own keep one."""
    places = np.flatnonzero(counter.table[:, 0])
    keys, slots = counter.table[places, 0], counter.table[places, 1].astype(np.int32)
    counts = np.zeros((len(counter.table), 2), np.float32)
    for fold in range(FOLDS):
        counts += counter.counts[:, fold]
    if counter.history:
        counts[locate(counter.table, counter.history.keys)] += counter.history.counts
    counts = counts[places]

    fields = [schema.fields[column] for column in counter.slots[:, COLUMN]]
    order = np.lexsort((-counts[:, 0], slots))  # frequent values side by side share cache lines
    rank = np.arange(len(order)) - np.searchsorted(slots[order], np.arange(len(fields)))[slots[order]]
    order = order[rank < np.array([field.max_values or options.max_values for field in fields])[slots[order]]]
    places, keys, slots, counts = places[order], keys[order], slots[order], counts[order]

    frequent = counts[:, 0] >= np.array([field.min_count or options.min_count for field in fields])[slots]
    frequent |= embedding_rows(previous.table)[locate(previous.table, keys)] > 0
    fixed_rows = int(_fixed_rows(previous.slots).sum())
    table = np.zeros((2 * len(keys) + 1, 2), np.uint64)
    new_places, by_count = np.empty(len(keys), np.int64), np.argsort(-counts[:, 0], kind="stable")
    new_places[by_count] = insert(table, keys[by_count])  # frequent values are found at the first probe
    embedding_rows(table)[new_places] = np.where(frequent, fixed_rows - 1 + np.cumsum(frequent), -1)

    base_rate = (counter.totals[1] + 0.5) / (counter.totals[0] + 1)
    fold_statistics = np.zeros((len(table), FOLDS), np.uint32)
    _fill_statistics(counts, counter.counts, places, new_places, base_rate, statistics(table), fold_statistics)
    table.flags.writeable = False
    history = History(keys, slots, counts, counter.totals.copy())
    return Fitted(replace(previous, table=table), fixed_rows + int(frequent.sum()) + LANES, history, fold_statistics)


@inlined
def _statistics(shown: float, clicked: float, base_rate: float, scale: float) -> Word:
    """A value's click rate, as log-odds about the base rate, and its log frequency. Both are 0 for no rows."""
    shown, clicked, imagined = max(shown, 0), max(clicked, 0), _IMAGINED_OUTCOMES / (base_rate * (1 - base_rate))
    odds = (clicked / base_rate + imagined) / (max(shown - clicked, 0) / (1 - base_rate) + imagined)
    return packed_statistics(np.log(odds), np.log(1 + shown * scale) * _FREQUENCY_GAIN)


@kernel
def _fill_statistics(
    counts: Array, by_fold: Array, places: Array, new_places: Array, base_rate: float, whole: Array, without_fold: Array
) -> None:
    for index in range(len(counts)):
        shown, clicked, place = np.float64(counts[index, 0]), np.float64(counts[index, 1]), new_places[index]
        whole[place] = _statistics(shown, clicked, base_rate, 1.0)
        for fold in range(FOLDS):
            own = by_fold[places[index], fold]
            without_fold[place, fold] = _statistics(shown - own[0], clicked - own[1], base_rate, FOLDS / (FOLDS - 1))


def row_origins(previous: Encoder, fitted: Fitted) -> Array:
    """For each row of the new embedding table, the old row that it starts from. A new value starts as unseen."""
    origins, history, table = np.arange(fitted.table_rows), fitted.history, fitted.encoder.table
    new_rows = embedding_rows(table)[locate(table, history.keys)]
    old_rows = embedding_rows(previous.table)[locate(previous.table, history.keys)]
    unseen_rows = previous.slots[history.slots, FIRST_ROW] + UNSEEN_ROW
    origins[new_rows[new_rows > 0]] = np.where(old_rows > 0, old_rows, unseen_rows)[new_rows > 0]
    origins[-LANES:] = 0
    return origins
