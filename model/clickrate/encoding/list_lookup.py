"""What lookup.py does, for lists and vectors. Each becomes a bag: a weighted sum of rows of the table."""

import numpy as np
from numpy import float32, float64

from clickrate.encoding.lookup import (
    COMPONENTS,
    FIRST_BUCKET_ROW,
    FIRST_COMPONENT,
    FIRST_ROW,
    KIND,
    KNOWN_TALLY,
    MAX_DEVIATIONS,
    MISSING_ROW,
    MISSING_TALLY,
    UNSEEN_ROW,
    UNSEEN_TALLY,
    ignored_bits_of,
    slot_key,
)
from clickrate.encoding.vocabulary import fitted_payload, unpacked
from clickrate.field_kinds import VECTOR_SLOT
from clickrate.kernels.compiling import Array, as_int, inlined, kernel
from clickrate.values.cells import MISSING

FIRST_COMPONENT_ROW = FIRST_BUCKET_ROW + 1
_MAX_WEIGHT = 100.0  # times the field's usual weight
_MAGNITUDE, _RATE, _UNSEEN = range(3)  # of a bag's summary


@inlined
def _fill_members(
    heap: Array, start: int, slot: int, slots: Array, scaling: Array, vocabulary: Array, fifth: int,
    members: Array, weights: Array, summary: Array,
) -> int:  # fmt: skip
    """An averaged list gives its members' mean alone. A history's length and sum would tell a user's rows apart."""
    length, rates, unseen, ignored_bits = as_int(heap[start]), 0.0, 0, ignored_bits_of(slot, slots)
    averaged, gain = scaling[0] != 0, scaling[1]
    for index in range(length):
        key = slot_key(heap[start + 1 + 2 * index], slot, slots)
        own_row, rate, _ = unpacked(fitted_payload(vocabulary, key, ignored_bits, fifth))
        weight = min(max(np.uint64(heap[start + 2 + 2 * index]).view(float64) * gain, -_MAX_WEIGHT), _MAX_WEIGHT)
        members[index] = own_row if own_row > 0 else slots[slot, FIRST_ROW] + UNSEEN_ROW
        weights[index] = weight / (length if averaged else np.sqrt(length))
        rates, unseen = rates + rate * weight, unseen + (own_row == 0)
    summary[_MAGNITUDE], summary[_RATE], summary[_UNSEEN] = np.log(float64(length)), rates / length, unseen / length
    if averaged:
        summary[_MAGNITUDE] = summary[_RATE] = 0
    return length


@inlined
def _fill_components(
    numbers: Array, first_row: int, standards: Array, members: Array, weights: Array, summary: Array
) -> int:
    """Each component has a row, which its standardised value multiplies. A missing one counts as the mean."""
    squares = float32(0)
    for index in range(len(numbers)):
        row = np.uint64(first_row + index)
        deviation = (numbers[index] - standards[row, 0]) * standards[row, 1]
        deviation = float32(min(max(deviation, -MAX_DEVIATIONS), MAX_DEVIATIONS) if deviation == deviation else 0)
        members[index], weights[index], squares = row, deviation, squares + deviation * deviation
    summary[_MAGNITUDE], summary[_RATE], summary[_UNSEEN] = np.sqrt(squares / len(numbers)) - 1, 0, 0
    return len(numbers)


@kernel
def look_up_lists(
    heap: Array, cells: Array, bags: Array, list_slots: Array, slots: Array, scaling: Array, standards: Array,
    vocabulary: Array, fifths: Array, summaries: Array, out: tuple[Array, Array, Array, Array, Array], tally: Array,
) -> None:  # fmt: skip
    """`cells` and `bags` are (B, M). Rows that share a list share its bag. `summaries` (bags, 3) starts as NaN."""
    ids, values, members, weights, owners = out
    filled = 0
    for row in range(len(bags)):
        fifth = as_int(fifths[row]) if len(fifths) else 0
        for index, slot in enumerate(list_slots):
            bag, first_row = bags[row, index], slots[slot, FIRST_ROW]
            if cells[row, index] == MISSING:
                ids[row, slot], values[row, 0, slot], values[row, 1, slot] = first_row + MISSING_ROW, 0, 0
                tally[slot, MISSING_TALLY] += 1
                continue
            summary, start = summaries[bag], as_int(cells[row, index])
            if np.isnan(summary[_UNSEEN]):
                if slots[slot, KIND] == VECTOR_SLOT:
                    numbers = heap[start + 1 :].view(float32)[slots[slot, FIRST_COMPONENT] :][: slots[slot, COMPONENTS]]
                    count = _fill_components(
                        numbers, first_row + FIRST_COMPONENT_ROW, standards, members[filled:], weights[filled:], summary
                    )
                else:
                    count = _fill_members(
                        heap, start, slot, slots, scaling[slot], vocabulary, fifth,
                        members[filled:], weights[filled:], summary,
                    )  # fmt: skip
                owners[filled : filled + count] = bag
                filled += count
            ids[row, slot] = first_row + FIRST_BUCKET_ROW
            values[row, 0, slot], values[row, 1, slot] = summary[_MAGNITUDE], summary[_RATE]
            tally[slot, KNOWN_TALLY] += 1 - summary[_UNSEEN]
            tally[slot, UNSEEN_TALLY] += summary[_UNSEEN]
