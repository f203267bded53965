"""The whole loop on one machine: a real server and a real learner, with simulated visitors."""

import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from clickrate.errors import ClickrateError, OptionError
from clickrate_service.demo.visitors import NEW_ADS, send_visitors

_WINDOW = "--window=2s"


def run_loop(first_models: Path, port: int, seconds: float) -> None:
    """It works on a copy of the models, which it deletes, so that every run starts from the same version."""
    if _is_listening(port):
        raise OptionError(f"port {port} is in use; stop what listens there, or choose another with --port")
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="loop-", dir=first_models.parent)))
        models, served = shutil.copytree(first_models, folder / "models"), folder / "served"
        served.mkdir(0o750)
        journal = stack.enter_context((folder / "learn.log").open("w"))
        serving = ["--log-dir", str(served), "--explore=0.1", "--log-max-mib=256", f"--port={port}", "--workers=1"]
        print("\nStarting:")
        server = stack.enter_context(_running(["serve", str(models), *serving, "--log-level=warning"]))
        learning = ["learn", str(served), "--out", str(models), "--every=5s", _WINDOW, "--threads=1"]
        learner = stack.enter_context(_running(learning, journal))

        def check() -> None:
            if server.poll() is not None or learner.poll() is not None:
                raise ClickrateError(f"the {'learner' if server.poll() is None else 'server'} has stopped")

        while not _is_listening(port):
            check()
            time.sleep(0.1)
        print(
            f"\n{NEW_ADS} new ads have replaced those in the log. The model ranks them by topic and price, until\n"
            "clicks teach it which ones people like. Ctrl-C stops it all. Meanwhile, in another terminal:\n"
            f"  tail -f {shlex.quote(journal.name)}\n  {shlex.join(['clickrate', 'results', str(served), _WINDOW])}\n"
        )
        send_visitors(f"http://127.0.0.1:{port}", seconds, check)


@contextmanager
def _running(arguments: list[str], output: IO[str] | None = None) -> Iterator[subprocess.Popen[bytes]]:
    print(f"  clickrate {shlex.join(arguments)}", flush=True)
    with subprocess.Popen([sys.executable, "-m", "clickrate_service", *arguments], stdout=output) as process:
        try:
            yield process
        finally:
            process.terminate()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
