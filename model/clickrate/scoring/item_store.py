"""A bounded store of one row of floats for each item. The oldest row makes room for a new one."""

import numpy as np
from numpy import uint64

from clickrate.kernels.compiling import Array, aligned_zeros, as_int, inlined, kernel, prefetch
from clickrate.kernels.hashing import salted
from clickrate.tables.table import Table

BLOCK_ROWS = 512  # the most that one call asks for. None of their rows is given away before the next call
_WAYS = 8  # entries to a bucket. With fewer, some buckets overflow while the store is far from full
_NAME, _SERIAL = range(2)


class ItemStore:
    """An item goes by its key and by which stored row of the table it has, so a changed item is simply a new one."""

    def __init__(self, width: int, max_bytes: int) -> None:
        self.width, self._capacity = width, max(max_bytes // (4 * width + 8 * _WAYS), 2 * BLOCK_ROWS)
        # Its pages are taken only as they are filled. A kernel may read whole vectors from anywhere in the last row.
        self.floats = aligned_zeros((self._capacity + 1) * width, np.float32)
        self.rows = self.floats.reshape(-1, width)
        self._index = aligned_zeros(self._capacity // 2 * _WAYS * 2, uint64).reshape(-1, _WAYS, 2)
        self._next_serial = self._capacity  # so that the 0 of an unused entry is too old

    def places(self, keys: Array, table_places: Array, table: Table, salt: int) -> tuple[Array, Array]:
        """(each item's row, which of the items the caller must now fill in)"""
        places, new = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
        count = _assign(
            keys, table_places, table.spans, salt, self._index, self._capacity, self._next_serial, places, new
        )
        self._next_serial += count
        return places, new[:count]

    def forget_all(self) -> None:
        self._next_serial += self._capacity


@inlined
def _bucket(index: Array, name: int) -> int:
    return as_int(((uint64(name) >> uint64(32)) * uint64(len(index))) >> uint64(32))


@kernel
def _assign(
    keys: Array, table_places: Array, spans: Array, salt: int, index: Array, capacity: int, next_serial: int,
    places: Array, new: Array,
) -> int:  # fmt: skip
    names, count, oldest_safe = places.view(uint64), 0, next_serial - capacity + BLOCK_ROWS
    for row in range(len(keys)):
        segment = len(spans) - 1
        while segment >= 0 and spans[segment, 0] > table_places[row]:
            segment -= 1
        stored_row = spans[segment, 1] + table_places[row] - spans[segment, 0] if segment >= 0 else 0
        names[row] = salted(salted(keys[row], salt), stored_row)
        prefetch(index, _bucket(index, names[row]) * _WAYS * 2)
    for row in range(len(keys)):
        entries, way = index[_bucket(index, names[row])], 0
        for other in range(_WAYS):
            if entries[other, _NAME] == names[row]:
                way = other
                break
            way = other if entries[other, _SERIAL] < entries[way, _SERIAL] else way
        if entries[way, _NAME] != names[row] or as_int(entries[way, _SERIAL]) < oldest_safe:
            entries[way, _NAME], entries[way, _SERIAL], new[count] = names[row], next_serial + count, row
            count += 1
        places[row] = entries[way, _SERIAL] % uint64(capacity)
    return count
