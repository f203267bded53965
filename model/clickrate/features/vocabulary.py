"""One flat hash table for the values of all fields: (capacity, words) uint64, a key and its payload.

Linear probing; key 0 is a free place, and at least one place is always free.
"""

from typing import Any

import numpy as np
from numpy import uint64

from clickrate.compiled import Array, Word, aligned_zeros, as_int, inlined, kernel, prefetch

_STEP = np.float32(2**-11)


def empty_table(capacity: int, words: int = 2) -> Array:
    return aligned_zeros(capacity * words, uint64).reshape(capacity, words)


@inlined
def _home(table: Array, key: Word) -> int:
    return as_int(((key >> uint64(32)) * uint64(len(table))) >> uint64(32))


@inlined
def expect(table: Array, key: Word) -> None:
    """Announce a `find`: a large table misses the cache on nearly every first probe."""
    prefetch(table, table.shape[1] * _home(table, key))


@inlined
def find(table: Array, key: Word) -> int:
    """The place of `key`, or the free place where it belongs."""
    place = _home(table, key)
    while table[uint64(place), 0] != key and table[uint64(place), 0] != 0:
        place = place + 1 if place + 1 < len(table) else 0
    return place


@kernel
def _locate(table: Array, keys: Array, places: Array) -> None:
    for index in range(len(keys)):
        places[index] = find(table, keys[index])


@kernel
def _insert(table: Array, keys: Array, places: Array) -> None:
    for index in range(len(keys)):
        expect(table, keys[min(index + 16, len(keys) - 1)])
        places[index] = find(table, keys[index])
        table[places[index], 0] = keys[index]


def locate(table: Array, keys: Array) -> Array:
    places = np.empty(len(keys), np.int64)
    _locate(table, np.ascontiguousarray(keys), places)
    return places


def insert(table: Array, keys: Array) -> Array:
    """Add the keys, and give their places."""
    places = np.empty(len(keys), np.int64)
    _insert(table, np.ascontiguousarray(keys), places)
    return places


def embedding_rows(table: Array) -> Array:
    """A fitted payload is an int32 embedding row, then `packed_statistics`: one, or for training one for each fold."""
    return table.view(np.int32)[:, 2]


def fill(table: Array, keys: Array, rows: Array, statistics: Array) -> None:
    """Add fitted entries; `statistics` is (keys, 1 or folds)."""
    _write_payloads(table.view(np.uint32), insert(table, keys), rows.view(np.uint32), statistics)


@kernel
def _write_payloads(table: Array, places: Array, rows: Array, statistics: Array) -> None:
    for index in range(len(places)):
        table[places[index], 2] = rows[index]
        for fold in range(statistics.shape[1]):
            table[places[index], 3 + fold] = statistics[index, fold]


@inlined
def fitted_payload(table: Array, key: Word, fold: int) -> Word:
    """With the statistics of that fold alone. No key finds a free place, whose payload is 0."""
    place, half = uint64(find(table, key)), uint64(3 + fold)
    statistics = table[place, half >> uint64(1)] >> (uint64(32) * (half & uint64(1)))
    return statistics << uint64(32) | uint64(np.uint32(table[place, 1]))


@inlined
def unpacked(payload: Word) -> tuple[int, Any, Any]:
    """(embedding row, click rate, frequency). The row is 0 for an unseen value, and -1 for a rare one."""
    rate, frequency = np.int16(payload >> uint64(32)), np.int16(payload >> uint64(48))
    return as_int(np.int32(payload)), np.float32(rate) * _STEP, np.float32(frequency) * _STEP


def packed_statistics(rates: Array, frequencies: Array) -> Array:
    """Each in 16-bit fixed point."""
    halves = [np.rint(each / _STEP).astype(np.int16) for each in (rates.clip(-15, 15), frequencies)]
    return np.stack(halves, -1).view(np.uint32)[..., 0]
