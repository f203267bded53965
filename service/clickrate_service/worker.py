"""One worker process: an engine, and the transport over it."""

import gc
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from clickrate.requests.scan import check_shape
from clickrate.scoring.runtimes import Runtime
from clickrate_service.engine.engine import Engine
from clickrate_service.http.app import App
from clickrate_service.http.connections.descriptors import OpenConnections
from clickrate_service.http.scoring_routes import SCORING_ROUTES
from clickrate_service.protocols.open_inference.tensors import compile_kernels
from clickrate_service.settings import Settings


def worker_app(
    models: Path,
    settings: Settings,
    runtime: Runtime,
    shared_folder: Path,
    when_ready: str,
    when_stopped: Callable[[], object],
) -> App:
    """Loads the live version, so that a worker that cannot serve never starts."""
    engine = Engine(models, settings, runtime, shared_folder, [route.name for route in SCORING_ROUTES])
    check_shape(b"", 1)  # no request should wait for a kernel to be compiled
    compile_kernels()

    @asynccontextmanager
    async def lifespan(_: App) -> AsyncIterator[dict[str, Any]]:
        engine.start()
        gc.freeze()  # a full collection would walk every imported module, for tens of milliseconds
        gc.set_threshold(20_000)  # requests in flight would set off collections that find nothing
        sys.setswitchinterval(0.0005)  # the longest that a loading version keeps a request from the GIL
        if when_ready:
            print(when_ready, flush=True)
        yield {"engine": engine, "open_connections": OpenConnections()}
        engine.stop()
        when_stopped()

    return App(engine, lifespan)
