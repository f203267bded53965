"""mosec with orjson. PEER_BATCH > 1 turns on dynamic batching."""

import os

import numpy as np
import orjson
from mosec import Server, Worker
from mosec.errors import DecodingError, ValidationError
from peer_core import Scorer

BATCH = int(os.environ.get("PEER_BATCH", 1))
WAIT_MS = int(os.environ.get("PEER_WAIT_MS", 1))


class Ctr(Worker):
    def __init__(self):
        self.scorer = Scorer()

    def deserialize(self, data):
        try:
            return self.scorer.encode(orjson.loads(data))
        except orjson.JSONDecodeError as error:
            raise DecodingError(str(error)) from error
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValidationError(str(error)) from error

    def forward(self, data):
        if BATCH == 1:
            return self.scorer.run(data)
        ends = np.cumsum([len(ids) for ids in data])
        return np.split(self.scorer.run(np.concatenate(data)), ends[:-1])

    def serialize(self, data):
        return orjson.dumps({"ctr": data.tolist()})


if __name__ == "__main__":
    server = Server()
    server.append_worker(Ctr, num=1, max_batch_size=BATCH, max_wait_time=WAIT_MS, route="/predict")
    server.run()
