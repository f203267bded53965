"""One flat hash table for the values of all fields: (capacity, 2) uint64, a key and its payload.

Linear probing; key 0 is a free place, and at least one place is always free.
"""

from typing import Any

import numpy as np
from numpy import uint64

from clickrate.compiled import Array, Word, as_int, inlined, kernel, prefetch

_STEP = np.float32(2**-11)


@inlined
def _home(table: Array, key: Word) -> int:
    return as_int(((key >> uint64(32)) * uint64(len(table))) >> uint64(32))


@inlined
def expect_beside(table: Array, key: Word, by_place: Array) -> None:
    """Announce a read of the row that another array has for the key's place."""
    prefetch(by_place, by_place.strides[0] // by_place.itemsize * _home(table, key))


@inlined
def expect(table: Array, key: Word) -> None:
    """Announce a `find`: a large table misses the cache on nearly every first probe."""
    prefetch(table, 2 * _home(table, key))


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
    """A fitted payload is an int32 embedding row, then a click rate and a frequency in 16-bit fixed point."""
    return table.view(np.int32)[:, 2]


def statistics(table: Array) -> Array:
    return table.view(np.uint32)[:, 3]


@inlined
def packed_statistics(rate: float, frequency: float) -> Word:
    low, high = (as_int(np.rint(min(max(rate, -15), 15) / _STEP)), as_int(np.rint(frequency / _STEP)))
    return np.uint32(low & 0xFFFF | high << 16)


@inlined
def unpacked_statistics(packed: Word) -> tuple[Any, Any]:
    return np.float32(np.int16(packed & 0xFFFF)) * _STEP, np.float32(np.int16(packed >> 16)) * _STEP
