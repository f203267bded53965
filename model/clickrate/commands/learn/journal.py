"""What the learner says."""

import sys
import time
from typing import TextIO

from clickrate.served.health import clock_time
from clickrate.terminal import printable


class Journal:
    """One line an event, after its time. A line that would repeat the last is left out."""

    def __init__(self) -> None:
        self._last = ""

    def say(self, text: str) -> None:
        self._write(text, sys.stdout)

    def warn(self, text: str) -> None:
        self._write(f"warning: {text}", sys.stderr)

    def _write(self, text: str, stream: TextIO) -> None:
        if text != self._last:
            print(clock_time(time.time()), printable(text), file=stream, flush=True)
        self._last = text
