import gzip
import json
import random
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickrate.errors import MalformedRequestError
from clickrate_service.http.compression import inflated

SIZES = st.sampled_from([0, 1, 2**14 - 23, 2**14, 2**18 - 1, 2**18, 2**18 + 1, 2**20])


@given(st.lists(st.tuples(SIZES, st.booleans()), min_size=1, max_size=4))
def test_members_are_read_end_to_end_in_bounded_pieces(members):
    parts = [random.Random(0).randbytes(size) if noise else bytes(size) for size, noise in members]

    pieces = list(inflated(b"".join(gzip.compress(part, 1) for part in parts), b"gzip"))

    assert b"".join(pieces) == b"".join(parts) and max(map(len, pieces)) <= 2**18


@pytest.mark.parametrize("tail", [b"x", b"trailing words", gzip.compress(b"more")[:-1]], ids=str)
def test_what_follows_the_last_member_is_refused(tail):
    with pytest.raises(MalformedRequestError):
        list(inflated(gzip.compress(b"{}") + tail, b"gzip"))


def test_every_coding_is_scored(server):
    body = json.dumps({"impressions": [{"price": 1}, {"price": 9}]}).encode()
    members = gzip.compress(body[:9]) + gzip.compress(b"") + gzip.compress(body[9:])

    for coding, content in [("gzip", members), ("X-Gzip", members), ("deflate", zlib.compress(body))]:
        reply = server.client.post("/predict", content=content, headers={"Content-Encoding": coding})

        assert reply.json()["ctr"] == server.ctr([{"price": 1}, {"price": 9}])
