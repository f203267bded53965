"""The part of an encoder that a sample decides: its slots, bucket edges and scaling. `--from` keeps it as it is."""

from collections.abc import Iterator

import numpy as np

from clickrate.encoding.encoder import Encoder
from clickrate.encoding.list_lookup import FIRST_COMPONENT_ROW
from clickrate.encoding.lookup import (
    BUCKETS,
    COLUMN,
    COMPONENTS,
    FIRST_BUCKET_ROW,
    FIRST_COMPONENT,
    FIRST_ROW,
    KIND,
    log_scale,
)
from clickrate.field_kinds import CATEGORY_SLOT, HASHED_SLOT, LIST_SLOT, MINMAX_SLOT, NUMBER_SLOT, VECTOR_SLOT
from clickrate.kernels.compiling import Array, kernel
from clickrate.options import Options
from clickrate.schema import Schema
from clickrate.values.cells import MISSING, Cells
from clickrate.values.lists import components
from clickrate.values.spelling import VARIANT_BITS

_EXTRA_ROWS = {NUMBER_SLOT: BUCKETS, MINMAX_SLOT: BUCKETS, LIST_SLOT: 1, VECTOR_SLOT: 1}
_STANDARDISING_ROWS = 10_000


def fixed_rows(slots: Array) -> Array:
    """How many rows of the table each slot has to itself."""
    rows: Array = slots[:, COMPONENTS] + [
        FIRST_BUCKET_ROW + _EXTRA_ROWS.get(kind, 0) for kind in slots[:, KIND].tolist()
    ]
    return rows


def _slots_of(column: int, schema: Schema, options: Options) -> Iterator[tuple[int, ...]]:
    """Without their first rows. A field that borrows a table spells its keys as the owner does."""
    field = schema.fields[column]
    owner = schema.table_owner(field)
    buckets = (owner.hash_buckets or options.hash_buckets) * (HASHED_SLOT in owner.traits.slots.values())
    has_variants = field.readings >= 2 and not (owner.is_measured or owner.holds_vector or owner.exact)
    parts = field.vector_parts or [range(0)] * len(field.slots)
    for kind, owners_slot, part in zip(field.slot_kinds.values(), owner.slots, parts, strict=True):
        if field.holds_id:
            kind = HASHED_SLOT if buckets else CATEGORY_SLOT
        elif kind == NUMBER_SLOT and options.numbers == "minmax":
            kind = MINMAX_SLOT
        yield (
            column,
            kind,
            0,
            buckets,
            schema.slots.index(owners_slot),
            VARIANT_BITS * has_variants,
            0,
            part.start,
            len(part),
        )


def frame_encoder(schema: Schema, sample: Cells, options: Options) -> Encoder:
    """An encoder that knows no value yet."""
    slots = np.array([slot for column in range(len(schema.fields)) for slot in _slots_of(column, schema, options)])
    slots[1:, FIRST_ROW] = np.cumsum(fixed_rows(slots))[:-1]
    edges, scaling = np.full((len(slots), BUCKETS), np.nan, np.float32), np.tile([0.0, 1.0], (len(slots), 1))
    for slot, (column, kind) in enumerate(slots[:, [COLUMN, KIND]].tolist()):
        if kind not in (LIST_SLOT, NUMBER_SLOT, MINMAX_SLOT):
            continue
        scaling[slot, 0] = kind == LIST_SLOT and schema.fields[column].table is not None
        words = sample.words[:, column].copy()
        present = words[words != MISSING]
        if not len(present):
            continue
        if kind == LIST_SLOT:
            first_weights = sample.heap[present + np.uint64(2)].view(np.float64)
            scaling[slot, 1] = _inverse(np.sqrt(np.mean(first_weights**2)))
        else:
            numbers = present.view(np.float64).clip(-1e38, 1e38)
            if kind == MINMAX_SLOT:
                scaling[slot] = numbers.min(), _inverse(np.ptp(numbers))
                continue
            cuts = np.sort(numbers)[np.arange(BUCKETS) * (len(numbers) - 1) // BUCKETS].astype(np.float32)
            cuts = np.unique(cuts)[1:]  # no training row would fall below the first
            edges[slot, : len(cuts)] = cuts
            _log_scale_all(numbers)
            scaling[slot] = numbers.mean(), _inverse(numbers.std())
    return Encoder(slots, edges, scaling, _standards(slots, sample), np.zeros((1, 2), np.uint64))


def _standards(slots: Array, sample: Cells) -> Array:
    of_vectors = slots[slots[:, KIND] == VECTOR_SLOT]
    standards = np.zeros((fixed_rows(slots).sum() if len(of_vectors) else 0, 2), np.float32)
    for column, first_row, first, count in of_vectors[:, [COLUMN, FIRST_ROW, FIRST_COMPONENT, COMPONENTS]]:
        cells = sample.words[:, column][sample.words[:, column] != MISSING]
        cells = cells[:: max(len(cells) // _STANDARDISING_ROWS, 1)]
        numbers = np.ma.masked_invalid(components(cells, sample.heap, range(first, first + count)).astype(np.float64))
        if len(cells):
            rows = standards[first_row + FIRST_COMPONENT_ROW :][:count]
            rows[:, 0], rows[:, 1] = numbers.mean(0).filled(0), list(map(_inverse, numbers.std(0).filled(0)))
    return standards


def _inverse(spread: float) -> float:
    return 1 / spread if spread > 1e-12 else 1.0


@kernel
def _log_scale_all(numbers: Array) -> None:
    for index in range(len(numbers)):
        numbers[index] = log_scale(numbers[index])
