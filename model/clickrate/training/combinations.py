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
        times, held_out = (
            np.nan_to_num(parsed.cells.words[each, split.time_column].view(np.float64))
            for each in (rows, split.held_out)
        )
        ends = np.quantile(times, np.arange(1, FIFTHS) / FIFTHS)
        if np.median(held_out) > ends[-1] > ends[0]:
            return np.asarray(ends.searchsorted(times), np.uint8)
    fifths: Array = split.fifths[rows]
    return fifths
