"""A log, parsed once into memory-mapped cells."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from clickrate.errors import CellError, DataError, quoted
from clickrate.kernels.compiling import Array
from clickrate.kernels.hashing import ODD
from clickrate.logs.log import Log, as_written, find_column, wanted_fields
from clickrate.metrics import Scored
from clickrate.schema import Schema
from clickrate.training.data.learned_rows import row_hashes
from clickrate.training.data.scratch import ScratchArray
from clickrate.values.arrow import as_text, plain, read_training_table
from clickrate.values.cells import MASKED, MISSING, Cells, Rules
from clickrate.values.labels import LabelReader, label_value, read_weights
from clickrate.values.missing import MISSING_WORDS
from clickrate.values.reports import Outcomes, read_report

CHUNK_ROWS = 65_536
LIST_WORDS = 3  # of a list of one member
_NO_MARK = {"", *map(str.lower, MISSING_WORDS)}


@dataclass
class Part:
    """One file's rows."""

    name: str
    rows: slice
    hash_sum: int = 0

    def add(self, hashes: Array, outcomes: Array) -> None:
        """`outcomes` are the labels, or a hash of a report's counts."""
        self.rows = slice(self.rows.start, self.rows.stop + len(hashes))
        self.hash_sum += int((hashes * (1 + 2 * outcomes)).sum())

    @property
    def digest(self) -> str:
        """The same for the same rows and labels, in any order and format."""
        return f"rows-{self.rows.stop - self.rows.start}-{self.hash_sum % 2**64:016x}"


@dataclass(frozen=True)
class ParsedLog:
    """The heap starts with a list for each column that holds one masked member, at 1 + LIST_WORDS * column."""

    cells: Cells
    labels: Array  # uint8. Of a report: whether the row has any click
    weights: Array  # float32, or a report's impressions as float64; 0 leaves a row out
    hashes: Array  # of each row's fields
    ends: list[int]  # where each log's rows end
    parts: list[Part]
    report_clicks: Array | None = None  # float64
    shuffled: Array | None = None  # uint8: whether the row's slot was drawn at random

    @property
    def is_report(self) -> bool:
        return self.report_clicks is not None

    @property
    def clicks(self) -> Array:
        return self.labels if self.report_clicks is None else self.report_clicks

    def class_weights(self, rows: Array) -> Array:
        """(2,) the summed weights of their unclicked and their clicked impressions."""
        if self.is_report:
            return np.array([(self.weights[rows] - self.clicks[rows]).sum(), self.clicks[rows].sum()])
        return np.bincount(self.labels[rows], self.weights[rows], 2)

    def scored(self, rows: Array, logits: Array, logged_negatives: float) -> Scored:
        """Of a report, their outcomes. Its `report_rows` are places in `rows`."""
        if self.is_report:
            places, labels, counts = Outcomes.of(self.clicks[rows], self.weights[rows])
            return Scored(logits[places], labels, counts, places)
        return Scored(logits, self.labels[rows], self.impressions(rows, logged_negatives))

    def refuse_totals(self) -> None:
        """A report's row of totals would count each impression twice."""
        for part in self.parts if self.is_report else ():
            counts = np.stack([self.weights[part.rows], self.clicks[part.rows]], 1)
            for row in (0, len(counts) - 1) if np.count_nonzero(counts[:, 0]) > 3 else ():
                if (2 * counts[row] == counts.sum(0)).all():
                    which = "last" if row else "first"
                    raise DataError(f"{part.name}: its {which} row holds the totals of the others; delete that row")

    def chunks(self, stop: int | None = None) -> Iterator[slice]:
        stop = stop or len(self.labels)
        return (slice(start, min(start + CHUNK_ROWS, stop)) for start in range(0, stop, CHUNK_ROWS))

    def impressions(self, rows: Array, logged_negatives: float) -> Array:
        """How many real ones each row stands for."""
        impressions: Array = self.weights[rows] / np.where(self.labels[rows], 1, logged_negatives)
        return impressions

    def spread(self, count: int) -> Array:
        """About `count` rows from all over the first log, less those that are left out."""
        if self.ends[0] <= count:
            return np.flatnonzero(self.weights[: self.ends[0]])
        rows = np.sort(np.random.default_rng(0).integers(self.ends[0], size=count))
        distinct: Array = rows[(np.diff(rows, prepend=-1) > 0) & (self.weights[rows] > 0)]  # np.unique is slower
        return distinct


