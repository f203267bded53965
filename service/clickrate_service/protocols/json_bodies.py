"""What the JSON protocols share: which bodies are too slow for the event loop, and how they describe themselves."""

from typing import Any, NamedTuple

import msgspec

from clickrate.requests.ids import MAX_ID_LENGTH
from clickrate.requests.scan import count_commas, count_containers

LARGE_BYTES, MANY_VALUES, _MANY_CONTAINERS = 2**20, 2**15, 2**13  # past any of these, a request is decoded on a thread
SCORES_SCHEMA = {"type": "array", "items": {"type": "number", "minimum": 0, "maximum": 1}}
ID_SCHEMA = {"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_ID_LENGTH}
REPLY_ID_SCHEMA = ID_SCHEMA | {"description": "For /feedback. Only where the server keeps a served log."}
encode_json = msgspec.json.Encoder().encode


def slow_to_decode(text: bytes | memoryview) -> bool:
    return len(text) > LARGE_BYTES or count_commas(text) > MANY_VALUES or count_containers(text) > _MANY_CONTAINERS


class Description(NamedTuple):
    """Of a route, for the OpenAPI document."""

    summary: str
    request_schema: dict[str, Any]
    example: dict[str, Any] | None
    reply_schema: dict[str, Any]
    reply_means: str = "A click probability for each impression, in order."


def object_schema(required: list[str], closed: bool = False, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "required": required, "properties": properties, "additionalProperties": not closed}
