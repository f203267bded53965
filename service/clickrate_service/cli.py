"""The `clickrate` command: the model's commands, with `serve` and `demo`."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from clickrate.cli import Given, app
from clickrate.errors import ClickrateError, needs_train_extra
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
) -> None:
    """Generate a synthetic ad log, train on it and serve the model."""
    settings = checked(Settings, {"port": port, "workers": 1})
    with needs_train_extra("demo"):
        from clickrate_service.demo import curl, demo_models
    models = demo_models(folder)
    if serving:
        from clickrate_service.server import run

        run(models, settings, when_ready=f"\nServing. Try this, or open http://127.0.0.1:{port}/docs\n\n{curl(port)}\n")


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
