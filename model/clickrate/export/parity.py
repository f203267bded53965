"""Nothing is published unless every graph gives torch's logits on real held-out rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from clickrate.encoding.encoder import Encoded, Encoder
from clickrate.errors import TrainingError
from clickrate.footprint import rows_at_once
from clickrate.kernels.compiling import Array
from clickrate.nn.pnn import WholeModel
from clickrate.scoring.runtimes import Runtime, load_torchscript, onnx_session, open_network
from clickrate.training.weights import as_tensors
from clickrate.values.cells import Cells
from clickrate.version_files import TORCHSCRIPT, WHOLE_GRAPH
from clickrate.versions.manifest import AGREEMENT, Layout

_SMALL_BATCHES, _LARGEST_BATCH = (1, 2, 7), 4096
_LEAST_ROWS = 256  # where rows are so wide that a batch holds fewer, more batches make up for it


@torch.no_grad()
def torch_logits(model: torch.nn.Module, encoded: Encoded) -> Array:
    logits: Array = model(*as_tensors(encoded)).numpy()
    return logits


def check_parity(model: WholeModel, folder: Path, layout: Layout, cells: Cells, context_fields: int) -> None:
    """Reads the files back from `folder`, as a server would."""
    encoder = Encoder.load(folder)
    shared, row_bytes = context_fields if layout.context_slots else 0, model.pnn.row_bytes
    batches = [encoder.encode(batch) for batch in _batches(cells, shared, rows_at_once(row_bytes, _LARGEST_BATCH))]
    expected = [torch_logits(model, encoded) for encoded in batches]
    for name, path in _exported(folder, layout, encoder, row_bytes):
        for encoded, logits in zip(batches, expected, strict=True):
            error = abs(path(encoded) - logits).max()
            if not error <= AGREEMENT:
                raise TrainingError(
                    f"{name} disagrees with torch on a batch of {len(logits)}: a logit is off by {error:.2g}, and "
                    f"the largest is {abs(logits).max():.3g}. Nothing was published; if that is large, "
                    "lower --learning-rate"
                )


def _batches(cells: Cells, context_fields: int, largest: int) -> Iterator[Cells]:
    sizes = [*(size for size in _SMALL_BATCHES if size < largest), *[largest] * max(_LEAST_ROWS // largest, 1)]
    for rows in np.split(np.arange(sum(sizes)) % len(cells.words), np.cumsum(sizes)[:-1]):
        yield cells.take(rows)
        if context_fields:
            ranking = cells.take(rows)
            ranking.words[:, :context_fields] = ranking.words[0, :context_fields]
            yield ranking


def _exported(
    folder: Path, layout: Layout, encoder: Encoder, row_bytes: int
) -> Iterator[tuple[str, Callable[[Encoded], Array]]]:
    on_cpu = Runtime(device="cpu")
    session = onnx_session(folder / WHOLE_GRAPH, on_cpu)
    names = [each.name for each in session.get_inputs()]
    yield WHOLE_GRAPH, lambda encoded: session.run(None, {name: getattr(encoded, name) for name in names})[0]
    session = None
    runtimes = [on_cpu]
    if (folder / TORCHSCRIPT).exists():
        script = load_torchscript(folder)
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            yield TORCHSCRIPT, lambda encoded: torch_logits(script, encoded)
        script = None
        runtimes.append(Runtime("torchscript", "cpu"))
    for runtime in runtimes:
        network = open_network(folder, layout, encoder.list_slots, runtime, row_bytes)
        yield f"the {runtime.backend} backend", network.logits
        if network.folded:  # also at the sizes for which serving would not choose it
            yield f"the {runtime.backend} backend's fold", replace(network, always_fold=True).logits
