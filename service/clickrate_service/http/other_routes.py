"""The routes that do not score."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.registry import Collector

from clickrate_service.engine.engine import Engine
from clickrate_service.engine.routing import live_version
from clickrate_service.errors import UnavailableError
from clickrate_service.protocols.open_inference.metadata import model_metadata, server_metadata
from clickrate_service.protocols.predict import example_request
from clickrate_service.protocols.statuses import HTTP_STATUSES

PATHS_WITHOUT_TOKEN = {"/healthz", "/readyz", "/metrics", "/v2/health/live", "/v2/health/ready"}


class _Metrics(Collector):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def collect(self) -> Iterator[Metric]:
        return self._engine.metrics(HTTP_STATUSES)


def other_routes(engine: Engine) -> APIRouter:
    router, watcher = APIRouter(), engine.watcher

    @router.get("/healthz", summary="Whether the process is alive")
    async def healthz() -> dict[str, str]:
        return {"status": "ok"}

    @router.get(
        "/readyz",
        summary="Whether it should be sent traffic",
        responses={503: {"description": "No model yet, or shutting down."}},
    )
    async def readyz(request: Request) -> dict[str, str]:
        if request.state.server.lame_duck:
            raise UnavailableError("shutting down")
        return {"status": "ready", "model_version": live_version(watcher.serving).name}

    @router.get("/model", summary="The live version: its schema, its figures and a request that works")
    async def model() -> dict[str, Any]:
        serving = watcher.serving
        manifest = live_version(serving).scorer.manifest
        return {
            "version": manifest.version,
            "created": manifest.created,
            "runtime": {name: getattr(watcher.runtime, name) for name in ("backend", "device", "precision")},
            "canary": serving.canary and {"version": serving.canary.name, "share": serving.share},
            "schema": asdict(manifest.fields),
            "validation": manifest.training.validation,
            "example": example_request(manifest),
        }

    @router.get("/metrics", summary="Prometheus metrics", response_class=Response)
    async def metrics() -> Response:
        return Response(generate_latest(_Metrics(engine)), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    router.include_router(_open_inference_routes(engine, readyz))
    return router


def _open_inference_routes(engine: Engine, readyz: Any) -> APIRouter:
    router = APIRouter(prefix="/v2", include_in_schema=False)

    @router.get("")
    async def server() -> dict[str, Any]:
        return server_metadata()

    @router.get("/health/live")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/health/ready")
    async def ready(request: Request) -> dict[str, bool]:
        await readyz(request)
        return {"ready": True}

    @router.get("/models/{name}")
    @router.get("/models/{name}/versions/{version}")
    async def model(name: str, version: str | None = None) -> dict[str, Any]:
        return model_metadata(engine, name, version)

    @router.get("/models/{name}/ready")
    @router.get("/models/{name}/versions/{version}/ready")
    async def model_ready(name: str, version: str | None = None) -> dict[str, Any]:
        model_metadata(engine, name, version)
        return {"name": name, "ready": True}

    return router
