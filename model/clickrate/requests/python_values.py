"""A caller's Python values as the body of a request."""

from typing import Any

import msgspec
import numpy as np

from clickrate.errors import InvalidRequestError


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return list(value) if value.dtype.kind != "f" or value.itemsize < 8 else value.tolist()
    if isinstance(value, np.floating):
        return float(str(value))  # a float32 keeps its shortest spelling
    if isinstance(value, np.bool_ | np.integer | np.str_):
        return value.item()
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.datetime64) or hasattr(value, "isoformat"):
        return str(value)
    raise TypeError(f"a {type(value).__name__} is not a value that a field can hold")


def request_body(impressions: Any, context: Any = None) -> bytes:
    """Python values take the very path that HTTP requests do."""
    try:
        return msgspec.json.encode({"context": context, "impressions": impressions}, enc_hook=_as_json)
    except (TypeError, UnicodeError) as error:
        raise InvalidRequestError(str(error)) from None
