"""What a version keeps of its log's sample, for the gate to tell a broken successor by."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from clickrate.encoding.counting import FIFTHS
from clickrate.kernels.compiling import Array
from clickrate.schema import Field, Schema
from clickrate.training.data.sample import LogSample
from clickrate.values.arrow import read_table
from clickrate.values.cells import MISSING, Rules
from clickrate.values.lists import components
from clickrate.values.missing import MISSING_WORDS
from clickrate.versions.manifest import FieldProfile, LogProfile

_PLACEHOLDER_NUMBERS = ("0", "-1", "-999")
_PLACEHOLDER_WORDS = ("unknown", "undefined", "(not set)", "missing", "default", *MISSING_WORDS)
_QUANTILES = np.arange(1, 10) / 10
_ENOUGH_NUMBERS = 100
_BUCKETS = 32
_ORDER_ROWS, _LIST_ROWS = 4000, 10_000


def profile_of(sample: LogSample, schema: Schema, parent: LogProfile | None) -> LogProfile:
    """`parent` is of the version being continued, whose longer log may have shown what follows the calendar."""
    values = {
        field: single_values(field, sample.cells.words[:, at], sample.cells.heap)
        for at, field in enumerate(schema.fields)
    }
    everywhere, latest, shown = sample.field_rows(False), sample.field_rows(True), sample.by_stretch(1)
    in_order = [
        field.name for field in values if not field.holds_time and _follows_order(field, values[field][everywhere])
    ]
    shows_time = len(latest) and (sample.seconds is not None or (sample.in_file_order and not in_order))
    return LogProfile(
        fields={field.name: _field_profile(field, values[field][everywhere]) for field in values},
        latest_fields={field.name: _field_profile(field, values[field][latest]) for field in values if shows_time},
        follow_time=sorted({*in_order, *(parent.follow_time if parent else ())}),
        rows=sample.log_rows,
        clicks=int(sample.labels.sum()),
        click_rate=np.average(sample.labels, weights=sample.weights),
        click_rates=(sample.by_stretch(sample.labels) / np.where(shown > 0, shown, 1)).tolist(),
        entropy_left={
            field.name: min(_entropy_left(sample, groups) for groups in _groupings(sample, field, at, values[field]))
            for at, field in enumerate(schema.fields)
        },
    )


def single_values(field: Field, words: Array, heap: Array) -> Array:
    """The cells, with its first member standing for a list, and the size of its first components for a vector."""
    if not field.holds_list:
        return np.ascontiguousarray(words)
    values, present = words.copy(), words != MISSING
    if field.holds_vector:
        numbers = np.nan_to_num(components(words[present], heap, field.vector_parts[0]).astype(np.float64))
        values[present] = np.linalg.norm(numbers.clip(-1e38, 1e38), axis=1).view(np.uint64)
    else:
        values[present] = heap[words[present] + np.uint64(1)]
    return values


def is_quantity(field: Field) -> bool:
    """Whether its `single_values` have a scale."""
    return field.holds_number or field.holds_vector


@lru_cache(1024)
def placeholders(field: Field) -> dict[int, str]:
    """By their `single_values`, the words that a broken pipeline writes for "no value"."""
    if field.holds_time or field.holds_vector:
        return {0: "0"}
    usual = _PLACEHOLDER_NUMBERS if field.holds_number else (*_PLACEHOLDER_NUMBERS, *_PLACEHOLDER_WORDS)
    words = [spelled for word in usual for spelled in (word, word.upper(), word.title())]
    cells = read_table(Rules([field]), pa.table({field.name: words}))
    values = single_values(field, cells.words[:, 0], cells.heap)
    return {int(value): word for value, word in zip(values, words, strict=True) if value != MISSING}


def magnitudes(numbers: Array) -> list[float]:
    numbers = numbers[np.isfinite(numbers) & (numbers != 0)].clip(-1e38, 1e38)
    return [float(f"{each:.4g}") for each in np.quantile(numbers, _QUANTILES)] if len(numbers) else []


def _field_profile(field: Field, values: Array) -> FieldProfile:
    numbers = values.view(np.float64)
    telling = is_quantity(field) and np.count_nonzero(numbers[values != MISSING]) >= _ENOUGH_NUMBERS
    distinct, counts = np.unique(values[values != MISSING], return_counts=True)
    return FieldProfile(
        missing=(values == MISSING).mean(),
        magnitudes=magnitudes(numbers) if telling else [],
        placeholders=counts[np.isin(distinct, np.array(list(placeholders(field)), np.uint64))].max(initial=0)
        / len(values),
        commonest=counts.max() / counts.sum() if len(counts) else None,
    )


def _follows_order(field: Field, values: Array) -> bool:
    """Whether neighbours are far more alike than any two rows, as for a weekday or a counter."""
    values = values[values != MISSING]
    values = values[:: max(len(values) // _ORDER_ROWS, 1)]
    if len(values) < _ENOUGH_NUMBERS:
        return False
    groups = np.unique(values.view(np.float64) if is_quantity(field) else values, return_inverse=True)[1]
    near, anywhere = (
        (abs(groups[6:] - others[:-6]) if is_quantity(field) else groups[6:] != others[:-6]).mean()
        for others in (groups, np.random.default_rng(0).permutation(groups))
    )
    return bool(near < anywhere / 4)


def _groupings(sample: LogSample, field: Field, column: int, values: Array) -> list[Array]:
    """The ways in which a field might sort the rows."""
    if field.holds_time:
        return [values == MISSING]
    if is_quantity(field):
        ranked = np.sort(numbers := values.view(np.float64))
        edges = ranked[np.arange(_BUCKETS) * len(ranked) // _BUCKETS]
        return [np.where(values == MISSING, -1, edges.searchsorted(numbers) + edges.searchsorted(numbers, "right"))]
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    groupings = [np.where(sizes[groups] == 1, -1, groups)]  # being one of a kind can give a row away too
    if field.holds_list:
        words, heap = sample.cells.words[:, column], sample.cells.heap
        starts = np.where(words == MISSING, 0, words).astype(np.int64)
        lengths = np.where(words == MISSING, 0, heap[starts]).astype(np.int64)
        rows = np.repeat(np.arange(len(words)), lengths)
        members = heap[starts[rows] + 1 + 2 * (np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows])]
        tried = rows % max(len(words) // _LIST_ROWS, 1) == 0
        if tried.any():
            distinct, which = np.unique(members[tried], return_inverse=True)
            leaning = np.bincount(which, sample.labels[rows[tried]] - sample.labels.mean())
            holds_the_most_telling = np.bincount(rows, members == distinct[abs(leaning).argmax()], len(words)) > 0
            groupings += [holds_the_most_telling, lengths.clip(max=_BUCKETS)]
    return groupings


def _entropy_left(sample: LogSample, grouping: Array) -> float:
    """With the classes weighted alike, so that it does not move with the click rate. A row's own fifth is left out."""
    clicked, groups = sample.labels == 1, grouping.astype(np.int64) + 1
    if clicked.all() or not clicked.any():
        return 1.0
    cells, imagined, shares = groups * FIFTHS + sample.fifths, 2 / min(clicked.sum(), (~clicked).sum()), []
    for rows in (~clicked, clicked):
        counts = np.bincount(cells[rows], minlength=(groups.max() + 1) * FIFTHS).reshape(-1, FIFTHS)
        shares.append((counts.sum(1, keepdims=True) - counts).ravel()[cells] / rows.sum() + imagined)
    bits = np.log2((shares[0] + shares[1]) / np.where(clicked, shares[1], shares[0]))
    return min(round(float(bits[clicked].mean() + bits[~clicked].mean()) / 2, 4), 1.0)
