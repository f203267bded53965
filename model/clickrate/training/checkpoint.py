"""What a killed run resumes from."""

import time
from pathlib import Path
from typing import Any

import torch

from clickrate.training.machine import Machine
from clickrate.versions.atomic import replacing


class Checkpoint:
    """Its file is named for the run's inputs and options, so only the same run finds it."""

    def __init__(self, path: Path | None, interval_seconds: float, machine: Machine) -> None:
        self.path, self._interval_seconds, self._machine = path, interval_seconds, machine
        self._last = time.monotonic()

    def load(self) -> dict[str, Any] | None:
        found = self.path is not None and self.path.exists()
        if not all(self._machine.agreed(found)):  # all processes resume, or none
            return None
        assert self.path
        state: dict[str, Any] = torch.load(self.path, "cpu", weights_only=True, mmap=True)
        return state

    @property
    def due(self) -> bool:
        return bool(self.path) and self._machine.rank == 0 and time.monotonic() - self._last >= self._interval_seconds

    def save(self, state: dict[str, Any]) -> None:
        assert self.path
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path) as staged, staged.open("wb") as file:
            torch.save(state, file)
        self._last = time.monotonic()
