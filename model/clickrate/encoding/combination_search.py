"""Which combinations a log has: those whose click rates say what the single fields cannot.

A logistic model takes all that single fields give. A candidate's gain is how far its click rate and frequency would
lower that model's summed log loss, by one Newton step. The best candidate joins the model, each way to extend it by a
slot becomes a candidate, and so on until the best gain could be chance.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import combinations

import numpy as np

from clickrate.encoding.combinations import MOST_PARTS, MOST_VALUES, Combinations
from clickrate.encoding.encoder import Encoder
from clickrate.encoding.lookup import KIND
from clickrate.encoding.sample_rates import SampleRates
from clickrate.field_kinds import LIST_SLOT, MINMAX_SLOT, NUMBER_SLOT
from clickrate.kernels.compiling import Array
from clickrate.values.cells import Cells

Candidate = tuple[int, ...]  # slots
_MOST_SLOTS = 64
_PAIR_ROWS, _MOST_ROWS = 100_000_000, 500_000  # the first is pairs times rows, which the search's time follows
_CELLS_AT_ONCE = 2**21
_RUN_ROWS = 16
_RUNNERS_UP = 32  # candidates that are judged again after a choice
_PENALTY = 4.0  # on the model's weights. It keeps a candidate from gaining by tiny differences from its parts
_LEAST_SHARE = 2e-4  # of the loss. In a large sample, what gains less is real, but not worth a look-up
_LATER_SHARE = 0.6  # of the first bar. Once a log has shown one combination, others are likelier


def sample_rows(slots: int) -> int:
    return min(_PAIR_ROWS // max(math.comb(min(slots, _MOST_SLOTS), 2), 1), _MOST_ROWS)


class _Model:
    """Logistic regression, to which inputs can be added. The first input is a logit."""

    def __init__(self, inputs: Array, labels: Array) -> None:
        self._inputs, self._labels, self._weights = inputs[:0], labels, np.empty(0, np.float32)
        self._offset = inputs[0]
        self.add(inputs, steps=4)

    def add(self, inputs: Array, steps: int = 2) -> None:
        self._inputs, self._weights = np.concatenate([self._inputs, inputs]), np.pad(self._weights, (0, len(inputs)))
        for _ in range(steps):
            logits = (self._offset + self._weights @ self._inputs).clip(-30, 30)
            scores = 1 / (1 + np.exp(-logits))
            self._misses, self._spread = self._labels - scores, scores * (1 - scores)
            self._weighted = self._inputs * self._spread
            self._inverse = np.linalg.inv(self._weighted @ self._inputs.T + _PENALTY * np.eye(len(self._inputs)))
            self._step = self._inverse @ (self._inputs @ self._misses - _PENALTY * self._weights)
            self._weights += self._step.clip(-1, 1)
        self.loss = float((np.logaddexp(0, logits) - self._labels * logits).sum())
        # Against single, independent impressions: a report's rows miss by less, and those of one visit miss together.
        runs = np.add.reduceat(self._misses, np.arange(0, len(logits), _RUN_ROWS))
        self._noise = max(max(runs @ runs, self._misses @ self._misses) / self._spread.sum(), 1e-3)

    def gains(self, candidates: Array) -> Array:
        """Of each (2, rows). A click rate that would count against clicks gains nothing."""
        overlap = (candidates.reshape(-1, len(self._labels)) @ self._weighted.T).reshape(len(candidates), 2, -1)
        slopes = candidates @ self._misses - overlap @ self._step
        curvature = (candidates * self._spread) @ candidates.swapaxes(1, 2) + _PENALTY * np.eye(2)
        curvature -= overlap @ self._inverse @ overlap.swapaxes(1, 2)
        weights = np.linalg.solve(curvature, slopes[..., None])[..., 0]
        return np.where(weights[:, 0] > 0, (slopes * weights).sum(1) / (2 * self._noise), 0)


class CombinationSearch:
    def __init__(self, frame: Encoder, sample: Cells, labels: Array, fifths: Array, log_rows: int) -> None:
        """The `sample` is of `log_rows` rows."""
        self._slots, self._rates, self._unsampled = frame.slots, SampleRates(labels, fifths), log_rows - len(labels)
        kinds = frame.slots[:, KIND]
        usable = np.flatnonzero((kinds < LIST_SLOT) & (kinds != MINMAX_SLOT)).tolist()
        cells = Combinations.of(frame.slots, [[slot] for slot in usable]).cells(sample.words)
        numbered = {slot: self._rates.numbered(own) for slot, own in zip(usable, cells, strict=True)}
        inputs = {slot: self._rates.inputs(*each) for slot, each in numbered.items() if each[1] > 1}
        self._usable = sorted(
            sorted(inputs, key=lambda slot: -inputs[slot][0] @ (labels - labels.mean()))[:_MOST_SLOTS]
        )
        self._cells = {slot: own for slot, own in zip(usable, cells, strict=True) if slot in self._usable}
        if len(self._usable) < 2:
            return
        encoded, numeric = frame.encode(sample), kinds == NUMBER_SLOT
        numbers = [*encoded.ids.T[numeric], *(numbered[slot][0] for slot in inputs)]
        starts = np.cumsum([0, *(each.max() + 1 for each in numbers[:-1])], dtype=np.int32)
        additive = self._rates.additive_logits(np.stack(numbers, 1) + starts)
        singles = [[additive, np.ones_like(additive)], *(inputs[slot] for slot in self._usable)]
        self._model = _Model(np.concatenate([*singles, encoded.values[:, 0, numeric].T]), labels)

    def best(self, most: int) -> list[Candidate]:
        chosen: list[Candidate] = []
        pool: list[Candidate] = list(combinations(self._usable, 2))
        # Two rows that share a value vouch for each other, so chance gives twice the gain that it would otherwise.
        bar, room = 2 * math.log(len(pool) + 1) + 5, float(MOST_VALUES)
        while pool and len(chosen) < most:
            gains = dict(zip(pool, self._gains(pool), strict=True))
            least = max(bar * (_LATER_SHARE if chosen else 1), _LEAST_SHARE * self._model.loss)
            pool = sorted((each for each in pool if gains[each] > least / 2), key=lambda each: -gains[each])
            best = next((each for each in pool if gains[each] > least and self._values(each) <= room), None)
            if not best:
                break
            chosen.append(best)
            room -= self._values(best)
            self._model.add(self._rates.inputs(*self._numbered(best)))
            extended = [tuple(sorted({*best, slot})) for slot in self._usable if len(best) < MOST_PARTS]
            pool = [each for each in dict.fromkeys([*pool[:_RUNNERS_UP], *extended]) if each not in chosen]
        return chosen

    def _numbered(self, candidate: Candidate) -> tuple[Array, int]:
        cells = reduce(lambda so_far, own: so_far * np.uint64(31) + own, (self._cells[slot] for slot in candidate))
        return self._rates.numbered(cells)

    def _gains(self, pool: Sequence[Candidate]) -> list[float]:
        step = max(_CELLS_AT_ONCE // len(self._rates.labels), 1)
        parts = (
            np.stack([self._rates.inputs(*self._numbered(each)) for each in pool[start : start + step]])
            for start in range(0, len(pool), step)
        )
        return [gain for part in parts for gain in self._model.gains(part).tolist()]

    def _values(self, candidate: Candidate) -> float:
        """At most, in the whole log: a further row brings a new value as often as a sampled row's is alone."""
        numbers, count = self._numbered(candidate)
        return count + self._unsampled * float((np.bincount(numbers) == 1).sum()) / len(numbers)
