"""One worker's FastAPI app."""

import gc
import hmac
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from clickrate.errors import RequestError
from clickrate.requests.limits import check_shape
from clickrate.scoring.runtimes import Runtime
from clickrate_service.batcher import Batcher
from clickrate_service.counters import Board, Counters
from clickrate_service.descriptors import ConnectionRoom
from clickrate_service.gateway import Gateway, error_reply
from clickrate_service.inference_protocol import InferenceWork
from clickrate_service.lifecycle import Lifecycle
from clickrate_service.metrics import WORKER_TOPIC, ServiceCollector
from clickrate_service.openapi import scoring_paths
from clickrate_service.routes import UNGUARDED, check_model_name, routes
from clickrate_service.settings import Settings
from clickrate_service.tensors import compile_kernels
from clickrate_service.work import INFER_PATH, PREDICT_PATH, Work


class Service(FastAPI):
    def __init__(
        self,
        models: Path,
        settings: Settings,
        runtime: Runtime,
        board: Board,
        when_ready: str,
        when_stopped: Callable[[], object],
    ) -> None:
        """Loads the live version, so that a worker that cannot serve never starts."""
        handlers: Any = {RequestError: _refused, HTTPException: _refused}
        super().__init__(title="clickrate", lifespan=Service._lifespan, exception_handlers=handlers, redoc_url=None)
        self.settings, self._when_ready, self._when_stopped = settings, when_ready, when_stopped
        self.counters = Counters(board.create(WORKER_TOPIC, Counters().size))
        self.lifecycle = Lifecycle(models, settings, runtime, board, self.counters)
        self.include_router(routes(self.lifecycle, ServiceCollector(board, self.lifecycle), settings))
        self.lifecycle.start()
        check_shape(b"", 1)  # no request should wait for a kernel to be compiled
        compile_kernels()

    @asynccontextmanager
    async def _lifespan(self) -> AsyncIterator[dict[str, Any]]:
        authorize = self._authorize if self.settings.token else None
        self.gateway = Gateway(self.settings, Batcher(self.lifecycle, self.counters), self.counters, authorize)
        gc.freeze()  # a full collection would walk every imported module, for tens of milliseconds
        gc.set_threshold(20_000)  # requests in flight would set off collections that find nothing
        sys.setswitchinterval(0.0005)  # the longest that a loading version keeps a request from the GIL
        if self._when_ready:
            print(self._when_ready, flush=True)
        yield {"settings": self.settings, "connection_room": ConnectionRoom()}
        self.lifecycle.stop()
        self._when_stopped()

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Coroutine[Any, Any, None]:
        path = scope.get("path")
        if path == PREDICT_PATH:
            return self.gateway.handle(scope, receive, send, "predict", Work)
        if path and (infer := INFER_PATH.fullmatch(path)):
            return self.gateway.handle(scope, receive, send, "infer", partial(self._inference, infer[1], infer[2]))
        if path and self.settings.token and path not in UNGUARDED:
            try:
                self._authorize(dict(scope["headers"]))
            except RequestError as error:
                return _response(error)(scope, receive, send)
        return super().__call__(scope, receive, send)

    def _inference(self, name: str, version: str | None, body: bytes, headers: dict[bytes, bytes]) -> Work:
        check_model_name(name, self.settings)
        return InferenceWork(name, version, body, headers)

    def openapi(self) -> dict[str, Any]:
        """Made anew each time: the fields follow the live version."""
        live = self.lifecycle.routing.live
        document = get_openapi(title=self.title, version=installed_version("clickrate"), routes=self.routes)
        document["paths"] = scoring_paths(live.scorer.manifest if live else None, self.settings) | document["paths"]
        if self.settings.token:
            document.setdefault("components", {})["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            document["security"] = [{"token": []}]
        return document

    def _authorize(self, headers: dict[bytes, bytes]) -> None:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(
            token.strip(), str(self.settings.token).strip().encode()
        ):
            raise RequestError("send the header Authorization: Bearer TOKEN", 401)


async def _refused(_: Request, error: RequestError | HTTPException) -> Response:
    if isinstance(error, HTTPException):
        return Response(
            error_reply(RequestError(error.detail))[1], error.status_code, error.headers, "application/json"
        )
    return _response(error)


def _response(error: RequestError) -> Response:
    status, body, headers = error_reply(error)
    return Response(body, status, {name.decode(): value.decode() for name, value in headers})
