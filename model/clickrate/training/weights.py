"""A model's weights, apart from any optimiser: the checkpoint of a version."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from clickrate.encoding.encoder import Encoded
from clickrate.encoding.fitting import FittedVocabulary
from clickrate.kernels.compiling import Array
from clickrate.kernels.simd import LANES
from clickrate.nn.fast_forms import fastest_form
from clickrate.version_files import DENSE_WEIGHTS, EMBEDDINGS

_MOMENTS = "table.second_moments"


@dataclass(frozen=True)
class Weights:
    table: Array  # (rows, D)
    moments: Array  # (rows,) of the table's gradients, or empty. They set how fast each row moves and decays.
    dense: dict[str, Tensor]

    def for_vocabulary(self, fitted: FittedVocabulary) -> "Weights":
        """The vocabulary follows the one that these were trained with."""
        table, moments = (
            np.zeros((fitted.table_rows, *each.shape[1:]), each.dtype) for each in (self.table, self.moments)
        )
        for grown, array in ((table, self.table), (moments, self.moments)):
            grown[: len(array)] = array[: fitted.table_rows]
        # Not the unseen row's weights: those make up for having no counts, and the value now has some.
        table[fitted.new_rows], moments[fitted.new_rows] = 0, self.moments[fitted.origins]
        return Weights(table, moments, self.dense)

    def save(self, folder: Path) -> None:
        np.save(folder / EMBEDDINGS, self.table)
        arrays = {name: tensor.numpy() for name, tensor in self.dense.items()} | {_MOMENTS: self.moments}
        np.savez(folder / DENSE_WEIGHTS, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, folder: Path) -> "Weights":
        with np.load(folder / DENSE_WEIGHTS) as arrays:
            dense = {name: torch.from_numpy(arrays[name]) for name in arrays if name != _MOMENTS}
            return cls(np.load(folder / EMBEDDINGS), arrays[_MOMENTS], dense)


def dense_state(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().clone() for name, tensor in model.state_dict().items()}


def as_tensors(encoded: Encoded) -> list[Tensor]:
    """The arguments of WholeModel."""
    return [torch.from_numpy(array) for array in encoded.arrays]


@torch.no_grad()
def logits_of(model: nn.Module, table: Array, batches: Iterator[Encoded]) -> Array:
    """In fp32, as it will be served. The table stays in main memory."""
    device, logits = next(model.parameters()).device, [torch.empty(0)]
    model = fastest_form(model, device).eval()
    for encoded in batches:
        ids = encoded.table_rows()
        rows = torch.from_numpy(table.take(np.pad(ids, (0, LANES)), 0))
        arguments = rows, *as_tensors(encoded.renumbered(np.arange(len(ids), dtype=np.int32)))
        logits.append(model(*(tensor.to(device) for tensor in arguments)).cpu())
    return torch.cat(logits).numpy()
