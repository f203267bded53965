"""Fuzz what only a large /predict body meets: the scan of its shape, and its parsing in pieces.

Usage: fuzz_large_bodies.py MODELS COUNT. Prints how the cases ended.
"""

import json
import sys
from collections import Counter

from clickrate import Scorer
from clickrate.errors import InvalidRequestError, MalformedRequestError, RequestTooLargeError
from clickrate.field_kinds import MAX_LIST_LENGTH
from clickrate.requests.limits import MAX_DEPTH
from clickrate.requests.reader import RequestReader
from clickrate.requests.scan import check_shape
from fuzzing import json_value, mutated, rng

MAX_IMPRESSIONS = 20
STRUCTURE = b'"\\[]{},: 1'
DECOYS = ["", '"', "\\", '\\"', "\\\\", "[[[[[[[", "}]", "," * 30, "é"]  # text that looks like structure
VALUES = {
    "user_id": ["u1", "u17", 7, 1.5, 2**70, None, *DECOYS],
    "interests": ["food|cars", ["sport", 3], {"food": 0.5, "[": 2}, [], list("abcdefghijklmnopq"), None],
    "when": ["2026-03-02T10:00:00+01:00", 1772445600, None],
    "ad_id": ["a1", "a3", "x" * 300, True],
    "price": [0.5, "12.50", -3, "NA"],
    "id": [[{"a": [1]}], "r1"],
}


def nested(depth):
    if not depth:
        return rng.choice([0, *DECOYS])
    length = rng.choice([MAX_LIST_LENGTH, MAX_LIST_LENGTH + 1]) if rng.random() < 0.005 else rng.randrange(4)
    values = [nested(depth - 1), *[nested(0)] * (length - 1)][:length]
    values = values[:: rng.choice([1, -1])]
    return values if rng.random() < 0.5 else {f"{key}{DECOYS[key % 7]}": each for key, each in enumerate(values)}


def is_within_limits(value, depth=1):
    if not isinstance(value, list | dict):
        return True
    members = value if isinstance(value, list) else value.values()
    most = MAX_IMPRESSIONS if depth == 2 and isinstance(value, list) else MAX_LIST_LENGTH
    return depth <= MAX_DEPTH and len(value) <= most and all(is_within_limits(each, depth + 1) for each in members)


def passes_scan(body):
    try:
        check_shape(body, MAX_IMPRESSIONS)
    except (InvalidRequestError, RequestTooLargeError):
        return False
    return True


def scan_case():
    """Of valid JSON, the scan says what a walk through its values says. Of any bytes, it reads only those."""
    rows = [nested(rng.randrange(6))] + [0] * rng.choice([0, 1, MAX_IMPRESSIONS - 1, MAX_IMPRESSIONS])
    value = {"context": nested(rng.randrange(3)), "impressions": rows}
    body = json.dumps(value, ensure_ascii=False).encode()
    for broken in (mutated(body, STRUCTURE), body[: rng.randrange(len(body))], bytes(rng.choices(STRUCTURE, k=12))):
        passes_scan(broken)
    passed = passes_scan(body)
    assert passed == is_within_limits(value), body[:2000]
    return "within limits" if passed else "past a limit"


def row():
    values = {name: rng.choice(VALUES[name]) for name in rng.sample(list(VALUES), rng.randrange(4))}
    if rng.random() < 0.02:
        values[rng.choice([*VALUES, "unknown"])] = json_value(3)
    text = json.dumps(values).encode()
    return b"{" + mutated(text[1:], STRUCTURE) if rng.random() < 0.03 else text


def outcome(scorer, reader, body):
    try:
        return scorer.logits(reader.cells([reader.parse(body)])).tolist()
    except (MalformedRequestError, InvalidRequestError, RequestTooLargeError):
        return None


def pieces_case(scorer, reader):
    """Blanks inside the rows take a body past 1 MiB and cut it into pieces, and must change nothing."""
    context, rows = row(), [row() for _ in range(rng.choice([0, 1, 2, 5, 14, 15, 16, 17, MAX_IMPRESSIONS + 1]))]
    most = rng.choice([0, 2**14, 2**18])
    padded = [b"{" + b" " * rng.choice([0, 0, most]) + each[1:] for each in rows]
    small, large = (b'{"context":%b,"impressions":[%b]}' % (context, b",".join(each)) for each in (rows, padded))
    expected = outcome(scorer, reader, small)
    try:
        same_values = json.loads(small) == json.loads(large)  # a mutation may have put the blanks inside a string
    except ValueError:
        same_values = expected is None
    assert outcome(scorer, reader, large.ljust(2**20)) == expected or not same_values, small
    return "refused" if expected is None else "scored"


if __name__ == "__main__":
    scorer, count = Scorer(sys.argv[1]), int(sys.argv[2])
    readers = [RequestReader(scorer.schema, (), lenient, MAX_IMPRESSIONS) for lenient in (False, True)]
    outcomes = Counter(scan_case() for _ in range(3 * count))
    outcomes.update(pieces_case(scorer, rng.choice(readers)) for _ in range(count))
    print(json.dumps(outcomes))
