"""What the learner tells the servers, for their metrics, and itself, for its next start. It is a file in MODELS."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from clickrate.atomic import replacing

_FILE = "learner-status.json"


class VersionOutcomes(BaseModel):
    rows: int
    click_rate: float
    calibration: float | None


class Usual(BaseModel, frozen=True):
    """What the stream has been like while it was sound. It follows slowly, so that a recovery is still recognised."""

    click_rate: float
    clicks_over_predicted: float
    rows_a_request: float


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
    # The rest is for the learner alone.
    follows: str | None = None  # the version that was live
    followed: list[str] = []  # those in MODELS that have been
    usual: Usual | None = None
    refused_rows: list[int] = []  # at each time that the gate refused the rows after `learned_until`

    def write(self, models: Path) -> None:
        with replacing(models / _FILE) as staged:
            staged.write_text(self.model_dump_json(indent=1), "utf-8")

    @staticmethod
    def remove_leftovers(models: Path) -> None:
        """Of writes that were killed."""
        for path in models.glob(f".{_FILE}.*"):
            path.unlink(missing_ok=True)

    @classmethod
    def read(cls, models: Path) -> "LearnerStatus | None":
        try:
            return cls.model_validate_json((models / _FILE).read_bytes())
        except (OSError, ValidationError):
            return None
