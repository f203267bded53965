import pytest
import torch

from clickrate.kernels.simd import LANES
from clickrate.nn.embedding import looked_up
from clickrate.nn.fast_forms import fastest_form
from clickrate.nn.pnn import PNN
from clickrate.options import Options
from clickrate.schema import Field, Schema


def example(count, fields, width, **options):
    """(a PNN, its arguments, what gives some logits with their gradients)"""
    torch.manual_seed(0)
    schema = Schema("click", tuple(Field(f"f{n}", "categorical" if n else "multi") for n in range(fields)))
    plain = PNN(schema, Options(embedding_dim=width, hidden_units=(8, 4), activation="tanh", **options))
    table = torch.randn(50 + LANES, width, requires_grad=True)
    arguments = (
        table,
        torch.randint(50, (count, fields), dtype=torch.int32),
        torch.randn(count, 2, fields),
        torch.randint(2, (count, 1), dtype=torch.int32),
        torch.tensor([7, 7, 0, 49], dtype=torch.int32),
        torch.randn(4),
        torch.tensor([0, 1, 1, 1], dtype=torch.int32),
    )

    def results(logits):
        return logits, *torch.autograd.grad(logits @ torch.linspace(-1, 2, count), [table, *plain.parameters()])

    return plain, arguments, results


@pytest.mark.parametrize(("count", "fields", "width"), [(3, 2, 1), (80, 39, 10), (67, 17, 20), (5, 32, 16)])
def test_the_fused_step_gives_the_plain_models_logits_and_gradients(count, fields, width, monkeypatch):
    monkeypatch.setattr(f"{fastest_form.__module__}._CONVOLVES", True)  # with 80 rows, on any CPU
    plain, arguments, results = example(count, fields, width)
    fused = fastest_form(plain, torch.device("cpu"))

    expected = results(plain(*looked_up(*arguments)))
    with torch.autocast("cpu", torch.bfloat16):
        halved = fused(*arguments)

    assert type(fused).__name__ == "_FusedInner"
    torch.testing.assert_close(results(fused(*arguments)), expected, atol=1e-4, rtol=1e-4)
    assert all(
        (found - true).norm() < 0.05 * true.norm() for found, true in zip(results(halved), expected, strict=True)
    )


@pytest.mark.parametrize("product", ["inner", "factorized+outer", "kernel", "pin"])
def test_a_batch_taken_in_parts_gives_the_same_logits_and_gradients(product, monkeypatch):
    plain, arguments, results = example(37, 6, 5, product=product, batch_norm=True)
    expected = results(plain(*looked_up(*arguments)))
    monkeypatch.setattr(f"{fastest_form.__module__}._PART_BYTES", 2000)  # eight rows at most

    found = results(fastest_form(plain, torch.device("cpu"))(*arguments))

    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
