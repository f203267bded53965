"""Headers of replies, and the reply to a refusal."""

from clickrate.errors import RequestError
from clickrate_service.errors import Outcome, UnauthorizedError, UnavailableError, WrongMethodError
from clickrate_service.protocols.json_bodies import encode_json
from clickrate_service.protocols.statuses import HTTP_STATUSES

Headers = list[tuple[bytes, bytes]]
Reply = tuple[int, bytes, Headers]  # the status, the body, and headers other than its length
JSON: Headers = [(b"content-type", b"application/json")]
_EXTRA_HEADERS: dict[Outcome, Headers] = {
    UnauthorizedError: [(b"www-authenticate", b"Bearer")],
    WrongMethodError: [(b"allow", b"POST")],
    UnavailableError: [(b"retry-after", b"1")],
}


def error_body(message: str) -> bytes:
    return encode_json({"error": message.encode(errors="replace").decode()})


def error_reply(error: RequestError) -> Reply:
    return HTTP_STATUSES[type(error)], error_body(str(error)), JSON + _EXTRA_HEADERS.get(type(error), [])
