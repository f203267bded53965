"""A version's large arrays, copied once into memory that all workers map.

Mapping its files would be cheaper, but copying a version over itself truncates them, and that kills whoever maps them.
"""

import fcntl
import os
import shutil
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np

from clickrate.errors import VersionError
from clickrate.kernels.compiling import Array, read_only
from clickrate.version_files import checksum, map_array


class SharedArrays:
    """A copy is a file without a name, which goes with the last process that holds it, and which /dev/shm's size
    does not bound. Each holder leaves a link to its descriptor in the workers' `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, path: Path, sha256: str) -> Array:
        if not hasattr(os, "memfd_create"):
            return read_only(np.load(path))
        with (self._folder / "arrays.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            descriptor = self._from_another_worker(sha256) or _copy(path, sha256)
            link = self._folder / f"array-{sha256}-{os.getpid()}-{descriptor}"
            link.unlink(missing_ok=True)
            link.symlink_to(f"/proc/{os.getpid()}/fd/{descriptor}")
        array = map_array(_path_of(descriptor))
        weakref.finalize(array.base, _release, link, descriptor)
        return array

    def _from_another_worker(self, sha256: str) -> int | None:
        for link in self._folder.glob(f"array-{sha256}-*"):
            with suppress(OSError):
                if sha256 in str(link.readlink().readlink()):  # else its worker is dead, and the process id reused
                    descriptor = os.open(link, os.O_RDONLY)
                    if sha256 in str(_path_of(descriptor).readlink()):  # else it has let go since
                        return descriptor
                    os.close(descriptor)
            link.unlink(missing_ok=True)
        return None


def _copy(path: Path, sha256: str) -> int:
    descriptor = os.memfd_create(sha256)
    try:
        shutil.copyfile(path, _path_of(descriptor))
        if checksum(_path_of(descriptor)) != sha256:
            raise VersionError(f"{path} changed while it was being loaded")
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def _path_of(descriptor: int) -> Path:
    return Path(f"/proc/self/fd/{descriptor}")


def _release(link: Path, descriptor: int) -> None:
    link.unlink(missing_ok=True)
    os.close(descriptor)
