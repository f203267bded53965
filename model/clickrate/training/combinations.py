"""A new model's combinations, chosen on a sample of its training rows."""

from dataclasses import replace

import numpy as np
import torch

from clickrate.encoding.combination_search import CombinationSearch, sample_rows
from clickrate.encoding.combinations import Combinations
from clickrate.encoding.counting import FIFTHS
from clickrate.encoding.encoder import Encoder
from clickrate.kernels.compiling import Array
from clickrate.training.data.parsed_log import ParsedLog
from clickrate.training.data.split import TRAIN, Split
from clickrate.training.machine import Machine

_CLICKS_SOUGHT_IN = 20  # times the sample's rows
_LATER_SHARE = 0.9


def with_combinations(frame: Encoder, parsed: ParsedLog, split: Split, most: int, machine: Machine) -> Encoder:
    chosen = []
    if most and machine.rank == 0:  # another CPU might round its way to another choice
        rows = _sample(parsed, split, sample_rows(len(frame.slots)))
        labels = (parsed.clicks[rows] / (parsed.weights[rows] if parsed.is_report else 1)).astype(np.float32)
        fifths, log_rows = _fifths(parsed, split, rows), parsed.ends[0]
        chosen = CombinationSearch(frame, parsed.cells.take(rows), labels, fifths, log_rows).best(most)
    parts = machine.from_all(torch.from_numpy(Combinations.of(frame.slots, chosen).parts))
    return replace(frame, combinations=Combinations(parts.numpy()))


def _sample(parsed: ParsedLog, split: Split, size: int) -> Array:
    """Where clicks are rare, they get more than their share of it: up to a quarter."""
    rows = parsed.spread(_CLICKS_SOUGHT_IN * size)
    rows = rows[split.roles[rows] == TRAIN]
    draws, clicked = np.random.default_rng(0).random(len(rows)), parsed.labels[rows] > 0
    share = size / len(rows)
    of_clicks = share if parsed.is_report else max(share, size / 4 / max(clicked.sum(), 1))
    sample: Array = rows[draws < np.where(clicked, of_clicks, share)]
    return sample


def _fifths(parsed: ParsedLog, split: Split, rows: Array) -> Array:
    """Spans of time, if the model is to score later rows: what only a visit's own clicks tell is then of no use."""
    if split.time_column is not None:
        words = parsed.cells.take(np.append(rows, split.held_out[:: len(split.held_out) // len(rows) + 1])).words
        times = words[:, split.time_column].view(np.float64)
        known = np.isfinite(times)
        training = np.arange(len(words))[known] < len(rows)
        if any(_held_out_are_later(own[known], times[known], training) for own in (np.zeros(len(words)), *words.T)):
            ends = np.quantile(times[known][training], np.arange(1, FIFTHS) / FIFTHS)
            return np.asarray(ends.searchsorted(times[: len(rows)]), np.uint8)
    fifths: Array = split.fifths[rows]
    return fifths


def _held_out_are_later(groups: Array, times: Array, training: Array) -> bool:
    """Than the training rows of their group. A log may be cut at one moment, or at one for each user."""
    numbers = np.unique(groups, return_inverse=True)[1]
    counts, sums = (np.bincount(numbers, each)[numbers] for each in (training, times * training))
    judged = ~training & (counts > 0)
    later = (times * counts > sums + counts / 2)[judged]
    return bool(judged.sum() > (~training).sum() / 2 and later.mean() > _LATER_SHARE)
