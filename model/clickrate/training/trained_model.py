"""What goes into a run and what comes out of it, besides the log."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from clickrate.encoding.counting import ValueCounts
from clickrate.encoding.encoder import Encoder
from clickrate.kernels.compiling import Array
from clickrate.metrics import Scored
from clickrate.nn.pnn import PNN, WholeModel
from clickrate.options import Options
from clickrate.schema import Schema
from clickrate.training.data.learned_rows import LearnedRows
from clickrate.training.data.sample import LogSample
from clickrate.training.weights import Weights
from clickrate.values.cells import Cells
from clickrate.versions.manifest import Manifest, Training, read_manifest


@dataclass(frozen=True)
class ModelState:
    """All that training can continue from."""

    encoder: Encoder
    counts: ValueCounts
    weights: Weights
    learned_rows: LearnedRows

    def save(self, folder: Path) -> None:
        for part in vars(self).values():
            part.save(folder)


@dataclass(frozen=True)
class Parent:
    folder: Path
    manifest: Manifest
    state: ModelState

    @classmethod
    def load(cls, folder: Path) -> "Parent":
        manifest = read_manifest(folder)
        manifest.verify_files(folder)
        return cls(
            folder,
            manifest,
            ModelState(Encoder.load(folder), ValueCounts.load(folder), Weights.load(folder), LearnedRows.load(folder)),
        )


@dataclass(frozen=True)
class Evidence:
    """Validation rows, for the parity check, the report and the gate. They are never published."""

    cells: Cells
    scored: Scored  # before any refit
    unseen: Array  # whether the model that scored them had surely not learned from the row
    base_logit: float  # of the training rows' click rate
    refit_effects: list[tuple[Scored, Array]]  # training and validation rows, each with its logits after the refit


@dataclass(frozen=True)
class OldReadings:
    """The cells of the sample and the evidence, as a live version with earlier readings needs them."""

    schema: Schema
    sample: Cells
    evidence: Cells

    def applied_to(self, trained: "TrainedModel") -> "TrainedModel":
        sample, evidence = replace(trained.sample, cells=self.sample), replace(trained.evidence, cells=self.evidence)
        return replace(trained, schema=self.schema, sample=sample, evidence=evidence)


@dataclass(frozen=True)
class TrainedModel:
    schema: Schema
    options: Options
    state: ModelState
    record: Training
    evidence: Evidence
    sample: LogSample
    examples: list[dict[str, Any]]
    parent_folder: Path | None  # of the version that it continues
    in_old_readings: OldReadings | None

    def model(self) -> WholeModel:
        with torch.random.fork_rng([]):
            pnn = PNN(self.schema, self.options)
        pnn.load_state_dict(self.state.weights.dense)
        return WholeModel(torch.from_numpy(self.state.weights.table), pnn).eval().requires_grad_(False)
