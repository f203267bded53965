"""POST /feedback: what was shown and what was clicked, for one request or a list of them."""

import asyncio
from typing import Annotated

import msgspec

from clickrate.errors import InvalidRequestError, MalformedRequestError, RequestTooLargeError
from clickrate.requests.ids import RequestId
from clickrate.requests.limits import MIB, body_too_large
from clickrate.requests.refusals import DECODE_ERRORS
from clickrate.served.records import Feedback
from clickrate.versions.manifest import Manifest
from clickrate_service.engine.admission import Ticket
from clickrate_service.protocols.json_bodies import ID_SCHEMA, Description, encode_json, object_schema
from clickrate_service.settings import Settings

MAX_EVENTS, MAX_BODY_BYTES, _MAX_INDEX = 10_000, 2 * MIB, 2**31 - 1
_SHAPE = 'an event is {"request_id": "...", "shown": [...], "clicked": [...]}, with indices into that request'
_Indices = list[Annotated[int, msgspec.Meta(ge=0, le=_MAX_INDEX)]]


class _Event(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    request_id: RequestId
    shown: _Indices | None = None
    clicked: _Indices | None = None


_decode = msgspec.json.Decoder(_Event | list[_Event]).decode


def read_feedback(body: bytes) -> list[Feedback]:
    """All of its events, or none."""
    if len(body) > MAX_BODY_BYTES:
        raise body_too_large(MAX_BODY_BYTES)
    try:
        sent = _decode(body)
    except msgspec.ValidationError as error:
        problem, found, path = str(error).rpartition(" - at `$")
        where = f"{path.strip('.`')}: " if found else ""
        raise InvalidRequestError(f"{where}{(problem or path)[:200]}; {_SHAPE}") from None
    except DECODE_ERRORS as error:
        raise MalformedRequestError(f"the body is not valid JSON: {error}") from None
    events = sent if isinstance(sent, list) else [sent]
    if len(events) > MAX_EVENTS:
        raise RequestTooLargeError(f"a list holds at most {MAX_EVENTS:,} events; split it")
    for index, event in enumerate(events):
        if event.shown is None and event.clicked is None:
            where = f"[{index}]: " if events is sent else ""
            raise InvalidRequestError(f'{where}the event has neither "shown" nor "clicked"; {_SHAPE}')
    return [Feedback(str(event.request_id), event.shown or [], event.clicked or []) for event in events]


def record_feedback(ticket: Ticket, events: list[Feedback]) -> asyncio.Future[bytes]:
    return ticket.record(events, encode_json({"accepted": len(events)}))


def describe_feedback(manifest: Manifest | None, settings: Settings) -> Description:
    indices = {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": _MAX_INDEX}}
    event = object_schema(
        ["request_id"],
        closed=True,
        request_id=ID_SCHEMA,
        shown=indices | {"description": "Indices into the request, in slot order."},
        clicked=indices | {"description": "Indices into the request."},
    ) | {"minProperties": 2}
    return Description(
        "Report what was shown and clicked (needs --log-dir)",
        {"anyOf": [event, {"type": "array", "items": event, "maxItems": MAX_EVENTS}]},
        {"request_id": "5f0c2a91d7e34b68-1a", "shown": [1, 0], "clicked": [0]},
        object_schema(["accepted"], accepted={"type": "integer"}),
        "The events are in the served log.",
    )
