"""What goes into a run and what comes out of it, besides the log."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from clickrate.encoding.counting import ValueCounts
from clickrate.encoding.encoder import Encoder
from clickrate.kernels.compiling import Array
from clickrate.nn.pnn import PNN, WholeModel
from clickrate.options import Options
from clickrate.schema import Schema
from clickrate.training.data.exposure import InSlots
from clickrate.training.data.learned_rows import LearnedRows
from clickrate.training.data.sample import LogSample
from clickrate.training.position.slot_head import with_slot_head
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

    @classmethod
    def load(cls, folder: Path) -> "ModelState":
        return cls(
            Encoder.load(folder),
            ValueCounts.load(folder),
            Weights.load(folder),
            LearnedRows.load(folder),
        )

    def model(self, schema: Schema, options: Options) -> WholeModel:
        with torch.random.fork_rng([]):
            pnn = with_slot_head(PNN(schema, options, self.encoder.combinations.width), schema)
        pnn.load_state_dict(self.weights.dense)
        return WholeModel(torch.from_numpy(self.weights.table), pnn).eval().requires_grad_(False)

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
        return cls(folder, manifest, ModelState.load(folder))


@dataclass(frozen=True)
class Evidence:
    """Validation rows, for the parity check, the report and the gate. They are never published."""

    cells: Cells
    scored: InSlots  # before any refit
    unseen: Array  # whether the model that scored them had surely not learned from the row
    base_logit: float  # of the training rows' click rate, in a slot of factor 1
    refit_effects: list[tuple[InSlots, Array]]  # training and validation rows, each with its logits after the refit


@dataclass(frozen=True)
class AsLiveReads:
    """The cells of the sample and the evidence, for a live version that has earlier readings, or no position."""

    schema: Schema
    sample: Cells
    evidence: Cells

    def applied_to(self, trained: "TrainedModel") -> "TrainedModel":
        sample, evidence = replace(trained.sample, cells=self.sample), replace(trained.evidence, cells=self.evidence)
        return replace(trained, schema=self.schema, sample=sample, evidence=evidence)


def only_gains_position(schema: Schema, live: Schema) -> bool:
    """The live version skipped the position's column, or took it for an ordinary field. Its requests still fit."""
    if schema.position_column is None or live.position_column is not None:
        return False
    roles = (schema.names[schema.position_column], schema.shuffled)
    now, before = (
        replace(each, fields=tuple(field for field in each.fields if field.name not in roles))
        for each in (schema, live)
    )
    return not now.changes_from(before)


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
    as_live_reads: AsLiveReads | None
    is_turn: bool = False  # of a learner, whose rows are new to every version

    def model(self) -> WholeModel:
        return self.state.model(self.schema, self.options)
