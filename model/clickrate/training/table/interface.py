"""What training asks of an embedding table. A step costs as much as the rows that it touches.

Each row has one second moment, and no momentum: a row that is rarely touched has none to speak of. L2 decay and weight
averaging apply to every row at every step. Between two touches both are geometric series, so a row catches up on them
in closed form when it is next read.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from clickrate.kernels.compiling import Array

EPSILON = 1e-8
MAX_STEPS = 2**24  # a table may count them in a float32
_MOMENTS = {"adam": (0.999, 0.001), "rmsprop": (0.99, 0.01), "adagrad": (1.0, 1.0), "sgd": (1.0, 0.0)}


@dataclass(frozen=True)
class StepRule:
    optimizer: str
    rate: float
    l2: float
    averaging: float  # the share of the moving average that a step keeps

    @property
    def moment_decay(self) -> float:
        return _MOMENTS[self.optimizer][0]

    @property
    def moment_gain(self) -> float:
        """0 where steps are not scaled by a moment."""
        return _MOMENTS[self.optimizer][1]

    def correction(self, steps: int, warm: bool) -> float:
        """For the bias of moments that started from zero."""
        return 1.0 if warm or self.moment_decay == 1 else 1 / (1 - self.moment_decay ** max(steps, 1))


class Touched(NamedTuple):
    ids: Tensor  # (U,) int32, distinct
    weights: Tensor  # (U + LANES, D) as they are now; the last rows are spare
    places: Tensor  # int32: for each id that was asked for, its place among these


class EmbeddingTable(Protocol):
    """It knows rows, and nothing of the fields that use them."""

    steps: int
    state: Tensor  # with `steps`, all that a checkpoint needs

    def __init__(self, weights: Array, moments: Array, rule: StepRule) -> None:
        """`moments` are those of an earlier run, or empty."""

    def read(self, ids: Tensor) -> Touched: ...

    def step(self, ids: Tensor, gradients: Tensor) -> None:
        """The ids are distinct, and were read since the last step."""

    def average(self) -> tuple[Array, Array]:
        """(averaged weights, moments). Leaves the state as it is, so that looking never changes what is learned."""
