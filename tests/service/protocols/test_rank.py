import json
import shutil
import threading

import numpy as np
import pyarrow as pa
import pytest

from clickrate import Scorer
from clickrate.commands.table import change_table
from clickrate.versions.store import Store
from shop import as_rows
from support import Server, agree, clone_version, eventually, write

IDS = {"ad_id": ["a3", "a9", "nowhere"]}


@pytest.fixture(scope="module")
def served(shop, tmp_path_factory):
    models = shutil.copytree(shop.models, tmp_path_factory.mktemp("rank") / "models")
    with Server(models, "--max-impressions", 20_000, workers=2, env={"CLICKRATE_TOKEN": "secret"}) as server:
        server.client.headers["Authorization"], server.models = "Bearer secret", models
        yield server


def rank(server, candidates=IDS, **rest):
    return server.client.post("/rank", json={"candidates": candidates, **rest})


@pytest.mark.parametrize("count", [0, 1, 3, 500, 20_000])
def test_the_reply_has_the_best_by_ctr_times_bid(served, count):
    rng, context = np.random.default_rng(count), {"user_id": "u1"}
    candidates = {
        "ad_id": [f"a{n}" for n in rng.integers(130, size=count)],
        "price": rng.choice([1.5, None], count).tolist(),
    }
    bids = rng.lognormal(size=count)

    reply = rank(served, candidates, context=context, bids=bids.tolist(), top_k=2).json()

    ctr = np.array(served.ctr(as_rows(candidates), context=context))
    assert reply["index"] == np.argsort(-ctr * bids)[:2].tolist()
    assert reply["ctr"] == pytest.approx(ctr[reply["index"]], rel=1e-4)
    assert reply["unknown"] == [row for row, ad in enumerate(candidates["ad_id"]) if int(ad[1:]) >= 120]
    assert reply["model_version"] == served.version()


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (
            {"candidates": IDS | {"price": [1]}},
            422,
            "candidates.price: expected 3 values, as candidates.ad_id has, got 1",
        ),
        ({"candidates": IDS | {"click": [1]}}, 422, "candidates.click: expected 3 values"),
        ({"candidates": IDS | {"price": [1, "x", 2]}}, 422, 'candidates.price[1]: expected a number, got "x"'),
        ({"candidates": IDS | {"price": [1, 2, [3]]}}, 422, "candidates.price[2]: expected a number, got a list"),
        ({"candidates": {"ad_id": ["a", {"b": 1}]}}, 422, "candidates.ad_id[1]: expected text"),
        ({"candidates": {"ad_id": "a3"}}, 422, "candidates.ad_id: expected a list with a value for each candidate"),
        ({"candidates": {"add_id": []}}, 422, 'unknown field "add_id"; did you mean "ad_id"?'),
        ({"candidates": [{"ad_id": "a3"}]}, 422, "candidates: expected an object that has a list for each field"),
        ({"candidates": {}}, 422, "at least one field"),
        ({"impressions": []}, 422, 'unknown key "impressions"'),
        ({}, 422, 'the body has no "candidates"'),
        ([], 422, "the body is not an object"),
        ({"candidates": IDS, "context": {"price": "x"}}, 422, "context.price: expected a number"),
        ({"candidates": IDS, "context": {"usr_id": "x"}}, 422, 'context: unknown field "usr_id"'),
        ({"candidates": IDS, "context": []}, 422, "context: expected an object"),
        ({"candidates": IDS, "bids": [1, 2]}, 422, "bids: expected 3, one for each candidate, got 2"),
        ({"candidates": IDS, "bids": 1}, 422, "bids: expected a list"),
        *(
            ({"candidates": IDS, "bids": [1, bid, 2]}, 422, "bids[1]: ")
            for bid in (-1, None, "2", True, np.nan, np.inf, 10**400)
        ),
        *(
            ({"candidates": IDS, "top_k": top_k}, 422, "top_k: expected a whole number, 1 or more")
            for top_k in (0, -1, 1.5, "2", True, [])
        ),
        ({"candidates": IDS, "topk": 1}, 422, 'did you mean "top_k"?'),
        ({"candidates": {"ad_id": [1] * 20_001}}, 413, "at most 20,000"),
        ({"candidates": {"ad_id": ["x" * 2**22]}}, 413, "candidates[0] is larger than 2 MiB"),
        ({"candidates": IDS, "context": {"device": "x" * 2**22}}, 413, "context is larger than 2 MiB"),
        ({"candidates": {"tags": [[1] * 10_001]}}, 422, "10,000"),
        ('{"candidates": {"tags": [' + "[" * 9000 + "]" * 9000 + "]}}", 422, "nested"),
        ('{"candidates": {"ad_id": ["a"', 400, "not valid JSON"),
        (b'{"candidates": {"ad_id": ["\xff"]}}', 400, "not valid JSON"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_is_refused_with_its_place(served, body, status, message):
    reply = served.client.post("/rank", content=body if isinstance(body, str | bytes) else json.dumps(body))

    assert (reply.status_code, message in reply.json()["error"]) == (status, True), reply.text


def test_it_has_the_token_the_deadline_the_metrics_and_the_docs(served):
    def counts():
        states = [served.metric("table_keys_total", table="ad_id", state=state) for state in ("known", "unknown")]
        return np.array(
            [*states, served.metric("requests_total", route="rank", status="200"), served.metric("impressions_total")]
        )

    before = counts()
    refused = [
        served.client.post("/rank", json={"candidates": IDS}, headers=headers).status_code
        for headers in ({"Authorization": ""}, {"X-Deadline-Ms": "0"})
    ]
    assert (refused, rank(served).status_code) == ([401, 503], 200)
    served.ctr([{"ad_id": "other"}])
    assert (counts() - before).tolist() == [2, 2, 1, 4]
    content = served.client.get("/openapi.json").json()["paths"]["/rank"]["post"]["requestBody"]["content"]
    example = content["application/json"]["example"]
    assert (list(example["candidates"]), rank(served, **example).status_code) == (["ad_id"], 200)


def test_the_open_inference_protocol_fills_in_from_the_tables(served):
    inputs = [{"name": "ad_id", "datatype": "BYTES", "shape": [3], "data": IDS["ad_id"]}]

    reply = served.client.post("/v2/models/ctr/infer", json={"inputs": inputs}).json()

    assert agree(reply["outputs"][0]["data"], Scorer(served.models).predict(as_rows(IDS)))


def test_every_worker_follows_a_table_with_no_failed_request(served, tmp_path):
    replies, stop = [], threading.Event()

    def ask():
        body = {"candidates": {"ad_id": [f"new{n}" for n in range(10)]}}
        return served.client.post("/rank", json=body, headers={"Connection": "close"})

    def keep_asking():
        while not stop.is_set():
            replies.append(ask().status_code)

    (asker := threading.Thread(target=keep_asking)).start()
    for n in range(10):
        change_table(
            served.models,
            str(write(tmp_path / "new.csv", pa.table({"ad_id": [f"new{n}"], "price": [n]}))),
            "ad_id",
            False,
            {},
        )
    try:
        eventually(lambda: all(ask().json()["unknown"] == [] for _ in range(30)))
    finally:
        stop.set()
        asker.join()

    assert set(replies) == {200}


def test_a_key_stays_on_one_side_of_a_canary(served):
    Store(served.models).promote(clone_version(served.models, "canary").name, 0.5)
    eventually(lambda: served.log.count('"canary": "canary"') + served.log.count('"canary":"canary"') >= 2)

    sides = [rank(served, key=key).json()["model_version"] for key in range(40)]

    assert sides == [served.version(key=key) for key in range(40)]
    assert len(set(sides)) == 2
