"""The forms in which a model trains. On a CPU, the default one takes its first layer's inputs from kernels.

In torch those are a dozen passes over memory, and cost as much as the dense layers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from clickrate.encoding.encoder import Encoded
from clickrate.first_layer.backward import backward
from clickrate.first_layer.columns import run_weights
from clickrate.first_layer.forward import FLOATS, Embedder, Form
from clickrate.kernels.compiling import Array
from clickrate.nn.embedding import OF_SLOTS, looked_up
from clickrate.nn.pnn import PNN

_PART_BYTES = 2**28  # the gradients take as much again
_CONVOLVES = torch.backends.mkl.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def fastest_form(model: nn.Module, device: torch.device) -> nn.Module:
    """The same parameters and function, taking table rows (the last LANES spare) and the arrays of `Encoded`."""
    if not isinstance(model, PNN) or device.type != "cpu" or list(model.products) != ["inner"]:
        return _Plain(model)
    return _Plain(model) if model.embedding.has_minmax or model.dropout.p else _FusedInner(model)


class _Plain(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, table: Tensor, *encoded: Tensor) -> Tensor:
        model, embedded = self.model, looked_up(table, *encoded)
        if not isinstance(model, PNN):
            logits: Tensor = model(*embedded)
            return logits
        fields = model.dropout(model.embedding(*embedded[:OF_SLOTS]))
        first = _in_parts(model.first_layer, fields.split(_part_rows(model.row_bytes)))
        return model.finish(first, *encoded[OF_SLOTS:])


class _FusedInner(nn.Module):
    def __init__(self, pnn: PNN) -> None:
        super().__init__()
        self.pnn = pnn

    def forward(self, table: Tensor, *encoded: Tensor) -> Tensor:
        pnn, embedding = self.pnn, self.pnn.embedding
        arrays = Encoded._make([*(tensor.numpy() for tensor in encoded[:OF_SLOTS]), 0, None])
        _, slots, width = embedding.directions.shape
        pairs = pnn.get_parameter("products.inner.linear.weight")
        weight = torch.cat(run_weights(pnn.linear.weight, pairs, width, range(slots)), 1)

        def first_layer(rows: range) -> Tensor:
            inputs = _Inputs.apply(table, embedding.directions, embedding.list_slots.numpy(), arrays, rows)  # type: ignore[no-untyped-call]
            return _linear(inputs, weight, pnn.linear.bias)

        rows, size = range(len(arrays.ids)), _part_rows(4 * weight.shape[1])
        first = _in_parts(first_layer, [rows[start : start + size] for start in rows[::size]])
        return pnn.finish(first, *encoded[OF_SLOTS:])


def _part_rows(row_bytes: int) -> int:
    """A power of two, as batches are."""
    return 1 << max((_PART_BYTES // row_bytes).bit_length() - 1, 0)


def _in_parts(layer: Callable[[Any], Tensor], parts: Sequence[Any]) -> Tensor:
    """Where a batch is too wide to hold, each part's products are dropped, and made again for its gradients."""
    if len(parts) == 1:
        return layer(parts[0])
    return torch.cat([checkpoint(layer, part, use_reentrant=False, preserve_rng_state=False) for part in parts])


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """In float32 torch gives a linear layer to MKL, but a convolution of 16 images to oneDNN.

    That is twice as fast on an AMD CPU with AVX-512, and about half as fast on one without.
    """
    if inputs.dtype != torch.float32 or len(inputs) % 16 or not _CONVOLVES:
        return nn.functional.linear(inputs, weight, bias)
    images = inputs.view(16, len(inputs) // 16, 1, -1).permute(0, 3, 1, 2)
    return nn.functional.conv2d(images, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(len(inputs), -1)


def _as_array(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().view(torch.int16 if tensor.dtype == torch.bfloat16 else tensor.dtype).numpy()


class _Inputs(torch.autograd.Function):
    """Table rows and vectors to the first layer's inputs, as first_layer/forward.py lays them out."""

    @staticmethod
    def forward(saved: Any, table: Tensor, vectors: Tensor, list_slots: Array, encoded: Encoded, rows: range) -> Tensor:
        halved = torch.is_autocast_enabled("cpu")
        embedder = Embedder(
            _as_array(table), _as_array(vectors), list_slots, True, Form(np.int16) if halved else FLOATS
        )
        (filled,) = embedder.inputs(encoded, embedder.pool(encoded), rows)
        inputs = torch.from_numpy(filled).view(torch.bfloat16 if halved else torch.float32)
        saved.save_for_backward(inputs)
        saved.encoded, saved.bag_columns, saved.table_shape = encoded, embedder.bag_columns, table.shape
        saved.rows = slice(rows.start, rows.stop)
        return inputs

    @staticmethod
    def backward(saved: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        of_table, of_vectors = backward(
            _as_array(*saved.saved_tensors), _as_array(*gradients), saved.encoded, saved.rows, saved.bag_columns,
            saved.table_shape,
        )  # fmt: skip
        return torch.from_numpy(of_table), torch.from_numpy(of_vectors), None, None, None
