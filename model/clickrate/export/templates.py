"""A module as an ONNX graph. Tracing takes seconds, so each shape of module is traced once, and then given weights."""

import logging
import warnings
from itertools import chain
from typing import Any

import onnx
import torch
from onnxscript import ir, optimizer
from torch import Tensor, nn

_KEPT = 32
_templates: dict[str, tuple[onnx.ModelProto, list[str]]] = {}  # without the weights, and their names


def exported(module: nn.Module, example: tuple[Tensor, ...], names: list[str], shapes: list[Any]) -> onnx.ModelProto:
    weights = dict(chain(module.eval().named_parameters(), module.named_buffers()))
    forms = [(type(each).forward, getattr(each, "layout", None)) for each in module.modules()]
    key = repr([module, forms, names, shapes, [each.shape for each in (*weights.values(), *example)]])
    known = _templates.pop(key) if key in _templates else _traced(module, example, names, shapes, weights)
    template, wanted = _templates[key] = known
    for oldest in list(_templates)[:-_KEPT]:
        del _templates[oldest]

    model = ir.from_proto(template)
    for name in wanted:
        model.graph.initializers[name].const_value = ir.tensor(weights[name].detach().numpy(), name=name)
    optimizer.optimize_ir(model)  # only now, as it works weights into one another
    graph: onnx.ModelProto = ir.to_proto(model)
    for node in graph.graph.node:  # stack traces, with the trainer's paths
        del node.metadata_props[:]
    return graph


def _traced(
    module: nn.Module, example: tuple[Tensor, ...], names: list[str], shapes: list[Any], weights: dict[str, Tensor]
) -> tuple[onnx.ModelProto, list[str]]:
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)  # torch sets its loggers' levels anew as it imports its parts
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                example,
                input_names=names,
                output_names=["logit"],
                dynamic_shapes=tuple(shapes),
                optimize=False,
                verbose=False,
            )
    finally:
        logging.disable(disabled)
    assert program
    template: onnx.ModelProto = program.model_proto
    learned = [tensor for tensor in template.graph.initializer if tensor.name in weights]
    for tensor in learned:
        tensor.ClearField("raw_data")
    return template, [tensor.name for tensor in learned]
