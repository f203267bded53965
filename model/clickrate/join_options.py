"""What is joined to the impressions, as the flags give it."""

from collections.abc import Sequence
from dataclasses import dataclass

from clickrate.durations import seconds_of
from clickrate.errors import OptionError


@dataclass(frozen=True)
class Joins:
    clicks: Sequence[str] = ()
    on: str | None = None
    window: str | None = None
    tables: Sequence[str] = ()  # FILE:KEY[:TIME]

    def __post_init__(self) -> None:
        if self.clicks and not self.on:
            raise OptionError("--clicks needs --on, the column that says which impression a click belongs to")
        if self.on and not self.clicks:
            raise OptionError("--on names the column that joins --clicks; give that log too")
        if self.window:
            seconds_of(self.window, "--window")


NO_JOINS = Joins()
