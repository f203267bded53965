"""The best of some candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from clickrate.encoding.lookup import COLUMN
from clickrate.first_layer.parts import FirstLayer
from clickrate.kernels.compiling import Array
from clickrate.requests.candidates import Candidates
from clickrate.schema import Schema
from clickrate.scoring.item_network import ItemNetwork
from clickrate.scoring.items import Items
from clickrate.scoring.tower import Layer
from clickrate.values.cells import MISSING

_REQUEST_SHAPES = 8  # each keeps a copy of most of the dense weights
_SORTED_WHOLE = 64


@dataclass(frozen=True)
class Ranked:
    index: Array  # into the candidates, best first
    ctr: Array  # of those
    unknown: Array  # the candidates whose key is not in its table


def best_first(ctr: Array, bids: Array | None, top_k: int | None) -> Array:
    """Ties go to the earlier candidate."""
    losses = -ctr if bids is None else -ctr * bids
    if top_k is None or len(ctr) <= max(2 * top_k, _SORTED_WHOLE):
        return losses.argsort(kind="stable")[:top_k]
    (good,) = (losses <= np.partition(losses, top_k - 1)[top_k - 1]).nonzero()
    best: Array = good[losses[good].argsort(kind="stable")[:top_k]]
    return best


class ItemNetworks:
    """Chooses how to score a request, by which of its columns vary."""

    def __init__(self, schema: Schema, layer: FirstLayer, later: Sequence[Layer], max_bytes: int) -> None:
        """`max_bytes` is for the items of one table."""
        filled = schema.filled_columns
        items = [Items(schema, layer, table, max_bytes) for table in range(len(schema.tables))]
        self.items = [each for each in items if len(each.slots) and schema.position_column not in filled]
        self._filled, self._filled_columns = filled, np.array(sorted(filled), np.int64)
        self._network = lru_cache(_REQUEST_SHAPES)(partial(_network, schema, layer, later, self.items))

    def network_for(self, candidates: Candidates) -> ItemNetwork | None:
        shared = self._filled_columns[candidates.context.words[0, self._filled_columns] != MISSING]
        network = self._network(candidates.columns, tuple(shared.tolist()))
        if network and (key := network.items.key_column) in self._filled and MISSING in candidates.cells_of(key):
            return None  # another table has to fill the key in first
        return network


def _network(
    schema: Schema,
    layer: FirstLayer,
    later: Sequence[Layer],
    choices: Sequence[Items],
    sent: tuple[int, ...],
    shared: tuple[int, ...],
) -> ItemNetwork | None:
    """`shared` are the columns of tables that the context holds. None where no item has most of what varies."""
    items = max((each for each in choices if each.key_column in sent), key=lambda each: len(each.slots), default=None)
    if items is None:
        return None
    varying = {*sent, *items.columns.intersection(shared)} - {items.key_column}
    varying |= schema.filled_from(varying)
    if items.key_column in varying or np.isin(layer.encoder.slots[:, COLUMN], list(varying)).sum() > len(items.slots):
        return None
    return ItemNetwork(schema, layer, later, items, varying)
