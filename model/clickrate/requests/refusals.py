"""Why a body could not be decoded, in the caller's terms."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain

import msgspec

from clickrate.errors import InvalidRequestError, MalformedRequestError, RequestError, quoted, suggestion
from clickrate.requests.ids import ID_EXPECTED
from clickrate.schema import Schema

DECODE_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError, ArithmeticError)
_SHAPE = 'a request is {"context": {...}, "impressions": [{...}]}'
_RANKING_SHAPE = 'a request is {"context": {...}, "candidates": {"FIELD": [...]}, "bids": [...], "top_k": N}'
_RANKING_PARTS = {
    "context": "an object",
    "candidates": "an object that has a list for each field",
    "bids": "a finite number, 0 or more",
    "top_k": "a whole number, 1 or more",
    "key": "text or an integer",
    "request_id": ID_EXPECTED,
}
_IN_WORDS = {
    "array": "a list",
    "object": "an object",
    "str": "text",
    "int": "a number",
    "float": "a number",
    "bool": "a boolean",
}
_SMALL_BYTES = 2**20


def refusal(
    error: Exception, body: bytes, schema: Schema, names: Sequence[str], aliases: Mapping[str, str]
) -> RequestError:
    if not isinstance(error, msgspec.ValidationError):
        return _undecodable(error, body)

    message = str(error)
    for name, alias in aliases.items():
        message = message.replace(alias, name)
    problem, _, path = (
        message.rpartition(" - at `$.")
        if re.search(r" - at `\$\.(impressions|context|key|request_id)", message)
        else (message, "", "")
    )
    path = path.removesuffix("`")[:300]
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        name = unknown[1]
        if not path:
            hint = suggestion(name, ["context", "impressions", "key", "request_id"]) or f"; {_SHAPE}"
            return InvalidRequestError(f"unknown key {quoted(name)}{hint}")
        return InvalidRequestError(
            f"{path}: unknown field {quoted(name)}{suggestion(name, names) or '; GET /model lists the fields'}"
        )
    if mistyped := re.fullmatch(r"Expected `.*`, got `(\w+)`", problem):
        by_name = {field.name: field.expectation for field in schema.fields}
        whole = {"impressions": "a list", "key": "text or an integer", "request_id": ID_EXPECTED}.get(path, "an object")
        expected = by_name.get(name := path.partition(".")[2]) or by_name.get(name.rpartition("[")[0], whole)
        problem = f"expected {expected}, got {_IN_WORDS.get(mistyped[1], mistyped[1])}"
    elif path == "request_id":
        problem = f"expected {ID_EXPECTED}"
    problem = problem.replace("Object missing required field `impressions`", 'the body has no "impressions"')
    return InvalidRequestError(f"{path}: {problem}" if path else f"{problem}; {_SHAPE}")


def candidates_refusal(error: Exception, body: bytes, where: str = "", expected: str = "") -> RequestError:
    """Of a ranking request, or of the part of it at `where`, whose values should be as `expected`."""
    if not isinstance(error, msgspec.ValidationError):
        return _undecodable(error, body)
    problem, _, path = str(error).rpartition(" - at `$") if " - at `$" in str(error) else (str(error), "", "")
    path = (where + path.removesuffix("`")).removeprefix(".")[:300]
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        hint = suggestion(unknown[1], _RANKING_PARTS) or f"; {_RANKING_SHAPE}"
        return InvalidRequestError(f"unknown key {quoted(unknown[1])}{hint}")
    if not path:
        lacking = 'the body has no "candidates"' if "missing" in problem else "the body is not an object"
        return InvalidRequestError(f"{lacking}; {_RANKING_SHAPE}")
    if path == where or path == "bids":
        expected = "a list with a value for each candidate"
    found = re.search(r"got `(\w+)`", problem)
    got = (
        f", got {'a fraction' if found[1] == 'float' and path == 'top_k' else _IN_WORDS.get(found[1], found[1])}"
        if found
        else ""
    )
    return InvalidRequestError(f"{path}: expected {expected or _RANKING_PARTS[path.partition('[')[0]]}{got}")


def _undecodable(error: Exception, body: bytes) -> RequestError:
    if isinstance(error, ArithmeticError):
        return exponent_out_of_range()
    reason = str(error).removeprefix("JSON is malformed: ")
    return _not_finite(body) or MalformedRequestError(f"the body is not valid JSON: {reason}")


def exponent_out_of_range() -> RequestError:
    return InvalidRequestError("a number's exponent is out of range")


def counted_from(first_row: int, error: RequestError) -> RequestError:
    """The refusal of a piece of a request, as that of the whole."""
    message = re.sub(r"^impressions\[(\d+)\]", lambda found: f"impressions[{int(found[1]) + first_row}]", str(error))
    return type(error)(message)


def _not_finite(body: bytes) -> RequestError | None:
    """Python's json.dumps writes NaN and Infinity, which JSON does not have."""
    if len(body) > _SMALL_BYTES or not (b"NaN" in body or b"Infinity" in body):
        return None
    with suppress(ValueError, AttributeError, KeyError, TypeError, RecursionError):
        request = json.loads(body)
        rows = {"context": request.get("context") or {}} | {
            f"impressions[{index}]": row for index, row in enumerate(request.get("impressions", ()))
        }
        columns = {f"candidates.{name[:60]}": values for name, values in request.get("candidates", {}).items()}
        places = chain(
            ((f"{where}.{name[:60]}", value) for where, row in rows.items() for name, value in row.items()),
            (
                (f"{where}[{index}]", value)
                for where, values in (columns | {"bids": request.get("bids") or ()}).items()
                for index, value in enumerate(values)
            ),
        )
        for place, value in places:
            if isinstance(value, float) and not math.isfinite(value):
                advice = "" if place.startswith("bids") else "; send null for a missing value"
                return InvalidRequestError(
                    f"{place.encode(errors='replace').decode()}: {quoted(value)} is not JSON{advice}"
                )
    return None
