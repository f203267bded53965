"""Everything between raw values and a score, wherever its parts came from."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any

import numpy as np

from clickrate.encoding.encoder import Encoder
from clickrate.encoding.position import logits_times
from clickrate.errors import needs_train_extra
from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid
from clickrate.options import Dialect
from clickrate.requests.candidates import Candidates, ranking_body, read_candidates
from clickrate.requests.python_values import json_body
from clickrate.requests.reader import RequestReader
from clickrate.schema import Schema
from clickrate.scoring.network import Network
from clickrate.scoring.ranking import ItemNetworks, Ranked, best_first
from clickrate.tables.filling import Filler
from clickrate.values.cells import MISSING, Cells

_ENCODED_AT_ONCE = 2048
_NONE = np.empty(0, np.int64)


class Model:
    threads = 1
    filler: Filler | None = None  # replaced whole when a table changes
    item_networks: ItemNetworks | None = None
    dialect: Mapping[str, Any] = {}  # what training knew about ambiguous numbers and dates

    def __init__(self, schema: Schema, encoder: Encoder, network: Network, reader: RequestReader | None = None) -> None:
        self.schema, self.encoder, self.network = schema, encoder, network
        self.reader, self._position = reader or RequestReader(schema), schema.position_column
        keys = [schema.names.index(use.key) for use in schema.tables]
        self._chained_tables = {table: key for table, key in enumerate(keys) if key in schema.filled_columns}

    def predict(self, impressions: Any, context: Mapping[str, Any] | None = None) -> Array:
        """The click probability of each impression, as float64.

        `impressions` is a list of dicts, read as POST /predict reads them, or a pandas, Polars or Arrow table,
        read as `clickrate score` reads a file. `context` holds the fields that they share.
        """
        if isinstance(impressions, list | tuple):
            return sigmoid(self.logits(self.read(impressions, context)))
        return sigmoid(np.concatenate([np.empty(0), *map(self.logits, self.read_table(impressions, context))]))

    def rank(
        self, candidates: Any, context: Mapping[str, Any] | None = None, bids: Any = None, top_k: int | None = None
    ) -> Ranked:
        """The best `top_k` by ctr times bid, as POST /rank gives them.

        `candidates` is a dict of equally long columns, or a pandas, Polars or Arrow table.
        """
        if hasattr(candidates, "columns"):
            names = getattr(candidates, "column_names", candidates.columns)
            candidates = {str(name): candidates[name] for name in names}
        body = json_body(candidates=candidates, context=context, bids=bids, top_k=top_k)
        read = read_candidates(ranking_body(body, self.reader), self.reader)
        ctr, unknown = self.score_candidates(read, self.filler, self.new_tally())
        index = best_first(ctr, read.bids, read.top_k)
        return Ranked(index, ctr[index], unknown)

    def score_candidates(self, candidates: Candidates, filler: Filler | None, tally: Array) -> tuple[Array, Array]:
        """(each one's ctr, those with a key of their own that is not in its table)"""
        if not len(candidates):
            return np.empty(0), _NONE
        places = {
            table: bound.places_of(candidates.cells_of(bound.key_column))
            for table, bound in enumerate(filler.bound if filler else ())
            if bound.key_column in candidates.columns
        }
        if filler and self.item_networks and (network := self.item_networks.network_for(candidates)):
            logits = network.logits(candidates, places[network.items.table], filler, tally)
            if self._position is not None:
                logits = logits_times(logits, self.encoder.positions.factors_of(candidates.cells_of(self._position)))
        else:
            parts = (candidates.written_out(rows) for rows in _slices(len(candidates)))
            logits = np.concatenate(
                [self.logits(filler.fill(part, tally) if filler else part, tally) for part in parts]
            )
        # A key that is left to another table is not the candidate's own.
        for table in places.keys() & self._chained_tables:
            places[table][candidates.cells_of(self._chained_tables[table]) == MISSING] = 0
        return sigmoid(logits), (reduce(np.minimum, places.values()) < 0).nonzero()[0] if places else _NONE

    def new_tally(self) -> Array:
        """As the encoder's, and then a row for each table's keys."""
        return np.zeros((len(self.encoder.slots) + len(self.schema.tables), 3))

    def filled(self, cells: Cells) -> Cells:
        return self.filler.fill(cells) if self.filler else cells

    def read(self, impressions: Sequence[Mapping[str, Any]], context: Mapping[str, Any] | None = None) -> Cells:
        return self.filled(self.reader.read(impressions, context))

    def read_table(self, table: Any, context: Mapping[str, Any] | None = None) -> Iterator[Cells]:
        with needs_train_extra("scoring a table"):
            from clickrate.scoring.arrow_tables import table_cells
        return map(self.filled, table_cells(self.reader, table, context or {}, Dialect(**self.dialect)))

    def logits(self, cells: Cells, tally: Array | None = None) -> Array:
        rows = len(cells.words)
        if rows <= _ENCODED_AT_ONCE:
            return self.in_position(self.network.logits(self.encoder.encode(cells, tally)), cells)
        parts = map(cells.take, _slices(rows))
        if self.threads == 1 or tally is not None:
            return np.concatenate([self.logits(part, tally) for part in parts])
        with ThreadPoolExecutor(self.threads) as pool:  # the kernels and the runtimes all release the GIL
            return np.concatenate(list(pool.map(self.logits, parts)))

    def in_position(self, logits: Array, cells: Cells) -> Array:
        """From the network's logits to those of the slot that each row names."""
        if self._position is None:
            return logits
        return logits_times(logits, self.encoder.positions.factors_of(cells.words[:, self._position]))


def _slices(rows: int) -> Iterator[slice]:
    return (slice(start, start + _ENCODED_AT_ONCE) for start in range(0, rows, _ENCODED_AT_ONCE))
