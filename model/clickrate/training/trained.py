"""What goes into a run and what comes out of it, besides the log."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from clickrate.compiled import Array
from clickrate.features.cells import Cells
from clickrate.features.counting import History
from clickrate.features.encoder import Encoder
from clickrate.features.schema import Schema
from clickrate.nn.pnn import PNN, WholeModel
from clickrate.options import Options
from clickrate.training.ledger import Ledger
from clickrate.training.metrics import Scored
from clickrate.training.sample import LogSample
from clickrate.training.weights import Weights
from clickrate.versions.manifest import Manifest, Training, read_manifest


@dataclass(frozen=True)
class Learned:
    """All that training can continue from."""

    encoder: Encoder
    history: History
    weights: Weights
    ledger: Ledger

    def save(self, folder: Path) -> None:
        for part in vars(self).values():
            part.save(folder)


@dataclass(frozen=True)
class Parent:
    folder: Path
    manifest: Manifest
    learned: Learned

    @classmethod
    def load(cls, folder: Path) -> "Parent":
        manifest = read_manifest(folder)
        manifest.verify_files(folder)
        return cls(
            folder,
            manifest,
            Learned(Encoder.load(folder), History.load(folder), Weights.load(folder), Ledger.load(folder)),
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
class Trained:
    schema: Schema
    options: Options
    learned: Learned
    record: Training
    evidence: Evidence
    sample: LogSample
    examples: list[dict[str, Any]]
    parent_folder: Path | None  # of the version that it continues

    def model(self) -> WholeModel:
        with torch.random.fork_rng([]):
            pnn = PNN(self.schema, self.options)
        pnn.load_state_dict(self.learned.weights.dense)
        return WholeModel(torch.from_numpy(self.learned.weights.table), pnn).eval().requires_grad_(False)
