"""l1 = act(l_z + l_p + b), then an MLP. Every model here gives logits."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from clickrate.field_kinds import LIST_SLOT, NUMBER_SLOT, VECTOR_SLOT
from clickrate.footprint import row_bytes
from clickrate.nn.embedding import OF_SLOTS, FieldEmbedding, looked_up
from clickrate.nn.products import FactorizedProduct, InnerProduct, KernelProduct, OuterProduct, ProductInNetwork
from clickrate.nn.tower import hidden_layers
from clickrate.options import Options
from clickrate.schema import Schema

_COMBINED_SPREAD = 0.02


class PNN(nn.Module):
    multiplied: Tensor  # the fields that enter the products: all but min-max numbers
    linear_inputs: Tensor  # the columns of the flattened fields that enter l_z

    def __init__(self, schema: Schema, options: Options, combined_inputs: int = 0) -> None:
        super().__init__()
        count, width, units = len(schema.slots), options.embedding_dim, options.hidden_units[0]
        minmax = schema.slots_of(NUMBER_SLOT) if options.numbers == "minmax" else []
        multiplied = [slot for slot in range(count) if slot not in minmax]
        self.embedding = FieldEmbedding(count, width, schema.slots_of(LIST_SLOT, VECTOR_SLOT), minmax)
        self.dropout = nn.Dropout(options.embedding_dropout)
        self.row_bytes = row_bytes(count, vars(options))

        fields = len(multiplied)
        makers: dict[str, Callable[[], nn.Module]] = {
            "inner": lambda: InnerProduct(fields, units),
            "factorized": lambda: FactorizedProduct(fields, units, options.rank),
            "outer": lambda: OuterProduct(width, units),
            "kernel": lambda: KernelProduct(fields, width, units, options.kernel),
            "pin": lambda: ProductInNetwork(fields, width, units),
        }
        names = [name for name in options.product.split("+") if name in makers and fields > 1]
        self.products = nn.ModuleDict({name: makers[name]() for name in names})

        # PIN's pair nets stand in for l_z too, which then carries only the bias and the min-max numbers.
        in_linear = torch.full((count, width), "pin" not in names)
        in_linear[minmax] = False
        in_linear[minmax, 0] = True
        self.register_buffer("multiplied", torch.tensor(multiplied, dtype=torch.long), persistent=False)
        self.register_buffer("linear_inputs", in_linear.flatten().float(), persistent=False)
        self.linear = nn.Linear(count * width, units)
        self.hidden, last_width = hidden_layers(options)
        self.output = nn.Linear(last_width, 1)
        self.combined = nn.Linear(combined_inputs, units, bias=False) if combined_inputs else None
        if self.combined:
            nn.init.normal_(self.combined.weight, std=_COMBINED_SPREAD)

    def linear_weight(self) -> Tensor:
        """(H, F * D)"""
        return self.linear.weight * self.linear_inputs

    def add_products(self, first: Tensor, fields: Tensor, but: str = "") -> Tensor:
        fields = fields[:, self.multiplied] if self.embedding.has_minmax else fields
        for name, product in self.products.items():
            first = first if name == but else first + product(fields)
        return first

    def finish(self, first: Tensor, combined: Tensor | None = None) -> Tensor:
        """(B, H) -> (B,). `combined` (B, K) is for a first layer that lacks the combinations' share."""
        hidden = self.hidden(first + self.combined(combined) if self.combined and combined is not None else first)
        with torch.autocast(first.device.type, enabled=False):  # eight bits of mantissa are too few for a logit
            # As one row of results, not one column: ONNX Runtime would pad the column to sixteen.
            return torch.addmm(self.output.bias, self.output.weight, hidden.float().T).flatten()

    def first_layer(self, fields: Tensor) -> Tensor:
        """(B, F, D) -> (B, H)"""
        first = nn.functional.linear(fields.flatten(1), self.linear_weight(), self.linear.bias)
        return self.add_products(first, fields)

    def from_fields(self, fields: Tensor, combined: Tensor | None = None) -> Tensor:
        return self.finish(self.first_layer(self.dropout(fields)), combined)

    def forward(self, *embedded: Tensor) -> Tensor:
        return self.from_fields(self.embedding(*embedded[:OF_SLOTS]), *embedded[OF_SLOTS:])

    @torch.no_grad()
    def rescale(self, slope: float, shift: float) -> None:
        """Make the logit slope * logit + shift."""
        self.output.weight.mul_(slope)
        self.output.bias.mul_(slope).add_(shift)


class FactorizationMachine(nn.Module):
    """Pre-trains a PNN's embeddings, as in FNN. A value's linear weight is a learned direction of its embedding."""

    def __init__(self, embedding: FieldEmbedding) -> None:
        super().__init__()
        self.embedding = embedding
        self.output = nn.Linear(embedding.directions[0].numel(), 1)

    def forward(self, *embedded: Tensor) -> Tensor:
        fields = self.embedding(*embedded[:OF_SLOTS])
        pairs = (fields.sum(1).square() - fields.square().sum(1)).sum(1) / 2
        with torch.autocast(fields.device.type, enabled=False):
            logits: Tensor = self.output(fields.flatten(1)).flatten() + pairs
        return logits


class WholeModel(nn.Module):
    """The table and the PNN: from the arrays of `Encoded` to logits. Every export is checked against this."""

    table: Tensor

    def __init__(self, table: Tensor, pnn: PNN) -> None:
        super().__init__()
        self.register_buffer("table", table)
        self.pnn = pnn

    def fields(self, *encoded: Tensor) -> Tensor:
        fields: Tensor = self.pnn.embedding(*looked_up(self.table, *encoded[:OF_SLOTS]))
        return fields

    def forward(
        self, ids: Tensor, values: Tensor, bags: Tensor, members: Tensor, weights: Tensor, owners: Tensor,
        combined: Tensor | None = None,
    ) -> Tensor:  # fmt: skip
        return self.pnn.from_fields(self.fields(ids, values, bags, members, weights, owners), combined)
