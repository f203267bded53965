"""Why a body could not be decoded, in the caller's terms."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec

from clickrate.errors import InvalidRequestError, MalformedRequestError, RequestError, quoted, suggestion
from clickrate.schema import Schema

DECODE_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError, ArithmeticError)
_SHAPE = 'a request is {"context": {...}, "impressions": [{...}]}'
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
    if isinstance(error, ArithmeticError):
        return exponent_out_of_range()
    if not isinstance(error, msgspec.ValidationError):
        reason = str(error).removeprefix("JSON is malformed: ")
        return _not_finite(body) or MalformedRequestError(f"the body is not valid JSON: {reason}")

    message = str(error)
    for name, alias in aliases.items():
        message = message.replace(alias, name)
    problem, _, path = (
        message.rpartition(" - at `$.")
        if re.search(r" - at `\$\.(impressions|context|key)", message)
        else (message, "", "")
    )
    path = path.removesuffix("`")[:300]
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        name = unknown[1]
        if not path:
            return InvalidRequestError(
                f"unknown key {quoted(name)}{suggestion(name, ['context', 'impressions', 'key']) or '; ' + _SHAPE}"
            )
        return InvalidRequestError(
            f"{path}: unknown field {quoted(name)}{suggestion(name, names) or '; GET /model lists the fields'}"
        )
    if mistyped := re.fullmatch(r"Expected `.*`, got `(\w+)`", problem):
        by_name = {field.name: field.expectation for field in schema.fields}
        whole = {"impressions": "a list", "key": "text or an integer"}.get(path, "an object")
        expected = by_name.get(name := path.partition(".")[2]) or by_name.get(name.rpartition("[")[0], whole)
        problem = f"expected {expected}, got {_IN_WORDS.get(mistyped[1], mistyped[1])}"
    problem = problem.replace("Object missing required field `impressions`", 'the body has no "impressions"')
    return InvalidRequestError(f"{path}: {problem}" if path else f"{problem}; {_SHAPE}")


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
            f"impressions[{index}]": row for index, row in enumerate(request["impressions"])
        }
        for where, row in rows.items():
            for name, value in row.items():
                if isinstance(value, float) and not math.isfinite(value):
                    name = name[:60].encode(errors="replace").decode()
                    return InvalidRequestError(
                        f"{where}.{name}: {quoted(value)} is not JSON; send null for a missing value"
                    )
    return None
