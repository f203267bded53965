"""Seldon MLServer with a custom JSON endpoint, scoring in the server process.

Also listens on port + 1 (gRPC) and port + 2 (metrics). PEER_BATCH > 1 turns on adaptive batching.
"""

import os
import sys
import tempfile

import orjson
import uvloop
from fastapi import Request, Response
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec
from mlserver.context import model_context
from mlserver.handlers import custom_handler
from mlserver.types import InferenceRequest, InferenceResponse
from peer_core import Scorer

BATCH = int(os.environ.get("PEER_BATCH", 1))
WAIT_MS = int(os.environ.get("PEER_WAIT_MS", 1))


class Ctr(MLModel):
    async def load(self):
        self.scorer = Scorer()
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        ctr = self.scorer.run(NumpyCodec.decode_input(payload.inputs[0]))
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("ctr", ctr)])

    @custom_handler(rest_path="/predict")
    async def score(self, request: Request) -> Response:
        ids = self.scorer.encode(orjson.loads(await request.body()))
        if BATCH == 1:
            ctr = self.scorer.run(ids)
        else:  # only predict() is batched
            with model_context(self.settings):
                reply = await self.predict(InferenceRequest(inputs=[NumpyCodec.encode_input("x", ids)]))
            ctr = NumpyCodec.decode_output(reply.outputs[0]).ravel()
        return Response(orjson.dumps({"ctr": ctr.tolist()}), media_type="application/json")


async def main(port, scratch):
    settings = Settings(
        host="127.0.0.1",
        http_port=port,
        grpc_port=port + 1,
        metrics_port=port + 2,
        parallel_workers=0,
        debug=False,
        gzip_enabled=False,
        metrics_dir=scratch,
        environments_dir=scratch,
    )
    batching = {"max_batch_size": BATCH, "max_batch_time": WAIT_MS / 1000} if BATCH > 1 else {}
    await MLServer(settings).start([ModelSettings(name="ctr", implementation=Ctr, **batching)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(int(sys.argv[1]), scratch))
