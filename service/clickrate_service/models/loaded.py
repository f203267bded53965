"""The versions that a worker has loaded."""

from dataclasses import dataclass
from itertools import pairwise

from clickrate.scoring.scorer import Scorer
from clickrate_service.monitoring.counters import VersionCounters

_ROWS_ON_LOOP, _MULTIPLY_ADDS_ON_LOOP = 2048, 10**9


class LoadedVersion:
    def __init__(self, scorer: Scorer, counter_group: str, counters: VersionCounters) -> None:
        self.scorer, self.name, self.counter_group, self.counters = scorer, scorer.version, counter_group, counters
        self.context_fields, self.context_hint_given = scorer.schema.context_fields, False
        self.most_rows_on_loop = min(_ROWS_ON_LOOP, _MULTIPLY_ADDS_ON_LOOP // _multiply_adds(scorer) + 1)


def _multiply_adds(scorer: Scorer) -> int:
    """For one row, roughly."""
    options, slots = scorer.manifest.training.options, len(scorer.schema.slots)
    widths = [slots * options["embedding_dim"] + slots**2 // 2, *options["hidden_units"], 1]
    return sum(inputs * outputs for inputs, outputs in pairwise(widths))


@dataclass(frozen=True)
class Serving:
    """The versions that take requests. It is replaced whole, so a request keeps the version that it was given."""

    live: LoadedVersion | None = None
    canary: LoadedVersion | None = None
    share: float = 0.0  # of the canary

    @property
    def versions(self) -> list[LoadedVersion]:
        return [each for each in (self.live, self.canary) if each]
