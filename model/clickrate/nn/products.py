"""The product layers of Qu et al. (2016, 2018). Each maps (B, F, D) to its share of the first hidden layer, (B, H).

Pairs come in the order (1, 0), (2, 0), (2, 1), (3, 0), ..., so those among the leading fields come first.
"""

import torch
from torch import Tensor, nn


class PairLayer(nn.Module):
    later: Tensor  # (P,)
    earlier: Tensor

    def __init__(self, fields: int, features_a_pair: int, units: int) -> None:
        super().__init__()
        later, earlier = torch.tril_indices(fields, fields, offset=-1)
        self.register_buffer("later", later, persistent=False)
        self.register_buffer("earlier", earlier, persistent=False)
        self.linear = nn.Linear(len(later) * features_a_pair, units, bias=False)

    def sides(self, fields: Tensor) -> tuple[Tensor, Tensor]:
        """Both (P, B, D)."""
        by_field = fields.transpose(0, 1).contiguous()
        return by_field.index_select(0, self.later), by_field.index_select(0, self.earlier)


class InnerProduct(PairLayer):
    """IPNN: the sum over pairs of W_ij <f_i, f_j>."""

    def __init__(self, fields: int, units: int) -> None:
        super().__init__(fields, 1, units)

    def forward(self, fields: Tensor) -> Tensor:
        gram = fields @ fields.transpose(1, 2)  # (B, F, F)
        units: Tensor = self.linear(gram.flatten(1).index_select(1, self.later * fields.shape[1] + self.earlier))
        return units


class FactorizedProduct(nn.Module):
    """The sum over k of |sum_i theta_ki f_i|^2, with a theta for each unit."""

    def __init__(self, fields: int, units: int, rank: int) -> None:
        super().__init__()
        self.theta = nn.Parameter(torch.randn(rank, units, fields) / (fields * rank) ** 0.5)

    def forward(self, fields: Tensor) -> Tensor:
        sums = fields.transpose(1, 2) @ self.theta.flatten(0, 1).T  # (B, D, rank * H)
        return (sums * sums).reshape(-1, fields.shape[2] * self.theta.shape[0], self.theta.shape[1]).sum(1)


class OuterProduct(nn.Module):
    """OPNN with sum pooling: the sum of W_ab s_a s_b, where s is the sum of the fields."""

    def __init__(self, width: int, units: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width * width, units, bias=False)

    def forward(self, fields: Tensor) -> Tensor:
        pooled = fields.sum(1)  # (B, D)
        units: Tensor = self.linear((pooled[:, :, None] * pooled[:, None, :]).flatten(1))
        return units


class KernelProduct(PairLayer):
    """KPNN: the sum over pairs of W_ij f_i' K_ij f_j. Each kernel starts as the identity."""

    def __init__(self, fields: int, width: int, units: int, form: str) -> None:
        super().__init__(fields, 1, units)
        identity = {"matrix": torch.eye(width), "diagonal": torch.ones(1, width), "scalar": torch.ones(1, 1)}[form]
        self.kernels = nn.Parameter(identity.repeat(len(self.later), 1, 1))
        self.is_matrix = form == "matrix"

    def forward(self, fields: Tensor) -> Tensor:
        later, earlier = self.sides(fields)
        turned = later @ self.kernels if self.is_matrix else later * self.kernels
        units: Tensor = self.linear((turned * earlier).sum(2).T)
        return units


class ProductInNetwork(PairLayer):
    """PIN: a two-layer net for each pair, on [f_i, f_j, f_i * f_j]."""

    HIDDEN, OUTPUTS = 16, 2

    def __init__(self, fields: int, width: int, units: int) -> None:
        super().__init__(fields, self.OUTPUTS, units)
        pairs = len(self.later)
        self.first = nn.Parameter(torch.randn(pairs, 3 * width, self.HIDDEN) / (3 * width) ** 0.5)
        self.first_bias = nn.Parameter(torch.zeros(pairs, 1, self.HIDDEN))
        self.second = nn.Parameter(torch.randn(pairs, self.HIDDEN, self.OUTPUTS) / self.HIDDEN**0.5)

    def forward(self, fields: Tensor) -> Tensor:
        later, earlier = self.sides(fields)
        hidden = torch.baddbmm(self.first_bias, torch.cat([later, earlier, later * earlier], 2), self.first).relu()
        units: Tensor = self.linear((hidden @ self.second).transpose(0, 1).flatten(1))
        return units
