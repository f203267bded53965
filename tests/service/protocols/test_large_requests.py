"""Large requests meet the same limits on both protocols, score the same, and are kept off the event loop."""

import json
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from clickrate import Scorer
from clickrate.requests.reader import RequestReader
from clickrate_service.engine.request import NeedsThreadError
from clickrate_service.http.scoring_routes import JSON_LENGTH
from clickrate_service.models.loaded import LoadedVersion, Serving
from clickrate_service.protocols.open_inference import tensor_rows
from clickrate_service.protocols.open_inference.infer import InferRequest
from clickrate_service.protocols.predict import PredictRequest
from support import agree, mixed_log
from wire import connect, post, replies

INFER = "/v2/models/ctr/infer"


def as_predict(columns, context=None):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return json.dumps({"context": context, "impressions": rows}).encode(), {}


def as_json_tensors(columns, context=None, **rest):
    columns = columns | {name: [value] for name, value in (context or {}).items()}
    inputs = [{"name": name, "shape": [len(data)], "datatype": "BYTES", "data": data} for name, data in columns.items()]
    return json.dumps({"inputs": inputs, **rest}).encode(), {}


def as_binary(name, shape, datatype, data, **rest):
    tensor = {"name": name, "shape": shape, "datatype": datatype, "parameters": {"binary_data_size": len(data)}}
    head = json.dumps({"inputs": [tensor], **rest}).encode()
    return head + data, {JSON_LENGTH: b"%d" % len(head)}


def as_shaped(name, shape, data):
    return json.dumps({"inputs": [{"name": name, "shape": shape, "datatype": "FP32", "data": data}]}).encode(), {}


def texts(values):
    return b"".join(struct.pack("<I", len(text)) + text for text in map(str.encode, values))


def send(server, path, request):
    return server.client.post(path, content=request[0], headers=request[1])


def infer(server, request):
    reply = send(server, INFER, request)
    assert reply.status_code == 200, reply.text
    return reply.json()["outputs"][0]["data"]


@pytest.mark.parametrize(
    ("columns", "context", "status", "message"),
    [
        ({"price": [1] * 50_001}, None, 413, "at most 50,000 impressions"),
        ({"ad_id": ["a", "x" * 2**21]}, None, 413, "impressions[1] is larger than 2 MiB"),
        ({"ad_id": ["x" * 2**20] * 2, "slot": ["", "x" * 2**20]}, None, 413, "impressions[1] is larger than 2 MiB"),
        ({"price": [1, 2]}, {"ad_id": "x" * 2**21}, 413, "context is larger than 2 MiB"),
        ({"interests": [[1] * 10_001]}, None, 422, "10,000"),
        ({"interests": ["a|" * 10_001]}, None, 422, "10,000"),
        ({"interests": [[1] * 9000] * 500}, None, 413, "4,000,000 values"),
        ({"id": [[[]] * 9000] * 60}, None, 413, "500,000 lists and objects"),
        ({"id": [[[[["x" * 2**21]]]]]}, None, 422, "nested more than 6 levels"),
    ],
    ids=["impressions", "value", "row", "context", "list", "joined", "values", "containers", "depth"],
)
def test_each_limit_is_the_same_on_both_protocols(server, columns, context, status, message):
    for path, form in (("/predict", as_predict), (INFER, as_json_tensors)):
        reply = send(server, path, form(columns, context))

        assert (path, reply.status_code) == (path, status) and message in reply.json()["error"]


def test_a_binary_row_has_the_same_limit(server):
    reply = send(server, INFER, as_binary("ad_id", [2], "BYTES", texts(["a", "x" * 2**21])))

    assert (reply.status_code, reply.json()["error"]) == (413, "impressions[1] is larger than 2 MiB")


@pytest.mark.parametrize("rows", [2, 3000, 40_000])
@pytest.mark.parametrize("padding", [0, 2**21])
def test_a_timeout_in_the_body_holds_wherever_the_request_is_decoded(server, rows, padding):
    before = server.metric("impressions_total")
    body, _ = as_json_tensors({"price": [1] * rows}, parameters={"timeout": 1})

    reply = send(server, INFER, (body + b" " * padding, {}))

    assert reply.status_code == 503 and server.metric("impressions_total") == before


