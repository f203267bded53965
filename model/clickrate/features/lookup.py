"""The kernels that turn cells into embedding rows and values.

A slot is one embedding of the network: a field, or the hour or weekday of a timestamp. Each slot owns a run of
rows in the fused table: missing, unseen, then a row a bucket for numbers or a "has members" row for lists.
The rows of frequent values follow those of all slots.
"""

import math

import numpy as np
from numpy import float32, float64, uint64

from clickrate.compiled import Array, Word, as_int, inlined, kernel, prefetch_run
from clickrate.features.cells import MASKED, MISSING
from clickrate.features.spelling import salted
from clickrate.features.vocabulary import expect, fitted_entry

CATEGORY, HASHED, NUMBER, MINMAX, HOUR, WEEKDAY, LIST = range(7)
COLUMN, KIND, FIRST_ROW, HASH_BUCKETS = range(4)  # the columns of `slots`
MISSING_ROW, UNSEEN_ROW, FIRST_BUCKET_ROW = range(3)  # after a slot's first row
KNOWN, UNSEEN, ABSENT = range(3)  # the columns of `tally`
BUCKETS = 32
_MAX_DEVIATIONS = 6.0
_MAX_WEIGHT = 100.0  # times the field's usual weight
_NO_KEY = uint64(0)
_PROBES_AHEAD = 31
_LOGS = np.array([math.log(1 + count) for count in range(1024)])  # most numbers in a click log are small counts


