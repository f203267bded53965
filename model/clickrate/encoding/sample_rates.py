"""Click rates within a sample of rows, each of which leaves out the row's own fifth. The search for combinations
judges thousands of candidates by them, so they pass by the vocabulary."""

import numpy as np
from numpy import float32, uint64

from clickrate.encoding.counting import FIFTHS
from clickrate.encoding.fitting import statistics
from clickrate.kernels.compiling import Array, kernel

_PASSES, _STEP, _FIRST_SQUARES = 2, 0.07, 2.0  # of Adagrad, for the additive model


class SampleRates:
    def __init__(self, labels: Array, fifths: Array) -> None:
        """`labels` are float32. A report's are click rates."""
        self.labels, self._fifths, self.base_rate = labels, fifths, float((labels.sum() + 0.5) / (len(labels) + 1))
        self._places = np.empty(1 << (2 * len(labels)).bit_length(), np.int32)
        self._values = np.empty(len(labels), uint64)

    def numbered(self, cells: Array) -> tuple[Array, int]:
        """(each row's value as a number from 0, how many values there are)"""
        numbers = np.empty(len(cells), np.int32)
        self._places.fill(-1)
        return numbers, _number(cells, self._places, self._values, numbers)

    def inputs(self, numbers: Array, count: int) -> Array:
        """(2, rows): the click rate and the frequency of each row's value."""
        outside = np.empty((2, len(numbers)), float32)
        _count_outside(numbers, self.labels, self._fifths, np.zeros((count, FIFTHS + 1, 2), float32), outside)
        return np.stack(statistics(outside[0], outside[1], self.base_rate, 1.0))

    def additive_logits(self, numbers: Array) -> Array:
        """Of a logistic model with a weight for each of the `numbers` (rows, slots), fitted on the other fifths."""
        weights = np.zeros((numbers.max() + 1, 2, FIFTHS), float32)
        weights[:, 1] = _FIRST_SQUARES
        logits, base_logit = np.empty(len(numbers), float32), np.log(self.base_rate / (1 - self.base_rate))
        order = np.random.default_rng(0).permutation(len(numbers))
        _fit_additive(numbers, order, self.labels, self._fifths, base_logit, weights, np.empty(FIFTHS, float32), logits)
        return logits


@kernel
def _number(cells: Array, places: Array, values: Array, numbers: Array) -> int:
    count, last = 0, uint64(len(places) - 1)
    for row in range(len(cells)):
        place = cells[row] >> uint64(8) & last
        while places[place] >= 0 and values[uint64(places[place])] != cells[row]:
            place = place + uint64(1) & last
        if places[place] < 0:
            places[place], values[count] = count, cells[row]
            count += 1
        numbers[row] = places[place]
    return count


@kernel
def _count_outside(numbers: Array, labels: Array, fifths: Array, counts: Array, outside: Array) -> None:
    for row in range(len(numbers)):
        for fifth in (uint64(fifths[row]), uint64(FIFTHS)):
            counts[uint64(numbers[row]), fifth, 0] += 1
            counts[uint64(numbers[row]), fifth, 1] += labels[row]
    for row in range(len(numbers)):
        for outcome in range(2):
            value = uint64(numbers[row])
            outside[outcome, row] = counts[value, FIFTHS, outcome] - counts[value, uint64(fifths[row]), outcome]


@kernel
def _fit_additive(
    numbers: Array, order: Array, labels: Array, fifths: Array, base_logit: float, weights: Array, sums: Array,
    logits: Array,
) -> None:  # fmt: skip
    """Five models side by side. The last pass only scores."""
    for finished in range(_PASSES + 1):
        for row in order:
            for fifth in range(FIFTHS):
                sums[fifth] = base_logit
            for number in numbers[row]:
                for fifth in range(FIFTHS):
                    sums[fifth] += weights[number, 0, fifth]
            logits[row] = sums[fifths[row]]
            if finished < _PASSES:
                for fifth in range(FIFTHS):
                    sums[fifth] = (1 / (1 + np.exp(-sums[fifth])) - labels[row]) * (fifth != fifths[row])
                for number in numbers[row]:
                    for fifth in range(FIFTHS):
                        weights[number, 1, fifth] += sums[fifth] * sums[fifth]
                        weights[number, 0, fifth] -= float32(_STEP) * sums[fifth] / np.sqrt(weights[number, 1, fifth])
