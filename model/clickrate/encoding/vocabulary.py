"""One flat hash table for the values of all fields: (capacity, words) uint64, a key and its payload.

Linear probing; key 0 is a free place, and at least one place is always free.
"""

from typing import Any

import numpy as np
from numpy import uint64

from clickrate.kernels.compiling import Array, Word, aligned_zeros, as_int, inlined, kernel, prefetch

_STEP = np.float32(2**-11)


def empty_vocabulary(capacity: int, words: int = 2) -> Array:
    return aligned_zeros(capacity * words, uint64).reshape(capacity, words)


@inlined
def _home(vocabulary: Array, key: Word) -> int:
    return as_int(((key >> uint64(32)) * uint64(len(vocabulary))) >> uint64(32))


@inlined
def prefetch_key(vocabulary: Array, key: Word) -> None:
    """Ahead of a `find`: a large vocabulary misses the cache on nearly every first probe."""
    prefetch(vocabulary, vocabulary.shape[1] * _home(vocabulary, key))


@inlined
def find(vocabulary: Array, key: Word, ignored_bits: Word = 0) -> int:
    """The place of `key`, or the free place where it belongs. The lowest bits do not decide where that is."""
    place = _home(vocabulary, key)
    while vocabulary[uint64(place), 0] ^ key > uint64(ignored_bits) and vocabulary[uint64(place), 0] != 0:
        place = place + 1 if place + 1 < len(vocabulary) else 0
    return place


@kernel
def _locate(vocabulary: Array, keys: Array, places: Array) -> None:
    for index in range(len(keys)):
        places[index] = find(vocabulary, keys[index])


@kernel
def _insert(vocabulary: Array, keys: Array, places: Array) -> None:
    for index in range(len(keys)):
        prefetch_key(vocabulary, keys[min(index + 16, len(keys) - 1)])
        places[index] = find(vocabulary, keys[index])
        vocabulary[places[index], 0] = keys[index]


def locate(vocabulary: Array, keys: Array) -> Array:
    places = np.empty(len(keys), np.int64)
    _locate(vocabulary, np.ascontiguousarray(keys), places)
    return places


def insert(vocabulary: Array, keys: Array) -> Array:
    """Add the keys, and give their places."""
    places = np.empty(len(keys), np.int64)
    _insert(vocabulary, np.ascontiguousarray(keys), places)
    return places


def embedding_rows(vocabulary: Array) -> Array:
    """A fitted payload is an int32 embedding row, then `packed_statistics`: one, or for training one for each fifth."""
    return vocabulary.view(np.int32)[:, 2]


def fill(vocabulary: Array, keys: Array, rows: Array, statistics: Array) -> None:
    """Add fitted entries; `statistics` is (keys, 1 or fifths)."""
    _write_payloads(vocabulary.view(np.uint32), insert(vocabulary, keys), rows.view(np.uint32), statistics)


@kernel
def _write_payloads(vocabulary: Array, places: Array, rows: Array, statistics: Array) -> None:
    for index in range(len(places)):
        vocabulary[places[index], 2] = rows[index]
        for fifth in range(statistics.shape[1]):
            vocabulary[places[index], 3 + fifth] = statistics[index, fifth]


@inlined
def fitted_payload(vocabulary: Array, key: Word, ignored_bits: Word, fifth: int) -> Word:
    """With the statistics of that fifth alone. No key finds a free place, whose payload is 0."""
    place, half = uint64(find(vocabulary, key, ignored_bits)), uint64(3 + fifth)
    statistics = vocabulary[place, half >> uint64(1)] >> (uint64(32) * (half & uint64(1)))
    return statistics << uint64(32) | uint64(np.uint32(vocabulary[place, 1]))


@inlined
def unpacked(payload: Word) -> tuple[int, Any, Any]:
    """(embedding row, click rate, frequency). The row is 0 for an unseen value, and -1 for a rare one."""
    rate, frequency = np.int16(payload >> uint64(32)), np.int16(payload >> uint64(48))
    return as_int(np.int32(payload)), np.float32(rate) * _STEP, np.float32(frequency) * _STEP


def packed_statistics(rates: Array, frequencies: Array) -> Array:
    """Each in 16-bit fixed point."""
    halves = [np.rint(each / _STEP).astype(np.int16) for each in (rates.clip(-15, 15), frequencies)]
    return np.stack(halves, -1).view(np.uint32)[..., 0]
