"""A caller's Python values as the body of a request."""

from typing import Any

import msgspec

from clickrate.errors import InvalidRequestError
from clickrate.values.python_values import as_json


def request_body(impressions: Any, context: Any = None) -> bytes:
    return json_body(context=context, impressions=impressions)


def json_body(**parts: Any) -> bytes:
    """Python values take the very path that HTTP requests do."""
    try:
        return msgspec.json.encode(parts, enc_hook=as_json)
    except (TypeError, UnicodeError) as error:
        raise InvalidRequestError(str(error)) from None
