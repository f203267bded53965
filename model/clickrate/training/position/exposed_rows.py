"""A log's rows as the counts and the figures take them: each worth as much as its slot is looked at."""

import math

import numpy as np

from clickrate.encoding.counting import Counter
from clickrate.kernels.compiling import Array
from clickrate.training.data.exposure import Exposure, InSlots
from clickrate.training.data.parsed_log import ParsedLog
from clickrate.training.data.split import TRAIN, Split

_PARTS = 1024  # of a showing. Sums of them are exact, so a value that is shown --min-count times has that count


class ExposedRows:
    def __init__(self, parsed: ParsedLog, split: Split, exposure: Exposure, logged_negatives: float) -> None:
        self._parsed, self._split, self._exposure, self._logged_negatives = parsed, split, exposure, logged_negatives
        unclicked, clicked = split.class_weights / [logged_negatives, 1]
        self._kept_negatives = 1.0  # their share, as the rows' weights imply it
        if exposure.column is not None:
            rows_by_class, looks = np.zeros(2), 0.0
            for rows in split.rows_of(TRAIN, parsed):
                rows_by_class += np.bincount(parsed.labels[rows], minlength=2)
                looks += parsed.impressions(rows, logged_negatives) @ exposure.factors(parsed.cells, rows)
            if not parsed.is_report:
                self._kept_negatives = min(clicked / unclicked * rows_by_class[0] / rows_by_class[1], 1)
            unclicked = max(looks - clicked, min(unclicked, clicked / 100))
        self.base_logit = math.log(clicked / unclicked)

    def scored(self, rows: Array, logits: Array) -> InSlots:
        """`logits` are the network's."""
        scored = self._parsed.scored(rows, logits, self._logged_negatives)
        rows = rows if scored.report_rows is None else rows[scored.report_rows]
        return InSlots.of(scored, self._exposure.factors(self._parsed.cells, rows))

    def count(self, rows: Array, counter: Counter) -> None:
        parsed, fifths = self._parsed, self._split.fifths[rows]
        clicks, shown, exposures = parsed.clicks[rows], parsed.weights[rows] if parsed.is_report else None, None
        if self._exposure.column is not None:
            factors = self._exposure.factors(parsed.cells, rows)
            # What a click's slot takes off is unclicked rows, which are counted as thinly as they were logged.
            factors = np.where(clicks > 0, 1 - self._kept_negatives * (1 - factors), factors)
            clicks, shown = clicks.astype(np.float64), np.ones(len(rows)) if shown is None else shown
            exposures = shown * np.round(factors * _PARTS) / _PARTS
        counter.add(parsed.cells, rows, clicks, fifths, shown, exposures)
