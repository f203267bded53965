"""Put a trained model into MODELS, and make it live if it passes the gate."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clickrate.errors import TrainingError, VersionError
from clickrate.export.version import write_version
from clickrate.features.cells import Cells
from clickrate.scoring.scorer import Scorer
from clickrate.training.ledger import Ledger, row_hashes
from clickrate.training.metrics import log_loss_difference
from clickrate.training.trained import Trained
from clickrate.versions.store import State, Store

log = logging.getLogger(__name__)
_ENOUGH_ROWS = 30  # for a normal interval


@dataclass(frozen=True)
class Published:
    version: str
    folder: Path
    live: bool
    reason: str


def publish(trained: Trained, models: Path) -> Published:
    store = Store(models)
    try:
        with store.staging() as (version, staged):
            write_version(trained, version, staged)
            Scorer(staged, device="cpu")  # it must load as a server would load it
            with store.locked():  # so that the version it is judged against is still the live one
                state = store.state()
                passed, reason = _gate(trained, store, state)
                store.adopt(version, staged)
                if passed:
                    store.write_state(state.with_live(version))
    except OSError as error:
        raise TrainingError(f"cannot write a version in {models}: {error.strerror or error}") from None
    record = trained.record
    if passed and record.validation.log_loss >= record.base_log_loss:
        log.warning(
            "this model does not beat the base rate: its validation log loss is %.4f, and always predicting the "
            "average click rate gives %.4f", record.validation.log_loss, record.base_log_loss,
        )  # fmt: skip
    return Published(version, models / version, passed, reason)


def _gate(trained: Trained, store: Store, state: State) -> tuple[bool, str]:
    if state.live is None:
        return True, "it is the first"
    if state.hold:
        return False, f"a rollback holds {state.live} live until the next promote"
    try:
        live = Scorer(store.path / state.live, device="cpu")
    except VersionError as error:
        return False, f"it cannot be compared with the live version: {error}"
    if changes := trained.schema.changes_from(live.schema):
        return False, f"the fields changed: {changes}"

    evidence, ledger = trained.evidence, Ledger.load(live.folder)
    hashes = row_hashes(trained.schema, evidence.cells)
    theirs = ledger.logits_before_learning(hashes)
    new_to_live = ledger.surely_unseen(hashes) & np.isnan(theirs)
    in_its_order = [trained.schema.names.index(name) for name in live.schema.names]
    theirs[new_to_live] = live.logits(
        Cells(evidence.cells.words[new_to_live].take(in_its_order, 1), evidence.cells.heap)
    )
    fair = evidence.unseen & ~np.isnan(theirs)
    if fair.sum() < _ENOUGH_ROWS:
        return True, f"it was not compared with {state.live}, as only {fair.sum()} validation rows are new to both"
    difference = log_loss_difference(evidence.logits[fair], theirs[fair], evidence.labels[fair], evidence.weights[fair])
    compared = f"on {fair.sum():,} rows that neither learned from, its log loss less {state.live}'s is {difference}"
    return (False, f"it is worse: {compared}") if difference.low > 0 else (True, compared)
