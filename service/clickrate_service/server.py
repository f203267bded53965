"""Start uvicorn: one worker in this process, or several under its supervisor."""

import errno
import fcntl
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from clickrate.durations import seconds_of
from clickrate.errors import ClickrateError, OptionError, VersionError
from clickrate.hardware import allowed_cpus, count_gpus
from clickrate.options import RuntimeOptions
from clickrate.served.appender import make_folder
from clickrate.versions.store import Store
from clickrate_service.http.connections.descriptors import raise_descriptor_limit
from clickrate_service.monitoring.events import details, logging_config
from clickrate_service.settings import ENV_PREFIX, Settings
from clickrate_service.shared_folder import new_shared_folder, using

logger = logging.getLogger(__name__)
_FAILURE, _STARTED = "failure", "started"
_claims: list[TextIO] = []  # open for as long as the worker lives


@dataclass(frozen=True)
class _AppFactory:
    """Pickled to each worker. The supervisor itself loads no model, and none of the libraries that run one."""

    models: Path
    settings: Settings
    shared: Path
    when_ready: str

    def __call__(self) -> Any:
        if supervisor := multiprocessing.parent_process():
            threading.Thread(target=_end_with, args=[supervisor], name="supervisor-watch", daemon=True).start()
        in_use = ExitStack()
        in_use.enter_context(using(self.shared))

        from clickrate.scoring.runtimes import Runtime
        from clickrate_service.worker import worker_app

        os.environ.setdefault("OMP_NUM_THREADS", "1")  # for torch: the workers already take every CPU
        try:
            runtime = Runtime(
                **{name: getattr(self.settings, name) for name in RuntimeOptions.__dataclass_fields__}
            ).settled()
            runtime = replace(runtime, gpu=self._claim_gpu()) if runtime.device == "cuda" else runtime
            app = worker_app(self.models, self.settings, runtime, self.shared, self.when_ready, in_use.close)
        except Exception as error:
            if not isinstance(error, ClickrateError):
                logger.exception("a worker could not start")
            if (self.shared / _STARTED).exists():  # the other workers serve on, and the supervisor tries again
                logger.error("a replacement worker could not start", extra=details(reason=str(error)))
                time.sleep(1)
                sys.exit(1)
            (self.shared / _FAILURE).write_text(str(error) or repr(error))
            sys.exit(STARTUP_FAILURE)
        (self.shared / _STARTED).touch()
        return app

    def _claim_gpu(self) -> int:
        """The lowest place that no living worker holds, so that a replacement takes its predecessor's GPU."""
        for place in range(sys.maxsize):
            claim = (self.shared / f"place-{place}").open("a")
            try:
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                claim.close()
            else:
                _claims.append(claim)
                break
        return place % count_gpus()


def _end_with(supervisor: multiprocessing.process.BaseProcess) -> None:
    """A worker that outlived its supervisor would keep the port from a new server."""
    supervisor.join()
    logger.error("the supervisor is gone; shutting down")
    os.kill(os.getpid(), signal.SIGTERM)


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        # While this process holds a worker's end of their pipe too, pinging a dying worker waits out the timeout.
        for process in self.processes:
            process.child_conn.close()
        super().keep_subprocess_alive()


def run(models: Path, settings: Settings, when_ready: str = "") -> None:
    Store(models).state()
    # An empty variable counts as unset for every other setting; here that would open the server to all.
    token = os.environ.get(f"{ENV_PREFIX}TOKEN") if settings.token is None else settings.token
    if token is not None and not token.strip():
        raise OptionError(f"the token is empty; give one, or leave out --token and unset {ENV_PREFIX}TOKEN")
    _prepare_served_log(settings, models)
    workers = settings.workers or _default_workers(settings)
    raise_descriptor_limit()
    with _listen(settings) as listener, new_shared_folder() as shared:
        config = uvicorn.Config(
            _AppFactory(models, settings, shared, when_ready),
            factory=True,
            workers=workers,
            http="clickrate_service.http.connections.timeouts:TimedConnection",
            loop="uvloop",
            ws="none",
            lifespan="on",
            interface="asgi3",
            log_config=logging_config(settings.log_level),
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=settings.keep_alive_seconds,
            timeout_lame_duck=settings.drain_seconds,
            timeout_graceful_shutdown=round(settings.read_timeout_seconds + settings.deadline_ms / 1000) + 10,
            timeout_worker_healthcheck=60,  # a first start compiles kernels, and can hold the GIL for seconds
            limit_connection_max_age=300,  # so that long-lived clients spread over new workers and replicas
        )
        logger.info("starting", extra=details(url=f"http://{settings.host}:{settings.port}", workers=workers))
        if workers > 1:
            _Supervisor(config, [listener]).run()
        else:
            for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises it again once it has shut down
                signal.signal(number, lambda *_: sys.exit(0))
            try:
                uvicorn.Server(config).run([listener])
            except SystemExit as stop:
                if stop.code and not (shared / _FAILURE).exists():
                    raise
        if (shared / _FAILURE).exists():
            raise VersionError((shared / _FAILURE).read_text())


def _prepare_served_log(settings: Settings, models: Path) -> None:
    """A folder that can never be written is a mistake, and stops the server. A full disk passes, and does not."""
    if settings.log_dir is None:
        if settings.explore:
            raise OptionError("--explore needs --log-dir: only the served log tells which slates were shuffled")
        return
    seconds_of(settings.log_max_age, "--log-max-age")
    if not settings.log_dir or (folder := Path(settings.log_dir)).resolve() == models.resolve():
        raise OptionError("--log-dir: the served log needs a folder of its own")
    try:
        make_folder(folder)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise OptionError(f"--log-dir: cannot write in {folder}: {error.strerror}") from None


def _default_workers(settings: Settings) -> int:
    if settings.device != "cpu" and settings.precision == "fp32" and count_gpus():
        from clickrate.scoring.runtimes import Runtime

        if Runtime(settings.backend, settings.device).settled().device == "cuda":
            return count_gpus()
    return allowed_cpus()


def _listen(settings: Settings) -> socket.socket:
    """Bound, but not yet listening: until a worker can answer, a connection is refused and not left hanging."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[
            0
        ]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise OptionError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None
    return listener
