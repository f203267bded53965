"""Fit an encoder to training rows: bucket edges and scaling from a sample, the vocabulary from counts."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from clickrate.encoding.counting import FIFTHS, Counter, ValueCounts
from clickrate.encoding.encoder import Encoder
from clickrate.encoding.lookup import BUCKETS, COLUMN, FIRST_BUCKET_ROW, FIRST_ROW, KIND, UNSEEN_ROW, log_scale
from clickrate.encoding.vocabulary import embedding_rows, empty_vocabulary, fill, locate, packed_statistics
from clickrate.field_kinds import CATEGORY_SLOT, HASHED_SLOT, LIST_SLOT, MINMAX_SLOT, NUMBER_SLOT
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
    counts: ValueCounts
    by_fifth: Encoder  # for training: its statistics each leave one fifth out
    new_rows: Array  # those that a value has been given since the previous vocabulary
    origins: Array  # for each of them, the row that it starts from: its field's unseen row

    def digest(self) -> str:
        """Of which value has which row."""
        table = self.encoder.vocabulary
        owners = embedding_rows(table) > 0
        return hashlib.sha256(table[owners, 0].tobytes() + embedding_rows(table)[owners].tobytes()).hexdigest()


def _fixed_rows(slots: Array) -> Array:
    return np.array([FIRST_BUCKET_ROW + _EXTRA_ROWS.get(kind, 0) for kind in slots[:, KIND].tolist()])


def _slots_of(column: int, schema: Schema, options: Options) -> Iterator[tuple[int, ...]]:
    """Without their first rows. A field that borrows a table spells its keys as the owner does."""
    field = schema.fields[column]
    owner = schema.table_owner(field)
    buckets = (owner.hash_buckets or options.hash_buckets) * (HASHED_SLOT in owner.traits.slots.values())
    for kind, owners_slot in zip(field.traits.slots.values(), owner.slots, strict=True):
        if field.holds_id:
            kind = HASHED_SLOT if buckets else CATEGORY_SLOT
        elif kind == NUMBER_SLOT and options.numbers == "minmax":
            kind = MINMAX_SLOT
        yield column, kind, 0, buckets, schema.slots.index(owners_slot)


def frame_encoder(schema: Schema, sample: Cells, options: Options) -> Encoder:
    """An encoder that knows no value yet. This much stays frozen when training continues from a version."""
    slots = np.array([slot for column in range(len(schema.fields)) for slot in _slots_of(column, schema, options)])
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
    """`previous` with the counted values for its vocabulary. A value keeps its row for as long as it is remembered."""
    owners = [schema.fields[column] for column in counter.slots[:, COLUMN]]
    seen = counter.value_counts()
    order = _most_frequent(seen, np.array([field.max_values or options.max_values for field in owners]))
    kept = seen.take(order)
    keys = kept.keys

    rows = embedding_rows(previous.vocabulary)[locate(previous.vocabulary, keys)]
    frequent = kept.uses >= np.array([field.min_count or options.min_count for field in owners])[kept.tables]
    by_table = _by_table(kept.tables)  # frequent values side by side share cache lines
    newcomers = by_table[(frequent & (rows <= 0))[by_table]]
    fixed_rows = int(_fixed_rows(previous.slots).sum())
    rows[newcomers] = _free_rows(rows[rows > 0], fixed_rows, len(newcomers))
    rows[rows <= 0] = -1

    base_rate = float((seen.totals[1] + 0.5) / (seen.totals[0] + 1))
    whole, by_fifth = empty_vocabulary(2 * len(keys) + 1), empty_vocabulary(2 * len(keys) + 1, (3 + FIFTHS) // 2)
    for start in range(0, len(keys), _VALUES_AT_ONCE):  # frequent values go first, and are found at the first probe
        part = slice(start, start + _VALUES_AT_ONCE)
        counts = kept.counts[part, None]
        without_fifths = counts - counter.counts.take(order[part], 0).astype(np.float32)
        fill(whole, keys[part], rows[part], _statistics(counts, base_rate, 1.0))
        fill(by_fifth, keys[part], rows[part], _statistics(without_fifths, base_rate, FIFTHS / (FIFTHS - 1)))
    encoder, training_encoder = (replace(previous, vocabulary=read_only(table)) for table in (whole, by_fifth))
    table_rows = max(int(rows.max(initial=0)) + 1, fixed_rows) + LANES
    origins = previous.slots[kept.tables[newcomers], FIRST_ROW] + UNSEEN_ROW
    return FittedVocabulary(encoder, table_rows, kept, training_encoder, rows[newcomers], origins)


def _free_rows(taken: Array, first: int, count: int) -> Array:
    """The lowest ones, so that those of forgotten values are used again."""
    free = np.ones(first + len(taken) + count, bool)
    free[:first] = free[taken[taken < len(free)]] = False
    return np.flatnonzero(free)[:count]


def _by_table(tables: Array) -> Array:
    return np.argsort(tables.astype(np.int16), kind="stable")  # a radix sort, at this width


def _most_frequent(seen: ValueCounts, limits: Array) -> Array:
    """The values that fit each table's limit, the most frequent first."""
    # Positive floats order as their bits do, and sorting words is faster than a stable argsort.
    ranked = (~seen.uses.view(np.uint32)).astype(np.uint64) << 32 | np.arange(len(seen.keys), dtype=np.uint64)
    order = np.sort(ranked).astype(np.uint32).astype(np.intp)
    tables = seen.tables[order]
    kept = np.ones(len(order), bool)
    for table in np.flatnonzero(np.bincount(tables, minlength=len(limits)) > limits):
        kept[np.flatnonzero(tables == table)[limits[table] :]] = False
    return order[kept]


def _statistics(counts: Array, base_rate: float, scale: float) -> Array:
    """Each value's click rate, as log-odds about the base rate, and its log frequency. Both are 0 for no rows."""
    shown, clicked = counts[..., 0].clip(0), counts[..., 1].clip(0)
    imagined = _IMAGINED_OUTCOMES / (base_rate * (1 - base_rate))
    odds = (clicked / base_rate + imagined) / ((shown - clicked).clip(0) / (1 - base_rate) + imagined)
    return packed_statistics(np.log(odds), np.log(1 + shown * scale) * _FREQUENCY_GAIN)
