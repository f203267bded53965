"""A MODELS folder: its versions, and the state file that says which of them serve."""

import fcntl
import json
import logging
import os
import re
import shutil
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from clickrate.atomic import flush, replacing
from clickrate.errors import OptionError, VersionError, quoted, suggestion
from clickrate.version_files import MANIFEST, VOCABULARY
from clickrate.versions.manifest import Manifest, read_manifest
from clickrate.versions.state import State

log = logging.getLogger(__name__)
STATE, _STATE_COPY = "state.json", ".state-copy.json"
_RETIRED_COLUMNS = "retired-columns.json"
_LOCK = ".lock"
_UNDONE = ".rolled-back"  # in a version's folder, so that it goes wherever the version is copied
_STAGING = ".staging-"
_CHECKPOINT_SECONDS = 7 * 86400
_URL_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:(/|$)")  # a Path has already lost the second slash
_NAMES = TypeAdapter(list[str])


class DamagedStateError(VersionError):
    """Neither the state file nor its copy says which version is live."""


class Store:
    """Reading takes no lock and writes nothing, so servers can mount the folder read-only."""

    def __init__(self, path: Path) -> None:
        if _URL_SCHEME.match(str(path)):
            raise OptionError(
                f"{path.parts[0]}//{'/'.join(path.parts[1:])} is a URL, and MODELS is a local folder; "
                "mount the storage, or use a local folder and copy it there"
            )
        self.path = path
        self._manifests: dict[str, Manifest] = {}
        self._warned = False

    @property
    def is_one_version(self) -> bool:
        return (self.path / MANIFEST).exists() or (self.path / VOCABULARY).exists()

    def names(self) -> list[str]:
        """Oldest first."""
        if self.is_one_version:
            return ["."]
        try:
            entries = sorted(self.path.iterdir())
        except OSError as error:
            raise VersionError(f"{self.path} is not a folder of models: {error.strerror}") from None
        return [entry.name for entry in entries if not entry.name.startswith(".") and _has_manifest(entry)]

    def state(self) -> State:
        """From the state file, or else its copy. In a folder that never had one, the newest fit version is live."""
        state, is_damaged = self._read_state(STATE)
        if state is None or not (state.live and (self.path / state.live).exists()):
            copy, copy_is_damaged = self._read_state(_STATE_COPY)
            if copy and (state is None or (copy.live and (self.path / copy.live).exists())):
                # The copy is written first, so a change may be under way.
                if not self._warned and time.time() - (self.path / _STATE_COPY).stat().st_mtime > 1:
                    log.warning("%s is lost or damaged; its copy serves until the next change", self.path / STATE)
                    self._warned = True
                return copy
            is_damaged |= copy_is_damaged
        self._warned = False
        if state or self.is_one_version:
            return state or State(live=".")
        names = self.names()
        if is_damaged or (len(names) > 1 and self._has_had_a_state()):
            raise DamagedStateError(
                f"{self.path / STATE} is lost or damaged; name the version that should serve: clickrate promote "
                f"{self.path} VERSION. The newest are {', '.join(names[:-6:-1])}"
            )
        manifests = self.manifests()
        withheld = {name for name, each in manifests.items() if each.release and each.release.role != "live"}
        fit = (name for name in reversed(names) if name not in withheld and not (self.path / name / _UNDONE).exists())
        return State(live=next(fit, None))

    def _read_state(self, name: str) -> tuple[State | None, bool]:
        """With whether the file is there but damaged."""
        try:
            return State.model_validate_json((self.path / name).read_bytes()), False
        except (FileNotFoundError, NotADirectoryError):
            return None, False
        except OSError as error:
            raise VersionError(f"cannot read {self.path / name}: {error.strerror}") from None
        except ValidationError:
            return None, True

    def _has_had_a_state(self) -> bool:
        """An empty lock file says so, also in a folder of release 0.1, which kept no copy."""
        with suppress(OSError):
            return not (self.path / _LOCK).stat().st_size
        return False

    def live_folder(self) -> Path:
        live = self.state().live
        if live is None:
            advice = f"promote {self.path} VERSION" if self.names() else f"train DATA --out {self.path}"
            raise VersionError(f"{self.path} has no live version; run clickrate {advice}")
        return self.path / live

    def folder(self, version: str) -> Path:
        names = self.names()
        if version not in names:
            raise VersionError(f"{self.path} has no version {quoted(version)}{suggestion(version, names)}")
        return self.path / version

    def manifests(self) -> dict[str, Manifest]:
        """Of the versions whose manifest is whole."""
        found = {}
        for name in self.names():
            with suppress(VersionError):
                found[name] = self._manifests.get(name) or read_manifest(self.path / name)
        self._manifests = found
        return found

    def columns(self) -> list[str]:
        """Every column that some version knows, or knew until it was pruned."""
        columns: set[str] = set()
        with suppress(VersionError):
            columns.update(column for manifest in self.manifests().values() for column in manifest.fields.columns)
        with suppress(OSError, ValidationError):  # read last, as `prune` writes it first
            columns.update(_NAMES.validate_json((self.path / _RETIRED_COLUMNS).read_bytes()))
        return sorted(columns)

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self.is_one_version:
            raise OptionError(f"{self.path} is one version; give the folder that holds the versions")
        self.names()
        with suppress(FileExistsError), (self.path / _LOCK).open("x") as new:
            new.write("No state has been written here yet.")
        with (self.path / _LOCK).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def write_state(self, state: State) -> None:
        """Under the lock. The copy goes first, so that it is never the older one."""
        present = set(self.names())
        reasons = {name: reason for name, reason in state.reasons.items() if name in present}
        for name in (_STATE_COPY, STATE):
            with replacing(self.path / name) as staged:
                staged.write_text(state.model_copy(update={"reasons": reasons}).model_dump_json(indent=1))
        with suppress(FileNotFoundError):
            os.truncate(self.path / _LOCK, 0)

    @contextmanager
    def staging(self) -> Iterator[tuple[str, Path]]:
        """A new version's name, and a hidden folder to write it in, which is gone afterwards unless `adopt`ed."""
        version = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
        folder = self.path / f"{_STAGING}{version}"
        self.path.mkdir(parents=True, exist_ok=True)
        with self.locked():
            folder.mkdir()
            claim = (folder / _LOCK).open("a")  # a killed run loses it, which is how `prune` knows
            fcntl.flock(claim, fcntl.LOCK_EX)
        try:
            yield version, folder
        finally:
            claim.close()
            shutil.rmtree(folder, ignore_errors=True)

    def adopt(self, version: str, staged: Path) -> None:
        """Under the lock. The version is then whole and in place, but not live."""
        (staged / _LOCK).unlink()
        for path in (*staged.iterdir(), staged):
            flush(path)
        self.write_state(self.state())  # without one, arriving could make it live
        staged.rename(self.path / version)
        flush(self.path)

    def promote(self, version: str, share: float = 1.0) -> State:
        if not 0 < share <= 1:
            raise OptionError(f"--share: should be above 0 and at most 1, got {share}")
        with self.locked():
            self._verify(version)
            try:
                state = self.state()
            except DamagedStateError:
                state = State(live=None)
            if share < 1 and state.live in (None, version):
                raise OptionError(
                    f"a canary needs another version to be live beside it; promote {version} without --share"
                )
            state = state.with_live(version) if share == 1 else state.with_canary(version, share)
            self.write_state(state := state.because(version, "it was promoted"))
            self._mark_undone({version}, False)
        return state

    def rollback(self) -> State:
        """Undo the last change of what serves."""
        with self.locked():
            current = self.state()
            state = current.rolled_back(self.names())
            if state is None:
                raise VersionError(f"no version in {self.path} was live before this one; use clickrate promote")
            for version in filter(None, {state.live, state.canary} - {current.live, current.canary}):
                self._verify(version)
            self.write_state(state)
            self._mark_undone(state.undone_since(current), True)
        return state

    def previous(self, state: State) -> str | None:
        present = self.names()
        return next((name for name in reversed(state.history) if name in present), None)

    def prune(self, keep: int, among: Container[str] | None = None) -> list[str]:
        """Gives what it deleted. It spares the versions that are not `among` those named."""
        if keep < 0:
            raise OptionError(f"--keep: should be 0 or more, got {keep}")
        with self.locked():
            state, names = self.state(), self.names()
            spared = {state.live, state.canary, self.previous(state), *names[max(len(names) - keep, 0) :]}
            spared.add((state.rolled_back(names) or state).canary)
            ours = self.manifests()  # another program's folder may have a manifest.json too
            old = [
                name
                for name in names
                if name not in spared
                and (among is None or name in among)
                and (name in ours or (self.path / name / VOCABULARY).exists())
            ]
            if old:
                with replacing(self.path / _RETIRED_COLUMNS) as staged:
                    staged.write_text(json.dumps(self.columns()))
            abandoned = [folder for folder in self.path.glob(f"{_STAGING}*") if not _is_claimed(folder)]
            # Hidden first, so that a version is whole or absent even if this is interrupted.
            for folder in (
                *abandoned,
                *((self.path / name).rename(self.path / f"{_STAGING}old-{name}") for name in old),
            ):
                folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
            stale = [
                path
                for path in self.path.glob(".*checkpoint-*")
                if time.time() - path.stat().st_mtime > _CHECKPOINT_SECONDS
            ]
            for path in stale:
                path.unlink()
        return [*old, *(path.name for path in (*abandoned, *stale))]

    def _mark_undone(self, versions: set[str], undone: bool) -> None:
        for mark in (self.path / version / _UNDONE for version in versions):
            with suppress(OSError):  # a version's folder may be read-only
                mark.touch() if undone else mark.unlink()

    def _verify(self, version: str) -> None:
        folder = self.folder(version)
        read_manifest(folder).verify_files(folder)


def _has_manifest(folder: Path) -> bool:
    with suppress(OSError):  # such as lost+found, which only root may enter
        return (folder / MANIFEST).exists()
    return False


def _is_claimed(folder: Path) -> bool:
    with (folder / _LOCK).open("a") as claim:
        try:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
