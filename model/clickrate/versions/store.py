"""A MODELS folder: its versions, and the state file that says which of them serve."""

import fcntl
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from clickrate.errors import OptionError, VersionError, quoted, suggestion
from clickrate.versions.atomic import flush, replacing
from clickrate.versions.files import MANIFEST, VOCABULARY
from clickrate.versions.manifest import Manifest, read_manifest

STATE = "state.json"
_LOCK = ".lock"
_STAGING = ".staging-"
_HISTORY_LENGTH = 100
_CHECKPOINT_SECONDS = 7 * 86400


class State(BaseModel, frozen=True):
    live: str | None = None
    history: tuple[str, ...] = ()  # the versions that were live before, the latest last
    canary: str | None = None
    share: float = 0.0
    hold: bool = False  # set by a rollback: `train` promotes nothing until the next `promote`

    def with_live(self, version: str) -> "State":
        history = (*self.history, self.live) if self.live not in (None, version) else self.history
        return self.model_copy(update={"live": version, "history": history[-_HISTORY_LENGTH:]})


class Store:
    """Reading takes no lock and writes nothing, so servers can mount the folder read-only."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._manifests: dict[str, Manifest] = {}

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
        """Without a state file, as in a folder that versions were copied into, the newest is live."""
        try:
            return State.model_validate_json((self.path / STATE).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return State(live=next(reversed(self.names()), None))
        except (OSError, ValidationError):
            raise VersionError(
                f"{self.path / STATE} is unreadable; restore it, or delete it and run clickrate promote"
            ) from None

    def live_folder(self) -> Path:
        live = self.state().live
        if live is None:
            raise VersionError(f"{self.path} has no live version; run clickrate train DATA --out {self.path}")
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
        """Every column that some version knows."""
        with suppress(VersionError):
            return sorted({column for manifest in self.manifests().values() for column in manifest.fields.columns})
        return []

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self.is_one_version:
            raise OptionError(f"{self.path} is one version; give the folder that holds the versions")
        self.names()
        with (self.path / _LOCK).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def write_state(self, state: State) -> None:
        """Under the lock."""
        with replacing(self.path / STATE) as staged:
            staged.write_text(state.model_dump_json(indent=1))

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
        if not (self.path / STATE).exists() and self.names():
            self.write_state(self.state())  # else arriving would make it live
        staged.rename(self.path / version)
        flush(self.path)

    def promote(self, version: str, share: float = 1.0) -> State:
        if not 0 < share <= 1:
            raise OptionError(f"--share: should be above 0 and at most 1, got {share}")
        with self.locked():
            self._verify(version)
            state = self.state()
            if share == 1:
                state = State(live=version, history=state.with_live(version).history)
            elif state.live in (None, version):
                raise OptionError(
                    f"a canary needs another version to be live beside it; promote {version} without --share"
                )
            else:
                state = State(live=state.live, history=state.history, canary=version, share=share)
            self.write_state(state)
        return state

    def rollback(self) -> State:
        """Undo the latest change: end a canary if there is one, else return to the version that was live before."""
        with self.locked():
            state = self.state()
            live, history = state.live, self._earlier(state)
            if not state.canary:
                if not history:
                    raise VersionError(f"no version in {self.path} was live before this one; use clickrate promote")
                self._verify(live := history.pop())
            state = State(live=live, history=tuple(history), hold=True)
            self.write_state(state)
        return state

    def previous(self, state: State) -> str | None:
        return next(reversed(self._earlier(state)), None)

    def prune(self, keep: int) -> list[str]:
        """Gives what it deleted."""
        if keep < 0:
            raise OptionError(f"--keep: should be 0 or more, got {keep}")
        with self.locked():
            state, names = self.state(), self.names()
            spared = {state.live, state.canary, self.previous(state), *names[max(len(names) - keep, 0) :]}
            ours = self.manifests()  # another program's folder may have a manifest.json too
            old = [
                name
                for name in names
                if name not in spared and (name in ours or (self.path / name / VOCABULARY).exists())
            ]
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

    def _earlier(self, state: State) -> list[str]:
        present = set(self.names())
        earlier = [name for name in state.history if name in present]
        while earlier and earlier[-1] == state.live:
            earlier.pop()
        return earlier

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
