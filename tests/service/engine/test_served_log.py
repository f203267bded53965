import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import tritonclient.http as triton

from clickrate import Scorer
from clickrate.kernels.sigmoid import sigmoid
from clickrate.logs.log import as_written, wanted_fields
from clickrate.options import SchemaOptions
from clickrate.served.as_log import ServedLog
from clickrate.served.files import served_files
from clickrate.served.learner_status import LearnerStatus, VersionOutcomes
from clickrate.served.reader import join_served
from clickrate.values.arrow import read_table
from clickrate.versions.store import Store
from support import Server, agree, clone_version, eventually

RANKING = {"context": {"user_id": "u3"}, "candidates": {"ad_id": [f"a{n}" for n in range(40)]}, "top_k": 3}


@pytest.fixture(scope="module")
def logging_server(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "log"
    with Server(shop.models, "--log-dir", folder, "--explore", 0.5, "--token", "secret") as server:
        server.client.headers["authorization"] = "Bearer secret"
        server.folder = folder
        yield server


def joined_since(folder, start=-np.inf, window=60):
    return join_served(folder, window, start, now=time.time() + 2 * window)


def post(server, path, body):
    reply = server.client.post(path, json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def test_training_reads_from_the_log_exactly_what_was_scored(logging_server, shop):
    server, start, scorer, expected = logging_server, time.time(), Scorer(shop.models), []

    def show(reply, ctr):
        for index, score in zip(reply.get("index", range(len(ctr))), ctr, strict=True):
            expected.append(score)
            events.append({"request_id": reply.get("request_id") or reply["id"], "shown": [index]})

    events, rows = (
        [],
        [
            {"ad_id": "a1"},
            {"ad_id": "a2", "topic": "", "price": "NA", "tags": [], "look": None, "user_id": None},
            {"ad_id": "a3", "topic": "t0", "price": 1.234, "tags": {"p": 0.5}, "look": [1] * 9, "maker": 101.0},
            {"ad_id": 2**70, "tags": "p|q", "device": True},
            {"ad_id": "a5", "tags": ["r", 7], "click": 1},
        ],
    )
    for impressions in (rows, rows[:1], [{"ad_id": f"a{n % 130}"} for n in range(2100)]):
        reply = post(server, "/predict", {"context": {"user_id": "u1", "discount": 0.25}, "impressions": impressions})
        show(reply, reply["ctr"])
    columns = {"ad_id": ["a7", "a7", "new", 2**70, "a9"], "price": [None, 3, None, 1, 2]}
    for body in (RANKING, {"context": {"user_id": "u2", "price": 9}, "candidates": columns, "key": 2**70}):
        reply = post(server, "/rank", body)
        show(reply, reply["ctr"])
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        arrays = {"ad_id": np.array(["a4", "a6"], object), "maker": np.array([102]), "look": np.ones((2, 9), "f4")}
        for binary in (True, False):
            inputs = [
                triton.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array, binary)
                for (name, array), datatype in zip(arrays.items(), ("BYTES", "INT64", "FP32"), strict=True)
            ]
            result = client.infer("ctr", inputs, headers={"authorization": "Bearer secret"})
            show(result.get_response(), result.as_numpy("ctr"))
    post(server, "/feedback", events)

    log = ServedLog(joined_since(server.folder, start), SchemaOptions(decimal=","), scorer.schema)
    cells = [read_table(scorer.reader.rules, batch.table) for batch in log.batches(wanted_fields(scorer.schema))]

    # With no table to fill anything in, and in the first slot.
    rescored = np.concatenate([scorer.network.logits(scorer.encoder.encode(each)) for each in cells])
    assert agree(sigmoid(rescored), expected)


def test_a_score_is_judged_in_the_slot_that_it_was_shown_in(logging_server, shop):
    server, start = logging_server, time.time()
    first = Scorer(shop.models).encoder.positions.numbers[0]
    rows = [{"ad_id": "a1", "position": first + slot} for slot in range(3)]
    in_slots = server.ctr(rows)
    for impressions, shown in (([{"ad_id": "a1"}] * 3, [2, 0, 1]), (rows, [2, 1, 0]), (rows[2:], [0])):
        post(server, "/feedback", {"request_id": server.predict(impressions).json()["request_id"], "shown": shown})

    logged = joined_since(server.folder, start).rows

    assert (logged["position"] - first).tolist() == [0, 1, 2, 0, 1, 2, 2]
    assert agree(logged["ctr"], [*in_slots, *in_slots, in_slots[2]])


def test_exploring_shuffles_its_share_of_slates_and_gives_one_place_away(logging_server, shop):
    server, start = logging_server, time.time()
    best = Scorer(shop.models).rank(RANKING["candidates"], RANKING["context"], top_k=3).index.tolist()
    replies = [post(server, "/rank", RANKING) for _ in range(200)]
    not_returned = next(index for index in range(40) if index not in replies[0]["index"])
    post(server, "/feedback", [{"request_id": each["request_id"], "shown": each["index"]} for each in replies])
    post(server, "/feedback", {"request_id": replies[0]["request_id"], "clicked": [not_returned]})

    explored, joined = [each["index"] for each in replies if each.get("shuffled")], joined_since(server.folder, start)

    assert 60 < len(explored) < 140 and all(each["index"] == best for each in replies if "shuffled" not in each)
    assert all(set(index) & set(best) == set(best[:2]) and len(set(index)) == 3 for index in explored)
    assert {index.index(best[0]) for index in explored} == {0, 1, 2} and len(np.unique(explored)) > 20
    assert joined.rows["shuffled"][::3].tolist() == ["shuffled" in each for each in replies]
    assert (joined.counts.scored_rows, joined.counts.unknown_indices) == (600, 1)


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/feedback", "{", 400, "not valid JSON"),
        ("/feedback", "7", 422, "an event is"),
        ("/feedback", {"shown": [0]}, 422, "request_id"),
        ("/feedback", {"request_id": "r"}, 422, 'neither "shown" nor "clicked"'),
        ("/feedback", [{"request_id": "r", "shown": []}, {"request_id": "r", "shown": [-1]}], 422, "[1].shown[0]"),
        ("/feedback", {"request_id": "r", "clicked": [2**40]}, 422, "clicked[0]"),
        ("/feedback", {"request_id": "r", "click": [0]}, 422, "unknown field `click`"),
        ("/feedback", [{"request_id": "r", "shown": []}] * 10_001, 413, "at most 10,000 events"),
        ("/feedback", {"request_id": "r", "shown": [100] * 500_000}, 413, "2 MiB"),
        ("/predict", {"impressions": [], "request_id": "r" * 257}, 422, "request_id: expected text of 1 to 256"),
        ("/rank", RANKING | {"request_id": 1.5}, 422, "request_id: expected text of 1 to 256"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_event_or_id_is_refused_by_its_place(logging_server, path, body, status, message):
    reply = logging_server.client.post(path, content=body if isinstance(body, str) else json.dumps(body))

    assert (reply.status_code, message in reply.json()["error"]) == (status, True), reply.text


def test_feedback_is_behind_the_token_and_in_the_docs(logging_server):
    operation = logging_server.client.get("/openapi.json").json()["paths"]["/feedback"]["post"]
    example = operation["requestBody"]["content"]["application/json"]["example"]

    assert httpx.post(f"{logging_server.url}/feedback", json=example, trust_env=False).status_code == 401
    assert post(logging_server, "/feedback", example) == {"accepted": 1}


def test_without_a_log_there_are_no_ids_and_no_feedback(server):
    assert set(server.predict([{}], request_id="r").json()) == {"model_version", "ctr"}
    assert server.client.post("/feedback", json={"request_id": "r", "shown": [0]}).status_code == 404


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--explore", "0.1"], "--explore needs --log-dir"),
        (["--log-dir", "{}/file/log"], "--log-dir: cannot write in"),
        (["--log-dir", "{}/log", "--log-max-age", "7"], "--log-max-age: expected a length of time"),
    ],
)
def test_a_log_that_cannot_work_stops_the_server_at_its_start(cli, models, tmp_path, flags, message):
    (tmp_path / "file").touch()

    assert message in cli("serve", models, *(flag.format(tmp_path) for flag in flags)).err


def test_two_workers_log_exactly_what_was_sent_however_the_feedback_comes(own_models, tmp_path, cli):
    folder, window, rng, store = tmp_path / "served", 4, np.random.default_rng(0), Store(own_models)
    live = store.state().live
    assert cli("promote", own_models, clone_version(own_models, "canary").name, "--share", 0.5).code == 0
    plans = [(rng.permutation(4)[: rng.integers(4)].tolist(), rng.random(4) < 0.4) for _ in range(300)]

    with Server(own_models, "--log-dir", folder, workers=2) as server:
        server.client.headers["connection"] = "close"  # so that either worker may get each request

        def visit(number):
            shown, clicks = plans[number]
            clicked = {"request_id": number, "clicked": [index for index in shown if clicks[index]]}
            if number % 3 == 0:
                post(server, "/feedback", clicked)  # before its request
            impressions = [{"ad_id": f"{number}/{index}"} for index in range(4)]
            reply = post(server, "/predict", {"impressions": impressions, "request_id": number, "key": number})
            post(server, "/feedback", [{"request_id": str(reply["request_id"]), "shown": shown}] * (1 + number % 2))
            if number % 6:
                post(server, "/feedback", clicked)
            return reply["model_version"]

        versions = [visit(number) for number in range(20)]
        late_from = time.time() + window
        with ThreadPoolExecutor(8) as pool:
            versions += pool.map(visit, range(20, len(plans)))
        time.sleep(max(late_from - time.time(), 0) + 0.01)
        post(server, "/feedback", [{"request_id": number, "clicked": [0, 1, 2, 3]} for number in range(20)])
        post(server, "/feedback", {"request_id": "unheard of", "clicked": [0]})
        LearnerStatus(
            turn_ended=time.time(),
            every_seconds=60,
            stream_stalled=True,
            versions={live: VersionOutcomes(rows=8, click_rate=0.25, calibration=None)},
        ).write(own_models)
        assert (server.metric("served_click_rate", version=live), server.metric("learner_stream_stalled")) == (0.25, 1)
        eventually(lambda: server.metric("log_requests_total") == len(plans))

    joined = joined_since(folder, window=window)
    (batch,) = ServedLog(joined, SchemaOptions()).batches(as_written("ad_id", "click", "position"))
    served_by = [joined.layouts[place].version for place in joined.rows["layout"]]
    assert sorted(zip(*batch.table.to_pydict().values(), served_by, strict=True)) == sorted(
        (f"{number}/{index}", clicks[index], slot + 1, versions[number])
        for number, (shown, clicks) in enumerate(plans)
        for slot, index in enumerate(shown)
    )
    assert len(served_files(folder)) >= 4 and {layout.trial for layout in joined.layouts} == {(live, "canary", 0.5)}
    assert joined.counts.late_clicks == 80 - sum(clicks[shown].sum() for shown, clicks in plans[:20])
    assert (joined.counts.unknown_request_events, joined.counts.damaged_records) == (1, 0)


def test_an_acknowledged_event_survives_a_kill(models, tmp_path):
    with Server(models, "--log-dir", tmp_path) as server:
        for number in range(50):
            server.predict([{}], request_id=number)
            post(server, "/feedback", {"request_id": number, "shown": [0], "clicked": [0]})
        os.kill(server.process.pid, signal.SIGKILL)

    assert joined_since(tmp_path).counts.clicks == 50
