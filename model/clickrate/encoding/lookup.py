"""The kernels that turn cells into embedding rows and values.

A slot is one embedding of the network: a field, or the hour or weekday of a timestamp. Each slot has a run of rows
to itself: missing, unseen, then a row a bucket for numbers or a "has members" row for lists.

The rows of frequent values belong to an embedding table, which several slots may use. A table is numbered by the slot
that owns it, and its number salts its values' keys. All these rows lie in one array.
"""

import math

import numpy as np
from numpy import float32, float64, uint64

from clickrate.encoding.vocabulary import fitted_payload, prefetch_key, unpacked
from clickrate.field_kinds import (
    CATEGORY_SLOT,
    HOUR_SLOT,
    LIST_SLOT,
    MINMAX_SLOT,
    NUMBER_SLOT,
    WEEKDAY_SLOT,
)
from clickrate.kernels.compiling import Array, Word, as_int, inlined, kernel, prefetch_run
from clickrate.kernels.hashing import salted
from clickrate.values.cells import MASKED, MISSING
from clickrate.values.timestamps import clock_seconds

# The columns of `slots`. 0 buckets is no hashing. A key ends in its cell's VARIANT_BITS, then a 1. A LENIENT slot
# ignores those bits, so that a value finds the one spelling of it that the table has.
COLUMN, KIND, FIRST_ROW, HASH_BUCKETS, TABLE, VARIANT_BITS, LENIENT, FIRST_COMPONENT, COMPONENTS = range(9)
MISSING_ROW, UNSEEN_ROW, FIRST_BUCKET_ROW = range(3)  # after a slot's first row
KNOWN_TALLY, UNSEEN_TALLY, MISSING_TALLY = range(3)  # the columns of `tally`
BUCKETS = 32
BLOCK_ROWS = 64
MAX_DEVIATIONS = 6.0
_CELLS, _KEYS = range(2)
_NO_KEY = uint64(0)
_PROBES_AHEAD = 127
_LOGS = np.array([math.log(1 + count) for count in range(1024)])  # most numbers in a click log are small counts


