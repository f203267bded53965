"""The HTTP API of a real server process."""

import gzip
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickrate import Scorer
from support import Server, agree, mixed_log

ROWS = mixed_log(3000, seed=1).to_pylist()
CONTEXT = {"user_id": "u3", "interests": ["food", "cars"], "device": "phone", "when": "2026-03-02T21:00:00Z"}
ITEMS = [{name: row[name] for name in ("ad_id", "topic", "slot", "price")} for row in ROWS]


def strict(reply):
    return json.loads(reply.text, parse_constant=lambda text: pytest.fail(f"{text} is not JSON"))


@pytest.mark.parametrize("count", [1, 7, 200, 3000])
def test_predict_gives_the_offline_scores(server, models, count):
    scorer, reply = Scorer(models), server.predict(ROWS[:count]).json()

    assert reply["model_version"] == scorer.version
    assert agree(reply["ctr"], scorer.predict(mixed_log(3000, seed=1).slice(0, count)))


@pytest.mark.parametrize("count", [2, 300])
@pytest.mark.parametrize(
    "context", [CONTEXT, {"device": "phone"}, CONTEXT | {"session": "s5", "price": 3}], ids=["declared", "less", "more"]
)
def test_a_field_may_stand_in_either_place(server, context, count):
    assert agree(
        server.ctr(ITEMS[:count], context=context), [server.ctr([context | item])[0] for item in ITEMS[:count]]
    )


def test_a_body_of_many_megabytes_scores_alike_and_its_faults_keep_their_place(server):
    many = ROWS[:100] * 200

    assert agree(server.ctr(many), server.ctr(ROWS[:100]) * 200)
    assert agree(server.ctr(ITEMS[:100] * 400, context=CONTEXT), server.ctr(ITEMS[:100], context=CONTEXT) * 400)
    for fault in ({"price": "cheap"}, {"prise": 1}):
        assert server.predict([*many, fault]).json()["error"].startswith("impressions[20000]")
    assert server.predict(many, context={"prise": 1}).json()["error"].startswith('context: unknown field "prise"')
    assert 'did you mean "context"' in server.predict(many, contxt={}).json()["error"]


def test_one_impression_or_context_past_two_megabytes_is_refused(server):
    large, largest = {"ad_id": "x" * (2**21 - 20)}, {"ad_id": "x" * 2**21}

    refusals = server.predict([{}, largest, {}]), server.predict([{}], context=largest)

    assert [(reply.status_code, reply.json()["error"]) for reply in refusals] == [
        (413, "impressions[1] is larger than 2 MiB"),
        (413, "context is larger than 2 MiB"),
    ]
    assert agree(server.ctr([{}, large, large, ROWS[0]]), server.ctr([{}, *[{"ad_id": "x"}] * 2, ROWS[0]]))


def test_the_impressions_own_value_counts_even_if_it_is_null(server):
    items = [*ITEMS[:50], ITEMS[0] | {"device": "tablet"}, ITEMS[0] | {"interests": None}]

    assert agree(server.ctr(items, context=CONTEXT), server.ctr([CONTEXT | item for item in items]))


def test_null_empty_and_absent_are_all_missing_and_no_impressions_give_no_scores(server):
    null, empty, absent = server.ctr([dict.fromkeys(ROWS[0]), dict.fromkeys(ROWS[0], ""), {}])

    assert agree([null, empty], [absent, absent]) and server.ctr([]) == []


def test_an_unseen_id_scores_and_is_counted(server):
    before = server.metric("field_values_total", field="ad_id", state="unseen")

    first, second = server.ctr([{"ad_id": "never"}, {"ad_id": 10**30}])

    assert agree([first], [second]) and 0 < first < 1
    assert server.metric("field_values_total", field="ad_id", state="unseen") == before + 2


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ('{"impressions": [{}, {"price": "cheap"}]}', 422, 'impressions[1].price: expected a number, got "cheap"'),
        ('{"impressions": [{"price": [1]}]}', 422, "impressions[0].price: expected a number, got a list"),
        ('{"impressions": [{"price": NaN}]}', 422, "impressions[0].price: NaN is not JSON; send null"),
        ('{"impressions": [{"price": 1e999}]}', 422, "impressions[0].price: Number out of range"),
        ('{"impressions": [{"ad_id": 1e99999999999999999999}]}', 422, "out of range"),
        ('{"impressions": [{}, {"prise": 1}]}', 422, 'impressions[1]: unknown field "prise"; did you mean "price"?'),
        ('{"context": {"Device": 1}, "impressions": []}', 422, 'context: unknown field "Device"; did you mean'),
        ('{"context": {"when": "soon"}, "impressions": [{}]}', 422, "context.when: expected a timestamp"),
        ('{"impressions": [{"ad_id": {"a": 1}}]}', 422, "impressions[0].ad_id: expected text, a number or a boolean"),
        ('{"impressions": [7]}', 422, "impressions[0]: expected an object, got a number"),
        ('{"impression": []}', 422, 'did you mean "impressions"?'),
        ("{}", 422, 'the body has no "impressions"'),
        ("[]", 422, "expected an object, got a list"),
        ('{"impressions": [{"id": [[[[[1]]]]]}]}', 422, "nested more than 6 levels"),
        ('{"impressions": [{"ad_id": ' + "[" * 50_000, 422, "nested more than 6 levels"),
        ('{"impressions": [{"ad_id": ' + "[" * 600 + "1" * 30 + "]" * 600 + "}]}", 422, "nested more than 6 levels"),
        ('{"impressions": [{"interests": ' + json.dumps([1] * 10_001) + "}]}", 422, "impressions[0]"),
        ('{"impressions": [' + "{}," * 50_000 + "{}]}", 413, "at most 50,000 impressions"),
        ('{"impressions": [{"ad_id": "\\ud800"}]}', 400, "not valid JSON"),
        (b'{"impressions": [{"ad_id": "\xff"}]}', 400, "Invalid UTF-8"),
        ('{"impressions": [', 400, "not valid JSON"),
        ("", 400, "not valid JSON"),
    ],
    ids=lambda value: str(value)[:40],
)  # fmt: skip
def test_a_bad_request_is_refused_with_its_cause(server, body, status, message):
    reply = server.client.post("/predict", content=body)

    assert reply.status_code == status and message in strict(reply)["error"]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@given(st.lists(st.dictionaries(st.sampled_from(list(ROWS[0])), json_values, max_size=2), max_size=3))
