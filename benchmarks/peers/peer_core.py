"""What a competent user writes behind any model server: dict encoders and the stock ONNX export."""

import json
import os
from itertools import repeat
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import

import numpy as np
import onnxruntime as ort


class Scorer:
    def __init__(self):
        assets = Path(os.environ["PEER_ASSETS"])
        encoders = json.loads((assets / "encoders.json").read_text())
        self.edges = {k: np.array(e, np.float32) for k, e in encoders["edges"].items()}
        self.vocab = {k: {v: i + 1 for i, v in enumerate(vs)} for k, vs in encoders["vocab"].items()}
        self.fields = [*self.edges, *self.vocab]
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        model = assets / "stock.onnx"
        self.session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def encode(self, body):
        context, rows = body.get("context") or {}, body["impressions"]
        ids = np.empty((len(rows), len(self.fields)), np.int64)
        for j, name in enumerate(self.fields):
            values = [context[name]] if name in context else [row.get(name) for row in rows]
            if name in self.edges:
                ids[:, j] = self.edges[name].searchsorted(np.array(values, np.float32))
            else:
                ids[:, j] = list(map(self.vocab[name].get, values, repeat(0)))
        return ids

    def run(self, ids):
        return self.session.run(None, {"x": ids})[0].ravel()

    def __call__(self, body):
        return {"ctr": self.run(self.encode(body)).tolist()}
