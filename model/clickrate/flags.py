"""Command-line flags made from a dataclass of options."""

import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from functools import wraps
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from clickrate.options import flag

_METAVARS = {int: "N", float: "X"}


def with_flags(*kinds: type, env_prefix: str | None = None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each option. Its `given` argument gets those that were set, for `options.checked`."""
    declared = [field for kind in kinds for field in fields(kind) if field.metadata["help"]]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_given(**arguments: Any) -> None:
            values = {field.name: arguments.pop(field.name) for field in declared}
            given = {
                name: ",".join(value) if isinstance(value, list) else value
                for name, value in values.items()
                if value not in (None, [])
            }
            command(given=given, **arguments)

        own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "given"]
        parameters = [*own, *(_parameter(field, env_prefix) for field in declared)]
        with_given.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_given.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_given

    return decorate


def _parameter(field: Field[Any], env_prefix: str | None) -> inspect.Parameter:
    hints = [field.type, *get_args(field.type)]
    name, is_list = flag(field.name), get_origin(field.type) is tuple
    choices = next((get_args(hint) for hint in hints if get_origin(hint) is Literal), ())
    kind: Any
    default: Any = ",".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
    if bool in hints:
        name, kind, metavar = f"{name}/--no-{name[2:]}", bool, None
        default = {True: "on", False: "off", None: None}[default]
    else:
        one = next((_METAVARS[hint] for hint in hints if hint in _METAVARS), None)
        kind, metavar = (
            list[str] if is_list else str,
            "|".join(choices) or (f"{one or 'NAME'},..." if is_list else one or "TEXT"),
        )
    shown = "" if default in (None, "") else f" Default: {default}."
    option = typer.Option(
        name,
        help=field.metadata["help"] + shown,
        metavar=metavar,
        show_default=False,
        envvar=env_prefix and env_prefix + field.name.upper(),
    )
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )
