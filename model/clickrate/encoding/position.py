"""How much of an impression's click probability is left in each slot."""

from typing import NamedTuple

import numpy as np

from clickrate.kernels.compiling import Array


class Positions(NamedTuple):
    """The network scores the best slot, so no factor is above 1."""

    numbers: Array  # float64, ascending: the slots that were logged
    factors: Array  # float64

    def factors_of(self, cells: Array) -> Array:
        """A missing slot is the first. One that was never logged lies between its neighbours, or is the last."""
        factors: Array = np.interp(np.fmax(cells.view(np.float64), self.numbers[0]), self.numbers, self.factors)
        return factors


NO_POSITIONS = Positions(np.zeros(1), np.ones(1))


def logits_times(logits: Array, factors: Array) -> Array:
    """The logits of sigmoid(logits) * factors."""
    with np.errstate(divide="ignore"):
        lowered: Array = np.log(factors) - np.logaddexp(-logits, np.log1p(-factors))
    return lowered.astype(logits.dtype)
