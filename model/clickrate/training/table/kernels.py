"""The embedding table in main memory, stepped by kernels."""

import numpy as np
import torch
from torch import Tensor

from clickrate.kernels.compiling import Array, Word, as_int, inlined, kernel, prefetch_run
from clickrate.kernels.simd import LANES, add_scaled, load_first, scaled, store_first
from clickrate.training.table.interface import EPSILON, StepRule, Touched

# A row of the state: D weights, D averaged weights, then these.
_MOMENT, _STEP, _PLACE = range(3)
# The settings that the kernels take.
_RATE, _L2, _AVERAGING, _MOMENT_DECAY, _MOMENT_GAIN, _LOG_AVERAGING, _LOG_MOMENT_DECAY = range(7)
_AHEAD = 16


class KernelTable:
    def __init__(self, weights: Array, moments: Array, rule: StepRule) -> None:
        self._width, self._rule, self._warm, self.steps = weights.shape[1], rule, bool(len(moments)), 0
        self._state = np.zeros((len(weights), 2 * self._width + 3), np.float32)
        self._state[:, : self._width] = weights
        if self._warm:
            self._state[:, 2 * self._width + _MOMENT] = moments
        self.state = torch.from_numpy(self._state)
        logs = np.log([rule.averaging + 1e-300, rule.moment_decay])
        self._settings = np.array([rule.rate, rule.l2, rule.averaging, rule.moment_decay, rule.moment_gain, *logs])

    def read(self, ids: Tensor) -> Touched:
        wanted = ids.cpu().numpy()
        distinct, places = np.empty_like(wanted), np.empty_like(wanted)
        distinct = distinct[: _number(self._state.view(np.int32), wanted, distinct, places)]
        weights = np.zeros((len(distinct) + LANES, self._width), np.float32)
        _read(self._state, distinct, self.steps, self._settings, self._correction, weights)
        return Touched(*map(torch.from_numpy, (distinct, weights, places)))

    def step(self, ids: Tensor, gradients: Tensor) -> None:
        self.steps += 1
        _step(self._state, ids.numpy(), gradients.cpu().numpy(), self.steps, self._settings, self._correction)

    def average(self) -> tuple[Array, Array]:
        weights, moments = np.empty((len(self._state), self._width), np.float32), np.empty(len(self._state), np.float32)
        _average(self._state, self.steps, self._settings, self._correction, weights, moments)
        return weights, moments

    @property
    def _correction(self) -> float:
        return self._rule.correction(self.steps, self._warm)


@inlined
def _step_size(moment: float, settings: Array, correction: float) -> float:
    size: float = settings[_RATE] / (np.sqrt(moment * correction) + EPSILON if settings[_MOMENT_GAIN] else 1.0)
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
