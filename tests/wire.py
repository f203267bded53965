"""HTTP as bytes, for clients that no library would be."""

import json
import socket
from http.client import parse_headers
from pathlib import Path

import pytest

needs_proc = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads /proc")
PROBE = b"GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n"


def post(body, headers=b"", path=b"/predict"):
    return b"POST %b HTTP/1.1\r\nhost: x\r\n%bcontent-length: %d\r\n\r\n%b" % (path, headers, len(body), body)


def scoring(rows, headers=b""):
    return post(json.dumps({"impressions": [{}] * rows}).encode(), headers)


def connect(port, sent=b"", receive_buffer=None):
    connection = socket.socket()
    connection.settimeout(30)
    if receive_buffer:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    connection.connect(("127.0.0.1", port))
    connection.sendall(sent)
    return connection


def replies(connection):
    """Each (status, JSON body), until the server closes."""
    with connection.makefile("rb") as stream:
        while line := stream.readline():
            yield int(line.split()[1]), json.loads(stream.read(int(parse_headers(stream)["content-length"])))


def holds(server, connection):
    """Whether a process still has the server's end open. A socket that only the kernel keeps has no inode."""
    ports = f":{server.port:04X}", f":{connection.getsockname()[1]:04X}"
    sockets = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    return any((each[1][-5:], each[2][-5:]) == ports and each[9] != "0" for each in sockets)


def log_entries(server):
    return list(map(json.loads, server.log.splitlines()))


def entries(server, message):
    return [entry for entry in log_entries(server) if entry["message"] == message]


def worker_pids(server):
    return [entry["pid"] for entry in entries(server, "Application startup complete.")]
