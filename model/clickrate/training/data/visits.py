"""How often an epoch learns from each row of a report.

A few rows may hold most of the impressions. Seen once at full weight, each would jolt the model, so a large row is
seen several times at a part of its weight. An epoch has about twice the report's rows at most, unless those are few.
"""

from dataclasses import dataclass

import numpy as np

from clickrate.kernels.compiling import Array
from clickrate.training.data.parsed_log import ParsedLog

_LEAST_VISITS = 12_800  # an epoch of a small report still needs steps enough to learn what its impressions show


@dataclass(frozen=True)
class Visits:
    impressions: Array  # by row
    most_at_once: float

    @classmethod
    def of(cls, report: ParsedLog) -> "Visits":
        visits = max(int(np.count_nonzero(report.weights)), _LEAST_VISITS)
        return cls(report.weights, max(float(report.weights.sum()) / visits, 1))

    def __call__(self, rows: Array) -> Array:
        visits: Array = np.ceil(self.impressions[rows] / self.most_at_once).astype(np.int64)
        return visits
