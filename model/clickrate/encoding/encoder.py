"""The fitted encoder: cells in, the network's inputs out."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clickrate.encoding.combinations import NO_COMBINATIONS, Combinations
from clickrate.encoding.list_lookup import look_up_lists
from clickrate.encoding.lookup import (
    BLOCK_ROWS,
    COLUMN,
    COMPONENTS,
    FIRST_COMPONENT,
    HASH_BUCKETS,
    KIND,
    TABLE,
    look_up,
)
from clickrate.encoding.position import NO_POSITIONS, Positions
from clickrate.field_kinds import HASHED_SLOT, LIST_SLOT
from clickrate.kernels.compiling import Array
from clickrate.values.cells import MISSING, Cells
from clickrate.version_files import ENCODER, VOCABULARY, map_array

_SMALL = ("slots", "edges", "scaling", "standards", "positions")
_NO_FIFTHS = np.empty(0, np.uint8)
_NO_INTEGERS, _NO_WEIGHTS = np.empty(0, np.int32), np.empty(0, np.float32)


class Encoded(NamedTuple):
    """B rows, F slots, M multi-valued slots, N members of their lists."""

    ids: Array  # (B, F) int32 rows of the embedding table
    values: Array  # (B, 2, F) float32: a number's standardised log or a category's frequency; a click rate
    bags: Array  # (B, M) int32, each below B * M; rows that share a list share its bag
    members: Array  # (N,) int32 rows of the embedding table
    weights: Array  # (N,) float32
    owners: Array  # (N,) int32: each member's bag
    shared_slots: int = 0  # leading slots that are the same in every row
    combined: Array | None = None  # (B, K) float32, where the model has combinations

    @property
    def arrays(self) -> tuple[Array, ...]:
        of_slots = self.ids, self.values, self.bags, self.members, self.weights, self.owners
        return of_slots if self.combined is None else (*of_slots, self.combined)

    def table_rows(self) -> Array:
        """Every row of the embedding table that these impressions read: the ids, then the members."""
        return np.concatenate([self.ids.ravel(), self.members])

    def renumbered(self, rows: Array) -> "Encoded":
        """For another table, in which `rows` stand for `table_rows()`."""
        return self._replace(ids=rows[: self.ids.size].reshape(self.ids.shape), members=rows[self.ids.size :])


@dataclass(frozen=True)
class Encoder:
    slots: Array  # (F, 9) int64, see lookup.py
    edges: Array  # (F, BUCKETS) float32 between the buckets of a number
    # (F, 2) float64: what to subtract from a magnitude, and what to multiply it by. Of a list: whether its members are
    # averaged, and what to multiply their weights by.
    scaling: Array
    standards: Array  # (rows, 2) float32: the same for a vector's components, by their rows of the table
    vocabulary: Array  # see vocabulary.py
    positions: Positions = NO_POSITIONS
    combinations: Combinations = NO_COMBINATIONS

    @cached_property
    def list_slots(self) -> Array:
        return np.flatnonzero(self.slots[:, KIND] >= LIST_SLOT)

    def new_tally(self) -> Array:
        """(F, 3): how many values of each slot were known, unseen and missing."""
        return np.zeros((len(self.slots), 3))

    def combined(self, cells: Cells, fifths: Array = _NO_FIFTHS) -> Array:
        """(B, K): the first layer's inputs that come from combinations. It reads only `combinations.columns`."""
        return self.combinations.look_up(cells.words, self.vocabulary, fifths)

    def encode(self, cells: Cells, tally: Array | None = None, fifths: Array = _NO_FIFTHS) -> Encoded:
        """With a vocabulary by fifth, pass each row's fifth: its click rates are then those counted outside it."""
        rows, slots = len(cells.words), self.slots
        tally = self.new_tally() if tally is None else tally
        ids, values = np.empty((rows, len(slots)), np.int32), np.empty((rows, 2, len(slots)), np.float32)
        scratch = np.empty((len(slots) + 1, 2, BLOCK_ROWS), np.uint64)
        shared = look_up(
            cells.words, slots, self.edges, self.scaling, self.vocabulary, fifths, scratch, ids, values, tally
        )
        combined = self.combined(cells, fifths) if len(self.combinations.parts) else None
        if not len(self.list_slots):
            bags = np.empty((rows, 0), np.int32)
            return Encoded(ids, values, bags, _NO_INTEGERS, _NO_WEIGHTS, _NO_INTEGERS, shared, combined)

        list_slots = slots[self.list_slots]
        lists = np.ascontiguousarray(cells.words[:, list_slots[:, COLUMN]])
        # The slots of one vector share its cell. A place within the vector tells their bags apart.
        places = np.where(lists == MISSING, MISSING, lists + (list_slots[:, FIRST_COMPONENT] // 2).astype(np.uint64))
        distinct, first, inverse = np.unique(places, return_index=True, return_inverse=True)
        bags, first = inverse.astype(np.int32, order="C"), first[distinct != MISSING]
        lengths = list_slots[first % len(list_slots), COMPONENTS]
        count = int(np.where(lengths, lengths, cells.heap[lists.flat[first]].astype(np.int64)).sum())
        members, weights, owners = np.empty(count, np.int32), np.empty(count, np.float32), np.empty(count, np.int32)
        summaries, out = np.full((len(distinct), 3), np.nan), (ids, values, members, weights, owners)
        look_up_lists(
            cells.heap, lists, bags, self.list_slots, slots, self.scaling, self.standards, self.vocabulary, fifths,
            summaries, out, tally,
        )  # fmt: skip
        return Encoded(ids, values, bags, members, weights, owners, shared, combined)

    def save(self, folder: Path) -> None:
        small = {name: np.asarray(value) for name, value in vars(self).items() if name in _SMALL}
        np.savez(folder / ENCODER, allow_pickle=False, combinations=self.combinations.parts, **small)
        np.save(folder / VOCABULARY, self.vocabulary)

    @classmethod
    def load(cls, folder: Path, vocabulary: Array | None = None) -> "Encoder":
        vocabulary = map_array(folder / VOCABULARY) if vocabulary is None else vocabulary
        with np.load(folder / ENCODER) as small:
            standards = small.get("standards", np.zeros((0, 2), np.float32))
            positions = Positions(*small.get("positions", NO_POSITIONS))
            combinations = Combinations(small.get("combinations", NO_COMBINATIONS.parts))
            slots = _in_format_2(small["slots"])
            return cls(slots, small["edges"], small["scaling"], standards, vocabulary, positions, combinations)


def _in_format_2(slots: Array) -> Array:
    """In format 1 each slot owned its table, and had a number of buckets whether it was hashed or not."""
    if slots.shape[1] > TABLE:
        return slots
    slots = np.column_stack([slots, np.arange(len(slots)), np.zeros((len(slots), COMPONENTS - TABLE), np.int64)])
    slots[slots[:, KIND] != HASHED_SLOT, HASH_BUCKETS] = 0
    return slots
