"""Writes that a crash cannot leave half done."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def flush(path: Path) -> None:
    """To the disk, so that a rename never outlives a power cut that the contents do not."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` if the block ends well."""
    staged = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield staged
        flush(staged)
        staged.replace(path)
        flush(path.parent)
    finally:
        staged.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """With whatever a killed `replacing` left of it."""
    for each in (path, *path.parent.glob(f".{glob.escape(path.name)}.*.partial")):
        each.unlink(missing_ok=True)
