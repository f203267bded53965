"""Clients that send ahead, stop reading, or close their sending side."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from support import Server, eventually
from wire import PROBE, connect, holds, log_entries, needs_proc, post, replies, scoring

CLOSE = b"connection: close\r\n"
FAT = post(  # its reply is more than the sockets' buffers hold
    b'{"id":"%b","inputs":[{"name":"price","shape":[1],"datatype":"FP32","data":[1]}]}' % (b"x" * 2**23),
    path=b"/v2/models/ctr/infer",
)


def closing(request):
    return request.replace(b"\r\n", b"\r\n" + CLOSE, 1)


@pytest.fixture(scope="module")
def impatient(models):
    with Server(models, "--read-timeout-seconds", 1) as server:
        yield server
        assert [entry for entry in log_entries(server) if entry["level"] != "info"] == []


@pytest.mark.parametrize(
    "sent",
    [scoring(1), PROBE, post(b"", path=b"/nowhere"), post(b"{"), scoring(20_000)],
    ids=["small", "probe", "404", "400", "slow"],
)
def test_a_client_that_sends_faster_than_it_is_answered_is_held_back(server, sent):
    def drain():
        while connection.recv(2**20):
            pass

    server.ctr([{}] * 20_000)
    before, flood = server.metric("resident_memory_bytes"), memoryview(sent * (2**26 // len(sent)))
    with connect(server.port) as connection, connection.dup() as sender, ThreadPoolExecutor(1) as pool:
        pool.submit(drain)
        sender.settimeout(0.7)
        with pytest.raises(TimeoutError):
            sender.sendall(flood)
        grown = server.metric("resident_memory_bytes") - before
        connection.shutdown(socket.SHUT_RDWR)

    assert grown < 2**25


@needs_proc
@pytest.mark.parametrize(
    "sent",
    [FAT, closing(FAT), FAT + scoring(1) * 3, FAT + b"garbage\r\n", b"GET /openapi.json HTTP/1.1\r\n\r\n" * 1500],
    ids=["idle", "closing", "pipelined", "refused", "other route"],
)
def test_a_client_that_stops_reading_is_closed(impatient, sent):
    with connect(impatient.port, sent, receive_buffer=4096) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200" and holds(impatient, connection)

        eventually(lambda: not holds(impatient, connection), 30)


def test_a_client_that_reads_slowly_is_not_closed_nor_blamed_for_the_request_that_waits(impatient):
    with connect(impatient.port, FAT + scoring(1) + closing(scoring(2))[:-5], receive_buffer=2**15) as connection:
        received = b""
        for _ in range(25):
            received += connection.recv(2**16)
            time.sleep(0.1)
        connection.sendall(scoring(2)[-5:])
        with connection.makefile("rb") as rest:
            received += rest.read()

    assert received.count(b"HTTP/1.1 200") == 3


def test_clients_that_stop_reading_or_never_close_do_not_hold_up_a_shutdown(models):
    with Server(models, "--read-timeout-seconds", 1) as server, ExitStack() as stack:
        for sent in (FAT, FAT + scoring(1), closing(scoring(1)), scoring(1)):
            assert stack.enter_context(connect(server.port, sent, receive_buffer=4096)).recv(12) == b"HTTP/1.1 200"
        server.process.terminate()

        assert server.process.wait(30) == 0
        assert [entry for entry in log_entries(server) if entry["level"] != "info"] == []


@pytest.mark.parametrize("sizes", [[1], [50_000], [1, 30_000, 2], [3] * 2000], ids=["one", "large", "few", "many"])
def test_a_client_that_half_closes_gets_every_reply(server, sizes):
    def send():
        connection.sendall(b"".join(map(scoring, sizes)) + PROBE)
        connection.shutdown(socket.SHUT_WR)

    with connect(server.port) as connection, ThreadPoolExecutor(1) as pool:
        pool.submit(send)
        *scored, probe = replies(connection)

    assert [len(body["ctr"]) for _, body in scored] == sizes and probe == (200, {"status": "ok"})


@pytest.mark.parametrize("before", [0, 1, 3])
@pytest.mark.parametrize(
    "last", [b"garbage\r\n", scoring(1)[:20], scoring(1)[:-3]], ids=["garbage", "cut head", "cut body"]
)
def test_a_broken_request_is_refused_after_those_before_it_are_answered(server, before, last):
    with connect(server.port, scoring(3000) * before + last) as connection:
        connection.shutdown(socket.SHUT_WR)

        assert [status for status, _ in replies(connection)] == [200] * before + [400]


def test_pipelined_offers_of_http_2_are_each_declined(server):
    offer = scoring(2, b"connection: upgrade\r\nupgrade: h2c\r\n")

    with connect(server.port, offer * 300 + closing(PROBE)) as connection:
        assert [status for status, _ in replies(connection)] == [200] * 301
