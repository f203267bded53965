import json
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from fuzzing import run_with_bounds_checks
from support import agree, mixed_log

ROWS = mixed_log(120, seed=1).drop_columns(["click"]).to_pylist()
COLUMNS = {name: np.array([row[name] for row in ROWS], float if name == "price" else object) for name in ROWS[0]}


@pytest.fixture(scope="module")
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


def tensors(columns, binary=True):
    inputs = [
        triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)) for name, array in columns.items()
    ]
    for tensor, array in zip(inputs, columns.values(), strict=True):
        tensor.set_data_from_numpy(array, binary_data=binary)
    return inputs


def test_tritonclient_works_at_its_defaults(client, server):
    metadata = client.get_model_metadata("ctr")

    result = client.infer("ctr", tensors(COLUMNS), request_id="r7")

    assert (
        client.is_server_live() and client.is_server_ready() and client.is_model_ready("ctr", metadata["versions"][0])
    )
    assert client.get_server_metadata()["name"] == "clickrate"
    assert {each["name"] for each in metadata["inputs"]} == COLUMNS.keys() - {"id"}
    assert result.get_response()["id"] == "r7" and agree(result.as_numpy("ctr"), server.ctr(ROWS))


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(
    ("column", "values"),
    [
        (("price", np.array([[3], [-2]], np.int16)), [3, -2]),
        (("price", np.array([0.5, 200], np.float32)), [0.5, 200]),
        (("price", np.array(["7", ""], object)), [7, None]),
        (("when", np.array([1772445600, 1772485600123], np.uint64)), [1772445600, 1772485600]),
        (("interests", np.array([["food", "cars"], ["music", ""]], object)), ["food|cars", "music"]),
        (("session", np.array([1.5, 7.0])), ["1.5", 7]),
        (("session", np.array([True, False])), [True, False]),
        (("interests", np.array(["food|cars"], object)), ["food|cars"] * 2),
    ],
    ids=str,
)
def test_every_datatype_reads_as_json_would_and_one_row_is_context(client, server, column, values, binary):
    inputs, outputs = (
        tensors(dict([column]) | {"slot": COLUMNS["slot"][:2]}, binary),
        [triton.InferRequestedOutput("ctr", binary)],
    )

    result = client.infer("ctr", inputs, outputs=outputs, request_compression_algorithm="gzip")

    assert agree(
        result.as_numpy("ctr"),
        server.ctr([{column[0]: value, "slot": row["slot"]} for value, row in zip(values, ROWS, strict=False)]),
    )


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"prise": np.ones(2)}, {}, 'did you mean "price"'),
        ({"price": np.array(["1", "cheap"], object)}, {}, r"impressions\[1\].price: expected a number"),
        ({"price": np.ones(2), "slot": COLUMNS["slot"]}, {}, "same number of rows"),
        ({"price": np.ones((2, 2))}, {}, "at most 1 values a row"),
        ({"interests": np.ones((500, 10_000), np.int8)}, {}, "at most 4,000,000 values"),
        ({"ad_id": np.array([7, 20_000_001], np.float32)}, {}, "FP32 cannot tell ids of 16,777,216 or more"),
        ({"interests": np.full((2, 2), 4097, np.float16)}, {}, "FP16 cannot tell ids"),
        ({"price": np.ones(50_001)}, {}, "at most 50,000 impressions"),
        ({"price": np.ones(2)}, {"model_version": "v0"}, "is not being served"),
        ({"price": np.ones(2)}, {"timeout": 1}, "past its deadline"),
    ],
)
def test_mistakes_reach_the_client_as_messages(client, columns, options, message):
    with pytest.raises(InferenceServerException, match=message):
        client.infer("ctr", tensors(columns), **options)


def test_ragged_data_is_refused(server):
    tensor = {"name": "price", "shape": [2, 1], "datatype": "FP32", "data": [[1, 200], []]}

    assert server.client.post("/v2/models/ctr/infer", json={"inputs": [tensor]}).status_code == 400


def test_a_shape_that_the_data_does_not_back_is_refused(server):
    tensor = {"name": "interests", "shape": [300, 10_000], "datatype": "BYTES"}

    for data in ({"data": ["a"]}, {"parameters": {"binary_data_size": 0}}, {}):
        assert (
            server.client.post("/v2/models/ctr/infer", content=json.dumps({"inputs": [tensor | data]})).status_code
            == 400
        )


def test_fuzzed_bodies_cause_no_crash_and_no_read_out_of_bounds(models):
    outcomes = run_with_bounds_checks(Path(__file__).with_name("fuzz.py"), models, "40000")

    assert min(outcomes.values()) > 500
