"""The routes that score, and /feedback. An entry in SCORING_ROUTES gives one its paths, token, limits and metrics."""

import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from starlette.routing import compile_path

from clickrate.errors import MalformedRequestError
from clickrate.served.records import Feedback
from clickrate.versions.manifest import Manifest
from clickrate_service.engine.admission import FEEDBACK_ROUTE, Ticket
from clickrate_service.engine.engine import Engine
from clickrate_service.http.replies import JSON, Headers
from clickrate_service.protocols.feedback import describe_feedback, read_feedback, record_feedback
from clickrate_service.protocols.json_bodies import Description
from clickrate_service.protocols.open_inference.infer import InferRequest
from clickrate_service.protocols.open_inference.metadata import describe_infer
from clickrate_service.protocols.predict import PredictRequest, describe_predict
from clickrate_service.protocols.rank import RankRequest, describe_rank
from clickrate_service.settings import Settings

JSON_LENGTH = b"inference-header-content-length"
PathValues = dict[str, str]


@dataclass(frozen=True, slots=True)
class ScoringRoute:
    name: str  # its label in the metrics
    paths: tuple[str, ...]  # /docs shows the first
    request: Callable[[Engine, PathValues, dict[bytes, bytes], bytes], Any]  # of headers and a body
    describe: Callable[[Manifest | None, Settings], Description]
    reply_headers: Callable[[Any], Headers] = lambda request: JSON
    submit: Callable[[Ticket, Any], Awaitable[bytes]] = Ticket.score  # is given what `request` made


def _predict_request(engine: Engine, path: PathValues, headers: dict[bytes, bytes], body: bytes) -> PredictRequest:
    return PredictRequest(body)


def _rank_request(engine: Engine, path: PathValues, headers: dict[bytes, bytes], body: bytes) -> RankRequest:
    return RankRequest(body, shuffled=random.random() < engine.settings.explore)


def _feedback(engine: Engine, path: PathValues, headers: dict[bytes, bytes], body: bytes) -> list[Feedback]:
    return read_feedback(body)


def _infer_request(engine: Engine, path: PathValues, headers: dict[bytes, bytes], body: bytes) -> InferRequest:
    engine.check_model_name(path["name"])
    length = headers.get(JSON_LENGTH, b"%d" % len(body))
    if not (length.isdigit() and len(length) < 12 and int(length) <= len(body)):
        raise MalformedRequestError("Inference-Header-Content-Length: expected a number of bytes within the body")
    return InferRequest(body, int(length), path["name"], path.get("version"))


def _infer_reply_headers(request: InferRequest) -> Headers:
    if request.reply_json_bytes is None:
        return JSON
    return [(b"content-type", b"application/octet-stream"), (JSON_LENGTH, b"%d" % request.reply_json_bytes)]


SCORING_ROUTES = (
    ScoringRoute("predict", ("/predict",), _predict_request, describe_predict),
    ScoringRoute("rank", ("/rank",), _rank_request, describe_rank),
    ScoringRoute(
        "infer",
        ("/v2/models/{name}/infer", "/v2/models/{name}/versions/{version}/infer"),
        _infer_request,
        describe_infer,
        _infer_reply_headers,
    ),
    ScoringRoute(FEEDBACK_ROUTE, ("/feedback",), _feedback, describe_feedback, submit=record_feedback),
)
_PATTERNS = [(compile_path(path)[0], route) for route in SCORING_ROUTES for path in route.paths]


@lru_cache(maxsize=32)
def scoring_route(path: str) -> tuple[ScoringRoute, PathValues] | None:
    for pattern, route in _PATTERNS:
        if found := pattern.fullmatch(path):
            return route, found.groupdict()
    return None
