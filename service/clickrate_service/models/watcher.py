"""Follow the state file of MODELS: load, verify and warm up a version, then swap it in."""

import hashlib
import logging
import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

from clickrate.errors import ClickrateError, VersionError
from clickrate.requests.reader import RequestReader
from clickrate.scoring.runtimes import Runtime
from clickrate.scoring.scorer import Scorer
from clickrate.tables.folder import FOLDER as TABLES
from clickrate.versions.state import State
from clickrate.versions.store import Store
from clickrate_service.models.loaded import LoadedVersion, Serving
from clickrate_service.models.shared_arrays import SharedArrays
from clickrate_service.monitoring.counter_files import CounterFiles
from clickrate_service.monitoring.counters import VersionCounters, WorkerCounters
from clickrate_service.monitoring.events import details
from clickrate_service.settings import Settings

logger = logging.getLogger(__name__)
_RETRY_SECONDS = 30  # of a failed version whose files have not changed


class ModelWatcher:
    def __init__(
        self,
        models: Path,
        settings: Settings,
        runtime: Runtime,
        shared_folder: Path,
        files: CounterFiles,
        counters: WorkerCounters,
    ) -> None:
        self.runtime, self.serving, self.state, self.out_of_date = runtime, Serving(), State(live=None), False
        self._store, self._settings, self._counter_files, self._counters = Store(models), settings, files, counters
        self._load_array = SharedArrays(shared_folder).load
        self._by_name: dict[str, LoadedVersion] = {}
        self._failures: dict[str, tuple[object, float, ClickrateError]] = {}  # name -> its files then, when, why
        self._columns: list[str] = []
        self._stopping = threading.Event()

    def load_first(self) -> None:
        """Raises if there is a live version and neither it nor any before it loads."""
        self.refresh()
        if self.state.live and not self.serving.live:
            raise self._failures[self.state.live][2]
        if not self.serving.live:
            logger.info("no version yet; waiting for the first")

    def start(self) -> None:
        threading.Thread(target=self._follow, name="model-watcher", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _follow(self) -> None:
        if sys.platform == "linux":  # where it applies to this thread alone
            os.nice(10)
        complaint = None
        while not self._stopping.wait(self._settings.poll_seconds):
            try:
                self.refresh()
                complaint = None
            except Exception as error:  # the folder may be away for a while; what is loaded serves on
                self.out_of_date = True
                if complaint != str(error):
                    self._counters.reloads["failed"][0] += 1
                    logger.error("cannot read the models folder", extra=details(reason=(complaint := str(error))))

    def refresh(self) -> None:
        # A field that has been accepted stays so, whatever becomes of the version that brought it.
        state, columns = self._store.state(), sorted({*self._columns, *self._store.columns()})
        if columns != self._columns:
            self._columns = columns
            for loaded in self._by_name.values():
                self._give_reader(loaded.scorer)
        wanted, canary = self._loaded(state.live), self._loaded(state.canary)
        # A worker that starts while the live version is damaged serves what its siblings still do.
        live = wanted or self.serving.live or next(filter(None, map(self._loaded, reversed(state.history))), None)
        serving = Serving(live, canary, state.share) if live and canary and canary is not live else Serving(live)
        if serving != self.serving:
            self.serving = serving
            logger.info(
                "serving",
                extra=details(live=live and live.name, canary=canary and canary.name, share=serving.share),
            )
        self.state, self.out_of_date = state, bool((state.live and not wanted) or (state.canary and not canary))
        for name, loaded in list(self._by_name.items()):
            if loaded not in serving.versions:
                del self._by_name[name]
                self._counter_files.remove_old_groups()
        self._failures = {
            name: self._failures[name] for name in self._failures.keys() & {state.live, state.canary, *state.history}
        }
        for loaded in serving.versions:
            if loaded.scorer.refresh_tables():
                logger.info("tables changed", extra=details(version=loaded.name))

    def _loaded(self, name: str | None) -> LoadedVersion | None:
        if name is None or name in self._by_name:
            return self._by_name.get(name or "")
        files = _file_stamps(self._store.path / name), _file_stamps(self._store.path / TABLES)
        if (
            name in self._failures
            and self._failures[name][0] == files
            and time.monotonic() - self._failures[name][1] < _RETRY_SECONDS
        ):
            return None
        try:
            self._by_name[name] = self._load(name)
        except ClickrateError as error:
            self._failures[name] = files, time.monotonic(), error.with_traceback(None)
            self._counters.reloads["failed"][0] += 1
            logger.error("cannot load a version", extra=details(version=name, reason=str(error)))
            return None
        self._counters.reloads["loaded"][0] += 1
        return self._by_name[name]

    def _load(self, name: str) -> LoadedVersion:
        folder = self._store.path / name
        if not Store(folder).is_one_version:
            raise VersionError(f"{folder} is absent, or is not a version")
        scorer = Scorer(
            folder, **asdict(self.runtime), item_cache_mib=self._settings.item_cache_mib, load_array=self._load_array
        )
        self._give_reader(scorer)
        slots = len(scorer.new_tally())
        group = hashlib.sha256(f"{name}:{slots}".encode()).hexdigest()[:16]
        unmapped = VersionCounters(slots)
        unmapped.add(np.zeros(1), scorer.new_tally())  # compiles its kernel ahead of traffic
        return LoadedVersion(scorer, group, VersionCounters(slots, self._counter_files.create(group, unmapped.size)))

    def _give_reader(self, scorer: Scorer) -> None:
        accepted = self._columns if not self._store.is_one_version else Store(scorer.folder.parent).columns()
        scorer.reader = RequestReader(
            scorer.schema, accepted, self._settings.allow_unknown_fields, self._settings.max_impressions
        )


def _file_stamps(folder: Path) -> object:
    with suppress(OSError), os.scandir(folder) as entries:
        return {entry.name: (entry.stat().st_size, entry.stat().st_ctime_ns) for entry in entries}
    return None
