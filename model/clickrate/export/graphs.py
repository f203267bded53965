"""The trained PNN, rewritten to start from the inputs of first_layer/forward.py. Same weights, same function."""

import torch
from torch import Tensor, nn

from clickrate.first_layer.columns import embeddings_of, input_width, item_pairs, run_weights
from clickrate.nn.pnn import PNN
from clickrate.schema import Schema
from clickrate.scoring.network import inputs_with_own_weights
from clickrate.versions.manifest import Layout


def choose_layout(schema: Schema, pnn: PNN) -> Layout:
    pairs = "inner" in pnn.products and not pnn.embedding.has_minmax
    foldable = pairs and len(pnn.products) == 1 and schema.context_slots < len(schema.slots)
    return Layout(context_slots=schema.context_slots if foldable else 0, pairs=pairs)


class General(nn.Module):
    """Any rows. `context` has one row for each item row, or one for all."""

    item_weight: Tensor  # (item inputs, H)
    context_weight: Tensor  # (context inputs, H)

    def __init__(self, pnn: PNN, layout: Layout) -> None:
        super().__init__()
        self.pnn, self.layout, split = pnn, layout, layout.context_slots
        _, self.slots, self.width = pnn.embedding.directions.shape
        linear = pnn.linear_weight()
        pairs = pnn.get_parameter("products.inner.linear.weight") if layout.pairs else linear[:, :0]
        context, items = (
            run_weights(linear, pairs, self.width, run) for run in (range(split), range(split, self.slots))
        )
        combined = pnn.combined.weight if pnn.combined else linear[:, :0]
        self.combined_inputs = combined.shape[1]
        self.register_buffer("context_weight", torch.cat(context, 1).T.contiguous())
        self.register_buffer("item_weight", torch.cat([*items, combined], 1).T.contiguous())

    def example(self, rows: int) -> tuple[Tensor, ...]:
        return tuple(
            torch.zeros(rows, len(weight)) for weight in (self.item_weight, self.context_weight) if len(weight)
        )

    def forward(self, items: Tensor, context: Tensor | None = None) -> Tensor:
        bias = (
            self.pnn.linear.bias if context is None else torch.addmm(self.pnn.linear.bias, context, self.context_weight)
        )
        first = torch.addmm(bias, items, self.item_weight)
        if len(self.pnn.products) > self.layout.pairs:
            fields = embeddings_of(items, self.slots, self.width).transpose(1, 2)
            first = self.pnn.add_products(first, fields, but="inner" if self.layout.pairs else "")
        return self.pnn.finish(first)


class Folded(nn.Module):
    """Rows that share one context, of C fields; they have I fields of their own.

    What the context alone contributes is one bias. A context-item product is linear in the item's embedding, so
    those become part of one weight matrix. Only item-item products and combinations remain among a row's inputs.
    """

    context_weight: Tensor
    own_weight: Tensor  # (D, I * H)
    cross_weight: Tensor  # (C, I * H)
    pair_weight: Tensor  # (item pairs + K, H)

    def __init__(self, general: General) -> None:
        super().__init__()
        self.pnn, self.width, self.split = general.pnn, general.width, general.layout.context_slots
        self.items = items = general.slots - self.split
        linear, pairs = general.item_weight.split([self.width * items, len(general.item_weight) - self.width * items])
        self.pairs_apart = inputs_with_own_weights(items, self.width) < input_width(items, self.width, 0, True)
        by_item = item_pairs(self.split, items)
        self.register_buffer("context_weight", general.context_weight)
        self.register_buffer("own_weight", linear.reshape(self.width, -1).clone())
        self.register_buffer("cross_weight", torch.cat([pairs[each.with_context] for each in by_item], 1))
        combined = pairs[len(pairs) - general.combined_inputs :]
        self.register_buffer("pair_weight", torch.cat([*(pairs[each.with_items] for each in by_item), combined]))

    def example(self, rows: int) -> tuple[Tensor, ...]:
        return torch.zeros(rows, self.width * self.items + len(self.pair_weight)), torch.zeros(
            1, len(self.context_weight)
        )

    def forward(self, items: Tensor, context: Tensor) -> Tensor:
        bias = torch.addmm(self.pnn.linear.bias, context, self.context_weight)  # (1, H)
        embeddings = embeddings_of(context, self.split, self.width).reshape(self.width, self.split)
        weight = torch.addmm(self.own_weight, embeddings, self.cross_weight).reshape(self.width * self.items, -1)
        if self.pairs_apart:
            items, pairs = items.split([self.width * self.items, len(self.pair_weight)], 1)
            bias = torch.addmm(bias, pairs, self.pair_weight)
        elif len(self.pair_weight):
            weight = torch.cat([weight, self.pair_weight])
        return self.pnn.finish(torch.addmm(bias, items, weight))


Served = General | Folded
