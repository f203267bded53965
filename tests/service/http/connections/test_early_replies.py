"""A refusal that is sent while its request is still arriving reaches the caller, also through nginx."""

import shutil
import subprocess
import time

import httpx
import pytest

from support import Server, eventually, free_port
from wire import PROBE, connect, holds, needs_proc, post, replies, scoring

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
TOKEN, CLOSE = b"authorization: Bearer t\r\n", b"connection: close\r\n"
BODY = bytes(12 * 2**20)  # more than the sockets' buffers hold
REFUSED = {
    "401": post(BODY),
    "401 elsewhere": post(BODY, path=b"/model"),
    "404": post(BODY, TOKEN, b"/nowhere"),
    "400": post(BODY, TOKEN + b"x-deadline-ms: soon\r\n"),
    "413": post(BODY * 2, TOKEN),
    "413 on v2": post(BODY * 2, TOKEN, b"/v2/models/ctr/infer"),
    "415": post(BODY, TOKEN + b"content-encoding: br\r\n"),
}


@pytest.fixture(scope="module")
def strict(models):
    flags = "--max-body-mib", 16, "--max-waiting-mib", 1, "--read-timeout-seconds", 2, "--token", "t"
    with Server(models, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def nginx_port(strict, tmp_path_factory):
    if not NGINX:
        pytest.skip("nginx is not installed")
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    site = f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {strict.url}; }} }}"
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid pid; events {}"
        f"http {{ access_log off; client_max_body_size 0; {paths} {site} }}"
    )
    with subprocess.Popen([NGINX, "-p", folder, "-e", "errors", "-c", "nginx.conf"]) as nginx:
        try:
            eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).is_success)
            yield port
        finally:
            nginx.terminate()


@pytest.fixture(params=["keep-alive", "close", "nginx"])
def status_of(request, strict):
    """Sends the whole request before it reads, as most clients do."""
    port = request.getfixturevalue("nginx_port") if request.param == "nginx" else strict.port

    def send(sent):
        with connect(port, sent.replace(b"\r\n", b"\r\n" + CLOSE, request.param == "close")) as connection:
            status, body = next(replies(connection))
        assert body["error"]
        return status

    return send


@pytest.mark.parametrize("name", REFUSED)
def test_an_early_refusal_reaches_its_caller(status_of, name):
    assert [status_of(REFUSED[name]) for _ in range(3)] == [int(name[:3])] * 3


def test_an_early_503_reaches_its_caller(strict, status_of):
    with connect(strict.port, post(bytes(1000), TOKEN)[:-1]):  # takes some of the room for bodies
        assert strict.client.get("/healthz").is_success

        assert status_of(post(BODY, TOKEN)) == 503


@pytest.mark.parametrize(
    ("sent", "status"),
    [(post(BODY, b"no colon\r\n"), 400), (post(BODY, b"cookie: %b\r\n" % (b"x" * 100_000)), 431)],
    ids=["400", "431"],
)
def test_the_refusal_of_a_bad_head_reaches_its_caller(strict, sent, status):
    with connect(strict.port, sent) as connection:
        assert [status for status, _ in replies(connection)] == [status]


def test_endless_trailers_count_as_headers(strict):
    chunked = b"POST /predict HTTP/1.1\r\n%btransfer-encoding: chunked\r\n\r\n1\r\n{\r\n0\r\n" % TOKEN

    with connect(strict.port, chunked + b"a: b\r\n" * 100_000) as connection:
        assert [status for status, _ in replies(connection)] == [431]


def test_a_connection_serves_on_once_a_refused_body_has_passed(strict):
    with connect(strict.port, post(BODY) + scoring(1, TOKEN + CLOSE) + PROBE) as connection:
        assert [status for status, _ in replies(connection)] == [401, 200]


def test_a_refusal_instead_of_100_continue_ends_the_connection(strict):
    with connect(strict.port, post(b"{}", b"expect: 100-continue\r\n")[:-2]) as connection:
        assert b"connection: close" in connection.recv(999) and not connection.recv(999)


@needs_proc
def test_a_client_that_goes_on_trickling_gets_its_408_and_is_then_cut_off(strict):
    with connect(strict.port, post(BODY, TOKEN)[:200]) as connection:
        assert next(replies(connection))[0] == 408 and holds(strict, connection)

        with pytest.raises(ConnectionError):
            for _ in range(300):
                connection.sendall(b" ")
                time.sleep(0.1)


@pytest.mark.parametrize("headers", [b"", CLOSE], ids=["keep-alive", "close"])
def test_no_more_than_a_gibibyte_is_read_after_a_refusal(server, headers):
    head = b"POST /predict HTTP/1.1\r\n%bcontent-length: %d\r\n\r\n" % (headers, 2**40)

    with connect(server.port, head) as connection, pytest.raises(ConnectionError):
        for _ in range(2**30 // len(BODY) + 5):
            connection.sendall(BODY)
