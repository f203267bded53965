"""The `clickrate` command: the model's commands, with `serve` and `demo`."""

import logging
import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from clickrate.cli import Given, app
from clickrate.durations import seconds_of
from clickrate.errors import ClickrateError, OptionError, needs_train_extra
from clickrate.flags import with_flags
from clickrate.options import checked
from clickrate_service.settings import ENV_PREFIX, Settings


@app.command()
@with_flags(Settings, env_prefix=ENV_PREFIX)
def serve(
    models: Annotated[
        Path,
        typer.Argument(
            metavar="MODELS", envvar=f"{ENV_PREFIX}MODELS", help="A folder of versions, or one version's folder."
        ),
    ],
    given: Given,
) -> None:
    """Serve the live version over HTTP, and follow it when it changes."""
    settings = checked(Settings, given)
    from clickrate_service.server import run

    run(models, settings)


@app.command()
def demo(
    folder: Annotated[Path, typer.Option(metavar="DIR", help="Where the log and the model go.")] = Path("demo"),
    port: Annotated[int, typer.Option(metavar="N", envvar=f"{ENV_PREFIX}PORT")] = 8000,
    serving: Annotated[bool, typer.Option("--serve/--no-serve")] = True,
    loop: Annotated[
        bool, typer.Option("--loop", help="Also simulate visitors and learn from their clicks: the click rate rises.")
    ] = False,
    visit: Annotated[
        str | None, typer.Option(metavar="URL", help="Only send the visitors, to a demo server that has --log-dir.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="When the visitors stop. At Ctrl-C if left out.")
    ] = None,
) -> None:
    """Generate a synthetic ad log, train on it and serve the model."""
    settings = checked(Settings, {"port": port, "workers": 1})
    seconds = math.inf if duration is None else seconds_of(duration, "--for")
    if [loop, visit is not None, not serving].count(True) > 1:
        raise OptionError("--loop, --visit and --no-serve each say what the demo does; choose one")
    if duration and not (loop or visit):
        raise OptionError("--for says how long visitors come, and needs --loop or --visit")
    with needs_train_extra("demo"):
        from clickrate_service.demo.loop import run_loop
        from clickrate_service.demo.model import demo_models, invitation
        from clickrate_service.demo.visitors import send_visitors
    if visit is not None:
        send_visitors(visit, seconds)
        return
    models = demo_models(folder)
    if loop:
        run_loop(models, port, seconds)
    elif serving:
        from clickrate_service.server import run

        run(models, settings, when_ready=invitation(port))


def main() -> None:
    logging.basicConfig(format="warning: %(message)s")
    try:
        app(prog_name="clickrate")
    except ClickrateError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory; in training, a higher --min-count or a lower --max-values needs less")