@inlined
def _key(cell: Word, table: int, kind: int, hash_buckets: int, variant_bits: int) -> Word:
    keyless = (cell == MISSING) | (cell == MASKED) | (kind == MINMAX_SLOT)
    if kind == NUMBER_SLOT:
        number = uint64(cell).view(float64)
        keyless |= number != np.floor(number)  # only a whole number may be an id
    elif hash_buckets:
        cell, variant_bits = (cell >> uint64(variant_bits)) % uint64(hash_buckets), 0
    elif (kind == HOUR_SLOT or kind == WEEKDAY_SLOT) and not keyless:
        hours = as_int(clock_seconds(uint64(cell).view(float64))) // 3600
        cell = uint64(hours % 24 if kind == HOUR_SLOT else (hours // 24 + 3) % 7)
    low_bits = (uint64(2) << uint64(variant_bits)) - uint64(1)
    key = salted(cell >> uint64(variant_bits), table) & ~low_bits | (cell << uint64(1) | uint64(1)) & low_bits
    return _NO_KEY if keyless else key


@inlined
def ignored_bits_of(slot: int, slots: Array) -> Word:
    return (uint64(2) << uint64(slots[slot, VARIANT_BITS] * slots[slot, LENIENT])) - uint64(1)


@inlined
def slot_key(cell: Word, slot: int, slots: Array) -> Word:
    """The vocabulary's key for a cell or list member, or 0 where it cannot have one."""
    return _key(cell, slots[slot, TABLE], slots[slot, KIND], slots[slot, HASH_BUCKETS], slots[slot, VARIANT_BITS])


@kernel
def slot_keys(cells: Array, slot: int, slots: Array, keys: Array) -> None:
    for index in range(len(cells)):
        keys[index] = slot_key(cells[index], slot, slots)


@inlined
def prefetched_keys(cells: Array, slot: int, slots: Array, vocabulary: Array, keys: Array) -> None:
    """Each cell's `slot_key`, whose place is prefetched. The usual kinds get their own loops, which vectorise."""
    table, variant_bits = slots[slot, TABLE], slots[slot, VARIANT_BITS]
    if slots[slot, KIND] == CATEGORY_SLOT:
        for index in range(len(cells)):
            keys[index] = _key(cells[index], table, CATEGORY_SLOT, 0, variant_bits)
    elif slots[slot, KIND] == NUMBER_SLOT:
        for index in range(len(cells)):
            keys[index] = _key(cells[index], table, NUMBER_SLOT, 0, 0)
    else:
        for index in range(len(cells)):
            keys[index] = slot_key(cells[index], slot, slots)
    for index in range(len(cells)):
        prefetch_key(vocabulary, keys[index])


@inlined
def log_scale(number: float) -> float:
    size = min(abs(float64(number)), 1e38)
    whole = uint64(min(size, len(_LOGS) - 1))
    return float(np.copysign(_LOGS[whole] if whole == size else np.log(1 + size), number))


@inlined
def _bucket(edges: Array, number: float) -> int:
    """Compared as float32, so that a float32 column and its decimal text fall alike."""
    bucket, rounded = 0, float32(number)
    for step in (16, 8, 4, 2, 1):  # a binary search without branches; the padding is NaN
        bucket += step * (edges[uint64(bucket + step - 1)] <= rounded)
    return bucket


@inlined
def _fill_entries(
    cells: Array,
    keys: Array,
    ignored_bits: Word,
    first_row: int,
    vocabulary: Array,
    fifths: Array,
    ids: Array,
    magnitudes: Array,
    rates: Array,
) -> tuple[int, int]:
    """What the vocabulary has for the cells of one slot. Spends `keys`. Gives how many were unseen, and missing."""
    payloads, strangers, absent = keys, 0, 0
    for index in range(len(cells)):
        payloads[index] = fitted_payload(
            vocabulary, keys[index], ignored_bits, as_int(fifths[index]) if len(fifths) else 0
        )
    for index in range(len(cells)):
        own_row, rates[index], magnitudes[index] = unpacked(payloads[index])
        missing = cells[index] == MISSING
        strangers, absent = strangers + (own_row == 0), absent + missing
        ids[index] = own_row if own_row > 0 else first_row + (MISSING_ROW if missing else UNSEEN_ROW)
    return strangers - absent, absent


@inlined
def _fill_numbers(
    cells: Array, first_row: int, logged: bool, edges: Array, scaling: Array, ids: Array, magnitudes: Array
) -> None:
    """A number's magnitude is its size and not its frequency, and its bucket takes the place of the unseen row."""
    centre, gain = scaling[0], scaling[1]
    for index in range(len(cells)):
        if cells[index] != MISSING:
            number = uint64(cells[index]).view(float64)
            if ids[index] == first_row + UNSEEN_ROW:
                ids[index] = first_row + FIRST_BUCKET_ROW + _bucket(edges, number)
            magnitude = ((log_scale(number) if logged else number) - centre) * gain
            magnitudes[index] = min(max(magnitude, -MAX_DEVIATIONS), MAX_DEVIATIONS)


@kernel
def look_up(
    words: Array,
    slots: Array,
    edges: Array,
    scaling: Array,
    vocabulary: Array,
    fifths: Array,
    scratch: Array,
    ids: Array,
    values: Array,
    tally: Array,
) -> int:
    """Fill ids (B, F) and values (B, 2, F), but for lists. Gives how many leading slots all rows share.

    It goes slot by slot through a block of rows, so that its loops are alike for every cell, and prefetches each
    slot's probes while it works on earlier ones. `scratch` is (F + 1, 2, BLOCK_ROWS): the block's cells and keys for
    each slot, and then room for one slot's results.
    """
    rows, count, shared, shared_columns = len(words), len(slots), 0, _shared_columns(words)
    while shared < count and slots[shared, COLUMN] < shared_columns:
        shared += 1
    copied = 0 if len(fifths) else shared  # click rates differ by fifth
    slot_ids, slot_values = scratch[count, 0].view(np.int32), scratch[count, 1].view(float32)
    magnitudes, rates = slot_values[:BLOCK_ROWS], slot_values[BLOCK_ROWS:]
    for start in range(0, rows, BLOCK_ROWS):
        block = min(BLOCK_ROWS, rows - start)
        first, ahead = (copied if start else 0), min(1 + _PROBES_AHEAD // block, count)
        for prefetched in range(first, count + ahead):
            if prefetched < count:
                column = uint64(slots[prefetched, COLUMN])
                cells = scratch[prefetched, _CELLS, : 1 if prefetched < copied else block]
                for index in range(len(cells)):
                    cells[index] = words[uint64(start + index), column]
                prefetched_keys(cells, prefetched, slots, vocabulary, scratch[prefetched, _KEYS])
            for later in range(start + block + prefetched - first, min(start + 2 * block, rows), count - first + ahead):
                _prefetch_row(later, words, ids, values)  # each turn takes its share of the next block
            slot = prefetched - ahead
            if slot < first or slots[slot, KIND] >= LIST_SLOT:
                continue
            at, done = uint64(slot), 1 if slot < copied else block
            cells, keys = scratch[at, _CELLS, :done], scratch[at, _KEYS]
            kind, first_row = slots[at, KIND], slots[at, FIRST_ROW]
            unseen, absent = _fill_entries(
                cells,
                keys,
                ignored_bits_of(slot, slots),
                first_row,
                vocabulary,
                fifths[start:],
                slot_ids,
                magnitudes,
                rates,
            )
            if kind == NUMBER_SLOT or kind == MINMAX_SLOT:
                unseen = 0
                _fill_numbers(cells, first_row, kind == NUMBER_SLOT, edges[at], scaling[at], slot_ids, magnitudes)
            _copy(ids[start:, at], slot_ids, done)
            _copy(values[start:, 0, at], magnitudes, done)
            _copy(values[start:, 1, at], rates, done)
            times = rows if slot < copied else 1
            tally[at, KNOWN_TALLY] += times * (done - unseen - absent)
            tally[at, UNSEEN_TALLY] += times * unseen
            tally[at, MISSING_TALLY] += times * absent
    _repeat_first_row(ids, values, copied)
    return shared


@inlined
def _prefetch_row(row: int, words: Array, ids: Array, values: Array) -> None:
    """Going by slot, the next block is read and written in no order that the CPU would foresee."""
    prefetch_run(words, row * words.shape[1], words.shape[1])
    prefetch_run(ids, row * ids.shape[1], ids.shape[1])
    prefetch_run(values, 2 * row * ids.shape[1], 2 * ids.shape[1])


@inlined
def _repeat_first_row(ids: Array, values: Array, slots: int) -> None:
    for row in range(1, len(ids) if slots else 1):
        _copy(ids[row], ids[0], slots)
        _copy(values[row, 0], values[0, 0], slots)
        _copy(values[row, 1], values[0, 1], slots)


@inlined
def _copy(target: Array, source: Array, count: int) -> None:
    for at in range(count):
        target[at] = source[at]


@inlined
def _shared_columns(words: Array) -> int:
    """How many leading columns are the same in every row."""
    shared: int = words.shape[1]
    for row in range(1, len(words)):
        while _differ(words[row], words[0], shared):
            shared -= 1
        if not shared:
            break
    return shared


@inlined
def _differ(one: Array, other: Array, count: int) -> bool:
    bits = uint64(0)
    for at in range(count):
        bits |= one[at] ^ other[at]
    return bool(bits != 0)
