"""Access, limits, overload, and what the log holds."""

import gzip
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import parse_headers

import httpx
import pytest

from support import Server, eventually, mixed_log
from wire import post, replies

TOKEN = "s3cret-token"
ROWS = mixed_log(40, seed=1).to_pylist()
HEAD = b"POST /predict HTTP/1.1\r\nhost: x\r\nauthorization: Bearer %b\r\n" % TOKEN.encode()


@pytest.fixture(scope="module")
def guarded(models):
    flags = [
        "--max-body-mib",
        1,
        "--max-waiting-mib",
        1,
        "--keep-alive-seconds",
        1,
        "--read-timeout-seconds",
        2,
        "--allow-unknown-fields",
        "--model-name",
        "ads",
    ]
    with Server(models, *flags, "--log-level", "debug", env={"CLICKRATE_TOKEN": TOKEN}) as server:
        server.client.headers["Authorization"] = f"Bearer {TOKEN}"
        yield server


def connect(server, sent):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    connection.sendall(sent)
    return connection


def test_the_token_guards_all_but_the_probes_and_metrics(guarded):
    with httpx.Client(base_url=guarded.url, headers={"Authorization": "Bearer wrong"}, trust_env=False) as stranger:
        closed = [
            stranger.post("/predict"),
            stranger.post("/v2/models/ads/infer"),
            *map(stranger.get, ["/model", "/docs", "/openapi.json", "/v2/models/ads"]),
        ]
        unguarded = [stranger.get(path) for path in ("/healthz", "/readyz", "/metrics", "/v2/health/ready")]

    assert {reply.status_code for reply in closed} == {401} and {reply.status_code for reply in unguarded} == {200}
    assert [guarded.client.get(f"/v2/models/{name}").status_code for name in ("ads", "other")] == [200, 404]


def test_a_100_mb_body_is_refused_before_it_is_sent(server):
    with connect(server, HEAD + b"content-length: 100000000\r\n\r\n") as connection:
        assert connection.recv(999).startswith(b"HTTP/1.1 413")


def test_the_limit_also_holds_for_chunked_and_compressed_bodies(guarded):
    chunked = guarded.client.post("/predict", content=(b" " * 2**16 for _ in range(20)))
    compressed = guarded.client.post(
        "/predict", content=gzip.compress(b" " * 2**26), headers={"Content-Encoding": "gzip"}
    )

    assert chunked.status_code == compressed.status_code == 413 and "1 MiB" in compressed.json()["error"]


@pytest.mark.parametrize("sent", [HEAD, HEAD + b"content-length: 50\r\n\r\n{"], ids=["headers", "body"])
def test_a_request_that_never_finishes_arriving_gets_408(guarded, sent):
    with connect(guarded, sent) as connection:
        assert connection.recv(999).startswith(b"HTTP/1.1 408")


def test_pipelined_and_head_requests_are_answered_and_an_idle_connection_is_closed(guarded):
    scoring, probe = (
        HEAD + b'content-length: 20\r\n\r\n{"impressions":[{}]}',
        HEAD.replace(b"POST /predict", b"HEAD /docs"),
    )

    with connect(guarded, scoring * 2 + probe + b"\r\n") as connection:
        received = connection.makefile("rb").read()

    assert (received.count(b"HTTP/1.1 200"), received.count(b'"ctr"')) == (3, 2)


def test_head_on_predict_has_no_body_and_connection_close_is_honoured(guarded):
    closing = HEAD + b'connection: close\r\ncontent-length: 20\r\n\r\n{"impressions":[{}]}'

    with connect(guarded, HEAD.replace(b"POST", b"HEAD") + b"\r\n" + closing) as connection:
        refusal, head, body = connection.makefile("rb").read().split(b"\r\n\r\n")

    assert refusal.startswith(b"HTTP/1.1 405") and head.startswith(b"HTTP/1.1 200")
    assert b"connection: close" in head and json.loads(body)["ctr"] == guarded.ctr([{}])


def test_a_client_that_expects_100_continue_is_asked_for_its_body(guarded):
    with connect(guarded, HEAD + b"expect: 100-continue\r\ncontent-length: 20\r\n\r\n") as connection:
        assert connection.recv(999).startswith(b"HTTP/1.1 100")
        connection.sendall(b'{"impressions":[{}]}')
        assert connection.recv(999).startswith(b"HTTP/1.1 200")


def test_a_client_that_reads_late_gets_every_reply_whole_and_in_order(server):
    sizes = [40_000, 1, 30_000, 2] * 4  # more than the sockets' buffers hold
    bodies = [json.dumps({"impressions": [{}] * size}).encode() for size in sizes]
    requests = b"".join(HEAD + b"content-length: %d\r\n\r\n%b" % (len(body), body) for body in bodies)

    with connect(server, b"") as connection, ThreadPoolExecutor(1) as pool, connection.makefile("rb") as replies:
        pool.submit(connection.sendall, requests)
        time.sleep(0.5)
        received = []
        for _ in sizes:
            assert replies.readline().startswith(b"HTTP/1.1 200")
            received.append(len(json.loads(replies.read(int(parse_headers(replies)["content-length"])))["ctr"]))

    assert received == sizes


