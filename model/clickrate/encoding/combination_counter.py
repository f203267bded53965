"""Counts an encoder's combinations along with its slots, as if they were columns after the log's own."""

from typing import Any

import numpy as np

from clickrate.encoding.counting import Counter
from clickrate.encoding.encoder import Encoder
from clickrate.encoding.lookup import COLUMN
from clickrate.kernels.compiling import Array
from clickrate.values.cells import Cells

_ROWS_AT_ONCE = 8192


class CombinationCounter(Counter):
    def __init__(self, encoder: Encoder, columns: int, *rest: Any, **named: Any) -> None:
        self._combinations, added = encoder.combinations, encoder.combinations.parts[:, 0].copy()
        added[:, COLUMN] = columns + np.arange(len(added))
        super().__init__(np.concatenate([encoder.slots, added]), *rest, **named)

    def add(self, cells: Cells, rows: Array, *outcomes: Any) -> None:
        if not self._combinations.width:
            super().add(cells, rows, *outcomes)
            return
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            words = cells.take(rows[part]).words
            widened = Cells(np.ascontiguousarray(np.hstack([words, self._combinations.cells(words).T])), cells.heap)
            own: list[Any] = [None if each is None else each[part] for each in outcomes]
            super().add(widened, np.arange(len(words)), *own)
