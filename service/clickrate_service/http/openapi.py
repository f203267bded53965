"""The OpenAPI description of the scoring routes, made from the loaded model's own fields."""

from typing import Any

from starlette.routing import compile_path

from clickrate.errors import InvalidRequestError, MalformedRequestError, RequestTooLargeError
from clickrate.versions.manifest import Manifest
from clickrate_service.errors import NotServedError, UnauthorizedError, UnavailableError, UnsupportedCompressionError
from clickrate_service.http.scoring_routes import SCORING_ROUTES
from clickrate_service.protocols.json_bodies import Description, object_schema
from clickrate_service.protocols.statuses import HTTP_STATUSES
from clickrate_service.settings import Settings

_ERRORS = {
    MalformedRequestError: "The body or a header is malformed.",
    UnauthorizedError: "The bearer token is missing or wrong.",
    NotServedError: "No such model or version.",
    RequestTooLargeError: "The body is too large, or has too many impressions.",
    UnsupportedCompressionError: "The Content-Encoding is not supported.",
    InvalidRequestError: (
        "A field is unknown, or a value cannot be read. The message names the impression and the field."
    ),
    UnavailableError: "No model is loaded yet, or the server is overloaded. Nothing was scored.",
}


def _json(schema: dict[str, Any], example: Any = None) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema} | ({"example": example} if example else {})}}


def _operation(path: str, description: Description) -> dict[str, Any]:
    error = _json(object_schema(["error"], error={"type": "string"}))
    deadline = {
        "name": "X-Deadline-Ms",
        "in": "header",
        "schema": {"type": "number", "minimum": 0},
        "description": "Shortens the deadline.",
    }
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}, "example": "ctr"}
        for name in compile_path(path)[2]
    ]
    responses = {"200": {"description": description.reply_means, **_json(description.reply_schema)}}
    responses |= {str(HTTP_STATUSES[kind]): {"description": text, **error} for kind, text in _ERRORS.items()}
    return {
        "post": {
            "summary": description.summary,
            "parameters": [*in_path, deadline],
            "requestBody": {"required": True, **_json(description.request_schema, description.example)},
            "responses": responses,
        }
    }


def scoring_paths(manifest: Manifest | None, settings: Settings) -> dict[str, Any]:
    return {route.paths[0]: _operation(route.paths[0], route.describe(manifest, settings)) for route in SCORING_ROUTES}