def test_an_offer_of_http_2_is_declined_and_the_request_is_served(guarded):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}

    for rows in (ROWS[:1], ROWS * 50):
        assert guarded.client.post("/predict", json={"impressions": rows}, headers=offer).json()["ctr"] == guarded.ctr(
            rows
        )


def test_pipelined_heads_that_are_split_between_reads_do_not_add_up_to_the_header_limit(server):
    request = HEAD + b'content-length: 20\r\n\r\n{"impressions":[{}]}'
    rotated, answered = request[30:] + request[:30], 0

    with connect(server, request[:30]) as connection, connection.makefile("rb") as replies:
        for _ in range(12):
            connection.sendall(rotated * 100)
            for _ in range(100):
                answered += replies.readline().startswith(b"HTTP/1.1 200")
                replies.read(int(parse_headers(replies)["content-length"]))

    assert answered == 1200


def test_refused_bodies_are_not_kept_after_their_connections_close(guarded):
    def refuse(times):
        for _ in range(times):
            with connect(guarded, b"PUT /predict HTTP/1.1\r\ncontent-length: 60000\r\n\r\n" + bytes(60_000)) as each:
                assert each.recv(999).startswith(b"HTTP/1.1 401")
        return guarded.metric("resident_memory_bytes")

    before = refuse(20)

    assert 0 < refuse(400) < before + 10 * 2**20


def test_endless_headers_are_cut_off(server):
    with connect(server, HEAD) as connection, pytest.raises(ConnectionError):
        for _ in range(1000):
            connection.sendall(b"a: b\r\n" * 10_000)


def test_too_many_values_or_lists_are_refused(server):
    for row in (b'{"id": [%b1]}' % (b"1," * 9000), b'{"id": [%b[]]}' % (b"[]," * 2000)):
        reply = server.client.post("/predict", content=b'{"impressions": [%b]}' % b",".join([row] * 500))

        assert reply.status_code == 413 and "4,000,000 values" in reply.json()["error"]


def test_waiting_work_is_bounded_in_bytes(guarded):
    body = json.dumps({"impressions": ROWS}).encode() + b" " * 500_000

    def refused_beside_an_unfinished_request():
        """Where the two arrive together, the unfinished one may be refused instead."""
        with connect(guarded, HEAD + b"content-length: 900000\r\n\r\n" + b" " * 800_000):
            replies = (guarded.client.post("/predict", content=body) for _ in range(5))
            return next((reply for reply in replies if reply.status_code == 503), None)

    reply = eventually(refused_beside_an_unfinished_request)

    assert reply.headers["Retry-After"] == "1" and guarded.metric("shed_requests_total", reason="full") >= 1
    eventually(lambda: guarded.client.post("/predict", content=body).is_success)


@pytest.mark.parametrize("padding", [0, 2**21], ids=["small", "large"])
def test_work_past_its_deadline_gets_503_unscored(server, padding):
    before = server.metric("impressions_total"), server.metric("shed_requests_total", reason="deadline")

    reply = server.client.post(
        "/predict", content=json.dumps({"impressions": ROWS}) + " " * padding, headers={"X-Deadline-Ms": "0"}
    )

    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
    assert (server.metric("impressions_total"), server.metric("shed_requests_total", reason="deadline")) == (
        before[0],
        before[1] + 1,
    )


def test_a_largest_request_is_scored_while_probes_are_answered(server):
    """The probes count from when the body has been sent: a blocked loop would then let one or two through."""
    body, probes = json.dumps({"impressions": ROWS * 1250}).encode(), 0
    with connect(server, post(body)) as connection, ThreadPoolExecutor(1) as pool:
        reply = pool.submit(next, replies(connection))
        while not reply.done():
            probes += server.client.get("/healthz").is_success

    assert len(reply.result()[1]["ctr"]) == 50_000 and probes > 5


def test_fields_sent_ahead_of_the_model_are_counted_and_never_become_labels(guarded):
    assert guarded.ctr([{"upcoming": 1, "slot": "top"}]) == guarded.ctr([{"slot": "top"}])
    assert guarded.metric("unknown_field_requests_total") == 1
    assert "upcoming" not in guarded.client.get("/metrics").text


def test_the_log_is_json_holds_no_value_or_token_and_hints_once_at_a_context(guarded):
    guarded.predict([{"price": "private-value"}])
    for _ in range(3):
        guarded.ctr([{"ad_id": "private-value"}] * 20, context={"user_id": "private-value", "slot": "top"})

    hints = [entry["flag"] for entry in map(json.loads, guarded.log.splitlines()) if "flag" in entry]

    assert hints == ["--context user_id,slot"]
    assert TOKEN not in guarded.log and "private-value" not in guarded.log
