"""The optimiser of the embedding table. A step costs as much as the rows that it touches.

L2 decay and weight averaging apply to every row at every step. Between two touches both are geometric series, so
a row catches up on them in closed form when it is next read.
"""

from typing import NamedTuple

import numpy as np

from clickrate.kernels.compiling import Array, Word, as_int, inlined, kernel, prefetch_run
from clickrate.kernels.simd import LANES, add_scaled, load_first, scaled, store_first

# A row of the state: D weights, D averaged weights, then these.
_MOMENT, _STEP, _PLACE = range(3)
# The settings that the kernels take.
_RATE, _L2, _AVERAGING, _MOMENT_DECAY, _MOMENT_GAIN, _LOG_AVERAGING, _LOG_MOMENT_DECAY = range(7)
_MOMENTS = {"adam": (0.999, 0.001), "rmsprop": (0.99, 0.01), "adagrad": (1.0, 1.0), "sgd": (1.0, 0.0)}
_EPSILON = 1e-8
_AHEAD = 16
MAX_STEPS = 2**24  # the state counts them in a float32


class Touched(NamedTuple):
    ids: Array  # (U,) distinct
    weights: Array  # (U + LANES, D) as they are now; the last rows are spare
    places: Array  # for each id that was asked for, its place among these


class KernelTable:
    """One second moment a row, and no momentum: a row that is rarely touched has none to speak of."""

    def __init__(
        self, table: Array, moments: Array, optimizer: str, learning_rate: float, l2: float, averaging: float
    ) -> None:
        """`moments` are those of an earlier run, or empty."""
        self.width = table.shape[1]
        self.state = np.zeros((len(table), 2 * self.width + 3), np.float32)
        self.state[:, : self.width] = table
        self.steps = 0
        self._warm = bool(len(moments))
        if self._warm:
            self.state[:, 2 * self.width + _MOMENT] = moments
        decay, gain = _MOMENTS[optimizer]
        self._settings = np.array(
            [learning_rate, l2, averaging, decay, gain, np.log(averaging + 1e-300), np.log(decay)]
        )

    def read(self, ids: Array) -> Touched:
        distinct, places = np.empty_like(ids), np.empty_like(ids)
        distinct = distinct[: _number(self.state.view(np.int32), ids, distinct, places)]
        weights = np.zeros((len(distinct) + LANES, self.width), np.float32)
        _read(self.state, distinct, self.steps, self._settings, self._correction(self.steps), weights)
        return Touched(distinct, weights, places)

    def step(self, ids: Array, gradients: Array) -> None:
        """The ids are distinct, and were read since the last step."""
        self.steps += 1
        _step(self.state, ids, gradients, self.steps, self._settings, self._correction(self.steps))

    def averaged(self) -> tuple[Array, Array]:
        """(table, moments). Leaves the state as it is, so that looking never changes what is learned."""
        table, moments = np.empty((len(self.state), self.width), np.float32), np.empty(len(self.state), np.float32)
        _average(self.state, self.steps, self._settings, self._correction(self.steps), table, moments)
        return table, moments

    def _correction(self, steps: int) -> float:
        decay = float(self._settings[_MOMENT_DECAY])
        return 1.0 if self._warm or decay == 1 else 1 / (1 - decay ** max(steps, 1))


@inlined
def _step_size(moment: float, settings: Array, correction: float) -> float:
    size: float = settings[_RATE] / (np.sqrt(moment * correction) + _EPSILON if settings[_MOMENT_GAIN] else 1.0)
    return size


@inlined
def _idling(state: Array, row: Word, steps: int, settings: Array, correction: float) -> tuple[float, ...]:
    """Over its idle steps a row's w becomes decayed * w, and its average forgotten * average + absorbed * w.

    Gives (decayed, forgotten, absorbed, the moment after them).
    """
    width = state.shape[1] // 2 - 1
    idle = steps - as_int(state[row, 2 * width + _STEP])
    moment, averaging = state[row, 2 * width + _MOMENT], settings[_AVERAGING]
    decay = (
        1 / (1 + settings[_L2] * _step_size(moment, settings, correction))
        if moment or not settings[_MOMENT_GAIN]
        else 1.0
    )
    decayed, forgotten = np.exp(idle * np.log(decay)), np.exp(idle * settings[_LOG_AVERAGING])
    gap = averaging - decay
    absorbed = (1 - averaging) * decay * ((forgotten - decayed) / gap if abs(gap) > 1e-9 else idle * decayed / decay)
    return decayed, forgotten, absorbed, moment * np.exp(idle * settings[_LOG_MOMENT_DECAY])


