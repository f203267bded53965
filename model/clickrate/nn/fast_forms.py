"""The default model's step on a CPU, with the serving kernel for its embeddings and pair products.

In torch those are a dozen passes over memory, and cost as much as the dense layers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy import uint64
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from clickrate.encoding.encoder import Encoded
from clickrate.first_layer.forward import FLOATS, Embedder, Form, add_weighted_rows
from clickrate.kernels.compiling import Array, inlined, kernel, prefetch, prefetch_run
from clickrate.kernels.simd import (
    LANES,
    add_scaled,
    add_to,
    in_whole_vectors,
    load,
    load_first,
    store,
    transpose,
    zeros,
)
from clickrate.nn.embedding import looked_up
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
        fields = model.dropout(model.embedding(*embedded))
        return model.finish(_in_parts(model.first_layer, fields.split(_part_rows(model.row_bytes))))


class _FusedInner(nn.Module):
    def __init__(self, pnn: PNN) -> None:
        super().__init__()
        self.pnn = pnn

    def forward(self, table: Tensor, *encoded: Tensor) -> Tensor:
        pnn, embedding = self.pnn, self.pnn.embedding
        arrays = Encoded._make([*(tensor.numpy() for tensor in encoded), 0])
        linear = pnn.linear.weight.view(-1, *embedding.directions.shape[1:]).transpose(1, 2).flatten(1)
        weight = torch.cat([linear, pnn.get_parameter("products.inner.linear.weight")], 1)

        def first_layer(rows: range) -> Tensor:
            inputs = _Inputs.apply(table, embedding.directions, embedding.list_slots.numpy(), arrays, rows)  # type: ignore[no-untyped-call]
            return _linear(inputs, weight, pnn.linear.bias)

        rows, size = range(len(arrays.ids)), _part_rows(4 * weight.shape[1])
        return pnn.finish(_in_parts(first_layer, [rows[start : start + size] for start in rows[::size]]))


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
        (ids, values, bags, members, weights, owners), (_, width) = saved.encoded.arrays, saved.table_shape
        fields, padded = ids.shape[1], in_whole_vectors(width)
        stride = in_whole_vectors(fields)
        of_table, of_vectors = torch.zeros(saved.table_shape), torch.zeros(2, fields, padded)
        of_bags = np.zeros(bags.size * padded, np.float32)
        scratch = torch.zeros(stride * (3 * padded + stride))  # torch's memory starts on a cache line
        ids, values, bags = ids[saved.rows], values[saved.rows], bags[saved.rows]
        _backward(
            _as_array(*saved.saved_tensors), _as_array(*gradients), ids, values, bags, saved.bag_columns, width,
            scratch.numpy(), of_table.numpy().ravel(), of_vectors.numpy().ravel(), of_bags,
        )  # fmt: skip
        if len(members):
            add_weighted_rows(of_bags, padded, width, owners, weights, members, of_table.numpy().ravel())
        return of_table, of_vectors[..., :width], None, None, None


@inlined
def _by_field(row: Array, fields: int, width: int, stride: int, padded: int, scratch: Array, to: int) -> None:
    """The (D, F) start of a row, as (stride, padded) with zeros around it. It passes through the scratch's start."""
    for at in range(width):
        for lane in range(0, fields, LANES):
            store(scratch, at * stride + lane, load_first(row, at * fields + lane, fields - lane))
    for tile in range(0, fields, LANES):
        for lane in range(0, width, LANES):
            transpose(scratch, lane * stride + tile, stride, to + tile * padded + lane, padded)


@inlined
def _pass_on(scratch: Array, pairs: int, embeddings: int, sums: int, fields: int, stride: int, padded: int) -> None:
    """The gradient of <f_i, f_j> passes f_j to f_i, and f_i to f_j. Four later fields at once share their loads."""
    for later in range(0, fields, 4):
        own, scales = embeddings + later * padded, scratch[uint64(pairs + later * stride) :]
        first, second = load(scratch, own), load(scratch, own + padded)
        third, fourth = load(scratch, own + 2 * padded), load(scratch, own + 3 * padded)
        a = b = c = d = zeros()
        for earlier in range(later + 3):
            w, x = scales[uint64(earlier)], scales[uint64(earlier + stride)]
            y, z = scales[uint64(earlier + 2 * stride)], scales[uint64(earlier + 3 * stride)]
            other, total = load(scratch, embeddings + earlier * padded), load(scratch, sums + earlier * padded)
            a, b = add_scaled(a, w, other), add_scaled(b, x, other)
            c, d = add_scaled(c, y, other), add_scaled(d, z, other)
            total = add_scaled(add_scaled(total, w, first), x, second)
            store(scratch, sums + earlier * padded, add_scaled(add_scaled(total, y, third), z, fourth))
        for offset, total in enumerate((a, b, c, d)):
            add_to(scratch, sums + (later + offset) * padded, 1, total)


@kernel
def _backward(
    inputs: Array, gradients: Array, ids: Array, values: Array, bags: Array, bag_columns: Array, width: int,
    scratch: Array, of_table: Array, of_vectors: Array, of_bags: Array,
) -> None:  # fmt: skip
    """Lanes past the width hold 0 throughout, so adding a vector to a row of the table leaves the next row alone."""
    fields = ids.shape[1]
    padded, stride = in_whole_vectors(width), in_whole_vectors(fields)
    embeddings, sums, pairs = stride * padded, 2 * stride * padded, 3 * stride * padded
    for row in range(len(ids)):
        gradient, pair = gradients[row], width * fields
        ahead = min(row + 1, len(ids) - 1)
        prefetch_run(inputs, ahead * inputs.shape[1], pair)
        _by_field(inputs[row], fields, width, stride, padded, scratch, embeddings)
        _by_field(gradient, fields, width, stride, padded, scratch, sums)
        for later in range(1, fields):  # a (stride, stride) matrix that is 0 from its diagonal on
            for lane in range(0, later, LANES):
                store(scratch, pairs + later * stride + lane, load_first(gradient, pair + lane, later - lane))
            prefetch(gradients, ahead * gradients.shape[1] + later * gradients.shape[1] // fields)
            prefetch_run(of_table, ids[row, later] * width, LANES)
            pair += later
        for lane in range(0, width, LANES):
            _pass_on(scratch, pairs, embeddings + lane, sums + lane, fields, stride, padded)
            for field in range(fields):
                total = load(scratch, sums + field * padded + lane)
                add_to(of_table, ids[row, field] * width + lane, 1, total)
                add_to(of_vectors, field * padded + lane, values[row, 0, field], total)
                add_to(of_vectors, (fields + field) * padded + lane, values[row, 1, field], total)
                if bag_columns[field] >= 0:
                    add_to(of_bags, bags[row, bag_columns[field]] * padded + lane, 1, total)
