"""Counters in files that one worker maps, and that any worker can sum."""

import fcntl
import os
import secrets
from contextlib import suppress
from pathlib import Path

import numpy as np

from clickrate.kernels.compiling import Array
from clickrate_service.shared_folder import remove_unless_locked

WORKER_GROUP = "worker"  # each version has a group too
_KEPT_GROUPS = 21  # 20 versions, and the workers' own


class CounterFiles:
    """A folder for each group, and in it a file for each worker. So that no total ever falls, a file stays when its
    worker dies or stops serving that version, and a group is only removed whole."""

    def __init__(self, shared_folder: Path) -> None:
        self._groups = shared_folder / "counters"
        self._own_name = f"{os.getpid()}.{secrets.token_hex(4)}"
        self._groups.mkdir(exist_ok=True)

    def create(self, group: str, size: int) -> Array:
        """This worker's part, with what it counted before."""
        (folder := self._groups / group).mkdir(exist_ok=True)
        os.utime(folder)
        with (folder / self._own_name).open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_SH)  # lasts as long as the mapping
            file.write(bytes(8 * size - file.tell()))
            file.flush()
            return np.asarray(np.memmap(file, np.float64, "r+"))

    def total(self, group: str, size: int) -> Array:
        """Raises rather than leave out a file that cannot be read."""
        parts = (path.read_bytes() for path in sorted((self._groups / group).iterdir()))
        return sum((np.frombuffer(part) for part in parts if len(part) == 8 * size), np.zeros(size))  # else it is new

    def remove_old_groups(self) -> None:
        """Those that no worker has mapped, but for the latest, to which a rollback may return."""
        with suppress(FileNotFoundError):  # another worker is at it
            for folder in sorted(self._groups.iterdir(), key=os.path.getmtime)[:-_KEPT_GROUPS]:
                remove_unless_locked(folder, folder.iterdir())

    def resident_bytes(self, group: str) -> dict[int, int]:
        """Of each living worker, by process id. Pages that they share count for each."""
        found = {}
        for pid in map(_pid, (self._groups / group).iterdir()):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, 0)
                found[pid] = 0
                with suppress(OSError):  # only Linux has it
                    found[pid] = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        return found


def _pid(path: Path) -> int:
    return int(path.name.split(".")[0])
