"""The part of a version that some new rows bear on. Training it costs what the rows do, whatever the rest."""

from dataclasses import replace

import numpy as np

from clickrate.encoding.combination_counter import CombinationCounter
from clickrate.encoding.fitting import fit_vocabulary
from clickrate.encoding.frame import fixed_rows
from clickrate.encoding.vocabulary import embedding_rows, empty_vocabulary, insert, locate
from clickrate.kernels.compiling import Array
from clickrate.options import Options
from clickrate.schema import Schema
from clickrate.training.data.parsed_log import ParsedLog
from clickrate.training.trained_model import ModelState
from clickrate.training.weights import Weights


class Excerpt:
    """It has the values of the log, and numbers their embeddings anew."""

    def __init__(self, whole: ModelState, decay: float, parsed: ParsedLog, schema: Schema, options: Options) -> None:
        self._whole, self._schema, self._options = whole, schema, options
        self._fixed = int(fixed_rows(whole.encoder.slots).sum())
        counts, vocabulary = whole.counts.decayed(decay, options.expire_below), whole.encoder.vocabulary
        wanted = _among(counts.keys, self._keys_in(parsed))
        self.counts, self._rest = (counts.take(np.flatnonzero(part)) for part in (wanted, ~wanted))

        rows = _rows_of(self.counts.keys, vocabulary)
        taken, own = np.concatenate([np.arange(self._fixed), rows[rows > 0]]), empty_vocabulary(2 * len(rows) + 1)
        embedding_rows(own)[insert(own, self.counts.keys)] = np.where(
            rows > 0, self._fixed - 1 + np.cumsum(rows > 0), -1
        )
        self.encoder = replace(whole.encoder, vocabulary=own)
        self.weights = Weights(whole.weights.table[taken], whole.weights.moments[taken], whole.weights.dense)

    def merged(self, state: ModelState) -> ModelState:
        """The whole version, with the `state` that the excerpt has been trained to."""
        whole, ours, weights = self._whole, state.counts, state.weights
        previous = replace(whole.encoder, positions=state.encoder.positions)
        counter = CombinationCounter(previous, len(self._schema.fields), ours.joined(self._rest))
        merged = fit_vocabulary(previous, counter, self._schema, self._options, for_training=False)
        grown, fixed = whole.weights.for_vocabulary(merged), np.arange(self._fixed)

        before, after = (_rows_of(ours.keys, each.vocabulary) for each in (state.encoder, merged.encoder))
        both = (before > 0) & (after > 0)
        sources, targets = (np.concatenate([fixed, rows[both]]) for rows in (before, after))
        grown.table[targets], grown.moments[targets] = weights.table[sources], weights.moments[sources]
        return ModelState(merged.encoder, merged.counts, replace(grown, dense=weights.dense), state.learned_rows)

    def _keys_in(self, parsed: ParsedLog) -> Array:
        counter = CombinationCounter(self._whole.encoder, len(self._schema.fields))
        for chunk in parsed.chunks():
            rows = chunk.start + np.flatnonzero(parsed.weights[chunk])
            counter.add(parsed.cells, rows, parsed.labels[rows], np.zeros(len(rows), np.uint8))
        return counter.value_counts().keys


def _rows_of(keys: Array, vocabulary: Array) -> Array:
    rows: Array = embedding_rows(vocabulary)[locate(vocabulary, keys)]
    return rows


def _among(keys: Array, others: Array) -> Array:
    table = empty_vocabulary(4 * len(others) + 1, 1)
    insert(table, others)
    found: Array = table[locate(table, keys), 0] != 0
    return found
