"""A history matters by its product with the candidate, and hardly alone.

Embeddings start small, and their products smaller, so in a small log noise and the penalty drown that product until
training stops. Its weights therefore start larger, by as much as the gradients are noisier.
"""

import math

import torch

from clickrate.nn.pnn import PNN
from clickrate.schema import Schema

_WEIGHT_FOR_ONE_ROW, _LARGEST_WEIGHT = 1500, 20


@torch.no_grad()
def emphasise_histories(pnn: PNN, schema: Schema, rows: float) -> None:
    """Of a network that has not been trained yet."""
    wanted = min(_WEIGHT_FOR_ONE_ROW / math.sqrt(rows), _LARGEST_WEIGHT)
    for field in schema.fields:
        if field.table and field.holds_list and "inner" in pnn.products:
            slots = (schema.slots.index(each.slots[0]) for each in (field, schema.table_owner(field)))
            earlier, later = sorted(map(pnn.multiplied.tolist().index, slots))
            weights = pnn.get_parameter("products.inner.linear.weight")[:, later * (later - 1) // 2 + earlier]
            weights *= max(wanted / float(weights.abs().max()), 1)
