"""One training step."""

import math
from typing import Any

import torch
from torch import nn

from clickrate.errors import DivergenceError
from clickrate.nn.fast_forms import fastest_form
from clickrate.options import Options
from clickrate.training.data.batches import Batch
from clickrate.training.hyperparameters import Hyperparameters
from clickrate.training.machine import Machine
from clickrate.training.position.slot_head import guessing_heights
from clickrate.training.table.interface import EmbeddingTable, StepRule
from clickrate.training.table.kernels import KernelTable
from clickrate.training.weights import Weights, as_tensors

_OPTIMIZERS: dict[str, tuple[Any, dict[str, bool]]] = {
    "adam": (torch.optim.Adam, {"fused": True}),
    "rmsprop": (torch.optim.RMSprop, {}),
    "sgd": (torch.optim.SGD, {}),
    "adagrad": (torch.optim.Adagrad, {}),
}
_WARM_UP_STEPS = 10  # an adaptive optimiser's first steps are full-sized, however small the gradient
_DIVERGED_LOSS = 1e3


class Stepper:
    """The dense layers train on the device, and the table in main memory, where it may be far larger."""

    def __init__(
        self, model: nn.Module, start: Weights, hyperparameters: Hyperparameters, options: Options, machine: Machine
    ) -> None:
        model.load_state_dict(start.dense)
        self.model, self.machine, self.hyperparameters = model.to(machine.device), machine, hyperparameters
        self._synchronised = machine.synchronised(fastest_form(self.model, machine.device))
        self._averaging = 1 - 1 / hyperparameters.averaged_steps
        rule = StepRule(
            options.optimizer, hyperparameters.embedding_rate, hyperparameters.embedding_l2, self._averaging
        )
        self.table: EmbeddingTable = KernelTable(start.table, start.moments, rule)
        kind, extras = _OPTIMIZERS[options.optimizer]
        self._optimizer = kind(
            model.parameters(), lr=hyperparameters.learning_rate, weight_decay=options.weight_decay, **extras
        )
        self._current = model.state_dict()
        self._average = {name: tensor.clone() for name, tensor in self._current.items() if tensor.is_floating_point()}
        # The model's own logit is that of real traffic; only the loss knows that negatives were down-sampled.
        self._sampling_shift = -math.log(options.keep_negatives * options.logged_negatives)
        self._bfloat16 = machine.has_bfloat16

    def step(self, batch: Batch) -> float:
        """Learn from this process's share of a batch, and give its loss."""
        device, touched = self.machine.device, self.table.read(torch.from_numpy(batch.encoded.table_rows()))
        rows = touched.weights.to(device).requires_grad_()
        encoded = [tensor.to(device) for tensor in as_tensors(batch.encoded.renumbered(touched.places.cpu().numpy()))]
        labels, weights = (torch.from_numpy(array).to(device) for array in (batch.labels, batch.weights))
        self.model.train()
        with (
            torch.autocast(device.type, torch.bfloat16, enabled=self._bfloat16),
            guessing_heights(self.model) as guesses,
        ):
            logits = self._synchronised(rows, *encoded)
        misses: torch.Tensor | float = 0.0
        if batch.slots is not None:
            factors, heights, counted = torch.from_numpy(batch.slots).to(device)
            logits = factors.log() - torch.logaddexp(-logits, torch.log1p(-factors))  # as in encoding/position.py
            misses = sum((weights * counted * (guess - heights).square()).mean() / 2 for guess in guesses)
        loss = nn.functional.binary_cross_entropy_with_logits(logits + self._sampling_shift, labels, weights)
        self._optimizer.zero_grad()
        (loss + misses).backward()

        assert rows.grad is not None
        gradients = rows.grad[: len(touched.ids)]
        if self.machine.processes > 1:  # every process keeps the whole table, and makes the same update
            touched = self.table.read(self.machine.from_all(touched.ids))
            shares = self.machine.from_all(gradients / self.machine.processes)
            gradients = torch.zeros(len(touched.ids), rows.shape[1]).index_add_(0, touched.places.cpu(), shares)
        self.table.step(touched.ids, gradients)
        self._optimizer.param_groups[0]["lr"] = self.hyperparameters.learning_rate * min(
            self.table.steps / _WARM_UP_STEPS, 1
        )
        self._optimizer.step()
        share = (1 - self._averaging) / (1 - self._averaging**self.table.steps)
        for name, average in self._average.items():
            average.lerp_(self._current[name], share)

        value = float(loss.detach())
        if not value < _DIVERGED_LOSS * float(batch.weights.max()):
            raise diverged(f"the loss was {value:.3g} at step {self.table.steps}")
        return value

    def averaged(self) -> Weights:
        dense = {name: tensor.cpu().clone() for name, tensor in (self._current | self._average).items()}
        return Weights(*self.table.average(), dense)

    def state(self) -> dict[str, Any]:
        dense = {"model": self._current, "average": self._average, "optimizer": self._optimizer.state_dict()}
        return dense | {"rows": self.table.state, "steps": self.table.steps}

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._average = {name: tensor.to(self.machine.device) for name, tensor in state["average"].items()}
        self.table.state.copy_(state["rows"])
        self.table.steps = state["steps"]


def diverged(sign: str) -> DivergenceError:
    return DivergenceError(f"training diverged: {sign}. Nothing was published; try a lower --learning-rate")
