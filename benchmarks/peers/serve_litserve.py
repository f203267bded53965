"""LitServe with orjson replies. PEER_BATCH > 1 turns on dynamic batching."""

import os
import sys

import litserve as ls
import numpy as np
import orjson
from fastapi import Response
from peer_core import Scorer

BATCH = int(os.environ.get("PEER_BATCH", 1))
WAIT_MS = int(os.environ.get("PEER_WAIT_MS", 1))


class Ctr(ls.LitAPI):
    def setup(self, device):
        self.scorer = Scorer()

    def decode_request(self, request):
        return self.scorer.encode(request)

    def batch(self, inputs):
        return inputs

    def predict(self, x):
        if BATCH == 1:
            return self.scorer.run(x)
        ends = np.cumsum([len(ids) for ids in x])
        return np.split(self.scorer.run(np.concatenate(x)), ends[:-1])

    def unbatch(self, output):
        return output

    def encode_response(self, output):
        return Response(orjson.dumps({"ctr": output.tolist()}), media_type="application/json")


if __name__ == "__main__":
    api = Ctr(max_batch_size=BATCH, batch_timeout=WAIT_MS / 1000 if BATCH > 1 else 0)
    fast_queue = os.environ.get("PEER_FAST_QUEUE", "0") == "1"
    server = ls.LitServer(api, accelerator="cpu", workers_per_device=1, fast_queue=fast_queue)
    server.run(host="127.0.0.1", port=sys.argv[1], log_level="warning", access_log=False, generate_client_file=False)
