"""Which column is the label, where the user has not said. What is unclear is asked about."""

import re
import shlex
from collections import Counter

import numpy as np

from clickrate.discovery.column_sample import ColumnSample
from clickrate.discovery.sampled_rows import SampledRows
from clickrate.errors import DataError, quoted
from clickrate.kernels.compiling import Array
from clickrate.logs.header import CRITEO
from clickrate.logs.log import as_written
from clickrate.values.labels import binary_share, find_label, label_by_name, label_counts, named_as_clicks

_IMPRESSIONS_NAME = re.compile(
    r"(?i)((n|num|total|sum)[\W_]?)?(impression|impr|imp|view|show|shown|display|pv)s?\.?"
    r"([\W_]?(count|cnt|num|sum|total))?"
)


def discover_label(columns: list[str], sample: SampledRows) -> str:
    """`columns` are those that have no other role."""
    source = next(iter(sample.batches.values())).spans[0].source
    if not source.named and source.columns != CRITEO and source.columns[-1] in columns[1:]:
        _refuse_unclear_end(source.columns[0], source.columns[-1], sample)
    named = label_by_name(columns)
    counts = label_counts(sample.columns[named]) if named else None
    if not counts or counts[None] > 0.05 * counts.total():  # a few bad labels are reported with their lines
        _refuse_report(columns, sample)
    return named or find_label(columns, _binary_shares(columns, sample), sample.log.name)


def _binary_shares(columns: list[str], sample: SampledRows) -> dict[str, float]:
    """In the whole log. Its first rows may have one class of the label, or just two values of a count."""
    counts = {name: label_counts(sample.columns[name]) for name in columns}
    likely = [name for name, found in counts.items() if found and set(found) != {None}]
    if likely and not sample.is_whole_log:
        for name in likely:
            counts[name] = Counter()
        for batch in sample.log.batches(as_written(*likely)):
            for name in likely:
                if (so_far := counts[name]) is not None:
                    found = label_counts(batch.table[name])
                    counts[name] = None if found is None else so_far + found
    return {name: binary_share(found) for name, found in counts.items()}


def _refuse_unclear_end(first: str, last: str, sample: SampledRows) -> None:
    """Without a header the label is the first column, but as many files have it last."""
    if _binary_shares([last], sample)[last] > 0.95:
        raise DataError(
            f"{sample.log.name} has no header, and its last column holds labels, so the label is unclear. "
            f"Pass --label {last} for the last column, or --label {first} for the first"
        )


def _refuse_report(columns: list[str], sample: SampledRows) -> None:
    for clicks in named_as_clicks(columns):
        for impressions in filter(_IMPRESSIONS_NAME.fullmatch, columns):
            clicked, shown = (_numbers(name, sample) for name in (clicks, impressions))
            if (clicked <= shown).mean() > 0.9 and (shown > 1).any():
                raise DataError(
                    f"{sample.log.name} looks like a report, in which {quoted(clicks)} counts clicks out of "
                    f"{quoted(impressions)}. Pass --impressions {shlex.quote(impressions)} to train on that, or name "
                    "a column of labels with --label"
                )


def _numbers(name: str, sample: SampledRows) -> Array:
    column = ColumnSample(name, sample.columns[name])
    numbers: Array = np.nan_to_num(column.as_number.view(np.float64)[column.indices])
    return numbers