@inlined
def slot_key(cell: Word, slot: int, slots: Array) -> Word:
    """The vocabulary's key for a cell or list member, or 0 where it cannot have one."""
    kind = slots[slot, KIND]
    if cell == MISSING or cell == MASKED or kind == MINMAX:
        return _NO_KEY
    if kind == NUMBER:
        number = uint64(cell).view(float64)
        if number != np.floor(number):  # only a whole number may be an id
            return _NO_KEY
    elif kind == HASHED:
        cell %= uint64(slots[slot, HASH_BUCKETS])
    elif kind == HOUR or kind == WEEKDAY:
        hours = as_int(uint64(cell).view(float64)) // 3600
        cell = uint64(hours % 24 if kind == HOUR else (hours // 24 + 3) % 7)
    return salted(cell, slot) | uint64(1)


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
    words: Array, slots: Array, slot: Word, table: Array, folds: Array, keys: Array, start: int, count: int,
    ids: Array, values: Array,
) -> tuple[int, int]:  # fmt: skip
    """What the vocabulary has for `count` rows of one slot. Gives how many were unseen, and how many missing."""
    column, first_row, strangers, absent = uint64(slots[slot, COLUMN]), slots[slot, FIRST_ROW], 0, 0
    for index in range(count):
        row = uint64(start + index)
        own_row, rate, frequency = fitted_entry(table, keys[index], as_int(folds[row]) if len(folds) else 0)
        missing = words[row, column] == MISSING
        strangers, absent = strangers + (own_row == 0), absent + missing
        ids[row, slot] = own_row if own_row > 0 else first_row + (MISSING_ROW if missing else UNSEEN_ROW)
        values[row, 0, slot], values[row, 1, slot] = frequency, rate
    return strangers - absent, absent


@inlined
def _fill_numbers(
    words: Array, slots: Array, slot: Word, edges: Array, scaling: Array, start: int, count: int,
    ids: Array, values: Array,
) -> None:  # fmt: skip
    """A number's magnitude takes the place of its frequency, and its bucket that of the unseen row."""
    column, first_row, logged = uint64(slots[slot, COLUMN]), slots[slot, FIRST_ROW], slots[slot, KIND] == NUMBER
    for index in range(count):
        row = uint64(start + index)
        if words[row, column] != MISSING:
            number = uint64(words[row, column]).view(float64)
            if ids[row, slot] == first_row + UNSEEN_ROW:
                ids[row, slot] = first_row + FIRST_BUCKET_ROW + _bucket(edges, number)
            magnitude = ((log_scale(number) if logged else number) - scaling[0]) * scaling[1]
            values[row, 0, slot] = min(max(magnitude, -_MAX_DEVIATIONS), _MAX_DEVIATIONS)


@kernel
def look_up(
    words: Array,
    slots: Array,
    edges: Array,
    scaling: Array,
    table: Array,
    folds: Array,
    keys: Array,
    ids: Array,
    values: Array,
    tally: Array,
) -> int:
    """Fill ids (B, F) and values (B, 2, F), but for lists. Gives how many leading slots all rows share.

    It goes slot by slot through a block of rows, so that branches on the kind are predictable, and announces each
    slot's probes while it works on earlier ones. `keys` is scratch, (F, rows in a block).
    """
    rows, count, shared = len(words), len(slots), 0
    while shared < count and _same_in_all_rows(words, slots[shared, COLUMN]):
        shared += 1
    copied = 0 if len(folds) else shared  # click rates differ by fold
    for start in range(0, rows, keys.shape[1]):
        block = min(keys.shape[1], rows - start)
        first, ahead = (copied if start else 0), 1 + _PROBES_AHEAD // block
        for announced in range(first, count + ahead):
            if announced < count:
                column = uint64(slots[announced, COLUMN])
                for index in range(1 if announced < copied else block):
                    keys[announced, index] = key = slot_key(words[uint64(start + index), column], announced, slots)
                    expect(table, key)
            if announced - first < min(block, rows - start - block):
                _expect_row(start + block + announced - first, words, ids, values)
            slot = announced - ahead
            if slot < first or slots[slot, KIND] == LIST:
                continue
            at, done = uint64(slot), 1 if slot < copied else block
            unseen, absent = _fill_entries(words, slots, at, table, folds, keys[at], start, done, ids, values)
            if slots[at, KIND] == NUMBER or slots[at, KIND] == MINMAX:
                unseen = 0
                _fill_numbers(words, slots, at, edges[at], scaling[at], start, done, ids, values)
            times = rows if slot < copied else 1
            tally[at, KNOWN] += times * (done - unseen - absent)
            tally[at, UNSEEN] += times * unseen
            tally[at, ABSENT] += times * absent
    _repeat_first_row(ids, values, copied)
    return shared


@inlined
def _expect_row(row: int, words: Array, ids: Array, values: Array) -> None:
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
def _same_in_all_rows(words: Array, column: int) -> bool:
    for row in range(1, len(words)):  # noqa: SIM110
        if words[row, column] != words[0, column]:
            return False
    return True


@kernel
def look_up_lists(
    heap: Array,
    offsets: Array,
    bags: Array,
    list_slots: Array,
    slots: Array,
    scaling: Array,
    table: Array,
    folds: Array,
    bag_summaries: Array,
    out: tuple[Array, Array, Array, Array, Array],
    tally: Array,
) -> None:
    """Do for lists what `look_up` does for the rest. A bag is one distinct list, at offsets[bag] in the heap.

    bag_summaries (bags, 3) starts at -1, and keeps each bag's length, mean click rate and share of unseen members.
    """
    ids, values, members, weights, owners = out
    filled = 0
    for row in range(len(bags)):
        fold = as_int(folds[row]) if len(folds) else 0
        for index, slot in enumerate(list_slots):
            bag, first_row = bags[row, index], slots[slot, FIRST_ROW]
            if offsets[bag] == MISSING:
                ids[row, slot], values[row, 0, slot], values[row, 1, slot] = first_row + MISSING_ROW, 0, 0
                tally[slot, ABSENT] += 1
                continue
            summary, start = bag_summaries[bag], as_int(offsets[bag])
            if summary[0] < 0:
                length, rates, unseen = as_int(heap[start]), 0.0, 0
                for at in range(start + 1, start + 1 + 2 * length, 2):
                    own_row, rate, _ = fitted_entry(table, slot_key(heap[at], slot, slots), fold)
                    weight = uint64(heap[at + 1]).view(float64) * scaling[slot, 1]
                    weight = min(max(weight, -_MAX_WEIGHT), _MAX_WEIGHT)
                    members[filled] = own_row if own_row > 0 else first_row + UNSEEN_ROW
                    weights[filled], owners[filled] = weight / np.sqrt(length), bag
                    filled, rates, unseen = filled + 1, rates + rate * weight, unseen + (own_row == 0)
                summary[0], summary[1], summary[2] = length, rates / length, unseen / length
            ids[row, slot] = first_row + FIRST_BUCKET_ROW
            values[row, 0, slot], values[row, 1, slot] = np.log(summary[0]), summary[1]
            tally[slot, KNOWN] += 1 - summary[2]
            tally[slot, UNSEEN] += summary[2]