@inlined
def _prefetch_ahead(state: Array, ids: Array, index: int) -> None:
    prefetch_run(state, ids[min(index + _AHEAD, len(ids) - 1)] * state.shape[1], state.shape[1])


@kernel
def _number(state: Array, ids: Array, distinct: Array, places: Array) -> int:
    """A row remembers its last place. That place is of this batch if the row's id stands in it."""
    count, mark = 0, np.uint64(state.shape[1] - 3 + _PLACE)
    for index in range(len(ids)):
        _prefetch_ahead(state, ids, index)
        row = distinct[np.uint64(count)] = ids[index]
        place = min(as_int(state[np.uint64(row), mark]), count)
        place = place if distinct[np.uint64(place)] == row else count
        places[index] = state[np.uint64(row), mark] = place
        count += place == count
    return count


@kernel
def _read(state: Array, ids: Array, steps: int, settings: Array, correction: float, rows: Array) -> None:
    width = rows.shape[1]
    for index in range(len(ids)):
        _prefetch_ahead(state, ids, index)
        row = np.uint64(ids[index])
        decayed, forgotten, absorbed, moment = _idling(state, row, steps, settings, correction)
        for lane in range(0, width, LANES):
            at, left = ids[index] * state.shape[1] + lane, width - lane
            weights, average = load_first(state, at, left), load_first(state, at + width, left)
            store_first(state, at, left, scaled(decayed, weights))
            store_first(state, at + width, left, add_scaled(scaled(forgotten, average), absorbed, weights))
            store_first(rows, index * width + lane, left, scaled(decayed, weights))
        state[row, 2 * width + _MOMENT], state[row, 2 * width + _STEP] = moment, steps


@kernel
def _step(state: Array, ids: Array, gradients: Array, steps: int, settings: Array, correction: float) -> None:
    width, averaging = gradients.shape[1], settings[_AVERAGING]
    for index in range(len(ids)):
        _prefetch_ahead(state, ids, index)
        row, squares = np.uint64(ids[index]), 0.0
        for at in range(width):
            squares += gradients[index, at] ** 2
        moment = settings[_MOMENT_DECAY] * state[row, 2 * width + _MOMENT] + settings[_MOMENT_GAIN] * squares / width
        size = _step_size(moment, settings, correction)
        decay = 1 / (1 + settings[_L2] * size)
        for lane in range(0, width, LANES):
            at, left = ids[index] * state.shape[1] + lane, width - lane
            weights, average = load_first(state, at, left), load_first(state, at + width, left)
            weights = scaled(decay, add_scaled(weights, -size, load_first(gradients, index * width + lane, left)))
            store_first(state, at, left, weights)
            store_first(state, at + width, left, add_scaled(scaled(averaging, average), 1 - averaging, weights))
        state[row, 2 * width + _MOMENT], state[row, 2 * width + _STEP] = moment, steps


@kernel
def _average(state: Array, steps: int, settings: Array, correction: float, table: Array, moments: Array) -> None:
    width, unbias = table.shape[1], 1 / (1 - settings[_AVERAGING] ** steps)  # the average started from zero
    for row in range(len(state)):
        _, forgotten, absorbed, moment = _idling(state, row, steps, settings, correction)
        moments[row] = moment * correction
        for lane in range(0, width, LANES):
            at, left = row * state.shape[1] + lane, width - lane
            average = scaled(forgotten * unbias, load_first(state, at + width, left))
            store_first(
                table, row * width + lane, left, add_scaled(average, absorbed * unbias, load_first(state, at, left))
            )
