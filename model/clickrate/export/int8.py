"""The general graph with 8-bit matrix products, calibrated once, so that no score depends on its neighbours."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from clickrate.compiled import Array

# Without VNNI two uint8 x int8 products are summed in 16 bits, and weights past this would saturate there.
_MAX_WEIGHT = 63
_CLIP_QUANTILE = 0.9999
_HEADROOM = 1.25  # live traffic strays further than the calibration rows


def quantized(general: onnx.ModelProto, feeds: dict[str, Array]) -> onnx.ModelProto:
    """`feeds` are real inputs. The last layer stays in float: quantised, it leaves few distinct scores."""
    model = onnx.ModelProto()
    model.CopyFrom(general)
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    layers = [node for node in graph.node if node.op_type == "Gemm" and node.input[1] in constants][:-1]
    seen = _activations(general, [node.input[0] for node in layers], feeds)

    nodes = []
    for node in graph.node:
        if node not in layers:
            nodes.append(node)
            continue
        transposed = any(each.name == "transB" and each.i for each in node.attribute)
        weight = constants[node.input[1]].T if transposed else constants[node.input[1]]
        new_nodes, new_constants = _quantized_layer(
            node, weight, seen[node.input[0]], bias_is_constant=node.input[-1] in constants
        )
        nodes += new_nodes
        constants |= new_constants
    used = {name for node in nodes for name in node.input}
    initializers = [numpy_helper.from_array(array, name) for name, array in constants.items() if name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, initializers))
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def _activations(model: onnx.ModelProto, names: Sequence[str], feeds: dict[str, Array]) -> dict[str, Array]:
    probe, inner = onnx.ModelProto(), [name for name in dict.fromkeys(names) if name not in feeds]
    probe.CopyFrom(model)
    probe.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in inner)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(probe.SerializeToString(), options, ["CPUExecutionProvider"])
    return feeds | dict(zip(inner, session.run(["logit", *inner], feeds)[1:], strict=True))


def _quantized_layer(
    node: onnx.NodeProto, weight: Array, inputs: Array, bias_is_constant: bool
) -> tuple[list[onnx.NodeProto], dict[str, Array]]:
    """Inputs differ a hundredfold in size, so each gets a scale of its own, which its weights then take over."""
    signed = bool((inputs < 0).any())
    reach = _HEADROOM * np.quantile(abs(inputs), _CLIP_QUANTILE, axis=0)
    reach = np.maximum(reach, max(float(np.median(reach)) / 8, 1e-6))  # an input that was idle here may yet fire
    # Halfway to full evenness: the rows of weights should not come to differ a hundredfold instead.
    reach = np.sqrt(reach * reach.max()) if not signed else reach
    step = reach / (127 if signed else 255)
    scaled = weight * step[:, None]
    weight_step = np.maximum(abs(scaled).max(0), 1e-30) / _MAX_WEIGHT
    rounded = np.rint(scaled / weight_step)
    drift = (inputs.mean(0) / step) @ (scaled - rounded * weight_step)  # what rounding adds up to on an average row

    name, bias = node.output[0], node.input[2] if len(node.input) > 2 else None
    constants = {
        "gain": (1 / step).astype(np.float32),
        "one": np.array(1, np.float32),
        "zero": np.array(128 if signed else 0, np.uint8),
        "weight": rounded.astype(np.int8),
        "weight_step": weight_step.astype(np.float32),
        "drift": drift.astype(np.float32),
    }
    gain, one, zero, weights, steps, drifts = (f"{name}.{key}" for key in constants)
    own_bias = f"{name}.bias" if bias and bias_is_constant else drifts
    product = f"{name}.product" if bias and not bias_is_constant else name
    nodes = [
        helper.make_node("Mul", [node.input[0], gain], [f"{name}.scaled"]),
        helper.make_node("QuantizeLinear", [f"{name}.scaled", one, zero], [f"{name}.bytes"]),
        *([helper.make_node("Add", [bias, drifts], [own_bias])] if bias and bias_is_constant else []),
        helper.make_node(
            "MatMulIntegerToFloat",
            [f"{name}.bytes", weights, one, steps, zero, "", own_bias],
            [product],
            domain="com.microsoft",
        ),
        *([helper.make_node("Add", [product, bias], [name])] if bias and not bias_is_constant else []),
    ]
    return nodes, {f"{name}.{key}": array for key, array in constants.items()}
