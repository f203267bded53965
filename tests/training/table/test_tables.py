import numpy as np
import pytest
import torch

from clickrate.training.table.kernels import KernelTable

RATE, AVERAGING, ROWS, STEPS = 0.1, 0.8, 20, 30
FORGETTING = {"adam": 0.999, "rmsprop": 0.99}


class Dense:
    """Every row at every step, in float64, with a gradient of 0 for a row that is not in the batch."""

    def __init__(self, table, moments, optimizer, l2):
        self.table, self.average = table.astype(float), np.zeros(table.shape)
        self.optimizer, self.l2, self.steps, self.warm = optimizer, l2, 0, len(moments) > 0
        self.squares = moments.astype(float) if self.warm else np.zeros(len(table))
        self.sizes = self._sizes() if self.warm else np.zeros(len(table))

    def moments(self):
        unbiased = self.warm or self.optimizer not in FORGETTING
        return self.squares / (1 if unbiased else 1 - FORGETTING[self.optimizer] ** self.steps)

    def _sizes(self):
        return RATE / (np.sqrt(self.moments()) + 1e-8)

    def step(self, gradients):
        self.steps += 1
        squares = (gradients**2).mean(1)
        if self.optimizer == "adagrad":
            self.squares += squares
        elif self.optimizer in FORGETTING:
            self.squares += (1 - FORGETTING[self.optimizer]) * (squares - self.squares)
        # An idle row decays at the step size that it last had, and one that never had a gradient does not decay.
        self.sizes = np.full(ROWS, RATE) if self.optimizer == "sgd" else np.where(squares, self._sizes(), self.sizes)
        self.table = (self.table - self.sizes[:, None] * gradients) / (1 + self.l2 * self.sizes[:, None])
        self.average += (1 - AVERAGING) * (self.table - self.average)

    def averaged(self):
        return self.average / (1 - AVERAGING**self.steps), self.moments()


def compare(optimizer, width, l2, warm, draw):
    rng = np.random.default_rng(0)
    table, moments = rng.standard_normal((ROWS, width), np.float32), rng.uniform(0.5, 2, ROWS * warm).astype("f")
    lazy, dense = KernelTable(table, moments, optimizer, RATE, l2, AVERAGING), Dense(table, moments, optimizer, l2)

    for _ in range(STEPS):
        ids, gradients = draw(rng).astype(np.int32), np.zeros_like(table)
        touched = lazy.read(ids)
        assert touched.ids.tolist() == list(dict.fromkeys(ids))
        assert touched.weights[touched.places] == pytest.approx(dense.table[ids], abs=1e-5)
        gradients[touched.ids] = rng.standard_normal((len(touched.ids), width))
        lazy.step(touched.ids, gradients[touched.ids])
        dense.step(gradients)
        for found, expected in zip(lazy.averaged(), dense.averaged(), strict=True):
            assert found == pytest.approx(expected, abs=1e-5)


def a_few_rows(rng):
    return rng.integers(ROWS - 2, size=4)  # some twice, and the last two never


@pytest.mark.parametrize("width", [3, 16, 21])
@pytest.mark.parametrize("optimizer", ["adam", "rmsprop", "adagrad", "sgd"])
@pytest.mark.parametrize("warm", [False, True], ids=["fresh", "continued"])
def test_lazy_decay_and_averaging_equal_updating_every_row_at_every_step(optimizer, width, warm):
    if optimizer in FORGETTING and not warm:
        # An idle row takes the bias correction of the step that reads it, so with both, L2 has no exact dense twin.
        compare(optimizer, width, 0, warm, a_few_rows)
        compare(optimizer, width, 0.3, warm, lambda rng: rng.permutation(ROWS - 2))
    else:
        compare(optimizer, width, 0.3, warm, a_few_rows)


@pytest.mark.parametrize(
    ("optimizer", "kind", "settings"),
    [
        ("adam", torch.optim.Adam, {"betas": (0.0, 0.999)}),
        ("rmsprop", torch.optim.Adam, {"betas": (0.0, 0.99)}),  # RMSprop, with its moment's bias corrected
        ("adagrad", torch.optim.Adagrad, {}),
        ("sgd", torch.optim.SGD, {}),
    ],
)
def test_rows_of_one_weight_move_as_under_torchs_optimisers(optimizer, kind, settings):
    rng, table = np.random.default_rng(0), torch.zeros(ROWS, 1)
    lazy, dense = KernelTable(table.numpy(), np.empty(0), optimizer, RATE, 0, 0), kind([table], RATE, **settings)

    for _ in range(STEPS):
        ids, table.grad = lazy.read(a_few_rows(rng).astype(np.int32)).ids, torch.zeros(ROWS, 1)
        table.grad.numpy()[ids] = gradients = rng.standard_normal((len(ids), 1), np.float32)
        lazy.step(ids, gradients)
        dense.step()

    assert lazy.averaged()[0] == pytest.approx(table.numpy(), abs=1e-5)


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop", "adagrad", "sgd"])
def test_a_step_writes_only_the_rows_that_it_touched(optimizer):
    rows, ids = (
        KernelTable(np.ones((1000, 2), np.float32), np.empty(0), optimizer, 0.1, 0.01, 0.9),
        np.array([7, 7, 900], np.int32),
    )
    before = rows.state.copy()

    rows.step(rows.read(ids).ids, np.ones((2, 2), np.float32))

    assert np.flatnonzero((rows.state != before).any(1)).tolist() == [7, 900]
    assert (rows.read(ids).weights[:2] < 1).all()