def test_tensors_that_are_read_in_pieces_score_as_predict_does(server):
    columns = mixed_log(9000, seed=2).select(["user_id", "ad_id", "interests", "price", "when"]).to_pydict()
    columns["ad_id"][::7] = ['a,"]\\'] * len(columns["ad_id"][::7])
    columns["interests"][::5] = [{"food": 0.5, "a,]": 2}] * len(columns["interests"][::5])
    expected = send(server, "/predict", as_predict(columns, {"device": "phone"})).json()["ctr"]

    assert agree(infer(server, as_json_tensors(columns, {"device": "phone"})), expected)


def test_wide_tensors_score_alike_flat_nested_and_binary(server):
    members = np.random.default_rng(0).choice(["food", "cars", "music", "", "1.5"], (20_000, 3))
    expected, flat = server.ctr([{"interests": row} for row in members.tolist()]), members.ravel().tolist()

    for request in (
        as_shaped("interests", members.shape, flat),
        as_shaped("interests", members.shape, members.tolist()),
        as_binary("interests", members.shape, "BYTES", texts(flat)),
    ):
        assert agree(infer(server, request), expected)


@pytest.mark.parametrize("surplus", [-1, 1])
def test_large_data_that_does_not_fit_its_shape_is_refused(server, surplus):
    count = 60_000 + surplus
    for request in (
        as_shaped("interests", [20_000, 3], [1] * count),
        as_shaped("interests", [20_000, 3], [[1] * 3] * 19_999 + [[1] * (3 + surplus)]),
        as_binary("interests", [20_000, 3], "BYTES", texts(["a"] * count)),
        as_binary("interests", [20_000, 3], "INT8", bytes(count)),
    ):
        assert send(server, INFER, request).status_code == 400


def infer_request(body, headers):
    return InferRequest(body, int(headers.get(JSON_LENGTH, len(body))), "ctr")


@pytest.fixture(scope="module")
def serving(models):
    return Serving(LoadedVersion(Scorer(models), "", None))


def test_a_body_under_a_mebibyte_leaves_the_loop_if_its_values_are_many(serving):
    floats = {"interests": [[7.5] * 10_000] * 10}
    for request in (
        PredictRequest(as_predict(floats)[0]),
        PredictRequest(json.dumps({"impressions": [{}] * 20_000}).encode()),
        infer_request(*as_json_tensors(floats)),
        infer_request(*as_binary("interests", [10, 10_000], "FP16", bytes(200_000))),
    ):
        with pytest.raises(NeedsThreadError):
            request.decode(serving)


def test_a_small_body_leaves_the_loop_if_its_rows_have_hundreds_of_columns(models):
    scorer, body = Scorer(models), b'{"impressions":[%b{}]}' % (b"{}," * 20_000)
    scorer.reader = RequestReader(scorer.schema, [f"column{number}" for number in range(300)])

    with pytest.raises(NeedsThreadError):
        PredictRequest(body).decode(Serving(LoadedVersion(scorer, "", None)))


def test_no_single_call_decodes_much_of_a_large_tensor(serving, monkeypatch):
    sizes, decode = [], tensor_rows._decode_list
    monkeypatch.setattr(tensor_rows, "_decode_list", lambda data: sizes.append(len(data)) or decode(data))
    request = infer_request(*as_shaped("interests", [5000, 79], [7] * 395_000))
    request.on_thread = True

    request.decode(serving)

    assert request.decoded.rows == 5000 and sum(sizes) > 2**20 and max(sizes) < 2**18


def test_probes_and_small_requests_overtake_a_tensor_that_is_being_decoded(server):
    """Counted in replies, not in seconds: a blocked loop would let one or two through."""
    body, overtakers = as_shaped("interests", [10_000, 79], [7.5] * 790_000)[0], 0

    with connect(server.port, post(body, path=INFER.encode())) as connection, ThreadPoolExecutor(1) as pool:
        large = pool.submit(next, replies(connection))
        while not large.done():
            overtakers += server.client.get("/healthz").is_success and server.predict([{}]).is_success

    assert large.result()[0] == 200 and overtakers > 20
