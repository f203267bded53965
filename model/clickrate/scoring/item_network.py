"""Candidates to logits, starting from what is kept for each item.

A request's slots fall into three groups. The context's are summed once, and their products with the others become
weights, as in the fold. The item's come from items.py. The varying ones are those that the request gives for each
candidate. Where one is also the item's, only the difference from the item's own embedding is computed.
Combinations may span the groups, so they are looked up for each candidate.
"""

from collections.abc import Sequence

import numpy as np

from clickrate.encoding.lookup import KNOWN_TALLY, MISSING_TALLY, UNSEEN_TALLY
from clickrate.first_layer.forward import add_weighted_rows
from clickrate.first_layer.parts import FirstLayer, SlotGroup
from clickrate.kernels.compiling import Array, kernel
from clickrate.kernels.matrices import TILE_ROWS, Product, padded
from clickrate.kernels.simd import LANES, add_scaled, load, store, zeros
from clickrate.requests.candidates import Candidates
from clickrate.schema import Schema
from clickrate.scoring.item_store import BLOCK_ROWS
from clickrate.scoring.items import Items
from clickrate.scoring.tower import Layer
from clickrate.tables.filling import Filler
from clickrate.values.cells import MISSING, Cells

_RUN_ROWS = 22 * TILE_ROWS  # their sums stay in the cache until the next layer reads them


class _Folding:
    """The weights of some slots' embeddings, with their products with a request's context folded in."""

    def __init__(self, layer: FirstLayer, slots: Array, context_slots: Array, more_rows: Array, floor: float) -> None:
        """`more_rows` of the layer follow them unchanged."""
        size, rows = len(slots) * len(layer.bias), layer.embedding_rows(slots)
        self._linear = padded(layer.weights[rows].reshape(layer.width, size))
        self._crossed = Product(layer.weights[layer.pair_rows(context_slots, slots)].reshape(len(context_slots), size))
        self.product = Product(layer.weights[np.append(rows, more_rows)], floor=floor)
        self._folded = self.product.weights[: rows.size].reshape(layer.width, size)

    def fold(self, context: Array) -> None:
        """Of its embeddings, (D, C)."""
        self._crossed(context, self._linear, self._folded)


