"""Measure a version on labelled files, by segment, or against another version."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from clickrate import metrics
from clickrate.commands.data import DataReader, with_tables_of
from clickrate.commands.unfamiliar_values import UnfamiliarValues
from clickrate.errors import DataError
from clickrate.join_options import NO_JOINS, Joins
from clickrate.kernels.compiling import Array
from clickrate.kernels.sigmoid import sigmoid
from clickrate.logs.header import Expected
from clickrate.logs.log import Log, as_written, find_column, wanted_fields
from clickrate.metrics import Figures
from clickrate.options import EvaluationOptions, refuse_reweighted_report
from clickrate.schema import Field
from clickrate.scoring.arrow_tables import batch_cells
from clickrate.scoring.scorer import Scorer
from clickrate.terminal import aligned
from clickrate.values.arrow import as_text, plain, read_table
from clickrate.values.cells import MISSING, Rules
from clickrate.values.labels import LabelReader, read_weights
from clickrate.values.reports import Outcomes, read_report

MAX_SEGMENTS = 10_000


@dataclass(frozen=True)
class _Columns:
    """What is kept of each row: a few bytes, while the rest streams past."""

    logits: Array
    labels: Array
    weights: Array | None
    groups: Array | None
    segments: Array | None
    report_rows: Array | None
    factors: Array | None  # of the rows' positions
    segment_names: dict[int, str]

    def figures(self, rows: Array | slice, baseline: Array | None) -> dict[str, Any]:
        logits, labels = self.logits[rows], self.labels[rows]
        optional = self.weights, self.groups, self.report_rows
        weights, groups, report_rows = (None if each is None else each[rows] for each in optional)
        if weights is not None and not weights.any():
            raise DataError("every row of the log, or of a segment, has weight 0 or no impressions")
        result = metrics.measure(logits, labels, weights, groups, report_rows).model_dump()
        if self.factors is not None:  # as ranking sees the rows: all in one slot, the average one
            ctr = sigmoid(logits) / self.factors[rows] * np.average(self.factors[rows], weights=weights)
            unplaced = np.log(ctr) - np.log1p(-ctr.clip(max=1 - 1e-15))
            result["without_position"] = metrics.measure(unplaced, labels, weights, groups, report_rows).model_dump()
        if baseline is not None:
            auc = metrics.auc_difference(logits, baseline[rows], labels, weights, report_rows)
            loss = metrics.log_loss_difference(logits, baseline[rows], labels, weights, report_rows)
            result["against"] = metrics.measure(baseline[rows], labels, weights, groups, report_rows).model_dump()
            result["log_loss_difference"] = asdict(loss)
            result["auc_difference"] = auc and asdict(auc)
        return result


def evaluate(
    scorer: Scorer,
    paths: Sequence[str],
    options: EvaluationOptions,
    against: Scorer | None = None,
    joins: Joins = NO_JOINS,
) -> dict[str, Any]:
    reader = DataReader(options, joins, scorer.schema, None, partial(print, file=sys.stderr))
    log, _, made = reader.labelled(paths, Expected.of(scorer.schema))
    label = log.column(made.get("label") or options.label or scorer.schema.label, "the label")
    if options.impressions:
        impressions: str | None = log.column(options.impressions, "--impressions")
    else:  # a model of a report may be measured on a log
        impressions = scorer.schema.impressions and find_column(scorer.schema.impressions, log.columns)
    if impressions:
        refuse_reweighted_report(impressions, options.weight, logged_negatives=options.logged_negatives)
    unfamiliar = UnfamiliarValues(scorer)
    columns = _read(scorer, log, label, impressions, options, unfamiliar)
    unfamiliar.warn()
    baseline = _read(against, log, label, impressions, EvaluationOptions()).logits if against else None
    result: dict[str, Any] = {"version": scorer.version} | columns.figures(slice(None), baseline)
    if against:
        result["against"]["version"] = against.version
    if columns.segments is not None:
        order = np.argsort(columns.segments, kind="stable")
        runs = np.split(order, np.flatnonzero(np.diff(columns.segments[order])) + 1)
        names = (columns.segment_names[int(columns.segments[rows[0]])] for rows in runs)
        by_name = sorted(zip(names, runs, strict=True), key=lambda pair: -len(pair[1]))
        result["segments"] = {name: columns.figures(rows, baseline) for name, rows in by_name}
    return result


def _read(
    scorer: Scorer,
    log: Log,
    label: str,
    impressions: str | None,
    options: EvaluationOptions,
    unfamiliar: UnfamiliarValues | None = None,
) -> _Columns:
    log = with_tables_of(scorer, log)
    weight, group, by = (
        name and log.column(name, f"--{flag}")
        for flag, name in (("weight", options.weight), ("group", options.group), ("by", options.by))
    )
    wanted = as_written(group, by, label)
    if weight:
        wanted[weight] = "numeric"
    if impressions:
        wanted[impressions] = wanted[label] = "numeric"
    read_labels, names = LabelReader(label), {int(MISSING): ""}
    parts: list[list[Array]] = [[], [], [], [], [], []]
    logits, labels, weights, groups, segments, factors = parts
    position = scorer.schema.position_column
    for batch in log.batches_for(scorer.schema, wanted | wanted_fields(scorer.schema), [label, weight, impressions]):
        logits.append(scorer.logits(cells := batch_cells(scorer.reader, batch)))
        if position is not None and log.has(scorer.schema.names[position]):
            factors.append(scorer.encoder.positions.factors_of(cells.words[:, position]))
        if unfamiliar:
            unfamiliar.add(batch, cells)
        with batch.located():
            if impressions:
                clicks, shown = read_report(label, impressions, batch.table)
                labels.append(clicks)
                weights.append(shown)
            else:
                labels.append(read_labels(batch.table))
            if weight or options.logged_negatives < 1:
                own = read_weights(weight, batch.table) if weight else 1
                weights.append((own / np.where(labels[-1], 1, options.logged_negatives)).astype(np.float32))
            if group:
                groups.append(_identities(group, batch.as_written))
            if by:
                segments.append(_identities(by, batch.as_written))
                keys, first = np.unique(segments[-1], return_index=True)
                spellings = as_text(plain(batch.as_written[by].take(first))).fill_null("").to_pylist()
                names = dict(zip(keys.tolist(), map(str.strip, spellings), strict=True)) | names
                if len(names) > MAX_SEGMENTS + 1:
                    raise DataError(
                        f"--by: {by} has more than {MAX_SEGMENTS:,} values; for a figure over users, see --group"
                    )
    if not logits:
        raise DataError(f"{log.name} has no rows")
    all_logits, all_labels = np.concatenate(logits), np.concatenate(labels)
    all_weights, *by_row = (np.concatenate(part) if part else None for part in parts[2:])
    rows: Array | None = None
    if impressions and all_weights is not None:
        rows, all_labels, all_weights = Outcomes.of(all_labels, all_weights)
        all_logits, by_row = all_logits[rows], [None if each is None else each[rows] for each in by_row]
    return _Columns(all_logits, all_labels, all_weights, by_row[0], by_row[1], rows, by_row[2], names)


def _identities(name: str, table: pa.Table) -> Array:
    """The encoder's fingerprints, so that 7 and 7.0 are one group."""
    return read_table(Rules([Field(name, "categorical")]), table).words[:, 0]


def as_text_table(result: dict[str, Any]) -> str:
    keys = [key for key in Figures.model_fields if key not in ("impressions", "group_auc") or result[key] is not None]

    def cell(value: float | None) -> str:
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"

    rows, differences = [["", *keys]], []
    for name, figures in [
        (result["version"], result),
        *((f"  {name or '(missing)'}", each) for name, each in result.get("segments", {}).items()),
    ]:
        rows.append([name, *(cell(figures[key]) for key in keys)])
        if "without_position" in figures:
            rows.append(["    without position", *(cell(figures["without_position"][key]) for key in keys)])
        if "against" in figures:
            rows.append(
                [figures["against"].get("version", "    against"), *(cell(figures["against"][key]) for key in keys)]
            )
            found = {key: figures[f"{key}_difference"] for key in ("log_loss", "auc")}
            differences += [
                [name, f"{key} difference", str(metrics.Interval(**each))] for key, each in found.items() if each
            ]
    return "\n\n".join(aligned(table) for table in (rows, differences) if table)
