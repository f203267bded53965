"""A report's row counts clicks out of impressions. A log's row is one impression."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickrate.errors import CellError
from clickrate.kernels.compiling import Array
from clickrate.schema import Field
from clickrate.values.arrow import read_table
from clickrate.values.cells import MISSING, Rules

_LARGEST_COUNT = 1e15  # a float64 holds every whole number up to here


class Outcomes(NamedTuple):
    """A report as labelled rows: one for the clicks of each of its rows, and one for the rest, where it has any."""

    report_rows: Array
    labels: Array
    counts: Array

    @classmethod
    def of(cls, clicks: Array, impressions: Array) -> "Outcomes":
        counts = np.stack([impressions - clicks, clicks], 1)
        rows, labels = np.nonzero(counts > 0)
        return cls(rows, labels.astype(np.uint8), counts[rows, labels])


def read_report(label: str, impressions: str, table: pa.Table) -> tuple[Array, Array]:
    """(clicks, impressions) as float64."""
    clicked, shown = _read_counts(label, "clicks", table), _read_counts(impressions, "impressions", table)
    for row in np.flatnonzero(clicked > shown)[:1]:
        raise CellError(
            int(row),
            label,
            f"{clicked[row]:,.0f} clicks are more than the {shown[row]:,.0f} impressions in {impressions}; "
            "check --label and --impressions, or count at most one click an impression",
        )
    return clicked, shown


def _read_counts(name: str, of_what: str, table: pa.Table) -> Array:
    words = read_table(Rules([Field(name, "numeric")]), table).words[:, 0]
    counts: Array = words.view(np.float64)
    for row in np.flatnonzero(~((counts >= 0) & (counts <= _LARGEST_COUNT) & (counts == np.floor(counts))))[:1]:
        found = "nothing" if words[row] == MISSING else f"{counts[row]:.15g}"
        raise CellError(int(row), name, f"expected a count of {of_what}, a whole number from 0 to 1e15, got {found}")
    return counts
