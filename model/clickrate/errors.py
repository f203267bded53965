"""Errors whose message is written for the user, sorted by what has to be mended."""

import difflib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

TRAIN_EXTRA = {"dateutil", "duckdb", "matplotlib", "onnx", "onnxscript", "pyarrow", "sklearn", "torch", "tqdm"}


class ClickrateError(Exception):
    """The base of every error that clickrate raises on purpose."""


class OptionError(ClickrateError, ValueError):
    """A flag, setting or config entry is wrong."""


class DataError(ClickrateError, ValueError):
    """A click log or table cannot be read as it is."""


class TrainingError(ClickrateError):
    """Training or export gave no model fit to publish."""


class DivergenceError(TrainingError):
    """The loss or the scores are no longer numbers."""


class VersionError(ClickrateError):
    """A model version is absent, damaged or cannot run here."""


class RequestError(ClickrateError, ValueError):
    """A scoring request is refused. Each subclass is a kind of cause, which a protocol turns into a status."""


class MalformedRequestError(RequestError):
    """The bytes are not in the format that they should be, or claim to be."""


class InvalidRequestError(RequestError):
    """It is well formed, but a field is unknown, or a value cannot be read."""


class RequestTooLargeError(RequestError):
    """It is past a limit on its size."""


class CellError(DataError):
    """One value of a table is wrong. Whoever knows where the rows came from adds the place."""

    def __init__(self, row: int, column: str, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row, self.column, self.problem = row, column, problem

    def __str__(self) -> str:
        return f"row {self.row}: {self.column}: {self.problem}"


def quoted(value: object, limit: int = 60) -> str:
    """A user's value as it appears in a message: JSON, cut short."""
    text = json.dumps(value[:limit] if isinstance(value, str | list) else value, ensure_ascii=False, default=str)
    return text if len(text) <= limit else f"{text[:limit]}..."


def suggestion(name: str, known: Iterable[str]) -> str:
    by_lower = {other.lower(): other for other in known}
    nearest = difflib.get_close_matches(name[:100].lower(), by_lower, n=1, cutoff=0.5)
    return f"; did you mean {quoted(by_lower[nearest[0]])}?" if nearest else ""


@contextmanager
def needs_train_extra(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in TRAIN_EXTRA:
            raise
        raise ClickrateError(
            f"{what} needs {error.name}, which comes with clickrate's train extra: "
            "run pip install '.[train]' in a clone of clickrate"
        ) from None
