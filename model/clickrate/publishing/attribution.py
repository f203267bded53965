"""Which fields, and which pairs of fields, a model leans on. Works for any product layer."""

import numpy as np
import torch
from torch import Tensor

from clickrate.encoding.encoder import Encoded
from clickrate.footprint import rows_at_once
from clickrate.kernels.compiling import Array
from clickrate.nn.embedding import OF_SLOTS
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
    change, combined = fields.roll(1, 0) - fields, as_tensors(encoded)[OF_SLOTS:]

    def logits_and_gradient(inputs: Tensor, *combined: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            logits = model.pnn.from_fields(inputs.requires_grad_(), *combined)
            (gradient,) = torch.autograd.grad(logits.sum(), inputs)
        return logits.detach(), gradient

    def logits_and_effects(inputs: Tensor) -> tuple[Tensor, Tensor]:
        size = rows_at_once(model.pnn.row_bytes, len(inputs))
        parts = zip(*(each.split(size) for each in (inputs, *combined)), strict=True)
        results = (logits_and_gradient(part.detach(), *rest) for part, *rest in parts)
        logits, gradient = map(torch.cat, zip(*results, strict=True))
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


def combination_importance(model: WholeModel, encoded: Encoded) -> Array:
    """How far the logit moves, on average, when each combination in turn gets another row's rate and frequency."""
    if encoded.combined is None:
        return np.zeros(0)
    fields, combined = model.fields(*as_tensors(encoded)), torch.from_numpy(encoded.combined)
    parts = fields.split(rows_at_once(model.pnn.row_bytes, len(fields)))
    first = torch.cat([model.pnn.first_layer(part) for part in parts])
    logits, owners = model.pnn.finish(first, combined), torch.arange(combined.shape[1]) // 2
    swapped = (torch.where(owners == each, combined.roll(1, 0), combined) for each in owners.unique())
    return np.array([float((model.pnn.finish(first, each) - logits).abs().mean()) for each in swapped])
