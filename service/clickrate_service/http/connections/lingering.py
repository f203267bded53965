"""Close a connection in stages (RFC 9112, 9.6).

Closing a socket while its peer still sends resets the connection, and a reset can destroy a reply that the peer has
not read yet. So the sending side is closed first, and what still arrives is dropped until the peer closes too.
"""

import asyncio
import fcntl
import struct
import termios
import time
from contextlib import suppress

MAX_DROPPED_BYTES = 2**30
_QUIET_SECONDS = 1.0


class LingeringTransport:
    """What uvicorn uses of a transport, with a `close` that lingers. Its connection reports what arrives to `drop`."""

    def __init__(self, transport: asyncio.Transport, longest_seconds: float) -> None:
        self._transport, self._longest_seconds = transport, longest_seconds
        self.write, self.abort, self.get_extra_info = transport.write, transport.abort, transport.get_extra_info
        self.resume_reading = transport.resume_reading
        self.lingers, self.droppable_bytes = False, MAX_DROPPED_BYTES

    def is_closing(self) -> bool:
        return self.lingers or self._transport.is_closing()

    def pause_reading(self) -> None:
        if not self.lingers:
            self._transport.pause_reading()

    def close(self) -> None:
        if not self.is_closing():
            self.lingers, self._gives_up = True, time.monotonic() + self._longest_seconds
            self._transport.write_eof()
            self._transport.resume_reading()
            self._close_if_quiet(None)

    def drop(self, received: int) -> None:
        self.droppable_bytes -= received
        if self.droppable_bytes < 0:
            self.abort()

    def unsent_bytes(self) -> int:
        """0 once the kernel has them all. Until then its share counts too: it takes more only in large steps."""
        if unsent := self._transport.get_write_buffer_size():
            with suppress(OSError):  # only Linux tells
                queued = fcntl.ioctl(self.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4))
                unsent += struct.unpack("i", queued)[0]
        return unsent

    def _close_if_quiet(self, droppable_before: int | None) -> None:
        if self._transport.is_closing():
            return
        over = droppable_before == self.droppable_bytes or time.monotonic() >= self._gives_up
        if over and not self.unsent_bytes():
            self._transport.close()
        else:
            asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._close_if_quiet, self.droppable_bytes)
