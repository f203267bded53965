"""The process around the turns: its lock, its clock and its signals."""

import fcntl
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from clickrate.durations import in_words
from clickrate.errors import ClickrateError, OptionError
from clickrate.joins.matching import window_seconds
from clickrate.versions.store import Store

_LOCK = ".learner.lock"
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def learn_from(
    served: Path, models: Path, every: float, window: str | None, keep: int, once: bool, given: Mapping[str, Any]
) -> None:
    seconds = window_seconds(window)
    with _stop_requests() as stop, _only_learner(models):
        from clickrate.commands.learn.turns import ShownMissingError, Turns  # slow, as it imports torch

        if not served.is_dir():
            raise OptionError(f"{served} is not a folder; give the one that `clickrate serve --log-dir` writes")
        turns = Turns(served, models, seconds, keep, 0 if once else every, given)
        if not once:
            turns.journal.say(
                f"Learning from {served} into {models} every {in_words(every)}, with a window of {in_words(seconds)}."
            )
        while not stop:
            next_turn = time.monotonic() + every
            try:
                while turns.take() and not stop:
                    pass
            except (ClickrateError, OSError) as error:
                if once or isinstance(error, ShownMissingError | OptionError):
                    raise
                turns.journal.warn(f"This turn failed, and the next will try again: {error}")
            if once:
                return
            while not stop and (left := next_turn - time.monotonic()) > 0:
                time.sleep(min(left, 0.1))
        turns.journal.say("Stopped.")


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """The first signal lets the step under way finish. A second ends the process at once, which loses nothing."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        received.append(number)
        for each in _SIGNALS:
            signal.signal(each, signal.SIG_DFL)

    before = {number: signal.signal(number, note) for number in _SIGNALS}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _only_learner(models: Path) -> Iterator[None]:
    if Store(models).is_one_version:
        raise OptionError(f"--out: {models} is one version; give the folder that holds the versions")
    if not models.is_dir():
        raise OptionError(
            f"--out: {models} is not a folder. learn continues its live version, so make one first: "
            f"clickrate train DATA --out {models}"
        )
    with (models / _LOCK).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OptionError(
                f"another `clickrate learn` is already running on {models}; stop that one first"
            ) from None
        yield
