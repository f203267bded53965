"""How far into the served log a version has learned. It is in the manifest, so model and cursor change together."""

from typing import Any

from pydantic import BaseModel

from clickrate.logs.log import Log
from clickrate.served.learner_status import Usual


class Cursor(BaseModel):
    until: float  # the version and those before it have dealt with the rows that were served before this
    # The rest is from `learn`.
    continues: str | None = None
    rows: int = 0
    usual: Usual | None = None


def cursor_after(log: Log) -> dict[str, Any] | None:
    """For a version that `train` makes of this log, if a served log is part of it."""
    stops = [stop for part in log.parts if (stop := getattr(part.source, "served_until", None)) is not None]
    return Cursor(until=max(stops)).model_dump() if stops else None
