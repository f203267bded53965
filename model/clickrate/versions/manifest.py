"""The manifest: what a version is, where it came from, and how to tell that it is whole."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from clickrate.errors import VersionError
from clickrate.metrics import Figures
from clickrate.schema import Schema
from clickrate.version_files import MANIFEST, checksum

Role = Literal["live", "canary", "withheld"]
FORMAT = 2  # what this release writes. It reads every earlier one
AGREEMENT = 1e-4  # between the logits of two fp32 paths


class CurvePoint(BaseModel):
    epoch: float
    train_loss: float
    valid_loss: float


class FileRecord(BaseModel):
    name: str
    bytes: int
    sha256: str

    @classmethod
    def of(cls, path: Path, name: str) -> "FileRecord":
        return cls(name=name, bytes=path.stat().st_size, sha256=checksum(path))


class FieldProfile(BaseModel):
    missing: float  # the share of rows
    magnitudes: list[float] = []  # of a number: quantiles of the values that are not 0
    placeholders: float = 0.0  # the share of rows with the commonest word for "no value", such as 0 or unknown
    commonest: float | None = None  # the share of the other rows that the commonest value has


class LogProfile(BaseModel):
    """What a version's log looked like, for the gate to tell a broken successor by."""

    fields: dict[str, FieldProfile]
    latest_fields: dict[str, FieldProfile]  # in the last tenth of the rows; empty where nothing tells which those are
    follow_time: list[str]  # such as a weekday or a counter, of which any one stretch holds little
    rows: int
    clicks: int  # in the sample that this was measured on
    entropy_left: dict[str, float]  # by field: the share of the label's entropy that it alone leaves unexplained
    click_rate: float
    click_rates: list[float]  # of each stretch of the log


class PositionRecord(BaseModel):
    """The factor of each slot, and the evidence for it, which continuing adds to."""

    numbers: list[float]
    factors: list[float]
    missing_factor: float  # of logged rows that name no slot
    # For each slot, and last for a missing one: clicks, and clicks expected of the same rows up to a constant.
    all_rows: list[tuple[float, float]]
    shuffled_rows: list[tuple[float, float]]

    @property
    def shuffled_clicks(self) -> float:
        return sum(clicks for clicks, _ in self.shuffled_rows[:-1])

    def __str__(self) -> str:
        slots = [f"{number:g}: {factor:.2f}" for number, factor in zip(self.numbers, self.factors, strict=True)]
        listed = ", ".join(slots if len(slots) <= 12 else [*slots[:10], "...", slots[-1]])
        if not self.shuffled_clicks:
            return (
                f"Position factors, from all rows, as no shuffled row has a click: {listed}. A log that put better "
                "ads higher makes them fall too fast; shuffle some slates, and mark them with --shuffled."
            )
        few = ", which are few, and so from the other rows too" * (self.shuffled_clicks < 100 * len(slots))
        return f"Position factors, from {self.shuffled_clicks:,.0f} clicks on shuffled rows{few}: {listed}."


class Training(BaseModel):
    options: dict[str, Any]
    inputs: list[FileRecord]
    valid_inputs: list[FileRecord]
    learned_files: list[
        str
    ]  # checksums of their bytes and of their rows, with those of the versions that this one continues
    continues: str | None
    rows: int
    decayed_rows: float | None = None  # with those of the versions that it continues, each times its decay since
    cursor: dict[str, Any] | None = None  # where in a served log its rows end
    held_out: str
    refitted: bool
    best_epoch: float
    curve: list[CurvePoint]
    calibration: tuple[float, float]  # slope and shift, already part of the weights
    validation: Figures
    validation_without_position: Figures | None = None  # with every row in one slot, as ranking sees them
    position: PositionRecord | None = None
    base_log_loss: float  # of always predicting the training rows' click rate, in each row's slot
    unseen_rates: dict[str, float]  # by slot, on the validation rows
    missing_rates: dict[str, float]
    profile: LogProfile | None = None  # release 0.1 wrote none


class EarlierLog(BaseModel):
    version: str
    rows: int
    clicks: int
    click_rate: float
    missing: dict[str, float]  # by field, where it is not 0


