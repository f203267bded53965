"""Arrays that live on disk."""

import errno
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from clickrate.errors import TrainingError
from clickrate.kernels.compiling import Array


class ScratchArray:
    """Appended to, then mapped. Its file has no name, so even a killed run leaves nothing behind."""

    def __init__(self, folder: Path | None, dtype: Any, *row_shape: int) -> None:
        self.folder, self._dtype, self._row_shape = folder or Path(tempfile.gettempdir()), dtype, row_shape
        self.length = 0
        try:
            self._file = tempfile.TemporaryFile(dir=self.folder, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise self._failure(error) from None

    def append(self, rows: Array) -> None:
        # Written, not mapped: a full disk is then an error and not a SIGBUS.
        remaining = np.ascontiguousarray(rows, self._dtype).reshape(-1).view(np.uint8).data
        try:
            while remaining:
                remaining = remaining[self._file.write(remaining) :]
        except OSError as error:
            raise self._failure(error) from None
        self.length += len(rows)

    def mapped(self) -> Array:
        return np.asarray(np.memmap(self._file, self._dtype, "r+", shape=(self.length, *self._row_shape)))

    def close(self) -> None:
        """A mapping outlives this."""
        self._file.close()

    def _failure(self, error: OSError) -> TrainingError:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        need = "8 bytes for each field of each row" if full else "a folder that exists and can be written to"
        return TrainingError(
            f"cannot write scratch files in {self.folder}: {error.strerror}. "
            f"Training needs {need}; choose another folder with --scratch"
        )
