"""Open a version's graphs in ONNX Runtime or TorchScript, on the device that was asked for and no other."""

import json
import sys
import warnings
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from onnxruntime.datasets import get_example

from clickrate import version_files as files
from clickrate.errors import OptionError, VersionError, needs_train_extra
from clickrate.first_layer.forward import FLOATS, Embedder, Form
from clickrate.footprint import rows_at_once
from clickrate.hardware import count_gpus, why_torch_has_no_gpu
from clickrate.kernels.compiling import Array
from clickrate.options import Backend, Device, Precision
from clickrate.scoring.network import Graph, Network
from clickrate.versions.manifest import Layout

CPU_ROWS, GPU_ROWS = 128, 4096
INPUT_GAINS = "input_gains"  # in the metadata of a graph that takes its inputs as bytes
_CUDA = "CUDAExecutionProvider"


@dataclass(frozen=True)
class Runtime:
    backend: Backend = "onnx"
    device: Device = "auto"
    precision: Precision = "fp32"
    gpu: int = 0

    def settled(self) -> "Runtime":
        """With `auto` decided. Refuses what cannot run here, whatever the model."""
        if self.precision == "int8" and (self.backend != "onnx" or self.device == "cuda"):
            raise OptionError("int8 runs on the onnx backend and the CPU")
        lack = None if self.device == "cpu" or self.precision == "int8" else self._why_no_gpu()
        if self.backend == "torchscript":
            _torch()
        if lack and self.device == "cuda":
            raise OptionError(f"device cuda cannot run here: {lack}")
        device: Device = "cpu" if lack or self.device == "cpu" or self.precision == "int8" else "cuda"
        return Runtime(self.backend, device, self.precision, self.gpu)

    def _why_no_gpu(self) -> str | None:
        if self.backend == "torchscript":
            return why_torch_has_no_gpu(_torch(), self.gpu)
        if _CUDA not in ort.get_available_providers():
            return "this ONNX Runtime has no CUDA provider; install onnxruntime-gpu in place of onnxruntime"
        if not count_gpus():
            return "the NVIDIA driver finds no GPU"
        try:  # the provider is listed even where its libraries are absent, or the card is too old for them
            session = onnx_session(Path(get_example("sigmoid.onnx")), replace(self, device="cuda"))
            session.run(None, {each.name: np.zeros(each.shape, np.float32) for each in session.get_inputs()})
        except Exception:  # ONNX Runtime's classes share no base, and it has logged the cause
            return "it needs onnxruntime-gpu[cuda,cudnn], driver 580 or later, and a Turing card or a newer one"
        return None


def open_network(
    folder: Path, layout: Layout, list_slots: Array, runtime: Runtime, row_bytes: int, table: Array | None = None
) -> Network:
    """`runtime` is settled. `table` is the version's embeddings, if they are loaded already."""
    form = FLOATS
    if runtime.backend == "torchscript":
        general, folded = _torchscript_graphs(folder, runtime)
    elif runtime.precision == "int8":
        if not (folder / files.INT8_GRAPH).exists():
            raise VersionError(f"{folder} has no int8 graph; train with --int8")
        session = onnx_session(folder / files.INT8_GRAPH, runtime)
        general, folded = _onnx_graph(session), None
        if gains := session.get_modelmeta().custom_metadata_map.get(INPUT_GAINS):
            form = Form(np.uint8, json.loads(gains))
    else:
        general = _onnx_graph(onnx_session(folder / files.GENERAL_GRAPH, runtime))
        folded = _onnx_graph(onnx_session(folder / files.FOLDED_GRAPH, runtime)) if layout.context_slots else None
    table = files.map_array(folder / files.EMBEDDINGS) if table is None else table
    embedder = Embedder(table, np.load(folder / files.VECTORS), list_slots, layout.pairs, form)
    max_rows = rows_at_once(row_bytes, GPU_ROWS if runtime.device == "cuda" else CPU_ROWS)
    return Network(embedder, layout.context_slots, general, folded, max_rows)


def onnx_session(path: Path, runtime: Runtime) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1  # its default ignores cgroup quotas
    options.enable_mem_pattern = False  # it would keep a plan for every batch size that it meets
    options.log_severity_level = 3
    if runtime.device != "cuda":
        return ort.InferenceSession(path, options, ["CPUExecutionProvider"], enable_fallback=0)
    with redirect_stdout(sys.stderr):  # it prints what it cannot find
        ort.preload_dlls()  # CUDA and cuDNN, where pip installed them
    provider = (_CUDA, {"device_id": runtime.gpu, "use_tf32": 0})  # TF32 moves scores by about 1e-3
    session = ort.InferenceSession(path, options, [provider], enable_fallback=0)
    if session.get_providers()[0] != _CUDA:
        raise OptionError("device cuda cannot run here: ONNX Runtime could not load its CUDA provider")
    return session


def _onnx_graph(session: Any) -> Graph:
    run, outputs = session.run, ["logit"]

    def graph(items: Array, context: Array | None = None) -> Array:
        logits: Array = run(outputs, {"items": items} if context is None else {"items": items, "context": context})[0]
        return logits

    return graph


def _torch() -> Any:
    with needs_train_extra("the torchscript backend"):
        import torch
    return torch


def torch_graph(module: Any, device: str = "cpu") -> Graph:
    torch = _torch()

    def graph(*inputs: Array) -> Array:
        # The optimiser would profile and recompile for each new batch size.
        with torch.inference_mode(), torch.jit.optimized_execution(False):
            logits: Array = module(*(torch.from_numpy(array).to(device) for array in inputs)).cpu().numpy()
        return logits

    return graph


def load_torchscript(folder: Path) -> Any:
    if not (folder / files.TORCHSCRIPT).exists():
        raise VersionError(
            f"{folder} was published without TorchScript, which its Python could not make; use the onnx backend"
        )
    with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
        return _torch().jit.load(folder / files.TORCHSCRIPT, "cpu")


def _torchscript_graphs(folder: Path, runtime: Runtime) -> tuple[Graph, Graph | None]:
    torch, device = _torch(), f"cuda:{runtime.gpu}" if runtime.device == "cuda" else "cpu"
    module = load_torchscript(folder)
    module.whole.table = torch.empty(0)  # the mapped copy serves, and workers share it
    module.to(device)
    folded = torch_graph(module.folded, device) if hasattr(module, "folded") else None
    return torch_graph(module.general, device), folded
