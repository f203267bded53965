"""The range of each input of a graph's layers on real rows, taken a few rows at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper

from clickrate.encoding.encoder import Encoded
from clickrate.kernels.compiling import Array
from clickrate.scoring.network import Network

CLIP_QUANTILE = 0.9999


class Seen:
    """Of each column of `rows` rows in all."""

    def __init__(self, rows: int) -> None:
        self.signed, self.mean, self._rows = False, np.zeros(1), rows
        self._rank = CLIP_QUANTILE * (rows - 1)
        self._largest: list[Array] = []  # the magnitudes from that rank up

    def add(self, values: Array) -> None:
        self.signed |= bool((values < 0).any())
        self.mean = self.mean + values.sum(0, np.float64) / self._rows
        self._largest = [
            np.sort(np.concatenate([*self._largest, abs(values)]), 0)[int(self._rank) - self._rows :].copy()
        ]

    def reach(self) -> Array:
        """The CLIP_QUANTILE of the magnitudes."""
        reach: Array = np.quantile(self._largest[0][:2], self._rank % 1, axis=0)
        return reach


def observe(general: onnx.ModelProto, names: Sequence[str], network: Network, encoded: Encoded) -> dict[str, Seen]:
    """The graph's inputs, and its tensors of these names."""
    inputs = [each.name for each in general.graph.input]
    probe, inner = onnx.ModelProto(), [name for name in dict.fromkeys(names) if name not in inputs]
    probe.CopyFrom(general)
    probe.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in inner)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(probe.SerializeToString(), options, ["CPUExecutionProvider"])
    seen = {name: Seen(len(encoded.ids)) for name in (*inputs, *inner)}

    def record(*feeds: Array) -> Array:
        logits, *values = session.run(["logit", *inner], dict(zip(inputs, feeds, strict=True)))
        for each, tensor in zip(seen.values(), (*feeds, *values), strict=True):
            each.add(tensor)
        return np.asarray(logits)

    replace(network, general=record, folded=None).logits(encoded._replace(shared_slots=0))
    return seen
