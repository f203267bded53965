"""Mutate binary and JSON requests and decode them. Usage: fuzz.py MODELS COUNT. Prints how they ended."""

import json
import struct
import sys

from clickrate import Scorer
from clickrate.errors import InvalidRequestError, MalformedRequestError, RequestTooLargeError
from clickrate.requests import packed_rows
from clickrate.values.cells import Cells
from clickrate_service.models.loaded import LoadedVersion, Serving
from clickrate_service.protocols.open_inference import infer
from clickrate_service.protocols.open_inference.infer import InferRequest
from clickrate_service.protocols.predict import PredictRequest
from fuzzing import json_value, mutated, rng

TEXTS = [
    b"",
    b"a",
    b"12.50",
    b"-",
    b"1e",
    b"food|cars",
    b"|",
    b"2026-03-02T10:00:00+01:00",
    b"2026-03-02T",
    b"\xff",
    b"9" * 30,
]
FIELDS = ["user_id", "interests", "when", "price", "session"]
SIZES = {"BYTES": 0, "INT8": 1, "UINT16": 2, "INT32": 4, "UINT64": 8, "FP16": 2, "FP32": 4, "FP64": 8, "BOOL": 1}
JSON = b'{"context":{"interests":{"a":0.5,"":1,"b":-2},"when":"2026-03-02 10:00Z"},"impressions":[{"id":[{"a":[1]}],"price":-1.5e3,"user_id":-70000,"interests":[1,"a|b",true]}]}'  # noqa: E501


def json_request():
    if rng.random() < 0.5:
        return PredictRequest(mutated(JSON, b'0123456789-+.eE"[]{},:|T '))
    rows = [
        {name: json_value(3) for name in rng.sample(["interests", "interests", "id", *FIELDS], 2)} for _ in range(2)
    ]
    return PredictRequest(json.dumps({"context": rows[0], "impressions": rows[1:]}).encode())


def binary_request():
    rows, inputs, payload = rng.randrange(4), [], b""
    for name in rng.sample(FIELDS, rng.randint(1, 2)):
        datatype, shape = (
            rng.choice(["BYTES"] * 8 + list(SIZES)),
            rng.choice([[rows], [rows], [1], [rows, 1], [rows, 2]]),
        )
        count = shape[0] * (shape[1:] or [1])[0]
        texts = b"".join(
            struct.pack("<I", len(text)) + text for text in (mutated(rng.choice(TEXTS)) for _ in range(count))
        )
        data = mutated(rng.randbytes(count * SIZES[datatype]) or texts)
        size = len(data) + rng.choice([0] * 20 + [1, -1, 2**31])
        inputs.append({"name": name, "shape": shape, "datatype": datatype, "parameters": {"binary_data_size": size}})
        payload += data
    head = json.dumps({"inputs": inputs}).encode()
    head = mutated(head) if rng.random() < 0.1 else head
    return InferRequest(head + payload, len(head), "ctr")


def json_tensor_request():
    rows, width = rng.randrange(4), rng.choice([1, 1, 2])
    data = [json_value(rng.choice([0, 0, 2])) for _ in range(rows * width + rng.choice([0] * 8 + [1, -1]))]
    data = [data[at : at + width] for at in range(0, len(data), width)] if rng.random() < 0.3 else data
    tensor = {"name": rng.choice(FIELDS), "shape": [rows, width], "datatype": "BYTES", "data": data}
    body = mutated(json.dumps({"inputs": [tensor]}).encode(), b'01"[]{},\\ ')
    return InferRequest(body, len(body), "ctr")


if __name__ == "__main__":
    scorer, outcomes = Scorer(sys.argv[1]), {"scored": 0, "refused": 0}
    serving = Serving(LoadedVersion(scorer, "", None))
    for _ in range(int(sys.argv[2])):
        try:
            request = rng.choice([binary_request, binary_request, json_request, json_request, json_tensor_request])()
            request.on_thread = True
            # Small tensors then take the way of large ones, a row at a time.
            infer.LARGE_BYTES, packed_rows._PIECE_BYTES = rng.choice([(2**20, 2**17), (0, 1)])
            request.decode(serving)
            logits = scorer.logits(
                request.decoded if isinstance(request.decoded, Cells) else request.reader.cells([request.decoded])
            )
            assert len(logits) == request.rows and (abs(logits) < 1e6).all()
            outcomes["scored"] += 1
        except (MalformedRequestError, InvalidRequestError, RequestTooLargeError):
            outcomes["refused"] += 1
    print(json.dumps(outcomes))
