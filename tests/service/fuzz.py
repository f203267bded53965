"""Mutate binary and JSON requests and decode them. Usage: fuzz.py MODELS COUNT. Prints how they ended."""

import json
import random
import struct
import sys

from clickrate import Scorer
from clickrate.errors import RequestError
from clickrate.scoring import limits
from clickrate.values.cells import Cells
from clickrate_service import inference_protocol
from clickrate_service.inference_protocol import HEADER_LENGTH, InferenceWork
from clickrate_service.routing import Loaded, Routing
from clickrate_service.work import Work

rng = random.Random(0)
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


def mutated(data, alphabet=range(256)):
    data = bytearray(data)
    for _ in range(rng.choice([0, 0, 1, 2])):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 5])] = rng.choices(alphabet, k=rng.choice([0, 1, 1, 4]))
    return bytes(data)


def json_value(depth):
    if depth and rng.random() < 0.5:
        values = [json_value(depth - 1) for _ in range(rng.choice([0, 1, 2, 20]) if depth == 1 else rng.randrange(3))]
        return values if rng.random() < 0.5 else {rng.choice(["", " ", "|", "a"]): value for value in values}
    return rng.choice([None, True, 0, -200, 2**64, 0.5, "", "a|b", "x" * 300, "2026-03-02"])


def json_work():
    if rng.random() < 0.5:
        return Work(mutated(JSON, b'0123456789-+.eE"[]{},:|T '), {})
    rows = [
        {name: json_value(3) for name in rng.sample(["interests", "interests", "id", *FIELDS], 2)} for _ in range(2)
    ]
    return Work(json.dumps({"context": rows[0], "impressions": rows[1:]}).encode(), {})


def binary_work():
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
    return InferenceWork("ctr", None, head + payload, {HEADER_LENGTH: b"%d" % len(head)})


def json_tensor_work():
    rows, width = rng.randrange(4), rng.choice([1, 1, 2])
    data = [json_value(rng.choice([0, 0, 2])) for _ in range(rows * width + rng.choice([0] * 8 + [1, -1]))]
    data = [data[at : at + width] for at in range(0, len(data), width)] if rng.random() < 0.3 else data
    tensor = {"name": rng.choice(FIELDS), "shape": [rows, width], "datatype": "BYTES", "data": data}
    return InferenceWork("ctr", None, mutated(json.dumps({"inputs": [tensor]}).encode(), b'01"[]{},\\ '), {})


if __name__ == "__main__":
    scorer, outcomes = Scorer(sys.argv[1]), {"scored": 0, "refused": 0}
    routing = Routing(Loaded(scorer, "", None))
    for _ in range(int(sys.argv[2])):
        try:
            work = rng.choice([binary_work, binary_work, json_work, json_work, json_tensor_work])()
            work.on_thread = True
            # Small tensors then take the way of large ones, a row at a time.
            inference_protocol.LARGE_BYTES, limits._PIECE_BYTES = rng.choice([(2**20, 2**17), (0, 1)])
            work.decode(routing)
            logits = scorer.logits(
                work.decoded if isinstance(work.decoded, Cells) else work.reader.cells([work.decoded])
            )
            assert len(logits) == work.rows and (abs(logits) < 1e6).all()
            outcomes["scored"] += 1
        except RequestError as error:
            assert 400 <= error.status < 500
            outcomes["refused"] += 1
    print(json.dumps(outcomes))
