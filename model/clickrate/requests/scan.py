"""A JSON body's shape is checked against the limits by a scan, before decoding it takes a hundred times its size."""

from collections.abc import Sequence

import numpy as np

from clickrate.field_kinds import MAX_LIST_LENGTH
from clickrate.kernels.compiling import Array, inlined, kernel
from clickrate.requests.limits import (
    MAX_CONTAINERS,
    MAX_DEPTH,
    MAX_VALUES,
    list_too_long,
    too_deep,
    too_many_impressions,
    too_many_values,
)
from clickrate.values.cells import as_bytes

_TOO_MANY = -1
QUOTE, _BACKSLASH, COMMA, OPEN, CLOSE = b'"\\,{}'  # setting bit 32 turns a square bracket into a brace


def count_containers(body: bytes | memoryview) -> int:
    """At least the number of lists and objects."""
    return int(np.count_nonzero(as_bytes(body) | 32 == OPEN))


def count_commas(body: bytes | memoryview) -> int:
    return int(np.count_nonzero(as_bytes(body) == COMMA))


def check_shape(body: bytes, max_impressions: int) -> None:
    """Of a body that lists impressions."""
    depth, commas = _depth_past_limit(body, [MAX_LIST_LENGTH, max_impressions], MAX_VALUES)
    if depth == 2 and commas[0]:
        raise too_many_impressions(max_impressions)
    if depth:
        raise list_too_long(f"impressions[{commas[2]}]: " if depth > 3 else "")


def check_candidates_shape(body: bytes, max_impressions: int) -> None:
    """Of a body that has the bids two levels deep, and the candidates' columns three."""
    limits = [MAX_LIST_LENGTH, *[max(max_impressions, MAX_LIST_LENGTH)] * 2]
    depth, commas = _depth_past_limit(body, limits, MAX_VALUES)
    if depth:
        raise too_many_impressions(max_impressions) if depth in (2, 3) and commas[0] else list_too_long()


def check_tensors_shape(body: bytes | memoryview) -> None:
    """Of a body that lists tensors, whose data lies four levels deep. Their names and shapes are not values."""
    most = MAX_VALUES + 10 * MAX_LIST_LENGTH
    depth, commas = _depth_past_limit(body, [MAX_LIST_LENGTH] * 3 + [most], most)
    if depth:
        raise too_many_values() if depth == 4 and commas[0] else list_too_long()


def _depth_past_limit(body: bytes | memoryview, outer_limits: Sequence[int], max_values: int) -> tuple[int, Array]:
    limits, commas = np.full(MAX_DEPTH + 1, MAX_LIST_LENGTH), np.zeros(MAX_DEPTH + 1, np.int64)
    limits[1 : 1 + len(outer_limits)] = outer_limits
    depth = _scan(as_bytes(body), limits, max_values, commas)
    if depth > MAX_DEPTH:
        raise too_deep()
    if depth == _TOO_MANY:
        raise too_many_values()
    return depth, commas


@inlined
def closing_quote(data: Array, at: int) -> int:
    at += 1
    while at < len(data) and data[at] != QUOTE:
        at += 1 + (data[at] == _BACKSLASH)
    return at


@kernel
def _scan(data: Array, limits: Array, max_values: int, commas: Array) -> int:
    """The depth at which a limit is passed, or 0. `limits` apply to lists; commas[0] tells if that is one."""
    depth, at, values, containers, lists = 0, 0, 0, 0, 0  # a bit of `lists` for each depth
    while at < len(data):
        byte = data[at]
        if byte == QUOTE:
            at = closing_quote(data, at)
        elif byte == COMMA and depth:
            commas[depth] += 1
            values, commas[0] = values + 1, lists >> depth & 1
            if commas[depth] >= (limits[depth] if commas[0] else MAX_LIST_LENGTH):
                return depth
        elif byte | 32 == OPEN:
            depth += 1
            if depth > MAX_DEPTH:
                return depth
            commas[depth], containers = 0, containers + 1
            lists = lists & ~(1 << depth) | (byte != OPEN) << depth
        elif byte | 32 == CLOSE and depth:
            depth -= 1
        at += 1
    return _TOO_MANY if values > max_values or containers > MAX_CONTAINERS else 0
