"""The routes that do not score."""

from dataclasses import asdict
from importlib.metadata import version as installed_version
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector

from clickrate.errors import RequestError, quoted
from clickrate_service.inference_protocol import OUTPUT
from clickrate_service.lifecycle import Lifecycle
from clickrate_service.openapi import example_request
from clickrate_service.settings import Settings

UNGUARDED = {"/healthz", "/readyz", "/metrics", "/v2/health/live", "/v2/health/ready"}


def check_model_name(name: str, settings: Settings) -> None:
    if settings.model_name not in (None, name):
        raise RequestError(f"there is no model {quoted(name)}; this server has {quoted(settings.model_name)}", 404)


def routes(lifecycle: Lifecycle, collector: Collector, settings: Settings) -> APIRouter:
    router = APIRouter()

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
            raise RequestError("shutting down", 503)
        return {"status": "ready", "model_version": lifecycle.routing.choose_live().version}

    @router.get("/model", summary="The live version: its schema, its figures and a request that works")
    async def model() -> dict[str, Any]:
        routing = lifecycle.routing
        manifest = routing.choose_live().scorer.manifest
        return {
            "version": manifest.version,
            "created": manifest.created,
            "runtime": {name: getattr(lifecycle.runtime, name) for name in ("backend", "device", "precision")},
            "canary": routing.canary and {"version": routing.canary.version, "share": routing.share},
            "schema": asdict(manifest.fields),
            "validation": manifest.training.validation,
            "example": example_request(manifest),
        }

    @router.get("/metrics", summary="Prometheus metrics", response_class=Response)
    async def metrics() -> Response:
        return Response(generate_latest(collector), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    router.include_router(_inference_protocol(lifecycle, settings, readyz))
    return router


def _inference_protocol(lifecycle: Lifecycle, settings: Settings, readyz: Any) -> APIRouter:
    router = APIRouter(prefix="/v2", include_in_schema=False)

    @router.get("")
    async def server_metadata() -> dict[str, Any]:
        return {"name": "clickrate", "version": installed_version("clickrate"), "extensions": ["binary_tensor_data"]}

    @router.get("/health/live")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/health/ready")
    async def ready(request: Request) -> dict[str, bool]:
        await readyz(request)
        return {"ready": True}

    @router.get("/models/{name}")
    @router.get("/models/{name}/versions/{version}")
    async def model_metadata(name: str, version: str | None = None) -> dict[str, Any]:
        check_model_name(name, settings)
        routing = lifecycle.routing
        fields = routing.named(version or routing.choose_live().version).scorer.schema.fields
        return {
            "name": name,
            "versions": [each.version for each in routing.loaded],
            "platform": "clickrate",
            "inputs": [
                {"name": field.name, "datatype": field.traits.tensor_datatype, "shape": [-1]} for field in fields
            ],
            "outputs": [{"name": OUTPUT, "datatype": "FP32", "shape": [-1]}],
        }

    @router.get("/models/{name}/ready")
    @router.get("/models/{name}/versions/{version}/ready")
    async def model_ready(name: str, version: str | None = None) -> dict[str, Any]:
        await model_metadata(name, version)
        return {"name": name, "ready": True}

    return router
