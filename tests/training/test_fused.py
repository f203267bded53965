import pytest
import torch

from clickrate.features.schema import Field, Schema
from clickrate.nn.pnn import PNN
from clickrate.options import Options
from clickrate.training.fused import fastest_form


@pytest.mark.parametrize(("count", "fields", "width"), [(3, 2, 1), (80, 39, 10), (67, 17, 20)])
def test_the_fused_step_gives_the_plain_models_logits_and_gradients(count, fields, width):
    torch.manual_seed(0)
    schema = Schema("click", tuple(Field(f"f{n}", "categorical" if n else "multi") for n in range(fields)))
    plain = PNN(schema, Options(embedding_dim=width, hidden_units=(8, 4), activation="tanh"))
    rows, members = torch.randn(count, fields, width, requires_grad=True), torch.randn(4, width, requires_grad=True)
    arguments = (
        rows,
        torch.randn(count, 2, fields),
        torch.randint(2, (count, 1)),
        members,
        torch.randn(4),
        torch.tensor([0, 1, 1, 1]),
    )
    fused = fastest_form(plain, torch.device("cpu"))

    def results(model):
        logits = model(*arguments)
        return logits, *torch.autograd.grad(logits @ torch.linspace(-1, 2, count), [rows, members, *plain.parameters()])

    assert fused is not plain
    torch.testing.assert_close(results(fused), results(plain), atol=1e-4, rtol=1e-4)
