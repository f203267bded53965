"""ONNX files."""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor

from clickrate.export.graphs import Folded, General, Served
from clickrate.export.templates import exported
from clickrate.nn.pnn import WholeModel
from clickrate.version_files import EMBEDDINGS, WHOLE_GRAPH
from clickrate.versions.manifest import Layout

WHOLE_INPUTS = ["ids", "values", "bags", "members", "weights", "owners", "combined"]
_EXAMPLE_ROWS = 5  # 0 or 1 would freeze the batch size
_ANY_LENGTH = {0: torch.export.Dim.DYNAMIC}


def served_modules(model: WholeModel, layout: Layout) -> dict[str, Served]:
    general = General(model.pnn, layout).eval()
    return {"general": general, "folded": Folded(general).eval()} if layout.context_slots else {"general": general}


def served_graph(module: Served) -> onnx.ModelProto:
    example = module.example(_EXAMPLE_ROWS)
    shapes = [_ANY_LENGTH if len(each) > 1 else None for each in example]
    model = exported(module, example, ["items", "context"][: len(example)], shapes)
    if isinstance(module, General) and len(example) == 2:
        # Gemm broadcasts one context row as readily as many, which torch's shape rules cannot say.
        model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "context_rows"
        del model.graph.value_info[:]
    return model


def whole_example(model: WholeModel) -> tuple[Tensor, ...]:
    slots, lists = model.pnn.embedding.directions.shape[1], len(model.pnn.embedding.list_slots)
    ids, bags, members = (
        torch.zeros(shape, dtype=torch.int32) for shape in ((_EXAMPLE_ROWS, slots), (_EXAMPLE_ROWS, lists), 3)
    )
    combined = [torch.zeros(_EXAMPLE_ROWS, model.pnn.combined.in_features)] if model.pnn.combined else []
    return ids, torch.zeros(_EXAMPLE_ROWS, 2, slots), bags, members, torch.zeros(3), members.clone(), *combined


def whole_graph(model: WholeModel) -> onnx.ModelProto:
    """With a few rows standing in for its table."""
    stand_in = WholeModel(torch.arange(7.0 * model.table.shape[1]).reshape(7, -1), model.pnn)
    has_lists = model.pnn.embedding.has_lists
    example = whole_example(model)
    shapes = [_ANY_LENGTH, _ANY_LENGTH, *[_ANY_LENGTH if has_lists else None] * 4, _ANY_LENGTH]
    graph = exported(stand_in, example, WHOLE_INPUTS[: len(example)], shapes[: len(example)])
    if not has_lists:
        del graph.graph.input[2:6]
    return graph


def write_whole_graph(model: WholeModel, folder: Path) -> None:
    """Its table is the saved one, in place: one copy on disk, and no 2 GiB limit."""
    graph = whole_graph(model)
    (table,) = (tensor for tensor in graph.graph.initializer if tensor.name == "table")
    saved = np.load(folder / EMBEDDINGS, mmap_mode="r")
    table.ClearField("raw_data")
    table.dims[0], table.data_location = len(saved), onnx.TensorProto.EXTERNAL
    for key, value in {"location": EMBEDDINGS, "offset": saved.offset, "length": saved.nbytes}.items():
        table.external_data.add(key=key, value=str(value))
    del graph.graph.value_info[:]
    (folder / WHOLE_GRAPH).write_bytes(graph.SerializeToString())
