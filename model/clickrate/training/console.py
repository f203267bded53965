"""What a run tells the person who started it."""

import sys
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm


@dataclass(frozen=True)
class Console:
    verbose: bool

    def say(self, text: str) -> None:
        if self.verbose:
            print(text, flush=True)

    def bar(self, task: str, unit: str, total: int | None = None, done: int = 0) -> Any:
        """In a log file it writes a line every half minute, not ten a second."""
        interval = 0.1 if sys.stderr.isatty() else 30
        return tqdm(
            desc=task,
            unit=f" {unit}",
            total=total,
            initial=done,
            disable=not self.verbose,
            mininterval=interval,
            maxinterval=60,
            unit_scale=total is None,
        )
