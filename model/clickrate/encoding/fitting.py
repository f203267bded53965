"""An encoder's vocabulary, from the counts of the training rows."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from clickrate.encoding.combinations import MOST_VALUES
from clickrate.encoding.counting import FIFTHS, Counter, ValueCounts
from clickrate.encoding.encoder import Encoder
from clickrate.encoding.frame import fixed_rows
from clickrate.encoding.lookup import (
    COLUMN,
    FIRST_ROW,
    HASH_BUCKETS,
    LENIENT,
    TABLE,
    UNSEEN_ROW,
    VARIANT_BITS,
)
from clickrate.encoding.vocabulary import embedding_rows, empty_vocabulary, fill, locate, packed_statistics
from clickrate.kernels.compiling import Array, read_only
from clickrate.kernels.simd import LANES
from clickrate.options import Options
from clickrate.schema import Schema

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
        """Of which value has which row, and of the combinations."""
        table = self.encoder.vocabulary
        owners = embedding_rows(table) > 0
        arrays = table[owners, 0], embedding_rows(table)[owners], self.encoder.combinations.parts
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def fit_vocabulary(
    previous: Encoder, counter: Counter, schema: Schema, options: Options, for_training: bool = True
) -> FittedVocabulary:
    """`previous` with the counted values for its vocabulary. A value keeps its row for as long as it is remembered."""
    owners = [schema.fields[column] for column in previous.slots[:, COLUMN]]
    seen = counter.value_counts()
    limits = [*(field.max_values or options.max_values for field in owners), min(options.max_values, MOST_VALUES)]
    order = _most_frequent(seen, np.array(limits))
    kept = seen.take(order)
    keys = kept.keys

    rows = embedding_rows(previous.vocabulary)[locate(previous.vocabulary, keys)]
    min_counts = np.array([*(field.min_count or options.min_count for field in owners), np.inf])
    frequent = kept.uses >= min_counts.take(kept.tables, mode="clip")  # a combination gets no row
    by_table = _by_table(kept.tables)  # frequent values side by side share cache lines
    newcomers = by_table[(frequent & (rows <= 0))[by_table]]
    first_free = int(fixed_rows(previous.slots).sum())
    rows[newcomers] = _free_rows(rows[rows > 0], first_free, len(newcomers))
    rows[rows <= 0] = -1

    base_rate = float((seen.totals[1] + 0.5) / (seen.totals[0] + 1))
    whole = empty_vocabulary(2 * len(keys) + 1)
    by_fifth = empty_vocabulary(len(whole), (3 + FIFTHS) // 2) if for_training else whole
    for start in range(0, len(keys), _VALUES_AT_ONCE):  # frequent values go first, and are found at the first probe
        part = slice(start, start + _VALUES_AT_ONCE)
        counts = kept.counts[part, None]
        fill(whole, keys[part], rows[part], _statistics(counts, base_rate, 1.0))
        if for_training:
            without_fifths = counts - counter.counts.take(order[part], 0).astype(np.float32)
            fill(by_fifth, keys[part], rows[part], _statistics(without_fifths, base_rate, FIFTHS / (FIFTHS - 1)))
    slots = _with_leniency(previous.slots, kept)
    encoder, training_encoder = (
        replace(previous, slots=slots, vocabulary=read_only(table)) for table in (whole, by_fifth)
    )
    table_rows = max(int(rows.max(initial=0)) + 1, first_free) + LANES
    origins = previous.slots[kept.tables[newcomers], FIRST_ROW] + UNSEEN_ROW
    return FittedVocabulary(encoder, table_rows, kept, training_encoder, rows[newcomers], origins)


def _with_leniency(slots: Array, counts: ValueCounts) -> Array:
    """Case and trailing zeros count only in a table that holds values which differ by nothing else."""
    slots = slots.copy()
    slots[:, LENIENT] = (slots[:, VARIANT_BITS] > 0) & (slots[:, HASH_BUCKETS] == 0)
    plain_forms = counts.keys >> np.uint64(slots[:, VARIANT_BITS].max() + 1)
    ranked = np.sort(plain_forms)
    if len(repeated := ranked[1:][ranked[1:] == ranked[:-1]]):
        slots[np.isin(slots[:, TABLE], counts.tables[np.isin(plain_forms, repeated)]), LENIENT] = 0
    return slots


def _free_rows(taken: Array, first: int, count: int) -> Array:
    """The lowest ones, so that those of forgotten values are used again."""
    free = np.ones(first + len(taken) + count, bool)
    free[:first] = free[taken[taken < len(free)]] = False
    return np.flatnonzero(free)[:count]


def _by_table(tables: Array) -> Array:
    return np.argsort(tables.astype(np.int16), kind="stable")  # a radix sort, at this width


def _most_frequent(seen: ValueCounts, limits: Array) -> Array:
    """The values that fit each table's limit, the most frequent first. The last limit is shared by all the rest."""
    # Positive floats order as their bits do, and sorting words is faster than a stable argsort.
    ranked = (~seen.uses.view(np.uint32)).astype(np.uint64) << 32 | np.arange(len(seen.keys), dtype=np.uint64)
    order = np.sort(ranked).astype(np.uint32).astype(np.intp)
    tables = np.minimum(seen.tables[order], len(limits) - 1)
    kept = np.ones(len(order), bool)
    for table in np.flatnonzero(np.bincount(tables, minlength=len(limits)) > limits):
        kept[np.flatnonzero(tables == table)[limits[table] :]] = False
    return order[kept]


def _statistics(counts: Array, base_rate: float, scale: float) -> Array:
    return packed_statistics(*statistics(counts[..., 0].clip(0), counts[..., 1].clip(0), base_rate, scale))


def statistics(shown: Array, clicked: Array, base_rate: float, scale: float) -> tuple[Array, Array]:
    """Each value's click rate, as log-odds about the base rate, and its log frequency. Both are 0 for no rows."""
    imagined = _IMAGINED_OUTCOMES / (base_rate * (1 - base_rate))
    odds = (clicked / base_rate + imagined) / ((shown - clicked).clip(0) / (1 - base_rate) + imagined)
    return np.log(odds), np.log(1 + shown * scale) * _FREQUENCY_GAIN