class Drift(BaseModel):
    """Of a figure's logarithm; see publishing/gate/drift.py."""

    reference: float
    moved: float = 0.0


class Anchor(BaseModel):
    """The version that a learner set out from, and how far it has come."""

    version: str
    profile: LogProfile
    level: Drift  # of the click rate
    spread: Drift  # of the logits
    recent_clicks: float = 0.0
    recent_rate: float = 0.0


class Release(BaseModel):
    """What was decided when the version was published. The state file has what happened since."""

    role: Role
    reason: str
    parent: str | None  # the version that it continues, or else the one that was live
    changes: dict[str, tuple[Any, Any]]  # by option: the parent's value, and its own
    lineage: list[EarlierLog]  # of the versions before it, as far back as each passed the gate against the last
    anchor: Anchor | None = None  # of a learner's version that passed the gate
    before: Figures | None = None  # of a learner's version: its parent's, on the rows that it went on to learn


class Layout(BaseModel):
    """What the served graphs take; see first_layer/forward.py."""

    context_slots: int  # 0 where the network is not split
    pairs: bool


class Int8(BaseModel):
    """Against fp32, on validation rows."""

    auc_loss: float
    relative_log_loss: float
    relative_mean_ctr: float
    logit_error_p99: float
    logit_error_max: float
    sample_logits: list[float]


class Manifest(BaseModel):
    format: int = FORMAT
    version: str
    created: datetime
    fields: Schema
    layout: Layout
    training: Training
    release: Release | None = None  # release 0.1 wrote none
    int8: Int8 | None = None
    int8_refusal: str | None = None  # why it has no int8 graph, though one was asked for
    samples: list[dict[str, Any]]
    sample_logits: list[float]  # from torch
    files: list[FileRecord]

    def has(self, name: str) -> bool:
        return any(file.name == name for file in self.files)

    @property
    def settings(self) -> dict[str, Any]:
        """The options, with those that the schema holds, as JSON would give them."""
        schema = self.fields
        context = [field.name for field in schema.fields if field.context]
        settings: dict[str, Any] = json.loads(json.dumps(self.training.options))
        settings.pop("usual_spelling", None)  # found, not chosen
        return settings | schema.roles | {"context": context}

    def changes_from(self, earlier: "Manifest") -> dict[str, tuple[Any, Any]]:
        now, before = self.settings, earlier.settings
        return {name: (before[name], now[name]) for name in now if name in before and before[name] != now[name]}

    def write(self, folder: Path) -> None:
        content = self.model_dump(mode="json")
        (folder / MANIFEST).write_text(json.dumps(content | {"sha256": _digest(content)}, indent=1))

    def verify_files(self, folder: Path) -> None:
        def check(expected: FileRecord) -> None:
            path = folder / expected.name
            try:
                size = path.stat().st_size
                if size != expected.bytes:
                    raise _damaged(folder, f"{expected.name} has {size:,} bytes and should have {expected.bytes:,}")
                if checksum(path) != expected.sha256:
                    raise _damaged(folder, f"{expected.name} does not match its checksum")
            except OSError as error:
                raise _damaged(folder, f"{expected.name}: {error.strerror}") from None

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(check, self.files))


def read_manifest(folder: Path) -> Manifest:
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
        found = content["format"]
    except OSError as error:
        raise _damaged(folder, f"{MANIFEST}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise _damaged(folder, f"{MANIFEST} is not a manifest") from None
    if found not in range(1, FORMAT + 1):
        raise VersionError(
            f"{folder} has format {found}, and this release of clickrate reads up to {FORMAT}; upgrade it"
        )
    if content.pop("sha256", None) != _digest(content):
        raise _damaged(folder, f"{MANIFEST} does not match its checksum")
    for field in content["fields"]["fields"] if found == 1 else ():
        field.setdefault("readings", 1)
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:  # it is whole, so a later release has added a kind of field, or readings
        unknown = ".".join(map(str, error.errors()[0]["loc"]))
        raise VersionError(
            f"{folder} has a {unknown} that this release of clickrate does not know; upgrade it"
        ) from None


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _damaged(folder: Path, how: str) -> VersionError:
    return VersionError(f"the version in {folder} is damaged: {how}. Copy it again, or promote another")
