"""Bytes from Python, for a library that only opens paths."""

import fcntl
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Thread

_PIPE_BYTES = 2**20  # with the usual 64 KiB, the two threads take turns thousands of times a second


@contextmanager
def piped(chunks: Iterable[bytes]) -> Iterator[str]:
    """A path from which the chunks can be read once. An error in making them is raised when the block ends."""
    read_end, write_end = os.pipe()
    failures: list[Exception] = []
    with suppress(AttributeError, PermissionError):  # only Linux can, and only within the user's allowance
        fcntl.fcntl(write_end, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def feed() -> None:
        try:
            with suppress(BrokenPipeError), os.fdopen(write_end, "wb") as pipe:
                pipe.writelines(chunks)
        except Exception as error:
            failures.append(error)

    feeder = Thread(target=feed, daemon=True)  # a reader that is still suspended at exit must not hold it up
    feeder.start()
    try:
        yield f"/dev/fd/{read_end}"
    finally:
        os.close(read_end)
        if not sys.is_finalizing():
            feeder.join()
    if failures:
        raise failures[0]
