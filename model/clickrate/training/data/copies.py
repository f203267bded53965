"""Rows that are present twice, or that the version being continued has learned from. Neither may inflate a figure.

Equal rows also arise by nature, wherever fields have few values. Copies differ from such twins in that their labels
always agree.
"""

import logging
from dataclasses import dataclass

import numpy as np

from clickrate.errors import DataError
from clickrate.kernels.compiling import Array
from clickrate.training.data.learned_rows import LearnedRows, contains, hash_limit
from clickrate.training.data.parsed_log import ParsedLog
from clickrate.versions.manifest import Manifest

log = logging.getLogger(__name__)
_TELLING_ROWS = 50  # smaller files may be equal by chance
_ENOUGH_PAIRS = 5
_MOST_COPIES = 8  # a row that is so many times as frequent as most is a common kind of row
_MANY_KINDS = 500
_COMMON_SAMPLE_ROWS = 1_000_000


@dataclass(frozen=True)
class Twins:
    share: float  # of the rows, that have the fields of another by nature
    repetitive: bool  # most have, by nature: a hash then names a kind of row, and not a row
    copied: bool  # some are copies, so equal rows must stay on one side of every split
    times: float  # how often the usual row is present
    common: Array  # the sorted hashes that are split all the same

    @classmethod
    def of(cls, parsed: ParsedLog, timed: bool = False) -> "Twins":
        """`timed`: some field is a timestamp."""
        limit = hash_limit(len(parsed.labels))
        sampled = np.concatenate(
            [
                chunk.start + np.flatnonzero((parsed.hashes[chunk] <= limit) & (parsed.weights[chunk] > 0))
                for chunk in parsed.chunks()
            ]
        )
        if parsed.is_report:
            return cls._of_report(parsed, sampled, timed)
        _, group, sizes = np.unique(parsed.hashes[sampled], return_inverse=True, return_counts=True)
        clicks, twinned = np.bincount(group, parsed.labels[sampled], len(sizes)), sizes > 1
        agree, differ = twinned & (clicks == sizes), (clicks > 0) & (clicks < sizes)
        # Small groups tell best. With few kinds of row, labels that always agree may merely follow from the fields.
        pairs = twinned & (sizes <= 3)
        if pairs.sum() < _ENOUGH_PAIRS:
            pairs = twinned & ((sizes <= _MOST_COPIES) | (len(sizes) >= _MANY_KINDS))
        agreeing, differing = (pairs & agree).sum(), (pairs & differ).sum()
        share = 1 - (sizes == 1).sum() / max(len(sampled), 1)
        repetitive = share > 0.5 and not agreeing >= max(3 * differing, _ENOUGH_PAIRS)
        copied = not repetitive and agreeing >= max(0.002 * clicks.sum(), differing / 3, _ENOUGH_PAIRS)
        if not copied:
            return cls(float(share), bool(repetitive), False, 1.0, np.empty(0, np.uint64))
        rate = clicks.sum() / len(sampled)  # natural twins differ with a chance of 2 * rate * (1 - rate) or more
        share = min(share, sizes[differ].sum() / len(sampled) / max(2 * rate * (1 - rate), 1e-9))
        distinct, counts = np.unique(parsed.hashes[parsed.spread(_COMMON_SAMPLE_ROWS)], return_counts=True)
        return cls(
            float(share),
            False,
            True,
            max(float(np.median(sizes)), 1),
            distinct[counts > _MOST_COPIES * np.median(counts)],
        )

    @classmethod
    def _of_report(cls, report: ParsedLog, sampled: Array, timed: bool) -> "Twins":
        """Copies agree in both counts. Without a time, the next report has the same rows again, with new clicks."""
        hashes, shown, clicks = report.hashes[sampled], report.weights[sampled], report.clicks[sampled]
        _, first, group, sizes = np.unique(
            hashes + shown.astype(np.uint64), return_index=True, return_inverse=True, return_counts=True
        )
        telling = (sizes > 1) & (np.bincount(group, clicks, len(sizes)) > 0)
        differ = np.bincount(group, clicks != clicks[first][group], len(sizes)) > 0
        copied = (telling & ~differ).sum() >= max(3 * differ.sum(), _ENOUGH_PAIRS)
        rows = first if copied else slice(None)
        times_seen = np.ones(len(hashes))[rows] if timed else shown[rows]
        kinds = np.bincount(np.unique(hashes[rows], return_inverse=True)[1], times_seen)
        share = float(1 - (kinds == 1).sum() / max(kinds.sum(), 1))
        times = float(np.median(sizes)) if copied else 1.0
        return cls(share, share > 0.5, bool(copied), times, np.empty(0, np.uint64))

    def identities(self, rows: Array, parsed: ParsedLog) -> Array:
        """What the draws of a split go by."""
        if not self.copied:
            return rows.astype(np.uint64)
        hashes = parsed.hashes[rows]
        return np.where(contains(self.common, hashes), rows.astype(np.uint64), hashes)


def leave_out_copied_files(parsed: ParsedLog, parent: Manifest | None) -> None:
    """Whatever their format, and the order of their rows and columns."""
    first_names: dict[str, str] = {}
    for part in (part for part in parsed.parts if part.rows.stop - part.rows.start >= _TELLING_ROWS):
        if parent and part.digest in parent.training.learned_files:
            raise already_learned(parent, part.name)
        if part.digest not in first_names:
            first_names[part.digest] = part.name
        elif (
            part.rows.start >= parsed.ends[0]
            and part.rows.stop - part.rows.start == len(parsed.labels) - parsed.ends[0]
        ):
            raise DataError(
                f"--valid: {part.name} holds the same rows as {first_names[part.digest]}, so its figures would mean "
                "nothing; give other rows, or leave out --valid"
            )
        else:
            parsed.weights[part.rows] = 0
            log.warning("%s is left out: it holds the same rows as %s", part.name, first_names[part.digest])


def leave_out_learned_rows(parsed: ParsedLog, twins: Twins, parent: Manifest, learned_rows: LearnedRows) -> None:
    """Its click rates hold their labels, so learning from them again would teach it to trust those rates blindly."""
    checked = learned = 0
    for chunk in parsed.chunks():
        hashes = parsed.hashes[chunk][parsed.weights[chunk] > 0]
        checked, learned = (
            checked + (hashes <= learned_rows.limit).sum(),
            learned + learned_rows.has_learned(hashes).sum(),
        )
    share, rows = learned / max(checked, 1), len(parsed.labels)
    by_nature = 0.002 + 1.5 * twins.share * max(learned_rows.rows / rows, 1)
    if share <= min(by_nature, 0.98):
        return
    if share > 0.98 or (learned_rows.is_sample and share > by_nature + 0.02):
        raise already_learned(parent, f"{share:.0%} of these rows")
    for chunk in parsed.chunks():
        parsed.weights[chunk][learned_rows.has_learned(parsed.hashes[chunk])] = 0
    log.warning("%s rows are left out: %s has already learned from them", f"{learned:,}", parent.version)


def already_learned(parent: Manifest, what: str) -> DataError:
    return DataError(f"{parent.version} has already learned from {what}; --from takes only new rows")
