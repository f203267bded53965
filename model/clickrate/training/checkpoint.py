"""What a killed run resumes from."""

import logging
import time
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from clickrate.atomic import replacing
from clickrate.training.machine import Machine

log = logging.getLogger(__name__)


class Checkpoint:
    """Its file is named for the run's inputs and options, so only the same run finds it.

    Another release may give the same values other rows, so it also holds the digest of its `vocabulary`.
    """

    def __init__(self, path: Path | None, vocabulary: str, interval_seconds: float, machine: Machine) -> None:
        self.path, self._interval_seconds, self._machine = path, interval_seconds, machine
        self._vocabulary, self._last = vocabulary, time.monotonic()

    def load(self) -> dict[str, Any] | None:
        state: dict[str, Any] = {}
        if self.path and self.path.exists():
            try:
                state = torch.load(self.path, "cpu", weights_only=True, mmap=True)
            except (OSError, RuntimeError, UnpicklingError):
                log.warning("%s cannot be read, so training starts from the beginning", self.path)
        usable = self._machine.agreed(state.get("vocabulary") == self._vocabulary)
        return state if all(usable) else None  # all processes resume, or none

    @property
    def due(self) -> bool:
        return bool(self.path) and self._machine.rank == 0 and time.monotonic() - self._last >= self._interval_seconds

    def save(self, state: dict[str, Any]) -> None:
        """Training goes on if this fails: there may be room again by the time that it publishes."""
        assert self.path
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.path) as staged, staged.open("wb") as file:
                torch.save(state | {"vocabulary": self._vocabulary}, file)
        except (OSError, RuntimeError) as error:  # torch raises the second while it handles the first
            log.warning("cannot write a checkpoint in %s: %s", self.path.parent, error.__context__ or error)
        self._last = time.monotonic()
