"""The training loop: steps, validation, early stopping, and the best weights kept."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np
import torch

from clickrate.kernels.compiling import Array
from clickrate.training.checkpoint import Checkpoint
from clickrate.training.console import Console
from clickrate.training.data.batches import BatchMaker
from clickrate.training.step import Stepper
from clickrate.training.weights import Weights
from clickrate.versions.manifest import CurvePoint

Validate = Callable[[Weights], tuple[float, float]]  # (log loss, the stopping metric with lower as better)


def steps(stepper: Stepper, make_batch: BatchMaker, batches: Iterable[Array], seed: list[int]) -> Iterator[float]:
    """Learn from each batch of row numbers, giving its loss. All chance follows from the seed and the step."""
    machine = stepper.machine
    for rows in islice(batches, stepper.table.steps, None):
        rng = np.random.default_rng([*seed, stepper.table.steps, machine.rank])
        generator = (
            torch.cuda.default_generators[machine.device.index]
            if machine.device.type == "cuda"
            else torch.default_generator
        )
        generator.manual_seed(int(rng.integers(2**62)))
        yield stepper.step(make_batch(rows[machine.share(len(rows))], rng))


@dataclass
class Progress:
    best: Weights
    best_score: float = math.inf
    best_epoch: float = 0.0
    stale: int = 0  # validations since the best
    losses: list[float] = field(default_factory=list)  # since the last validation
    curve: list[CurvePoint] = field(default_factory=list)

    def state(self) -> dict[str, Any]:
        best = [torch.from_numpy(self.best.table), torch.from_numpy(self.best.moments), self.best.dense]
        return vars(self) | {"best": best, "curve": [point.model_dump() for point in self.curve]}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Progress":
        table, moments, dense = state["best"]
        best = Weights(table.numpy().copy(), moments.numpy().copy(), dense)
        return replace(cls(**state), best=best, curve=[CurvePoint(**point) for point in state["curve"]])


def fit(
    stepper: Stepper,
    losses: Iterator[float],
    validate: Validate,
    progress: Progress,
    patience: int | None,
    checkpoint: Checkpoint,
    console: Console,
) -> Progress:
    """Without `patience`, run every step and keep the last weights."""
    hyperparameters = stepper.hyperparameters
    if saved := checkpoint.load():
        stepper.restore(saved["learner"])
        progress = Progress.restored(saved["progress"])
        console.say(f"Resuming from the checkpoint at step {stepper.table.steps:,}.")
    with console.bar("training", "steps", hyperparameters.steps, stepper.table.steps) as bar:
        for loss in islice(losses, hyperparameters.steps - stepper.table.steps):
            bar.update()
            step = stepper.table.steps
            progress.losses.append(loss)
            if step % hyperparameters.steps_between_validations == 0 or step == hyperparameters.steps:
                weights, epoch = stepper.averaged(), step / hyperparameters.steps_an_epoch
                valid_loss, score = validate(weights)
                progress.curve.append(CurvePoint(epoch=epoch, train_loss=fmean(progress.losses), valid_loss=valid_loss))
                progress.losses, progress.stale = [], progress.stale + 1
                if patience is None or score < progress.best_score:
                    progress.best, progress.best_score, progress.best_epoch, progress.stale = weights, score, epoch, 0
                bar.set_postfix_str(f"epoch {epoch:.1f}, validation log loss {valid_loss:.5f}", refresh=False)
                if progress.stale == patience:
                    break
            if checkpoint.due:
                checkpoint.save({"learner": stepper.state(), "progress": progress.state()})
    return progress
