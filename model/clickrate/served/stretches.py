"""The stretches of time in which a click stream was broken: its clicks are far from every expectation.

As in the gate, clicks must lie beyond a `far` bound, and beyond an `ordinary` one by more than chance explains.
N rows, K expectations, B bins of consecutive rows.
"""

from typing import NamedTuple

import numpy as np

from clickrate.kernels.compiling import Array

# On clicks over expected clicks. A version that ranks better raises them, so too many must be many more.
_FAR, _ORDINARY = (1 / 1.45, 2.0), (1 / 1.25, 1.5)
# Evidence is the logarithm of a likelihood ratio: chance gives x or more about once in e ** x tries.
_OF_ANY_STRETCH = 12.0  # thousands are tried
_OF_ALL_ROWS = 4.5
_OF_A_FAULT_GOING_ON = 3.0
_OF_A_SUSPICION = 2.0
_OF_BEING_SOUND_AGAIN = 7.0
_BINS = 256


class Stretch(NamedTuple):
    first: int
    stop: int
    clicks: int
    expected: float  # by the expectation that comes nearest


def broken_stretches(clicked: Array, expected: Array, was_broken: bool) -> list[Stretch]:
    """`clicked` (N,), `expected` (K, N). `was_broken` says how the rows before these ended."""
    edges = np.unique(np.linspace(0, len(clicked), _BINS + 1).astype(int))
    bins = np.add.reduceat(np.vstack([clicked, expected]), edges[:-1], axis=1)  # (1 + K, B)
    found, broken = list[Stretch](), np.zeros(len(clicked), bool)
    while True:
        sums = np.pad(bins.cumsum(1), ((0, 0), (1, 0)))
        within = (sums[:, None, :] - sums[:, :, None]).clip(0)  # (1 + K, B + 1, B + 1): from one edge to another
        evidence = _evidence(within[0], within[1:], _ORDINARY)
        needed = np.full(evidence.shape, _OF_ANY_STRETCH)
        needed[0, -1] = _OF_ALL_ROWS
        if was_broken:
            needed[0] = _OF_A_FAULT_GOING_ON
        evidence[evidence < needed] = 0
        if not evidence.any():
            return sorted(found)
        ends = np.unravel_index(evidence.argmax(), evidence.shape)
        first, stop = (int(edges[end]) for end in ends)
        clicks, totals = within[:, ends[0], ends[1]][0], within[1:, ends[0], ends[1]]
        nearest = int(abs(totals - clicks).argmin())
        level = float(np.clip(clicks / max(totals[nearest], 1e-9), 0.05, 20))
        # Where exactly a fault begins is uncertain, so it reaches as far as the rows have not shown themselves sound.
        for_sound = np.where(broken, 0, (level - 1) * expected[nearest] - np.log(level) * clicked)
        first, stop = first - _rows_until_sound(for_sound[:first][::-1]), stop + _rows_until_sound(for_sound[stop:])
        broken[first:stop] = True
        bins[:, (edges[1:] > first) & (edges[:-1] < stop)] = 0
        found.append(Stretch(first, stop, int(clicked[first:stop].sum()), float(expected[nearest, first:stop].sum())))


def is_suspect(clicked: Array, expected: Array) -> bool:
    """Whether the rows look broken as a whole, though they may be too few to tell."""
    return bool(_evidence(clicked.sum(keepdims=True), expected.sum(1, keepdims=True), (1, 1))[0] >= _OF_A_SUSPICION)


def _evidence(clicks: Array, expected: Array, ordinary: tuple[float, float]) -> Array:
    """Zero where the clicks are not far from all of `expected`, which has one more axis in front."""
    least, most = expected.min(0), expected.max(0)
    too_few, too_many = clicks < _FAR[0] * least, clicks > _FAR[1] * most
    bound = np.where(too_few, ordinary[0] * least, ordinary[1] * most).clip(1e-9)
    evidence: Array = (clicks * np.log(clicks.clip(1e-9) / bound) - (clicks - bound)) * (too_few | too_many)
    return evidence


def _rows_until_sound(evidence: Array) -> int:
    """The evidence must stay, not just be reached by a few lucky clicks, until it is beyond all doubt."""
    so_far = evidence.cumsum()
    in_doubt = np.maximum.accumulate(so_far) < 3 * _OF_BEING_SOUND_AGAIN
    return int(np.flatnonzero(in_doubt & (so_far < _OF_BEING_SOUND_AGAIN)).max(initial=-1)) + 1
