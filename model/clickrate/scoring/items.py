"""What is the same for an item in every request, computed when the item is first ranked.

An item's row holds the first layer's sum over its own pairs of slots, its embeddings, what it adds to a tally, and
those of its cells that are part of a combination.
"""

import threading

import numpy as np

from clickrate.encoding.lookup import KNOWN_TALLY, MISSING_TALLY, UNSEEN_TALLY
from clickrate.encoding.states import value_states
from clickrate.first_layer.parts import FirstLayer, SlotGroup
from clickrate.kernels.compiling import Array, kernel
from clickrate.kernels.matrices import Product
from clickrate.kernels.simd import LANES, add_to, in_whole_vectors, load
from clickrate.schema import Schema
from clickrate.scoring.item_store import ItemStore
from clickrate.tables.filling import Filler
from clickrate.values.cells import MISSING, Cells


class Items:
    """Those of one table, with the fields that other tables fill in from it. Hold `lock` while using their rows."""

    def __init__(self, schema: Schema, layer: FirstLayer, table: int, max_bytes: int) -> None:
        keys = [schema.names.index(use.key) for use in schema.tables]
        self.table, self.key_column, self._fields = table, keys[table], len(schema.fields)
        self.columns = {self.key_column} | schema.filled_from([self.key_column])
        self.group, self._width = SlotGroup(layer, self.columns, pairs=True), layer.width
        self.slots, self.lock = self.group.slots, threading.Lock()
        self.chained = [index for index, key in enumerate(keys) if key in self.columns and index != table]
        self._by_pairs = Product(layer.weights[layer.inner_pair_rows(self.slots)])
        self._tally_rows = np.array([*self.slots, *(len(schema.slots) + each for each in (table, *self.chained))])
        self._states_at = len(layer.bias) + len(self.slots) * layer.width
        self.combined_columns = np.intersect1d(layer.encoder.combinations.columns, list(self.columns))
        self._states_end, count = self._states_at + 2 * len(self._tally_rows), len(self.combined_columns)
        self.store = ItemStore(in_whole_vectors(self._states_end + 2 * count), max_bytes)
        self.combined_cells = self.store.rows.view(np.uint64)[:, self.store.width // 2 - count :]

    def places(self, keys: Array, table_places: Array, filler: Filler) -> Array:
        """Of these items' rows in the store."""
        # Any change to a table further down the chain makes every item a new one.
        salt = hash(tuple([filler.bound[each].table.spans.tobytes() for each in self.chained]))
        places, new = self.store.places(keys, table_places, filler.bound[self.table].table, salt)
        if len(new):
            try:
                rows, cells = self._rows(keys[new], filler)
                self.store.rows[places[new], : self._states_end], self.combined_cells[places[new]] = rows, cells
            except BaseException:
                self.store.forget_all()
                raise
        return places

    def _rows(self, keys: Array, filler: Filler) -> tuple[Array, Array]:
        words = np.full((len(keys), self._fields), MISSING)
        words[:, self.key_column] = keys
        cells = filler.fill(Cells(words, np.ones(1, np.uint64)))
        embeddings, pairs = np.split(self.group.inputs(cells), [len(self.slots) * self._width], 1)
        states = [value_states(self.group.encoder, cells)]
        for bound in (filler.bound[each] for each in (self.table, *self.chained)):
            missing = words[:, bound.key_column] == MISSING
            states.append(np.stack([(bound.places(words) < 0) & ~missing, missing], 1)[:, None])
        by_row = np.concatenate(states, 1, dtype=np.float32).reshape(len(keys), -1)
        return np.concatenate([self._by_pairs(pairs), embeddings, by_row], 1), cells.words[:, self.combined_columns]

    def count(self, places: Array, counted: Array, tally: Array) -> None:
        """Add the items' values to a model's tally, in those of its rows that are `counted`."""
        sums = np.zeros(2 * len(self._tally_rows) + LANES, np.float32)
        _count(self.store.floats, self.store.width, self._states_at, places, self._tally_rows, counted, sums, tally)


@kernel
def _count(
    floats: Array, width: int, at: int, places: Array, rows: Array, counted: Array, sums: Array, tally: Array
) -> None:
    for place in places:
        for lane in range(0, 2 * len(rows), LANES):
            add_to(sums, lane, 1, load(floats, place * width + at + lane))
    for index, row in enumerate(rows):
        if counted[row]:
            unseen, missing = sums[2 * index], sums[2 * index + 1]
            tally[row, KNOWN_TALLY] += max(len(places) - unseen - missing, 0)
            tally[row, UNSEEN_TALLY] += unseen
            tally[row, MISSING_TALLY] += missing