def parse_logs(
    logs: Sequence[Log],
    schema: Schema,
    folder: Path | None,
    progress: Any,
    watch: Callable[[Any], None] = lambda _: None,
) -> ParsedLog:
    """`watch` is shown each table of rows first."""
    rules, read_labels, ends = Rules(schema.fields), LabelReader(schema.label), list[int]()
    list_columns = [column for column, field in enumerate(schema.fields) if field.holds_list]
    parts: list[Part] = []
    with ExitStack() as opened:

        def scratch(dtype: Any, *row_shape: int) -> ScratchArray:
            return opened.enter_context(closing(ScratchArray(folder, dtype, *row_shape)))

        words, heap, hashes = scratch(np.uint64, len(schema.fields)), scratch(np.uint64), scratch(np.uint64)
        labels, weights = scratch(np.uint8), scratch(np.float64 if schema.impressions else np.float32)
        report_clicks = scratch(np.float64) if schema.impressions else None
        shuffled = scratch(np.uint8) if schema.shuffled else None
        heap.append(np.array([0, *[1, MASKED, np.float64(1).view(np.uint64)] * len(schema.fields)], np.uint64))
        for log in logs:
            wanted = wanted_fields(schema) | as_written(schema.label)
            if weighted := schema.weight and find_column(schema.weight, log.columns) and schema.weight:
                wanted[weighted] = "numeric"
            # Without that column it is a log, which may validate a model of a report.
            if counted := schema.impressions and find_column(schema.impressions, log.columns) and schema.impressions:
                wanted[counted] = wanted[schema.label] = "numeric"
            if marked := schema.shuffled and find_column(schema.shuffled, log.columns) and schema.shuffled:
                wanted |= as_written(marked)
            for batch in log.batches_for(schema, wanted, [schema.label, schema.weight, schema.impressions]):
                watch(batch.table)
                with batch.located():
                    if counted:
                        clicks, shown = read_report(schema.label, counted, batch.table)
                        outcomes = clicks.astype(np.uint64) + (shown.astype(np.uint64) - np.uint64(1)) * ODD
                    else:
                        clicks = outcomes = read_labels(batch.table)
                        shown = read_weights(weighted, batch.table) if weighted else np.ones(len(batch), np.float32)
                    cells = read_training_table(rules, batch.table)
                    if shuffled:
                        shuffled.append(_read_marks(marked, batch.table) if marked else np.zeros(len(batch)))
                labels.append(clicks > 0)
                weights.append(shown)
                if report_clicks:
                    report_clicks.append(clicks)
                hashes.append(own_hashes := row_hashes(schema, cells))
                start = 0
                for span in batch.spans:
                    if not span.first_row:
                        parts.append(Part(span.source.name, slice(words.length + start, words.length + start)))
                    parts[-1].add(own_hashes[start : start + span.rows], outcomes[start : start + span.rows])
                    start += span.rows
                for column in list_columns:
                    offsets = cells.words[:, column]
                    offsets[offsets != MISSING] += np.uint64(heap.length)
                words.append(cells.words)
                heap.append(cells.heap)
                progress.update(len(batch))
            if words.length == (ends or [0])[-1]:
                raise DataError(f"{log.name} has no rows")
            ends.append(words.length)
        cells = Cells(words.mapped(), heap.mapped())
        counts, marks = (each.mapped() if each else None for each in (report_clicks, shuffled))
        return ParsedLog(cells, labels.mapped(), weights.mapped(), hashes.mapped(), ends, parts, counts, marks)


def _read_marks(name: str, table: Any) -> Array:
    """An empty cell is no mark."""
    distinct = as_text(plain(table[name])).dictionary_encode(null_encoding="encode")
    indices, marks = distinct.indices.to_numpy(), []
    for index, text in enumerate(distinct.dictionary.to_pylist()):
        mark = 0 if (text or "").strip().lower() in _NO_MARK else label_value(text)
        if mark is None:
            problem = f"expected 1/0, true/false or yes/no for whether the slot was shuffled, got {quoted(text)}"
            raise CellError(int(np.argmax(indices == index)), name, problem)
        marks.append(mark == 1)
    found: Array = np.array(marks, np.uint8)[indices]
    return found
