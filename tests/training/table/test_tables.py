import numpy as np
import pytest
import torch

from clickrate import PNNClassifier
from clickrate.training.table.interface import StepRule
from clickrate.training.table.kernels import KernelTable
from clickrate.training.table.plain import TorchTable
from support import SMALL, mixed_log

RATE, AVERAGING, ROWS, STEPS = 0.1, 0.8, 20, 30
FORGETTING = {"adam": 0.999, "rmsprop": 0.99}


@pytest.fixture(params=[KernelTable, TorchTable])
def kind(request):
    return request.param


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


def compare(kind, optimizer, width, l2, warm, draw):
    rng = np.random.default_rng(0)
    table, moments = rng.standard_normal((ROWS, width), np.float32), rng.uniform(0.5, 2, ROWS * warm).astype("f")
    lazy, dense = kind(table, moments, StepRule(optimizer, RATE, l2, AVERAGING)), Dense(table, moments, optimizer, l2)

    for _ in range(STEPS):
        ids, gradients = draw(rng).astype(np.int32), np.zeros_like(table)
        touched = lazy.read(torch.from_numpy(ids))
        assert sorted(touched.ids.tolist()) == sorted(set(ids))
        assert touched.weights[touched.places].numpy() == pytest.approx(dense.table[ids], abs=1e-5)
        gradients[touched.ids.numpy()] = rng.standard_normal((len(touched.ids), width))
        lazy.step(touched.ids, torch.from_numpy(gradients)[touched.ids])
        dense.step(gradients)
        for found, expected in zip(lazy.average(), dense.averaged(), strict=True):
            assert found == pytest.approx(expected, abs=1e-5)


def a_few_rows(rng):
    return rng.integers(ROWS - 2, size=4)  # some twice, and the last two never


@pytest.mark.parametrize("width", [3, 16, 21])
@pytest.mark.parametrize("optimizer", ["adam", "rmsprop", "adagrad", "sgd"])
@pytest.mark.parametrize("warm", [False, True], ids=["fresh", "continued"])
def test_lazy_decay_and_averaging_equal_updating_every_row_at_every_step(kind, optimizer, width, warm):
    if optimizer in FORGETTING and not warm:
        # An idle row takes the bias correction of the step that reads it, so with both, L2 has no exact dense twin.
        compare(kind, optimizer, width, 0, warm, a_few_rows)
        compare(kind, optimizer, width, 0.3, warm, lambda rng: rng.permutation(ROWS - 2))
    else:
        compare(kind, optimizer, width, 0.3, warm, a_few_rows)


@pytest.mark.parametrize(
    ("optimizer", "torchs", "settings"),
    [
        ("adam", torch.optim.Adam, {"betas": (0.0, 0.999)}),
        ("rmsprop", torch.optim.Adam, {"betas": (0.0, 0.99)}),  # RMSprop, with its moment's bias corrected
        ("adagrad", torch.optim.Adagrad, {}),
        ("sgd", torch.optim.SGD, {}),
    ],
)
def test_rows_of_one_weight_move_as_under_torchs_optimisers(kind, optimizer, torchs, settings):
    rng, table = np.random.default_rng(0), torch.zeros(ROWS, 1)
    lazy, dense = kind(table.numpy(), np.empty(0), StepRule(optimizer, RATE, 0, 0)), torchs([table], RATE, **settings)

    for _ in range(STEPS):
        ids, table.grad = lazy.read(torch.from_numpy(a_few_rows(rng)).int()).ids, torch.zeros(ROWS, 1)
        table.grad[ids] = gradients = torch.from_numpy(rng.standard_normal((len(ids), 1), np.float32))
        lazy.step(ids, gradients)
        dense.step()

    assert lazy.average()[0] == pytest.approx(table.numpy(), abs=1e-5)


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop", "adagrad", "sgd"])
def test_a_step_writes_only_the_rows_that_it_touched(kind, optimizer):
    table = kind(np.ones((1000, 2), np.float32), np.empty(0), StepRule(optimizer, 0.1, 0.01, 0.9))
    before, ids = table.state.clone(), torch.tensor([7, 7, 900], dtype=torch.int32)

    table.step(table.read(ids).ids, torch.ones(2, 2))

    assert np.flatnonzero((table.state != before).any(1)).tolist() == [7, 900]
    assert (table.read(ids).weights[:2] < 1).all()


def test_a_whole_run_gives_the_same_model_on_either_table(monkeypatch):
    log = mixed_log(3000)
    fast = PNNClassifier(**SMALL).fit(log).decision_function(log)
    monkeypatch.setattr("clickrate.training.step.KernelTable", TorchTable)

    plain = PNNClassifier(**SMALL).fit(log).decision_function(log)

    assert plain.tolist() != fast.tolist() and plain == pytest.approx(fast, abs=0.01 * fast.std() + 1e-3)
