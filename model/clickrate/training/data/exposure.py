"""Logged rows in the slots that they were shown in. Without a position, every factor is 1."""

from dataclasses import dataclass

import numpy as np

from clickrate import metrics
from clickrate.encoding.position import NO_POSITIONS, Positions, logits_times
from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid
from clickrate.metrics import Scored
from clickrate.schema import Schema
from clickrate.values.cells import MISSING, Cells
from clickrate.versions.manifest import PositionRecord

_EVERY_ROW = slice(None)


@dataclass(frozen=True)
class Exposure:
    """A request that names no slot asks about the first. A logged row that names none was shown somewhere."""

    column: int | None = None
    positions: Positions = NO_POSITIONS
    missing_factor: float = 1.0
    heights: Array | None = None  # of each slot among all rows, with mean 0 and variance about 1

    @classmethod
    def of(cls, schema: Schema, record: PositionRecord | None) -> "Exposure":
        if record is None:
            return NO_EXPOSURE
        positions = Positions(np.array(record.numbers), np.array(record.factors))
        shares = np.array(record.all_rows)[:-1, 1] + 1e-9
        above = (np.cumsum(shares) - shares / 2) / shares.sum()
        return cls(schema.position_column, positions, record.missing_factor, np.sqrt(12) * (0.5 - above))

    def factors(self, cells: Cells, rows: Array | slice = _EVERY_ROW) -> Array:
        words = cells.words[rows, self.column or 0]
        if self.column is None:
            return np.ones(len(words))
        return np.where(words == MISSING, self.missing_factor, self.positions.factors_of(words))

    def heights_of(self, cells: Cells) -> Array:
        """NaN for a missing slot."""
        assert self.heights is not None
        numbers = cells.words[:, self.column].view(np.float64)
        return np.where(np.isnan(numbers), np.nan, np.interp(numbers, self.positions.numbers, self.heights))


NO_EXPOSURE = Exposure()


@dataclass(frozen=True, kw_only=True)
class InSlots(Scored):
    """Its `logits` are the network's times each row's factor."""

    network_logits: Array
    factors: Array

    @classmethod
    def of(cls, network: Scored, factors: Array) -> "InSlots":
        logits = logits_times(network.logits, factors)
        return cls(
            logits, network.labels, network.weights, network.report_rows, network_logits=network.logits, factors=factors
        )

    @property
    def exposures(self) -> Array:
        """How many impressions in a slot of factor 1 each row is worth."""
        exposures: Array = self.weights * self.factors
        return exposures

    @property
    def mean_network_ctr(self) -> float:
        return float(np.average(sigmoid(self.network_logits), weights=self.exposures))

    def scored_by(self, network_logits: Array) -> "InSlots":
        return InSlots.of(Scored(network_logits, self.labels, self.weights, self.report_rows), self.factors)

    def without_position(self) -> "InSlots":
        """As ranking sees the rows: all in one slot, the average one."""
        average = np.full(len(self.factors), np.average(self.factors, weights=self.weights))
        return InSlots.of(Scored(self.network_logits, self.labels, self.weights, self.report_rows), average)

    def take(self, rows: Array) -> "InSlots":
        return InSlots(**vars(super().take(rows)), network_logits=self.network_logits[rows], factors=self.factors[rows])

    def rescaled(self, slope: float, shift: float) -> "InSlots":
        return self.scored_by((slope * self.network_logits + shift).astype(self.network_logits.dtype))

    def base_log_loss(self, logit: float) -> float:
        """Of a network that always gives that."""
        return metrics.log_loss(logits_times(np.full(len(self.labels), logit), self.factors), self.labels, self.weights)

    def gain_over(self, logit: float) -> float:
        return self.base_log_loss(logit) - metrics.log_loss(self.logits, self.labels, self.weights)

    def figures(self) -> metrics.Figures:
        return metrics.measure(self.logits, self.labels, self.weights, None, self.report_rows)
