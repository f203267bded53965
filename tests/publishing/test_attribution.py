import numpy as np
import pytest
import torch

from clickrate.encoding.encoder import Encoded
from clickrate.nn.pnn import PNN, WholeModel
from clickrate.options import Options
from clickrate.publishing.attribution import attribution
from clickrate.schema import Field, Schema


@pytest.mark.parametrize("fields", [5, 60])
@pytest.mark.parametrize("row_bytes", [1, 2**25], ids=["whole", "in parts"])
def test_it_finds_the_one_pair_that_a_model_uses(fields, row_bytes):
    torch.manual_seed(0)
    schema, rows = Schema("click", tuple(Field(f"f{n}", "categorical") for n in range(fields))), 30
    pnn = PNN(schema, Options(embedding_dim=4, hidden_units=(8,), activation="tanh")).requires_grad_(False)
    pnn.row_bytes = row_bytes
    pnn.linear.weight.zero_()
    pnn.products["inner"].linear.weight[:, :-1] = 0  # the last pair is that of the last two fields
    model, none = WholeModel(torch.randn(50, 4), pnn).eval(), np.empty(0, np.int32)
    ids = np.random.default_rng(0).integers(50, size=(rows, fields), dtype=np.int32)
    rest = np.zeros((rows, 2, fields), "f"), none.reshape(rows, 0), none, np.empty(0, "f"), none
    swapped = np.column_stack([ids[:, :-1], np.roll(ids[:, -1], 1)])
    before, after = (model(*map(torch.from_numpy, (each, *rest))) for each in (ids, swapped))

    importance, pairs = attribution(model, Encoded(ids, *rest))

    assert np.flatnonzero(importance > 1e-6).tolist() == [fields - 2, fields - 1]
    assert importance[-1] == pytest.approx(float((after - before).abs().mean()), rel=1e-3)
    assert np.argwhere(pairs > 1e-6).tolist() == [[fields - 2, fields - 1], [fields - 1, fields - 2]]
