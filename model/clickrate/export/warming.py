"""Tracing ahead of time, so that a learner's first turn is as quick as its later ones."""

from clickrate.export.graphs import choose_layout
from clickrate.export.to_onnx import served_graph, served_modules, whole_graph
from clickrate.nn.pnn import WholeModel
from clickrate.schema import Schema


def warm_up(model: WholeModel, schema: Schema) -> None:
    whole_graph(model)
    for module in served_modules(model, choose_layout(schema, model.pnn)).values():
        served_graph(module)
