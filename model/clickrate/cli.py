"""The model's commands. Each imports what it needs when it runs, so that --help is instant."""

import json
import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from clickrate.durations import seconds_of
from clickrate.errors import OptionError, needs_train_extra
from clickrate.flags import with_flags
from clickrate.join_options import Joins
from clickrate.options import (
    Dialect,
    EvaluationOptions,
    Options,
    RuntimeOptions,
    SchemaOptions,
    checked,
    read_config,
    training_options,
)
from clickrate.terminal import printable

NOT_PROMOTED = 3
Given = dict[str, Any]
Data = Annotated[
    list[str],
    typer.Argument(metavar="DATA", help="Files, folders or globs: CSV, Parquet, JSON Lines and others."),
]
Models = Annotated[Path, typer.Argument(metavar="MODELS", help="A folder of versions, or one version's folder.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Options in TOML. Flags override it.")]
Served = Annotated[Path, typer.Argument(metavar="SERVED", help="The folder that `serve --log-dir` writes.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Clicks = Annotated[
    list[str] | None, typer.Option(metavar="DATA", help="A separate click log, which labels the impressions.")
]
On = Annotated[str | None, typer.Option(metavar="NAME,...", help="The column that joins a click to its impression.")]
Window = Annotated[str | None, typer.Option(metavar="TIME", help="How long a click may take. Default: 10m.")]
Tables = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FILE:KEY[:TIME]", help="A side table, joined by its key, and as of its time. Repeat it for more."
    ),
]

app = typer.Typer(
    help="From a click log to a running click-through-rate service.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _scorer(models: Path, given: Given) -> Any:
    """Takes the runtime's options out of `given`."""
    from clickrate.hardware import allowed_cpus
    from clickrate.scoring.scorer import Scorer

    runtime = checked(
        RuntimeOptions, {name: given.pop(name) for name in RuntimeOptions.__dataclass_fields__ if name in given}
    )
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # for torch: the Scorer's threads already take every CPU
    return Scorer(models, **asdict(runtime), threads=allowed_cpus())


@app.command()
@with_flags(Options)
def train(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="MODELS", help="The folder of versions to publish into.")],
    given: Given,
    valid: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Validation rows. Some are held out if left out.")
    ] = None,
    clicks: Clicks = None,
    on: On = None,
    window: Window = None,
    table: Tables = None,
    config: Config = None,
    continue_from: Annotated[
        Path | None, typer.Option("--from", metavar="MODELS", help="Continue this version on new rows.")
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Take no schema or options from the live version.")] = False,
    no_promote: Annotated[
        bool, typer.Option("--no-promote", help="Publish and judge the version, but leave it to you to promote.")
    ] = False,
    canary: Annotated[
        float | None, typer.Option(metavar="SHARE", help="If it passes, give it only this share of the requests.")
    ] = None,
) -> None:
    """Train on a click log and publish a version. Exits with 3 if that version is held back."""
    if canary is not None and no_promote:
        raise OptionError("--canary gives the version requests and --no-promote gives it none; choose one")
    if canary is not None and not 0 < canary < 1:
        raise OptionError(f"--canary: should be above 0 and below 1, got {canary}")
    share = 0.0 if no_promote else canary or 1.0
    given = read_config(config) | given
    checked(Options, given)
    joins = Joins(clicks or (), on, window, table or ())
    with needs_train_extra("train"):
        from clickrate.commands.train import train_into
    published = train_into(out, data, given, valid or (), continue_from, fresh, share, joins)
    if not published:
        return
    part = {"live": "live", "canary": f"a canary for {share:g} of the requests", "withheld": "NOT live"}[published.role]
    typer.echo(f"Published {published.folder}. It is {part}: {printable(published.reason)}.", err=published.held_back)
    promoting = ["clickrate", "promote", str(out), published.version]
    if published.held_back:
        as_canary = ["--share", str(canary)] if canary else []
        typer.echo(f"To let it serve anyway: {shlex.join(promoting + as_canary)}", err=True)
        raise typer.Exit(NOT_PROMOTED)
    if not published.live:
        print(f"To make it live: {shlex.join(promoting)}")


@app.command()
@with_flags(SchemaOptions)
def inspect(
    data: Data,
    given: Given,
    clicks: Clicks = None,
    on: On = None,
    window: Window = None,
    table: Tables = None,
    config: Config = None,
    write_config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Write the schema as a config to edit.")
    ] = None,
) -> None:
    """Print the schema that train would use."""
    options = training_options(read_config(config) | given)
    with needs_train_extra("inspect"):
        from clickrate.commands.inspect import inspect_log
    if write_config and write_config.exists():
        raise OptionError(f"--write-config: {write_config} exists, and may hold your edits; choose another name")
    inspect_log(data, options, write_config, Joins(clicks or (), on, window, table or ()))


@app.command()
@with_flags(RuntimeOptions, Dialect)
def score(
    models: Models,
    data: Data,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .csv or .parquet file, with a column ctr in input order.")
    ],
    given: Given,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Columns to copy beside the scores.")
    ] = None,
) -> None:
    """Score files."""
    with needs_train_extra("score"):
        from clickrate.commands.score import score_files
    if out.is_dir() or not out.parent.is_dir():
        raise OptionError(f"--out: {out} is a folder" if out.is_dir() else f"--out: there is no folder {out.parent}")
    scorer, kept = _scorer(models, given), [name for name in ",".join(keep or ()).split(",") if name.strip()]
    rows = score_files(scorer, data, out, kept, checked(Dialect, {**scorer.dialect, **given}))
    print(f"Wrote {rows:,} scores to {out}.")


