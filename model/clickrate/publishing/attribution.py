"""Which fields, and which pairs of fields, a model leans on. Works for any product layer."""

import numpy as np
import torch
from torch import Tensor

from clickrate.encoding.encoder import Encoded
from clickrate.footprint import rows_at_once
from clickrate.kernels.compiling import Array
from clickrate.nn.pnn import WholeModel
from clickrate.training.weights import as_tensors

_MOST_SWAPS = 40  # each is a pass through the network, whose own cost grows with the square of the slots


def attribution(model: WholeModel, encoded: Encoded) -> tuple[Array, Array]:
    """Give each slot in turn another row's embedding.

    Its importance (F,) is how far the logit then moves, on average. A pair's strength (F, F) is how far that swap
    changes what swapping the other slot would do, to first order. Of very many slots, only those that matter most
    to first order are swapped, and the others get 0.
    """
    fields = model.fields(*as_tensors(encoded))
    change = fields.roll(1, 0) - fields

    def logits_and_gradient(inputs: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            logits = model.pnn.from_fields(inputs.requires_grad_())
            (gradient,) = torch.autograd.grad(logits.sum(), inputs)
        return logits.detach(), gradient

    def logits_and_effects(inputs: Tensor) -> tuple[Tensor, Tensor]:
        parts = inputs.split(rows_at_once(model.pnn.row_bytes, len(inputs)))
        logits, gradient = map(torch.cat, zip(*(logits_and_gradient(part.detach()) for part in parts), strict=True))
        return logits, (gradient * change).sum(2)

    logits, effects = logits_and_effects(fields)
    importance, pairs = np.zeros(fields.shape[1]), np.zeros((fields.shape[1],) * 2)
    slots = effects.abs().mean(0).argsort(descending=True)[:_MOST_SWAPS].tolist()
    for slot in slots:
        swapped = fields.clone()
        swapped[:, slot] += change[:, slot]
        new_logits, new_effects = logits_and_effects(swapped)
        importance[slot] = (new_logits - logits).abs().mean()
        pairs[slot, slots] = (new_effects - effects).abs().mean(0)[slots].numpy()
    np.fill_diagonal(pairs, 0)
    return importance, (pairs + pairs.T) / 2
