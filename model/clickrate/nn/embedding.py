"""From rows of the fused table to one vector a field."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

OF_SLOTS = 6  # the arrays of `Encoded` that FieldEmbedding takes. That of the combinations may follow


def looked_up(
    table: Tensor, ids: Tensor, values: Tensor, bags: Tensor, members: Tensor, *rest: Tensor
) -> tuple[Tensor, ...]:
    """The arguments of a model, from the arrays of `Encoded`."""
    return nn.functional.embedding(ids, table), values, bags, nn.functional.embedding(members, table), *rest


class FieldEmbedding(nn.Module):
    """A field is its row, plus each of its two values times a learned vector, plus its weighted list members.

    The table itself stays outside, so that training can update only the rows that a batch touched.
    """

    list_slots: Tensor  # (M,)
    learned: Tensor  # (F, 1): 0 for a min-max number, whose "embedding" is just [value, 0, ...]
    fixed: Tensor  # (2, F, D)

    def __init__(self, fields: int, width: int, list_slots: Sequence[int], minmax_slots: Sequence[int]) -> None:
        super().__init__()
        self.directions = nn.Parameter(torch.randn(2, fields, width) * 0.05)
        self.has_lists, self.has_minmax = bool(list_slots), bool(minmax_slots)
        self.register_buffer("list_slots", torch.tensor(list_slots, dtype=torch.long), persistent=False)
        self.register_buffer("learned", torch.ones(fields, 1), persistent=False)
        self.register_buffer("fixed", torch.zeros(2, fields, width), persistent=False)
        self.learned[list(minmax_slots)] = 0
        self.fixed[0, list(minmax_slots), 0] = 1

    def vectors(self) -> Tensor:
        """(2, F, D)"""
        return self.directions * self.learned + self.fixed

    def forward(
        self, rows: Tensor, values: Tensor, bags: Tensor, members: Tensor, weights: Tensor, owners: Tensor
    ) -> Tensor:
        """rows (B, F, D) and members (N, D) come from the table; the rest is as in `Encoded`. Gives (B, F, D)."""
        vectors = self.vectors()
        fields = rows * self.learned if self.has_minmax else rows
        fields = fields + values[:, 0, :, None] * vectors[0] + values[:, 1, :, None] * vectors[1]
        if not self.has_lists:
            return fields
        empty = torch.zeros_like(fields[:, self.list_slots]).flatten(0, 1)  # (B * M, D)
        pooled = empty.scatter_add(0, owners.long()[:, None].expand_as(members), members * weights[:, None])
        return fields.index_add(1, self.list_slots, nn.functional.embedding(bags, pooled))
