"""Whether the vocabulary knows each value, row by row. Encoding gives only the totals."""

import numpy as np

from clickrate.encoding.encoder import Encoder
from clickrate.encoding.lookup import COLUMN, KIND, ignored_bits_of, slot_key
from clickrate.encoding.vocabulary import find
from clickrate.field_kinds import LIST_SLOT, MINMAX_SLOT, NUMBER_SLOT, VECTOR_SLOT
from clickrate.kernels.compiling import Array, Word, as_int, inlined, kernel
from clickrate.values.cells import MISSING, Cells


def value_states(encoder: Encoder, cells: Cells) -> Array:
    """(rows, slots, 2): the share that is unseen, and whether it is missing."""
    states = np.zeros((len(cells.words), len(encoder.slots), 2), np.float32)
    _fill_states(*cells, encoder.slots, encoder.vocabulary, states)
    return states


@inlined
def _is_unseen(cell: Word, slot: int, slots: Array, vocabulary: Array) -> bool:
    return bool(vocabulary[find(vocabulary, slot_key(cell, slot, slots), ignored_bits_of(slot, slots)), 0] == 0)


@kernel
def _fill_states(words: Array, heap: Array, slots: Array, vocabulary: Array, states: Array) -> None:
    for row in range(len(words)):
        for slot in range(len(slots)):
            cell, kind = words[row, slots[slot, COLUMN]], slots[slot, KIND]
            if cell == MISSING:
                states[row, slot, 1] = 1
            elif kind == LIST_SLOT:
                start, length = as_int(cell), as_int(heap[cell])
                for member in range(length):
                    states[row, slot, 0] += _is_unseen(heap[start + 1 + 2 * member], slot, slots, vocabulary) / length
            elif kind != NUMBER_SLOT and kind != MINMAX_SLOT and kind != VECTOR_SLOT:
                states[row, slot, 0] = _is_unseen(cell, slot, slots, vocabulary)
