"""The general graph with 8-bit matrix products, calibrated once, so that no score depends on its neighbours."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from clickrate.encoding.encoder import Encoded
from clickrate.export.activations import Seen, observe
from clickrate.kernels.compiling import Array
from clickrate.kernels.simd import BYTE_ZERO
from clickrate.scoring.network import Network
from clickrate.scoring.runtimes import INPUT_GAINS

# Without VNNI two uint8 x int8 products are summed in 16 bits, and weights past this would saturate there.
_MAX_WEIGHT = 63
_HEADROOM = 1.25  # live traffic strays further than the calibration rows


@dataclass(frozen=True)
class _Scale:
    """How a layer's inputs become bytes. They differ a hundredfold in size, so each has a step of its own."""

    steps: Array
    zero: int

    @classmethod
    def of(cls, inputs: Seen, signed: bool = False) -> "_Scale":
        reach = _HEADROOM * inputs.reach()
        reach = np.maximum(reach, max(float(np.median(reach)) / 8, 1e-6))  # an input that was idle here may yet fire
        if signed or inputs.signed:
            return cls(reach / 127, BYTE_ZERO)
        # The weights take these steps over, and should not come to differ a hundredfold instead.
        return cls(np.sqrt(reach * reach.max()) / 255, 0)


class _Rewrite:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.nodes: list[onnx.NodeProto] = []
        self.in_bytes: set[str] = set()  # tensors that arrive quantised, from the kernel or the layer before
        self.scales: dict[str, _Scale] = {}

    def constant(self, value: Any, dtype: Any) -> str:
        self.constants[name := f"int8_constant_{len(self.constants)}"] = np.asarray(value, dtype)
        return name

    def add(self, operator: str, *inputs: str, output: str = "", domain: str = "") -> str:
        output = output or f"int8_value_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], domain=domain))
        return output

    def as_bytes(self, name: str, scale: _Scale) -> str:
        if name in self.in_bytes:
            return name
        scaled = self.add("Mul", name, self.constant(1 / scale.steps, np.float32))
        return self.add("QuantizeLinear", scaled, self.constant(1, np.float32), self.constant(scale.zero, np.uint8))

    def weight(self, gemm: onnx.NodeProto) -> Array:
        transposed = any(each.name == "transB" and each.i for each in gemm.attribute)
        return self.constants[gemm.input[1]].T if transposed else self.constants[gemm.input[1]]

    def layer(
        self, gemms: list[onnx.NodeProto], seen: dict[str, Seen], output: str, output_scale: _Scale | None
    ) -> None:
        """One Gemm; or the context's, and the items' that adds to it. Integer sums are exact, so either split agrees.

        With an `output_scale` the result is bytes for the next layer, and their saturation at 0 is the ReLU.
        """
        scales = [self.scales[gemm.input[0]] for gemm in gemms]
        weights = [self.weight(gemm) * scale.steps[:, None] for gemm, scale in zip(gemms, scales, strict=True)]
        bias = (
            self.constants[gemms[0].input[2]].astype(np.float64)
            if len(gemms[0].input) > 2
            else np.zeros(weights[0].shape[1])
        )
        # The second bound keeps the bias of a unit whose weights have all but vanished within 32 bits.
        steps = np.maximum(abs(np.concatenate(weights)).max(0) / _MAX_WEIGHT, abs(bias) / 2**24 + 1e-20)
        factors = []
        for gemm, scale, weight in zip(gemms, scales, weights, strict=True):
            rounded, name = np.rint(weight / steps), gemm.input[0]
            bias = bias + (seen[name].mean / scale.steps) @ (weight - rounded * steps)  # what rounding adds up to
            factors.append(
                (self.as_bytes(name, scale), self.constant(rounded, np.int8), self.constant(scale.zero, np.uint8))
            )
        total, one = self.constant(np.rint(bias / steps), np.int32), self.constant(1, np.float32)
        *context, (inputs, matrix, zero) = factors
        for factor in context:
            total = self.add("Add", self.add("MatMulInteger", *factor), total)
        gains = self.constant(steps / (output_scale.steps if output_scale else 1), np.float32)
        to_bytes = [one, self.constant(0, np.uint8)] if output_scale else []
        arguments = [inputs, one, zero, matrix, gains, self.constant(np.zeros(len(steps)), np.int8), total, *to_bytes]
        self.add("QGemm", *arguments, output=output, domain="com.microsoft")
        self.in_bytes |= {output} if output_scale else set()


def quantized(general: onnx.ModelProto, network: Network, encoded: Encoded) -> onnx.ModelProto:
    """Calibrated on the rows `encoded`, as the fp32 `network` takes them.

    The last layer, whose weights come first, stays in float: bytes leave few scores.
    """
    graph, rewrite = general.graph, _Rewrite(general.graph)
    gemms = [node for node in graph.node if node.op_type == "Gemm" and node.input[1] in rewrite.constants]
    feeds = [each.name for each in graph.input]
    seen = observe(general, [node.input[0] for node in gemms], network, encoded)
    rewrite.scales = {name: _Scale.of(values, signed=name in feeds) for name, values in seen.items()}
    # The kernel that makes the inputs rounds them far faster than the graph, unless a product layer needs floats.
    takes_bytes = sum("items" in node.input for node in graph.node) == 1
    rewrite.in_bytes = set(feeds) if takes_bytes else set()
    context = [node for node in gemms if node.input[0] == "context"]

    def only_reader(node: onnx.NodeProto | None) -> onnx.NodeProto | None:
        readers = [other for other in graph.node if node and node.output[0] in other.input]
        return readers[0] if len(readers) == 1 else None

    absorbed = list(context)
    for node in graph.node:
        if node in absorbed:
            continue
        if node not in gemms:
            rewrite.nodes.append(node)
            continue
        layer, activation = [*context, node] if node.input[0] == "items" else [node], only_reader(node)
        if activation and activation.op_type == "Relu" and only_reader(activation) in gemms:
            absorbed.append(activation)
            rewrite.layer(layer, seen, activation.output[0], rewrite.scales[activation.output[0]])
        else:
            rewrite.layer(layer, seen, node.output[0], None)

    used = {name for node in rewrite.nodes for name in node.input}
    initializers = [numpy_helper.from_array(array, name) for name, array in rewrite.constants.items() if name in used]
    model = helper.make_model(
        helper.make_graph(rewrite.nodes, graph.name, graph.input, graph.output, initializers),
        ir_version=general.ir_version,
        opset_imports=[*general.opset_import, helper.make_opsetid("com.microsoft", 1)],
    )
    if takes_bytes:
        for each in model.graph.input:
            each.type.tensor_type.elem_type = onnx.TensorProto.UINT8
        steps = np.concatenate([rewrite.scales[name].steps for name in ("context", "items") if name in feeds])
        helper.set_model_props(model, {INPUT_GAINS: json.dumps((1 / steps).tolist())})
    return model
