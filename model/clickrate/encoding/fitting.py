"""Fit an encoder to training rows: bucket edges and scaling from a sample, the vocabulary from counts."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from clickrate.encoding.counting import FIFTHS, Counter, ValueCounts
from clickrate.encoding.encoder import Encoder
from clickrate.encoding.lookup import BUCKETS, COLUMN, FIRST_BUCKET_ROW, FIRST_ROW, KIND, UNSEEN_ROW, log_scale
from clickrate.encoding.vocabulary import embedding_rows, empty_vocabulary, fill, locate, packed_statistics
from clickrate.field_kinds import LIST_SLOT, MINMAX_SLOT, NUMBER_SLOT
from clickrate.kernels.compiling import Array, kernel, read_only
from clickrate.kernels.simd import LANES
from clickrate.options import Options
from clickrate.schema import Schema
from clickrate.values.cells import MISSING, Cells

_EXTRA_ROWS = {NUMBER_SLOT: BUCKETS, MINMAX_SLOT: BUCKETS, LIST_SLOT: 1}
# Each value starts with imagined rows at the base rate: as many as hold about this much of the rarer outcome.
_IMAGINED_OUTCOMES = 0.7
_VALUES_AT_ONCE = 8192  # their statistics stay in the cache
_FREQUENCY_GAIN = 0.2  # brings log counts to about the size of the other values


@dataclass(frozen=True)
class FittedVocabulary:
    encoder: Encoder
    table_rows: int  # of embeddings. The last LANES are spare: serving reads whole vectors from any row on
    history: ValueCounts
    by_fifth: Encoder  # for training: its statistics each leave one fifth out

    def digest(self) -> str:
        """Of which value has which row."""
        table = self.encoder.vocabulary
        owners = embedding_rows(table) > 0
        return hashlib.sha256(table[owners, 0].tobytes() + embedding_rows(table)[owners].tobytes()).hexdigest()


def _fixed_rows(slots: Array) -> Array:
    return np.array([FIRST_BUCKET_ROW + _EXTRA_ROWS.get(kind, 0) for kind in slots[:, KIND].tolist()])


def frame_encoder(schema: Schema, sample: Cells, options: Options) -> Encoder:
    """An encoder that knows no value yet. This much stays frozen when training continues from a version."""
    minmax = options.numbers == "minmax"
    slots = np.array(
        [
            (
                column,
                MINMAX_SLOT if minmax and kind == NUMBER_SLOT else kind,
                0,
                field.hash_buckets or options.hash_buckets,
            )
            for column, field in enumerate(schema.fields)
            for kind in field.traits.slots.values()
        ]
    )
    slots[1:, FIRST_ROW] = np.cumsum(_fixed_rows(slots))[:-1]
    edges, scaling = np.full((len(slots), BUCKETS), np.nan, np.float32), np.tile([0.0, 1.0], (len(slots), 1))
    for slot, (column, kind) in enumerate(slots[:, [COLUMN, KIND]].tolist()):
        if kind not in (LIST_SLOT, NUMBER_SLOT, MINMAX_SLOT):
            continue
        words = sample.words[:, column].copy()
        present = words[words != MISSING]
        if not len(present):
            continue
        if kind == LIST_SLOT:
            first_weights = sample.heap[present + np.uint64(2)].view(np.float64)
            scaling[slot, 1] = _inverse(np.sqrt(np.mean(first_weights**2)))
        else:
            numbers = present.view(np.float64).clip(-1e38, 1e38)
            if kind == MINMAX_SLOT:
                scaling[slot] = numbers.min(), _inverse(np.ptp(numbers))
                continue
            cuts = np.sort(numbers)[np.arange(BUCKETS) * (len(numbers) - 1) // BUCKETS].astype(np.float32)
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


def fit_vocabulary(previous: Encoder, counter: Counter, schema: Schema, options: Options) -> FittedVocabulary:
    """`previous` with the counted values for its vocabulary. Those that had a row of their own keep one."""
    fields = [schema.fields[column] for column in counter.slots[:, COLUMN]]
    seen = counter.history()
    order = _most_frequent(seen, np.array([field.max_values or options.max_values for field in fields]))
    history = ValueCounts(seen.keys[order], seen.slots[order], seen.counts.take(order, 0), seen.totals)
    keys = history.keys

    frequent = (
        history.counts[:, 0] >= np.array([field.min_count or options.min_count for field in fields])[history.slots]
    )
    frequent |= embedding_rows(previous.vocabulary)[locate(previous.vocabulary, keys)] > 0
    fixed_rows = int(_fixed_rows(previous.slots).sum())
    rows = np.full(len(keys), -1, np.int32)
    by_slot = _by_slot(history.slots)  # frequent values side by side share cache lines
    rows[by_slot[frequent[by_slot]]] = fixed_rows + np.arange(frequent.sum())

    base_rate = float((seen.totals[1] + 0.5) / (seen.totals[0] + 1))
    whole, by_fifth = empty_vocabulary(2 * len(keys) + 1), empty_vocabulary(2 * len(keys) + 1, (3 + FIFTHS) // 2)
    for start in range(0, len(keys), _VALUES_AT_ONCE):  # frequent values go first, and are found at the first probe
        part = slice(start, start + _VALUES_AT_ONCE)
        counts = history.counts[part, None]
        without_fifths = counts - counter.counts.take(order[part], 0).astype(np.float32)
        fill(whole, keys[part], rows[part], _statistics(counts, base_rate, 1.0))
        fill(by_fifth, keys[part], rows[part], _statistics(without_fifths, base_rate, FIFTHS / (FIFTHS - 1)))
    encoder, training_encoder = (replace(previous, vocabulary=read_only(table)) for table in (whole, by_fifth))
    return FittedVocabulary(encoder, fixed_rows + int(frequent.sum()) + LANES, history, training_encoder)


def _by_slot(slots: Array) -> Array:
    return np.argsort(slots.astype(np.int16), kind="stable")  # a radix sort, at this width


def _most_frequent(seen: ValueCounts, limits: Array) -> Array:
    """The values that fit each slot's limit, the most frequent first."""
    # Positive floats order as their bits do, and sorting words is faster than a stable argsort.
    ranked = (~seen.counts[:, 0].view(np.uint32)).astype(np.uint64) << 32 | np.arange(len(seen.keys), dtype=np.uint64)
    order = np.sort(ranked).astype(np.uint32).astype(np.intp)
    slots = seen.slots[order]
    kept = np.ones(len(order), bool)
    for slot in np.flatnonzero(np.bincount(slots, minlength=len(limits)) > limits):
        kept[np.flatnonzero(slots == slot)[limits[slot] :]] = False
    return order[kept]


