"""The embedding table in plain torch, on any device. It is the statement of what kernels.py computes."""

import torch
from torch import Tensor

from clickrate.kernels.compiling import Array
from clickrate.kernels.simd import LANES
from clickrate.training.table.interface import EPSILON, StepRule, Touched


class TorchTable:
    def __init__(self, weights: Array, moments: Array, rule: StepRule, device: torch.device | str = "cpu") -> None:
        width, self._rule, self._warm, self.steps = weights.shape[1], rule, bool(len(moments)), 0
        self.state = torch.zeros(len(weights), 2 * width + 2, device=device)
        self._weights, self._averages, self._moments, self._last_steps = self.state.split([width, width, 1, 1], 1)
        self._weights.copy_(torch.from_numpy(weights))
        if self._warm:
            self._moments.copy_(torch.from_numpy(moments)[:, None])

    def read(self, ids: Tensor) -> Touched:
        ids, places = ids.to(self.state.device).unique(return_inverse=True)
        self._write(ids, *self._caught_up(ids))
        return Touched(ids, torch.nn.functional.pad(self._weights[ids], (0, 0, 0, LANES)), places.int())

    def step(self, ids: Tensor, gradients: Tensor) -> None:
        rule, gradients = self._rule, gradients.to(self.state.device)
        self.steps += 1
        moments = rule.moment_decay * self._moments[ids] + rule.moment_gain * gradients.square().mean(1, keepdim=True)
        sizes = self._step_sizes(moments)
        weights = (self._weights[ids] - sizes * gradients) / (1 + rule.l2 * sizes)
        self._write(ids, weights, self._averages[ids].lerp(weights, 1 - rule.averaging), moments)

    def average(self) -> tuple[Array, Array]:
        _, averages, moments = self._caught_up(slice(None))
        averages = averages / (1 - self._rule.averaging**self.steps)  # they started from zero
        return averages.cpu().numpy(), (moments[:, 0] * self._rule.correction(self.steps, self._warm)).cpu().numpy()

    def _step_sizes(self, moments: Tensor) -> Tensor:
        if not self._rule.moment_gain:
            return torch.full_like(moments, self._rule.rate)
        return self._rule.rate / ((moments * self._rule.correction(self.steps, self._warm)).sqrt() + EPSILON)

    def _caught_up(self, ids: Tensor | slice) -> tuple[Tensor, Tensor, Tensor]:
        """(weights, averages, moments) after the steps that the rows have sat out."""
        rule, weights, moments = self._rule, self._weights[ids], self._moments[ids].double()
        idle = self.steps - self._last_steps[ids].double()
        has_moved = (moments > 0) | (not rule.moment_gain)
        decay = torch.where(has_moved, 1 / (1 + rule.l2 * self._step_sizes(moments)), 1)
        decayed, forgotten, gap = decay**idle, rule.averaging**idle, rule.averaging - decay
        series = torch.where(gap.abs() > 1e-9, (forgotten - decayed) / gap, idle * decayed / decay)
        averages = forgotten * self._averages[ids] + (1 - rule.averaging) * decay * series * weights
        return (decayed * weights).float(), averages.float(), (moments * rule.moment_decay**idle).float()

    def _write(self, ids: Tensor, weights: Tensor, averages: Tensor, moments: Tensor) -> None:
        self.state[ids] = torch.cat([weights, averages, moments, torch.full_like(moments, self.steps)], 1)
