"""Refuse a JSON body whose shape is past the limits, before decoding it takes a hundred times its size."""

import numpy as np

from clickrate.compiled import Array, kernel
from clickrate.errors import RequestError
from clickrate.features.cells import MAX_LIST_LENGTH, as_bytes

MAX_DEPTH, MAX_VALUES, MAX_CONTAINERS = 6, 4_000_000, 500_000
_TOO_MANY = -1
ALWAYS_SAFE_BYTES, _NEVER_SAFE_BYTES = 2**16, 2**21
_QUOTE, _BACKSLASH, _COMMA, _OPEN, _CLOSE = b'"\\,{}'


def worth_scanning(body: bytes, max_impressions: int) -> bool:
    return len(body) > _NEVER_SAFE_BYTES or bool(
        np.count_nonzero(as_bytes(body) | 32 == _OPEN) > min(max_impressions, MAX_CONTAINERS)
    )


def too_many_impressions(limit: int) -> RequestError:
    return RequestError(f"a request holds at most {limit:,} impressions; split it", 413)


def too_deep() -> RequestError:
    return RequestError(f"the body is nested more than {MAX_DEPTH} levels deep")


def too_many_values() -> RequestError:
    return RequestError(
        f"a request holds at most {MAX_VALUES:,} values, in {MAX_CONTAINERS:,} lists and objects; split it", 413
    )


def _depth_past_limit(body: bytes, outer_limits: list[int]) -> tuple[int, Array]:
    limits, commas = np.full(MAX_DEPTH + 1, MAX_LIST_LENGTH), np.zeros(MAX_DEPTH + 1, np.int64)
    limits[1 : 1 + len(outer_limits)] = outer_limits
    depth = _scan(as_bytes(body), limits, commas)
    if depth > MAX_DEPTH:
        raise too_deep()
    if depth == _TOO_MANY:
        raise too_many_values()
    return depth, commas


def check_tensor(data: bytes, name: str, values: int) -> None:
    if _depth_past_limit(data, [values])[0]:
        raise RequestError(f"{name}: its data holds more values than its shape says", 400)


def check_shape(body: bytes, max_impressions: int) -> None:
    depth, commas = _depth_past_limit(body, [MAX_LIST_LENGTH, max_impressions])
    if depth == 2 and commas[0]:
        raise too_many_impressions(max_impressions)
    if depth:
        where = f"impressions[{commas[2]}]: " if depth > 3 else ""
        raise RequestError(f"{where}a list or object holds at most {MAX_LIST_LENGTH:,} values")


@kernel
def _scan(data: Array, limits: Array, commas: Array) -> int:
    """The depth at which a limit is passed, or 0. `limits` apply to lists; commas[0] tells if that is one."""
    depth, at, values, containers, lists = 0, 0, 0, 0, 0  # a bit of `lists` for each depth
    while at < len(data):
        byte = data[at]
        if byte == _QUOTE:
            at += 1
            while at < len(data) and data[at] != _QUOTE:
                at += 1 + (data[at] == _BACKSLASH)
        elif byte == _COMMA and depth:
            commas[depth] += 1
            values, commas[0] = values + 1, lists >> depth & 1
            if commas[depth] >= (limits[depth] if commas[0] else MAX_LIST_LENGTH):
                return depth
        elif byte | 32 == _OPEN:  # or [
            depth += 1
            if depth > MAX_DEPTH:
                return depth
            commas[depth], containers = 0, containers + 1
            lists = lists & ~(1 << depth) | (byte != _OPEN) << depth
        elif byte | 32 == _CLOSE and depth:
            depth -= 1
        at += 1
    return _TOO_MANY if values > MAX_VALUES or containers > MAX_CONTAINERS else 0
