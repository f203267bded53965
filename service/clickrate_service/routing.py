"""The versions that a worker has loaded, and which of them a request gets."""

import hashlib
import random
from dataclasses import dataclass
from itertools import pairwise

import msgspec

from clickrate.errors import RequestError, quoted
from clickrate.scoring.scorer import Scorer
from clickrate_service.counters import VersionCounters

_ROWS_ON_LOOP, _MULTIPLY_ADDS_ON_LOOP = 2048, 10**9


class Loaded:
    def __init__(self, scorer: Scorer, topic: str, counters: VersionCounters) -> None:
        self.scorer, self.version, self.topic, self.counters = scorer, scorer.version, topic, counters
        self.reply_start = b'{"model_version":%s,"ctr":' % msgspec.json.encode(self.version)
        self.context_fields, self.context_hint_given = scorer.schema.context_fields, False
        self.most_rows_on_loop = min(_ROWS_ON_LOOP, _MULTIPLY_ADDS_ON_LOOP // _multiply_adds(scorer) + 1)


def _multiply_adds(scorer: Scorer) -> int:
    """For one row, roughly."""
    options, slots = scorer.manifest.training.options, len(scorer.schema.slots)
    widths = [slots * options["embedding_dim"] + slots**2 // 2, *options["hidden_units"], 1]
    return sum(inputs * outputs for inputs, outputs in pairwise(widths))


@dataclass(frozen=True)
class Routing:
    """Replaced whole, never changed. A request keeps the version that it was given."""

    live: Loaded | None = None
    canary: Loaded | None = None
    share: float = 0.0

    @property
    def loaded(self) -> list[Loaded]:
        return [each for each in (self.live, self.canary) if each]

    def choose_live(self) -> Loaded:
        if self.live is None:
            raise RequestError("no model is loaded yet", 503)
        return self.live

    def choose(self, key: str | int | None = None) -> Loaded:
        """A key lands on the same side in every worker and replica, and stays with the canary as its share grows."""
        live = self.choose_live()
        if self.canary is None:
            return live
        if key is None:
            return self.canary if random.random() < self.share else live
        digest = hashlib.blake2b(f"{self.canary.version}:{key}".encode(), digest_size=8).digest()
        return self.canary if int.from_bytes(digest) < self.share * 2**64 else live

    def named(self, version: str | None, key: str | int | None = None) -> Loaded:
        if version is None or self.live is None:
            return self.choose(key)
        for each in self.loaded:
            if each.version == version:
                return each
        raise RequestError(f"version {quoted(version)} is not being served", 404)
