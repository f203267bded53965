"""Tracing takes seconds, and torch never frees it, so each shape of module is traced once, and then given weights."""

import logging
import warnings
from collections.abc import Callable
from itertools import chain
from typing import Any, TypeVar

import onnx
import torch
from onnxscript import ir, optimizer
from torch import Tensor, nn

_KEPT = 32
Traced = TypeVar("Traced")
_traced_by_shape: dict[str, Any] = {}


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    return dict(chain(module.named_parameters(remove_duplicate=False), module.named_buffers(remove_duplicate=False)))


def traced_once(module: nn.Module, purpose: Any, trace: Callable[[], Traced]) -> Traced:
    """What `trace` gave for the last module of this shape, with this `purpose`."""
    forms = [(type(each).forward, getattr(each, "layout", None)) for each in module.modules()]
    key = repr([module, forms, purpose, [each.shape for each in weights_of(module).values()]])
    traced: Traced = _traced_by_shape.pop(key) if key in _traced_by_shape else trace()
    _traced_by_shape[key] = traced
    for oldest in list(_traced_by_shape)[:-_KEPT]:
        del _traced_by_shape[oldest]
    return traced


def exported(module: nn.Module, example: tuple[Tensor, ...], names: list[str], shapes: list[Any]) -> onnx.ModelProto:
    weights, purpose = weights_of(module.eval()), [names, shapes, [each.shape for each in example]]
    template, wanted = traced_once(module, purpose, lambda: _traced(module, example, names, shapes, weights))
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
    """The graph without its weights, and their names."""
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
