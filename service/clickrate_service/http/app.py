"""One worker's FastAPI app, for the routes that do not score. connections/taskless.py answers those that do."""

from collections.abc import Coroutine
from importlib.metadata import version as installed_version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from starlette.exceptions import HTTPException
from starlette.types import Lifespan, Receive, Scope, Send

from clickrate.errors import RequestError
from clickrate_service.engine.engine import Engine
from clickrate_service.http.openapi import scoring_paths
from clickrate_service.http.other_routes import PATHS_WITHOUT_TOKEN, other_routes
from clickrate_service.http.replies import error_body, error_reply
from clickrate_service.protocols.bearer_token import check_token


class App(FastAPI):
    def __init__(self, engine: Engine, lifespan: Lifespan[Any]) -> None:
        handlers: Any = {RequestError: _refused, HTTPException: _refused}
        super().__init__(title="clickrate", lifespan=lifespan, exception_handlers=handlers, redoc_url=None)
        self._engine = engine
        self.include_router(other_routes(engine))

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Coroutine[Any, Any, None]:
        path = scope.get("path")
        if path and (token := self._engine.settings.token) and path not in PATHS_WITHOUT_TOKEN:
            try:
                check_token(dict(scope["headers"]).get(b"authorization", b""), token)
            except RequestError as error:
                return _response(error)(scope, receive, send)
        return super().__call__(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        """Made anew each time: the fields follow the live version."""
        live, settings = self._engine.watcher.serving.live, self._engine.settings
        document = get_openapi(title=self.title, version=installed_version("clickrate"), routes=self.routes)
        document["paths"] = scoring_paths(live.scorer.manifest if live else None, settings) | document["paths"]
        if settings.token:
            document.setdefault("components", {})["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            document["security"] = [{"token": []}]
        return document


async def _refused(_: Request, error: RequestError | HTTPException) -> Response:
    if isinstance(error, HTTPException):
        return Response(error_body(error.detail), error.status_code, error.headers, "application/json")
    return _response(error)


def _response(error: RequestError) -> Response:
    status, body, headers = error_reply(error)
    return Response(body, status, {name.decode(): value.decode() for name, value in headers})
