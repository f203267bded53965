"""The optimiser of the embedding table. A step costs as much as the rows that it touches.

L2 decay and weight averaging apply to every row at every step. Between two touches both are geometric series, so
a row catches up on them in closed form when it is next read.
"""

import numpy as np

from clickrate.compiled import Array, Word, as_int, inlined, kernel, prefetch

# A row of the state: D weights, D averaged weights, then these.
_MOMENT, _STEP, _PLACE = range(3)
# The settings that the kernels take.
_RATE, _L2, _AVERAGING, _MOMENT_DECAY, _MOMENT_GAIN, _LOG_AVERAGING, _LOG_MOMENT_DECAY = range(7)
_MOMENTS = {"adam": (0.999, 0.001), "rmsprop": (0.99, 0.01), "adagrad": (1.0, 1.0), "sgd": (1.0, 0.0)}
_EPSILON = 1e-8
_AHEAD = 16
MAX_STEPS = 2**24  # the state counts them in a float32


class RowOptimizer:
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

    def read(self, ids: Array) -> Array:
        """(len(ids), D) current weights."""
        rows = np.empty((len(ids), self.width), np.float32)
        _read(self.state, ids, self.steps, self._settings, self._correction(self.steps), rows)
        return rows

    def step(self, ids: Array, gradients: Array) -> None:
        """Every id must have been read since the last step."""
        self.steps += 1
        summed, touched = np.empty_like(gradients), np.empty(len(ids), np.int32)
        _step(self.state, ids, gradients, self.steps, self._settings, self._correction(self.steps), summed, touched)

    def averaged(self) -> tuple[Array, Array]:
        """(table, moments). Leaves the state as it is, so that looking never changes what is learned."""
        table, moments = np.empty((len(self.state), self.width), np.float32), np.empty(len(self.state), np.float32)
        scratch = np.empty((1, self.state.shape[1]), np.float32)
        _average(self.state, self.steps, self._settings, self._correction(self.steps), scratch, table, moments)
        return table, moments

    def _correction(self, steps: int) -> float:
        decay = float(self._settings[_MOMENT_DECAY])
        return 1.0 if self._warm or decay == 1 else 1 / (1 - decay ** max(steps, 1))


@inlined
def _step_size(moment: float, settings: Array, correction: float) -> float:
    size: float = settings[_RATE] / (np.sqrt(moment * correction) + _EPSILON if settings[_MOMENT_GAIN] else 1.0)
    return size


@inlined
def _catch_up(state: Array, row: Word, width: int, steps: int, settings: Array, correction: float) -> None:
    idle = steps - as_int(state[row, 2 * width + _STEP])
    if idle == 0:
        return
    moment, averaging = state[row, 2 * width + _MOMENT], settings[_AVERAGING]
    decay = (
        1 / (1 + settings[_L2] * _step_size(moment, settings, correction))
        if moment or not settings[_MOMENT_GAIN]
        else 1.0
    )
    decayed, forgotten = np.exp(idle * np.log(decay)), np.exp(idle * settings[_LOG_AVERAGING])
    gap = averaging - decay
    absorbed = (1 - averaging) * decay * ((forgotten - decayed) / gap if abs(gap) > 1e-9 else idle * decayed / decay)
    for at in range(width):
        state[row, width + at] = forgotten * state[row, width + at] + absorbed * state[row, at]
        state[row, at] *= decayed
    state[row, 2 * width + _MOMENT] = moment * np.exp(idle * settings[_LOG_MOMENT_DECAY])
    state[row, 2 * width + _STEP] = steps


@inlined
def _expect(state: Array, ids: Array, index: int) -> None:
    start = ids[min(index + _AHEAD, len(ids) - 1)] * state.shape[1]
    prefetch(state, start)
    prefetch(state, start + state.shape[1] - 1)


@kernel
def _read(state: Array, ids: Array, steps: int, settings: Array, correction: float, rows: Array) -> None:
    width = rows.shape[1]
    for index in range(len(ids)):
        _expect(state, ids, index)
        row = np.uint64(ids[index])
        _catch_up(state, row, width, steps, settings, correction)
        for at in range(width):
            rows[index, at] = state[row, at]


@kernel
def _step(
    state: Array,
    ids: Array,
    gradients: Array,
    steps: int,
    settings: Array,
    correction: float,
    summed: Array,
    touched: Array,
) -> None:
    width, count = gradients.shape[1], 0
    for index in range(len(ids)):
        _expect(state, ids, index)
        row = np.uint64(ids[index])
        place = as_int(state[row, 2 * width + _PLACE])  # in `summed`, from 1
        if place == 0:
            touched[count], summed[count] = row, 0
            count += 1
            place = state[row, 2 * width + _PLACE] = count
        for at in range(width):
            summed[np.uint64(place - 1), at] += gradients[index, at]
    averaging = settings[_AVERAGING]
    for index in range(count):
        _expect(state, touched[:count], index)
        row, squares = np.uint64(touched[index]), 0.0
        for at in range(width):
            squares += summed[index, at] ** 2
        moment = settings[_MOMENT_DECAY] * state[row, 2 * width + _MOMENT] + settings[_MOMENT_GAIN] * squares / width
        size = _step_size(moment, settings, correction)
        decay = 1 / (1 + settings[_L2] * size)
        for at in range(width):
            state[row, at] = (state[row, at] - size * summed[index, at]) * decay
            state[row, width + at] = averaging * state[row, width + at] + (1 - averaging) * state[row, at]
        state[row, 2 * width + _MOMENT], state[row, 2 * width + _PLACE] = moment, 0
        state[row, 2 * width + _STEP] = steps


@kernel
def _average(
    state: Array, steps: int, settings: Array, correction: float, scratch: Array, table: Array, moments: Array
) -> None:
    width, unbias = table.shape[1], 1 / (1 - settings[_AVERAGING] ** steps)  # the average started from zero
    for row in range(len(state)):
        for at in range(state.shape[1]):
            scratch[0, at] = state[row, at]
        _catch_up(scratch, 0, width, steps, settings, correction)
        moments[row] = scratch[0, 2 * width + _MOMENT] * correction
        for at in range(width):
            table[row, at] = scratch[0, width + at] * unbias
