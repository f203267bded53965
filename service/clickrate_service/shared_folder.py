"""The folder in memory that the processes of one server share. Whichever of them ends last removes it."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_SHARED_MEMORY = Path("/dev/shm")  # writable even where the root file system is not
_PREFIX, _IN_USE = "clickrate-", "in-use"


@contextmanager
def new_shared_folder() -> Iterator[Path]:
    """Also removes those of servers whose every process was killed."""
    parent = _SHARED_MEMORY if _SHARED_MEMORY.is_dir() else Path(tempfile.gettempdir())
    for mark in parent.glob(f"{_PREFIX}*/{_IN_USE}"):
        remove_unless_locked(mark.parent, [mark])
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as name, Path(name, "new").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        Path(lock.name).rename(Path(name, _IN_USE))  # only now, or another server's start could take it for abandoned
        yield Path(name)


@contextmanager
def using(folder: Path) -> Iterator[None]:
    try:
        with (folder / _IN_USE).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield
    finally:
        remove_unless_locked(folder, [folder / _IN_USE])


def remove_unless_locked(folder: Path, files: Iterable[Path]) -> None:
    """The kernel drops a process's locks when it ends, however it ends."""
    with suppress(OSError), ExitStack() as locks:
        for path in files:
            fcntl.flock(locks.enter_context(path.open()), fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder)
