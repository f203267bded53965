import numpy as np
import pytest

from clickrate.training.rows import RowOptimizer


@pytest.mark.parametrize("width", [3, 16, 21])
def test_lazy_decay_and_averaging_equal_updating_every_row_at_every_step(width):
    rng, rate, l2, averaging = np.random.default_rng(0), 0.1, 0.3, 0.8
    table = rng.standard_normal((20, width), np.float32)
    lazy, average = RowOptimizer(table, np.empty(0), "sgd", rate, l2, averaging), np.zeros_like(table)

    for _ in range(30):
        ids, gradients = rng.integers(18, size=4, dtype=np.int32), rng.standard_normal((4, width), np.float32)
        touched = lazy.read(ids)
        assert touched.ids.tolist() == list(dict.fromkeys(ids))
        assert touched.weights[touched.places] == pytest.approx(table[ids], abs=1e-5)
        lazy.step(touched.ids, np.array([gradients[ids == each].sum(0) for each in touched.ids]))
        np.subtract.at(table, ids, rate * gradients)
        table /= 1 + rate * l2
        average = averaging * average + (1 - averaging) * table

    assert lazy.averaged()[0] == pytest.approx(average / (1 - averaging**30), abs=1e-5)


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop", "adagrad", "sgd"])
def test_a_step_writes_only_the_rows_that_it_touched(optimizer):
    rows, ids = (
        RowOptimizer(np.ones((1000, 2), np.float32), np.empty(0), optimizer, 0.1, 0.01, 0.9),
        np.array([7, 7, 900], np.int32),
    )
    before = rows.state.copy()

    rows.step(rows.read(ids).ids, np.ones((2, 2), np.float32))

    assert np.flatnonzero((rows.state != before).any(1)).tolist() == [7, 900]
    assert (rows.read(ids).weights[:2] < 1).all()
