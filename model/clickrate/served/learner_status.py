"""What the learner tells the servers, which show it in their metrics. It is one small file in MODELS."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from clickrate.atomic import replacing

_FILE = "learner-status.json"


class VersionOutcomes(BaseModel):
    rows: int
    click_rate: float
    calibration: float | None


class LearnerStatus(BaseModel):
    turn_ended: float  # seconds since 1970
    every_seconds: float
    learned_until: float | None = None  # the rows that were served before this have been dealt with
    stream_stalled: bool = False  # the latest rows were not learned from, for want of sound feedback
    refused: bool = False  # by the gate, at the latest turn that had a model to publish
    paused: bool = False  # by a hold or a canary
    rows_learned: int = 0  # these two only grow
    rows_skipped: int = 0
    versions: dict[str, VersionOutcomes] = {}  # over the rows of the latest turn that had any

    def write(self, models: Path) -> None:
        with replacing(models / _FILE) as staged:
            staged.write_text(self.model_dump_json(indent=1), "utf-8")

    @classmethod
    def read(cls, models: Path) -> "LearnerStatus | None":
        try:
            return cls.model_validate_json((models / _FILE).read_bytes())
        except (OSError, ValidationError):
            return None
