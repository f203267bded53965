"""Rows that are present twice, or that the version being continued has learned from. Neither may inflate a figure.

Equal rows also arise by nature, wherever fields have few values. Copies differ from such twins in that their labels
always agree.
"""

import logging
from dataclasses import dataclass

import numpy as np

from clickrate.compiled import Array
from clickrate.errors import DataError
from clickrate.training.ledger import Ledger, contains, hash_limit
from clickrate.training.spool import Spool
from clickrate.versions.manifest import Manifest

log = logging.getLogger(__name__)
_TELLING_ROWS = 50  # smaller files may be equal by chance
_ENOUGH_PAIRS = 5
_MOST_COPIES = 8  # a row that is more frequent than this is a common kind of row
_COMMON_SAMPLE_ROWS = 1_000_000


@dataclass(frozen=True)
class Twins:
    share: float  # of the rows, that have the fields of another
    repetitive: bool  # most have, by nature: a hash then names a kind of row, and not a row
    copied: bool  # some are copies, so equal rows must stay on one side of every split
    common: Array  # the sorted hashes that are split all the same

    @classmethod
    def of(cls, spool: Spool) -> "Twins":
        limit = hash_limit(len(spool.labels))
        sampled = np.concatenate(
            [
                chunk.start + np.flatnonzero((spool.hashes[chunk] <= limit) & (spool.weights[chunk] > 0))
                for chunk in spool.chunks()
            ]
        )
        _, group, sizes = np.unique(spool.hashes[sampled], return_inverse=True, return_counts=True)
        clicks, pairs = np.bincount(group, spool.labels[sampled], len(sizes)), (sizes > 1) & (sizes <= 3)
        pairs = pairs if pairs.sum() >= _ENOUGH_PAIRS else (sizes > 1) & (sizes <= _MOST_COPIES)
        agreeing, differing = (pairs & (clicks == sizes)).sum(), (pairs & (clicks > 0) & (clicks < sizes)).sum()
        share = 1 - (sizes == 1).sum() / max(len(sampled), 1)
        repetitive = share > 0.5 and not agreeing >= max(3 * differing, _ENOUGH_PAIRS)
        copied = not repetitive and agreeing >= max(0.002 * clicks.sum(), differing / 3, _ENOUGH_PAIRS)
        spread = spool.spread(_COMMON_SAMPLE_ROWS if copied else 0)
        distinct, counts = np.unique(spool.hashes[spread], return_counts=True)
        return cls(float(share), bool(repetitive), bool(copied), distinct[counts > _MOST_COPIES])

    def identities(self, rows: Array, spool: Spool) -> Array:
        """What the draws of a split go by."""
        if not self.copied:
            return rows.astype(np.uint64)
        hashes = spool.hashes[rows]
        return np.where(contains(self.common, hashes), rows.astype(np.uint64), hashes)


def leave_out_copied_files(spool: Spool, parent: Manifest | None) -> None:
    """Whatever their format, and the order of their rows and columns."""
    first_names: dict[str, str] = {}
    for part in (part for part in spool.parts if part.rows.stop - part.rows.start >= _TELLING_ROWS):
        if parent and part.digest in parent.training.learned_files:
            raise already_learned(parent, part.name)
        if part.digest not in first_names:
            first_names[part.digest] = part.name
        elif part.rows.start >= spool.ends[0] and part.rows.stop - part.rows.start == len(spool.labels) - spool.ends[0]:
            raise DataError(
                f"--valid: {part.name} holds the same rows as {first_names[part.digest]}, so its figures would mean "
                "nothing; give other rows, or leave out --valid"
            )
        else:
            spool.weights[part.rows] = 0
            log.warning("%s is left out: it holds the same rows as %s", part.name, first_names[part.digest])


def leave_out_learned_rows(spool: Spool, twins: Twins, parent: Manifest, ledger: Ledger) -> None:
    """Its click rates hold their labels, so learning from them again would teach it to trust those rates blindly."""
    checked = learned = 0
    for chunk in spool.chunks():
        hashes = spool.hashes[chunk][spool.weights[chunk] > 0]
        checked, learned = checked + (hashes <= ledger.limit).sum(), learned + ledger.has_learned(hashes).sum()
    share, rows = learned / max(checked, 1), len(spool.labels)
    by_nature = 0.002 + 1.5 * twins.share * max(ledger.rows / rows, 1)
    if share <= min(by_nature, 0.98):
        return
    if share > 0.98 or (ledger.is_sample and share > by_nature + 0.02):
        raise already_learned(parent, f"{share:.0%} of these rows")
    for chunk in spool.chunks():
        spool.weights[chunk][ledger.has_learned(spool.hashes[chunk])] = 0
    log.warning("%s rows are left out: %s has already learned from them", f"{learned:,}", parent.version)


def already_learned(parent: Manifest, what: str) -> DataError:
    return DataError(f"{parent.version} has already learned from {what}; --from takes only new rows")