@app.command()
@with_flags(RuntimeOptions, EvaluationOptions)
def evaluate(
    models: Models,
    data: Data,
    given: Given,
    against: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Compare with this version: its name in MODELS, or a folder.")
    ] = None,
    clicks: Clicks = None,
    on: On = None,
    window: Window = None,
    as_json: AsJson = False,
) -> None:
    """Measure a version on labelled files."""
    with needs_train_extra("evaluate"):
        from clickrate.commands import evaluate as evaluation
    from clickrate.versions.store import Store

    other = against and _scorer(Path(against) if Path(against).is_dir() else Store(models).folder(against), dict(given))
    scorer = _scorer(models, given)
    result = evaluation.evaluate(
        scorer,
        data,
        checked(EvaluationOptions, {**scorer.dialect, **given}),
        other or None,
        Joins(clicks or (), on, window),
    )
    print(json.dumps(result, indent=1) if as_json else evaluation.as_text_table(result))


@app.command()
def results(
    served: Served,
    window: Window = None,
    as_json: AsJson = False,
) -> None:
    """Show how each version did as it really served, and whether a canary is winning."""
    with needs_train_extra("results"):
        from clickrate.commands.results import print_results
    print_results(served, window, as_json)


@app.command()
def learn(
    served: Served,
    out: Annotated[Path, typer.Option(metavar="MODELS", help="The folder whose live version goes on learning.")],
    every: Annotated[str, typer.Option(metavar="TIME", help="From the start of one turn to that of the next.")] = "5m",
    window: Window = None,
    once: Annotated[bool, typer.Option("--once", help="Take one turn, with any backlog, and exit.")] = False,
    keep: Annotated[int, typer.Option(metavar="N", min=1, help="How many of its own versions to keep.")] = 5,
    threads: Annotated[int | None, typer.Option(metavar="N", help="All that are allowed if left out.")] = None,
    scratch: Annotated[Path | None, typer.Option(metavar="DIR", help="The temporary folder if left out.")] = None,
) -> None:
    """Keep learning from what was served and clicked, and publish each step through the gate."""
    given = {name: value for name, value in {"threads": threads, "scratch": scratch}.items() if value is not None}
    checked(Options, given)
    with needs_train_extra("learn"):
        from clickrate.commands.learn.process import learn_from

        learn_from(served, out, seconds_of(every, "--every"), window, keep, once, given)


@app.command()
@with_flags(RuntimeOptions)
def explain(
    models: Models,
    request: Annotated[
        typer.FileBinaryRead, typer.Argument(metavar="REQUEST.json", help="A body for POST /predict, or - to read one.")
    ],
    given: Given,
    as_json: AsJson = False,
) -> None:
    """Show how each field of a request is read, and how much it moves the score."""
    from clickrate.commands import explain as why

    explanations = why.explain(_scorer(models, given), request.read())
    tables = (f"impressions[{index}]: ctr {each.ctr:.6f}\n{each}" for index, each in enumerate(explanations))
    print(json.dumps([asdict(each) for each in explanations], indent=1) if as_json else "\n\n".join(tables))


@app.command()
@with_flags(Dialect)
def table(
    models: Annotated[Path, typer.Argument(metavar="MODELS", help="The folder of versions that keeps the table.")],
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="The rows, in any format. Columns that it lacks keep their values.")
    ],
    key: Annotated[str, typer.Option(metavar="NAME", help="The key column, which says which table.")],
    given: Given,
    delete: Annotated[bool, typer.Option("--delete", help="Delete the rows that have these keys.")] = False,
) -> None:
    """Add, change or delete rows of a side table, all or none. Running servers follow."""
    with needs_train_extra("table"):
        from clickrate.commands.table import change_table
    print(change_table(models, file, key, delete, given))


@app.command()
def versions(models: Models, as_json: AsJson = False) -> None:
    """List the versions: their figures, where they came from, and why each serves or does not."""
    from clickrate.commands.versions import as_text_table, listing
    from clickrate.versions.store import Store

    found = listing(Store(models))
    print(json.dumps(found, indent=1) if as_json else as_text_table(found))


@app.command()
def promote(
    models: Models,
    version: Annotated[str, typer.Argument(metavar="VERSION")],
    share: Annotated[
        float, typer.Option(metavar="X", help="Below 1, make it a canary with this share of the requests.")
    ] = 1.0,
) -> None:
    """Make a version live, or a canary. Running servers follow."""
    from clickrate.tables.pending import apply_pending
    from clickrate.versions.store import Store

    print(f"{Store(models).promote(Path(version).name, share).described}.")
    if share == 1 and (rows := apply_pending(models, Path(version).name)):
        print(f"The {rows:,} rows that it was trained with are now in the side tables.")


@app.command()
def rollback(models: Models) -> None:
    """Undo the last change of what serves."""
    from clickrate.versions.store import Store

    print(f"{Store(models).rollback().described}. That is held until the next promote.")


@app.command()
def prune(
    models: Models,
    keep: Annotated[int, typer.Option(metavar="N", help="How many of the newest to keep.")],
) -> None:
    """Delete old versions and what killed runs left. Never the live, previous or canary version."""
    from clickrate.versions.store import Store

    print("\n".join(f"Deleted {name}" for name in Store(models).prune(keep)) or "Nothing to delete.")
