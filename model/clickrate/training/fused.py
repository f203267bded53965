"""The default model's step on a CPU, with the serving kernel for its embeddings and pair products.

In torch those are a dozen passes over memory, and cost as much as the dense layers.
"""

from typing import Any

import numpy as np
import torch
from numpy import uint64
from torch import Tensor, nn

from clickrate.compiled import Array, kernel
from clickrate.features.encoder import Encoded
from clickrate.lanes import LANES, add_scaled, in_whole_vectors, load, store, zeros
from clickrate.nn.pnn import PNN
from clickrate.scoring.inputs import Embedder, input_width

_NO_LISTS = np.empty(0, np.int64)
_AT_ONCE = 64


def fastest_form(model: nn.Module, device: torch.device) -> nn.Module:
    """The same parameters and the same function."""
    if not isinstance(model, PNN) or device.type != "cpu" or list(model.products) != ["inner"]:
        return model
    return model if model.embedding.has_minmax or model.dropout.p else _FusedInner(model)


class _FusedInner(nn.Module):
    def __init__(self, pnn: PNN) -> None:
        super().__init__()
        self.pnn = pnn

    def forward(self, rows: Tensor, values: Tensor, *lists: Tensor) -> Tensor:
        pnn, (_, fields, width) = self.pnn, rows.shape
        rows = pnn.embedding.with_members(rows, *lists)
        inputs = _Inputs.apply(rows, values, pnn.embedding.directions)  # type: ignore[no-untyped-call]
        linear = pnn.linear.weight.view(-1, fields, width).transpose(1, 2).flatten(1)
        weight = torch.cat([linear, pnn.get_parameter("products.inner.linear.weight")], 1)
        return pnn.finish(_linear(inputs, weight, pnn.linear.bias))


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """In float32 torch gives a linear layer to MKL, but a convolution of 16 images to oneDNN: twice as fast on AMD."""
    if inputs.dtype != torch.float32 or len(inputs) % 16 or not torch.backends.mkl.is_available():
        return nn.functional.linear(inputs, weight, bias)
    images = inputs.view(16, len(inputs) // 16, 1, -1).permute(0, 3, 1, 2)
    return nn.functional.conv2d(images, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(len(inputs), -1)


class _Inputs(torch.autograd.Function):
    """Rows (B, F, D), values and vectors to the first layer's inputs, as scoring/inputs.py lays them out.

    A few rows at a time, so that their float32 form never leaves the cache on its way to and from bfloat16.
    """

    @staticmethod
    def forward(saved: Any, rows: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
        count, fields, width = rows.shape
        table = np.concatenate([rows.numpy(force=True).reshape(-1, width), np.zeros((LANES, width), np.float32)])
        embedder, none = Embedder(table, vectors.numpy(force=True), _NO_LISTS, True), np.empty((count, 0), np.int32)
        ids = np.arange(count * fields, dtype=np.int32).reshape(count, fields)
        encoded = Encoded(ids, values.numpy(), none, none, none, none)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32
        inputs = torch.empty(count, input_width(fields, width, 0, True), dtype=dtype)
        for start in range(0, count, _AT_ONCE):
            part = range(start, min(start + _AT_ONCE, count))
            inputs[start : part.stop] = torch.from_numpy(
                *embedder.inputs(encoded, embedder.pool(encoded), part, range(fields))
            )
        saved.save_for_backward(inputs, values)
        saved.width = width
        return inputs

    @staticmethod
    def backward(saved: Any, *gradients: Tensor) -> tuple[Tensor, None, Tensor]:
        (inputs, values), width = saved.saved_tensors, saved.width
        (count, _, fields), padded = values.shape, in_whole_vectors(width)
        of_rows, of_vectors = (
            np.empty(count * fields * width + LANES, np.float32),
            np.zeros((2, fields, padded), np.float32),
        )
        wholes = inputs.detach()[:, : width * fields], values, gradients[0]
        scratch = torch.zeros(2, fields * padded).numpy()  # torch's memory starts on a cache line
        for start in range(0, count, _AT_ONCE):
            own, scales, upstream = (each[start : start + _AT_ONCE].float().contiguous().numpy() for each in wholes)
            _backward(
                own,
                scales,
                upstream,
                width,
                scratch[0],
                scratch[1],
                of_rows[start * fields * width :],
                of_vectors.ravel(),
            )
        return (
            torch.from_numpy(of_rows[:-LANES]).view(count, fields, width),
            None,
            torch.from_numpy(of_vectors[..., :width]),
        )


@kernel
def _backward(
    inputs: Array,
    values: Array,
    gradients: Array,
    width: int,
    embeddings: Array,
    sums: Array,
    of_rows: Array,
    of_vectors: Array,
) -> None:
    """The gradient of <f_i, f_j> passes f_j to f_i, and f_i to f_j. `embeddings` and `sums` are scratch."""
    fields = values.shape[2]
    padded = len(sums) // fields
    for row in range(len(inputs)):
        own, gradient = inputs[row], gradients[row]
        for at in range(width):
            for field in range(fields):
                source, to = uint64(at * fields + field), uint64(field * padded + at)
                embeddings[to], sums[to] = own[source], gradient[source]
        for lane in range(0, width, LANES):
            pair = width * fields
            for later in range(1, fields):
                vector, total = load(embeddings, later * padded + lane), zeros()
                for earlier in range(later):
                    scale, at = gradient[uint64(pair + earlier)], earlier * padded + lane
                    total = add_scaled(total, scale, load(embeddings, at))
                    store(sums, at, add_scaled(load(sums, at), scale, vector))
                store(sums, later * padded + lane, add_scaled(total, 1, load(sums, later * padded + lane)))
                pair += later
        for field in range(fields):
            for lane in range(0, width, LANES):
                total = load(sums, field * padded + lane)
                store(of_rows, (row * fields + field) * width + lane, total)
                for kind in range(2):
                    at = (kind * fields + field) * padded + lane
                    store(of_vectors, at, add_scaled(load(of_vectors, at), values[row, kind, field], total))
