"""Turn after turn of learning on top of the live version, which stays in memory between them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clickrate.export.warming import warm_up
from clickrate.logs.log import Log
from clickrate.metrics import Figures
from clickrate.options import Options, training_options
from clickrate.publishing.publish import Published, publish, standing_obstacle
from clickrate.scoring.scorer import Scorer
from clickrate.training.machine import training_machine
from clickrate.training.trained_model import ModelState, Parent
from clickrate.training.turn import learn_turn
from clickrate.versions.manifest import Manifest, read_manifest
from clickrate.versions.store import Store

# Its rows are served traffic as it came, whatever the log that the first version learned from. Each is learned.
_OF_A_TURN = {"verbose": False, "logged_negatives": 1.0, "refit": True}


@dataclass(frozen=True)
class Turn:
    published: Published
    before: Figures  # of the version that it continued, on rows that it had not learned from


class Learner:
    def __init__(self, models: Path, given: Mapping[str, Any] | None = None) -> None:
        """`given` are options that override the live version's."""
        self._models, self._given = models, given or {}
        self._loaded: tuple[Parent, Scorer] | None = None

    def live(self) -> Manifest:
        """The version that is live now. The next turn continues it."""
        folder = Store(self._models).live_folder()
        if not self._loaded or self._loaded[0].folder != folder:
            self._loaded = None  # so that two are never in memory
            scorer = Scorer(folder, device="cpu", item_cache_mib=0)  # it verifies the files
            self._loaded = Parent(folder, scorer.manifest, ModelState.load(folder)), scorer
            warm_up(self._loaded[0].state.model(scorer.schema, self.options()), scorer.schema)
        return self._loaded[0].manifest

    def options(self) -> Options:
        manifest = self._loaded[0].manifest if self._loaded else self.live()
        return training_options({**manifest.training.options, **_OF_A_TURN, **self._given})

    def obstacle(self) -> str | None:
        """Why no new version could go live now."""
        return standing_obstacle(Store(self._models).state(), 1.0)

    def turn(self, log: Log, elapsed_seconds: float, cursor: dict[str, Any], doubt: str | None = None) -> Turn:
        """The rows must be new. A `doubt` about them holds the version back, as the gate's own findings do."""
        options = self.options()
        assert self._loaded
        parent, scorer = self._loaded
        with training_machine(options) as machine:
            trained = learn_turn(parent, log, elapsed_seconds, options, machine)
            trained.record.cursor = cursor
            trained.record.options |= {
                name: parent.manifest.training.options[name] for name in ("refit", "logged_negatives")
            }
            published = publish(trained, self._models, continued=scorer, doubt=doubt)
        manifest = read_manifest(published.folder)
        if published.live:
            self._loaded = Parent(published.folder, manifest, trained.state), published.scorer
        assert manifest.release and manifest.release.before
        return Turn(published, manifest.release.before)