def test_any_values_get_scores_or_a_4xx_in_strict_json(server, impressions):
    reply = server.client.post("/predict", content=json.dumps({"impressions": impressions}))

    if reply.status_code == 200:
        assert [0 < ctr < 1 for ctr in strict(reply)["ctr"]] == [True] * len(impressions)
    else:
        assert reply.status_code in (400, 422) and strict(reply)["error"]


def test_concurrent_replies_equal_solo_replies_and_a_bad_request_fails_alone(server):
    requests = [
        [{"price": "cheap"}] if index % 10 == 0 else ROWS[index : index + 1 + index % 3] for index in range(600)
    ]
    solo = server.ctr(ROWS[:603])

    with ThreadPoolExecutor(24) as pool:
        replies = list(pool.map(server.predict, requests))

    assert [reply.status_code for reply in replies] == [422 if index % 10 == 0 else 200 for index in range(600)]
    assert all(
        agree(reply.json()["ctr"], solo[index : index + 1 + index % 3])
        for index, reply in enumerate(replies)
        if index % 10
    )


def test_a_gzipped_body_is_scored(server):
    body = gzip.compress(json.dumps({"impressions": ROWS}).encode())

    def post(content):
        return server.client.post("/predict", content=content, headers={"Content-Encoding": "gzip"})

    assert agree(post(body).json()["ctr"], server.ctr(ROWS))
    assert post(body[:-20]).status_code == post(b"plain").status_code == 400


def test_model_and_docs_show_the_real_fields_and_an_example_that_works(server):
    model, document = server.client.get("/model").json(), server.client.get("/openapi.json").json()
    described = document["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]
    inference = document["paths"]["/v2/models/{name}/infer"]["post"]["requestBody"]["content"]["application/json"]

    assert list(described["schema"]["properties"]["impressions"]["items"]["properties"]) == [
        each["name"] for each in model["schema"]["fields"]
    ]
    assert model["validation"]["rows"] == 600 and "swagger" in server.client.get("/docs").text
    for path, example in [
        ("/predict", model["example"]),
        ("/predict", described["example"]),
        ("/v2/models/ctr/infer", inference["example"]),
    ]:
        assert server.client.post(path, json=example).status_code == 200


def test_other_paths_and_methods_get_json_errors(server):
    replies = server.client.get("/predict"), server.client.post("/healthz"), server.client.get("/nothing")

    assert [(reply.status_code, list(reply.json())) for reply in replies] == [
        (405, ["error"]),
        (405, ["error"]),
        (404, ["error"]),
    ]


def test_schemathesis_finds_no_server_error(server, tmp_path):
    checks = "status_code_conformance,response_schema_conformance"  # 500 is not among the documented statuses
    arguments = [
        "run",
        f"{server.url}/openapi.json",
        "--checks",
        checks,
        "--seed",
        "1",
        "--max-examples",
        "25",
        "--phases",
        "examples,fuzzing",
    ]

    run = subprocess.run(
        [sys.executable, "-m", "schemathesis.cli", *arguments], cwd=tmp_path, capture_output=True, text=True
    )

    assert run.returncode == 0 and "passed" in run.stdout, run.stdout
    assert server.metric("requests_total", status="500") == 0


def test_the_torchscript_backend_serves_the_same_scores(server, models):
    with Server(models, env={"CLICKRATE_BACKEND": "torchscript"}) as other:
        assert other.client.get("/model").json()["runtime"]["backend"] == "torchscript"
        assert agree(
            other.ctr(ITEMS[:99], context=CONTEXT) + other.ctr(ROWS[:1]),
            server.ctr(ITEMS[:99], context=CONTEXT) + server.ctr(ROWS[:1]),
        )
