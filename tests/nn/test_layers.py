"""Each layer against its formula, written as plain loops."""

import pytest
import torch

from clickrate.nn.embedding import FieldEmbedding
from clickrate.nn.pnn import PNN, FactorizationMachine
from clickrate.nn.products import FactorizedProduct, InnerProduct, KernelProduct, OuterProduct, ProductInNetwork
from clickrate.nn.tower import Residual
from clickrate.options import Options
from clickrate.schema import Field, Schema

F, D, H = 4, 3, 5
PAIRS = [(i, j) for i in range(F) for j in range(i)]
NO_LISTS = [torch.zeros(2, 0, dtype=torch.int32), torch.zeros(0, D), torch.zeros(0), torch.zeros(0, dtype=torch.int32)]


@pytest.fixture
def fields():
    torch.manual_seed(0)
    return torch.randn(2, F, D)


def assert_formula(layer, fields, unit):
    """`unit(f, h)` is unit h of the layer for one row's fields f."""
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    with torch.no_grad():
        expected = torch.tensor([[unit(f, h) for h in range(H)] for f in fields])
        torch.testing.assert_close(layer(fields), expected, atol=1e-4, rtol=1e-4)


def test_inner_product(fields):
    layer = InnerProduct(F, H)

    assert_formula(
        layer, fields, lambda f, h: sum(layer.linear.weight[h, p] * (f[i] @ f[j]) for p, (i, j) in enumerate(PAIRS))
    )


@pytest.mark.parametrize("rank", [1, 3])
def test_factorized_product(fields, rank):
    layer = FactorizedProduct(F, H, rank)

    assert_formula(
        layer,
        fields,
        lambda f, h: sum(sum(layer.theta[k, h, i] * f[i] for i in range(F)).norm() ** 2 for k in range(rank)),
    )


def test_outer_product(fields):
    layer = OuterProduct(D, H)

    def unit(f, h):
        s = sum(f)
        return sum(layer.linear.weight[h, a * D + b] * s[a] * s[b] for a in range(D) for b in range(D))

    assert_formula(layer, fields, unit)


@pytest.mark.parametrize("form", ["matrix", "diagonal", "scalar"])
def test_kernel_product(fields, form):
    layer = KernelProduct(F, D, H, form)

    def unit(f, h):
        kernels = [kernel if form == "matrix" else torch.eye(D) * kernel for kernel in layer.kernels]
        return sum(layer.linear.weight[h, p] * (f[i] @ kernels[p] @ f[j]) for p, (i, j) in enumerate(PAIRS))

    assert_formula(layer, fields, unit)
    assert layer.kernels[0].numel() == {"matrix": D * D, "diagonal": D, "scalar": 1}[form]


def test_product_in_network(fields):
    layer = ProductInNetwork(F, D, H)

    def unit(f, h):
        outputs = [
            (torch.cat([f[i], f[j], f[i] * f[j]]) @ layer.first[p] + layer.first_bias[p, 0]).relu() @ layer.second[p]
            for p, (i, j) in enumerate(PAIRS)
        ]
        return layer.linear.weight[h] @ torch.cat(outputs)

    assert_formula(layer, fields, unit)


def test_residual_unit(fields):
    layer, x = Residual(D, H, torch.nn.ReLU()), fields[0]
    first, _, second = layer.branch

    torch.testing.assert_close(layer(x), x + (x @ first.weight.T + first.bias).relu() @ second.weight.T + second.bias)


def test_factorization_machine(fields):
    model = FactorizationMachine(FieldEmbedding(F, D, [], []))

    expected = [model.output(f.flatten())[0] + sum(f[i] @ f[j] for i, j in PAIRS) for f in fields]

    torch.testing.assert_close(model(fields, torch.zeros(2, 2, F), *NO_LISTS), torch.stack(expected))


def test_a_field_is_its_row_plus_scaled_vectors_plus_weighted_members(fields):
    layer, values, members = FieldEmbedding(F, D, [1], []), torch.randn(2, 2, F), torch.randn(3, D)
    bags, weights, owners = torch.tensor([[1], [0]]), torch.tensor([2.0, 3.0, 5.0]), torch.tensor([0, 1, 1])

    expected = fields + torch.einsum("bkf,kfd->bfd", values, layer.directions)
    expected[0, 1] += 3 * members[1] + 5 * members[2]
    expected[1, 1] += 2 * members[0]

    torch.testing.assert_close(layer(fields, values, bags, members, weights, owners), expected)


def pnn(**options):
    schema = Schema("click", tuple(Field(f"f{i}", "numeric" if i == 0 else "categorical") for i in range(F)))
    return PNN(schema, Options(embedding_dim=D, hidden_units=(H,), **options)).eval()


def test_the_product_layer_is_followed_by_a_relu(fields):
    model = pnn(product="inner+outer")
    first = model.linear(fields.flatten(1)) + model.products["inner"](fields) + model.products["outer"](fields)

    torch.testing.assert_close(model.from_fields(fields), model.output(first.relu()).flatten())
    assert (first < 0).any()


def test_minmax_numbers_join_after_the_product_layer(fields):
    model, values = pnn(numbers="minmax"), torch.zeros(2, 2, F)
    values[:, 0, 0] = torch.tensor([0.25, 0.75])
    weight, others = model.linear.weight, fields[:, 1:]
    first = others.flatten(1) @ weight[:, D:].T + values[:, 0, :1] * weight[:, 0] + model.linear.bias

    expected = model.output((first + model.products["inner"](others)).relu()).flatten()

    torch.testing.assert_close(model(fields, values, *NO_LISTS), expected)