class ItemNetwork:
    """For requests in which the same columns vary."""

    def __init__(
        self, schema: Schema, layer: FirstLayer, later: Sequence[Layer], items: Items, varying: set[int]
    ) -> None:
        self._layer, self.items, self._slots = layer, items, len(schema.slots)
        self._context = SlotGroup(layer, set(range(len(schema.fields))) - items.columns - varying, pairs=True)
        self._varying = SlotGroup(layer, varying, pairs=False)
        self._varying_columns = sorted(varying)
        self._fillable = sorted(varying & schema.filled_columns)
        shared, own, sent = self._context.slots, items.slots, self._varying.slots
        self._context_rows = np.array([*layer.embedding_rows(shared).flat, *layer.inner_pair_rows(shared)], np.int32)
        self._into_bias = np.zeros(len(self._context_rows), np.int32)
        self._combined = Product(layer.combined_weights, floor=0.0) if len(layer.combined_weights) else None
        floor = -np.inf if self._combined else 0.0  # the last term brings the ReLU
        self._own = _Folding(layer, own, shared, np.empty(0, int), -np.inf if len(sent) else floor)
        self._sent = _Folding(
            layer, sent, shared, np.append(layer.pair_rows(sent, own), layer.inner_pair_rows(sent)), floor
        )
        self._overridden = np.array(
            [own.tolist().index(slot) if slot in own else -1 for slot in sent.tolist()], np.int64
        )
        self._layers = [*(Product(*each, floor=0.0) for each in later[:-1]), Product(*later[-1])]
        self._outputs = [
            padded(np.zeros((_RUN_ROWS, len(bias)))) for bias in (layer.bias, *(bias for _, bias in later))
        ]

        keys = [schema.names.index(use.key) for use in schema.tables]
        self._varying_tables = [index for index, key in enumerate(keys) if key in varying]
        shared_tables = [index for index, key in enumerate(keys) if key not in varying | items.columns]
        self._shared_rows = np.array([*shared, *(self._slots + index for index in shared_tables)], np.int64)
        self._shared_tables = np.array(shared_tables, np.int64)
        self._from_items = np.ones(self._slots + len(keys), bool)
        self._from_items[[*sent, *(self._slots + index for index in self._varying_tables)]] = False

    def logits(self, candidates: Candidates, table_places: Array, filler: Filler, tally: Array) -> Array:
        """`table_places` are those of the items in their table."""
        layer, items, count = self._layer, self.items, len(candidates)
        words, heap = candidates.context
        context, shared = Cells(words.copy(), heap), np.zeros((len(self._shared_rows), 3))
        if len(self._shared_tables):
            found = np.zeros((len(filler.bound), 3))
            context = filler.fill(context, found, self._shared_tables)
            shared[len(self._context.slots) :] = found[self._shared_tables]
        inputs = self._context.inputs(context, shared)[0]
        tally[self._shared_rows] += count * shared
        bias, units = layer.bias.copy(), len(layer.bias)
        add_weighted_rows(layer.flat_weights, units, units, self._context_rows, inputs, self._into_bias, bias)
        embeddings = inputs[: layer.width * len(self._context.slots)].reshape(layer.width, -1)
        keys, logits = candidates.cells_of(items.key_column), np.empty(count, np.float32)
        for start in range(0, count, BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            cells = self._varying_cells(candidates, block, filler) if self._varying_columns else None
            sent = self._varying_inputs(cells, filler, tally) if cells else None
            with items.lock:  # the weights and the sums are this block's too
                for folding in (self._own,) if sent is None or not sent.size else (self._own, self._sent):
                    folding.fold(embeddings)
                places = items.places(keys[block], table_places[block], filler)
                combined = self._combined_inputs(context, places, cells) if self._combined else None
                for first in range(0, len(places), _RUN_ROWS):
                    run = slice(first, first + _RUN_ROWS)
                    logits[block][run] = self._run(places, sent, combined, run, bias)
                items.count(places, self._from_items, tally)
        return logits

    def _varying_cells(self, candidates: Candidates, block: slice, filler: Filler) -> Cells:
        cells = candidates.written_out(block)
        if self._fillable and len(lacking := np.flatnonzero((cells.words[:, self._fillable] == MISSING).any(1))):
            cells.words[lacking], heap = filler.fill(cells.take(lacking))
            return Cells(cells.words, heap)
        return cells

    def _varying_inputs(self, cells: Cells, filler: Filler, tally: Array) -> Array:
        for index in self._varying_tables:
            bound, counts = filler.bound[index], tally[self._slots + index]
            found, missing = (bound.places(cells.words) >= 0).sum(), (cells.words[:, bound.key_column] == MISSING).sum()
            counts[[KNOWN_TALLY, UNSEEN_TALLY, MISSING_TALLY]] += found, len(cells.words) - found - missing, missing
        counts = self._varying.encoder.new_tally()
        inputs = self._varying.inputs(cells, counts)
        tally[self._varying.slots] += counts
        return inputs

    def _combined_inputs(self, context: Cells, places: Array, varying: Cells | None) -> Array:
        words = context.words.repeat(len(places), 0)
        words[:, self.items.combined_columns] = self.items.combined_cells[places]
        if varying:
            words[:, self._varying_columns] = varying.words[:, self._varying_columns]
        return self._layer.encoder.combined(Cells(words, context.heap))

    def _run(self, places: Array, sent: Array | None, combined: Array | None, run: slice, bias: Array) -> Array:
        store, count = self.items.store, len(places := places[run])
        self._own.product.of_stored(store.floats, store.width, places, bias, hidden := self._outputs[0][:count])
        if sent is not None and sent.size:
            inputs = np.empty((count + 1, len(self._sent.product.weights) + LANES), np.float32)
            _differences(
                store.floats[len(bias) :],
                store.width,
                places,
                len(self.items.slots),
                sent[run],
                self._overridden,
                inputs,
            )
            self._sent.product(inputs[:-1], hidden, hidden)
        if self._combined and combined is not None:
            self._combined(combined[run], hidden, hidden)
        for layer, out in zip(self._layers, self._outputs[1:], strict=True):
            hidden = layer(hidden, None, out[:count])
        return hidden[:, 0]


@kernel
def _differences(
    items: Array, item_width: int, places: Array, item_slots: int, sent: Array, overridden: Array, out: Array
) -> None:
    """How each varying embedding differs from the item's; their products with the item's; and with each other."""
    slots, out_width = len(overridden), out.shape[1]
    width = sent.shape[1] // slots
    for row, place in enumerate(places):
        item, at = place * item_width, row * out_width + sent.shape[1]
        for step in range(width):
            for slot, own in enumerate(overridden):
                before = items[item + step * item_slots + own] if own >= 0 else np.float32(0)
                out[row, step * slots + slot] = sent[row, step * slots + slot] - before
        for slot in range(slots):  # what a store leaves past the products is overwritten, or is no input
            for lane in range(0, item_slots, LANES):
                products = zeros()
                for step in range(width):
                    products = add_scaled(
                        products, out[row, step * slots + slot], load(items, item + step * item_slots + lane)
                    )
                store(out, at + lane, products)
            at += item_slots
        for slot in range(1, slots):
            for lane in range(0, slot, LANES):
                products = zeros()
                for step in range(width):
                    others = load(out, row * out_width + step * slots + lane)
                    products = add_scaled(products, out[row, step * slots + slot], others)
                store(out, at + lane, products)
            at += slot