def _statistics(counts: Array, base_rate: float, scale: float) -> Array:
    """Each value's click rate, as log-odds about the base rate, and its log frequency. Both are 0 for no rows."""
    shown, clicked = counts[..., 0].clip(0), counts[..., 1].clip(0)
    imagined = _IMAGINED_OUTCOMES / (base_rate * (1 - base_rate))
    odds = (clicked / base_rate + imagined) / ((shown - clicked).clip(0) / (1 - base_rate) + imagined)
    return packed_statistics(np.log(odds), np.log(1 + shown * scale) * _FREQUENCY_GAIN)


def row_origins(previous: Encoder, fitted: FittedVocabulary) -> Array:
    """For each row of the new embedding table, the old row that it starts from. A new value starts as unseen."""
    origins, history, table = np.arange(fitted.table_rows), fitted.history, fitted.encoder.vocabulary
    new_rows = embedding_rows(table)[locate(table, history.keys)]
    old_rows = embedding_rows(previous.vocabulary)[locate(previous.vocabulary, history.keys)]
    unseen_rows = previous.slots[history.slots, FIRST_ROW] + UNSEEN_ROW
    origins[new_rows[new_rows > 0]] = np.where(old_rows > 0, old_rows, unseen_rows)[new_rows > 0]
    origins[-LANES:] = 0
    return origins
