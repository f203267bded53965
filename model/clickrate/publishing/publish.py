"""Put a trained model into MODELS, and let it serve if it passes the gate."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from clickrate.errors import TrainingError, VersionError
from clickrate.publishing.gate.creep import lineage
from clickrate.publishing.gate.verdict import judge, judge_turn, no_better_than_base_rate
from clickrate.publishing.writing import write_version
from clickrate.scoring.scorer import Scorer
from clickrate.training.trained_model import TrainedModel
from clickrate.versions.manifest import EarlierLog, Manifest, Release, Role, read_manifest
from clickrate.versions.state import State
from clickrate.versions.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Published:
    version: str
    folder: Path
    role: Role
    reason: str
    held_back: bool  # it did not get the part that was asked for, or did not pass the gate
    scorer: Scorer = field(repr=False, compare=False)

    @property
    def live(self) -> bool:
        return self.role == "live"


def publish(
    trained: TrainedModel, models: Path, share: float = 1.0, continued: Scorer | None = None, doubt: str | None = None
) -> Published:
    """If it passes, it gets `share` of the requests: 1 makes it live, 0 leaves it unpromoted, the rest a canary.

    A learner gives the version that it has `continued`, and any `doubt` that it has of the rows.
    """
    store = Store(models)
    try:
        with store.staging() as (version, staged):
            manifest = write_version(trained, version, staged)
            scorer = Scorer(staged, device="cpu")  # it must load as a server would load it
            with store.locked():  # so that the version it is judged against is still the live one
                state = store.state()
                live_folder = models / state.live if state.live else None
                verdict = (
                    judge_turn(trained, scorer, continued, doubt) if continued else judge(trained, scorer, live_folder)
                )
                passed, reason = verdict.passed, verdict.reason
                earlier = lineage(read_manifest(live_folder)) if passed and live_folder else []
                is_stale = continued and live_folder and continued.folder != live_folder.resolve()
                moved_on = f"{state.live} went live while it was learning" if is_stale else None
                if obstacle := _obstacle(manifest, store, state, share) or moved_on:
                    passed, reason = False, f"{obstacle}. {'It passed the gate:' if passed else 'Besides,'} {reason}"
                role: Role = "withheld" if not (passed and share) else "canary" if share < 1 and state.live else "live"
                if passed and not share:
                    reason = f"--no-promote was given, and it passed the gate: {reason}"
                manifest.release = _release(manifest, role, reason, trained.parent_folder or live_folder, earlier)
                manifest.release.anchor, manifest.release.before = verdict.anchor, verdict.before
                manifest.write(staged)
                store.adopt(version, staged)
                scorer.folder, scorer.manifest = (models / version).resolve(), manifest
                if role != "withheld":
                    store.write_state(state.with_live(version) if role == "live" else state.with_canary(version, share))
    except OSError as error:
        raise TrainingError(f"cannot write a version in {models}: {error.strerror or error}") from None
    if passed and not trained.is_turn and trained.record.validation.log_loss >= trained.record.base_log_loss:
        log.warning("this model %s", no_better_than_base_rate(trained))
    return Published(version, models / version, role, reason, not passed, scorer)


def standing_obstacle(state: State, share: float) -> str | None:
    if state.live is None or not share:
        return None
    if state.hold:
        return f"a rollback holds {state.live} live until the next promote"
    if state.canary and share == 1:
        return f"{state.live} is the control of the running canary {state.canary}"
    return None


def _obstacle(manifest: Manifest, store: Store, state: State, share: float) -> str | None:
    if obstacle := standing_obstacle(state, share):
        return obstacle
    live = store.manifests().get(state.live) if manifest.int8_refusal and state.live and share else None
    if live and live.int8:
        return f"servers with --precision int8 could not load it, as {manifest.int8_refusal}"
    return None


def _release(
    manifest: Manifest, role: Role, reason: str, parent_folder: Path | None, earlier: list[EarlierLog]
) -> Release:
    parent, changes = manifest.training.continues or (parent_folder.name if parent_folder else None), {}
    with suppress(VersionError):
        changes = manifest.changes_from(read_manifest(parent_folder)) if parent_folder else {}
    return Release(role=role, reason=reason, parent=parent, changes=changes, lineage=earlier)
