"""The TorchScript file: called, it is the whole model; its inner modules are what serving runs."""

import shutil
import warnings
import zipfile
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from clickrate.export.graphs import Served
from clickrate.export.templates import traced_once, weights_of
from clickrate.export.to_onnx import whole_example
from clickrate.nn.pnn import WholeModel
from clickrate.version_files import TORCHSCRIPT


class Bundle(nn.Module):
    def __init__(self, whole: nn.Module, served: dict[str, nn.Module]) -> None:
        super().__init__()
        self.whole = whole
        for name, module in served.items():
            self.add_module(name, module)

    def forward(
        self, ids: Tensor, values: Tensor, bags: Tensor, members: Tensor, weights: Tensor, owners: Tensor,
        combined: Tensor | None = None,
    ) -> Tensor:  # fmt: skip
        of_slots = ids, values, bags, members, weights, owners
        logits: Tensor = self.whole(*of_slots) if combined is None else self.whole(*of_slots, combined)
        return logits


def write_torchscript(model: WholeModel, served: dict[str, Served], folder: Path) -> None:
    traced = folder / ".model.pt"
    stand_in = WholeModel(torch.zeros(1, model.table.shape[1]), model.pnn).eval()

    def trace() -> Any:
        graphs = {name: torch.jit.trace(each, each.example(5), check_trace=False) for name, each in served.items()}
        whole = torch.jit.trace(stand_in, whole_example(model), check_trace=False)
        return torch.jit.trace(Bundle(whole, graphs), whole_example(model), check_trace=False)

    with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
        bundle = traced_once(Bundle(stand_in, {**served}), TORCHSCRIPT, trace)
        weights = weights_of(Bundle(model, {**served}))
        _give(bundle, weights)
        bundle.save(str(traced))
        _give(bundle, dict.fromkeys(weights, torch.empty(0)))  # the trace is kept, and should not keep them
    # Without the stack traces, which hold the trainer's paths.
    with zipfile.ZipFile(traced) as source, zipfile.ZipFile(folder / TORCHSCRIPT, "w") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):
                with source.open(name) as record, target.open(name, "w", force_zip64=True) as copy:
                    shutil.copyfileobj(record, copy)
    traced.unlink()


def _give(bundle: Any, weights: dict[str, Tensor]) -> None:
    for name, tensor in weights.items():
        *path, last = name.split(".")
        setattr(reduce(getattr, path, bundle), last, tensor)
