"""Keep connections from taking the file descriptors that probes, metrics and new versions need."""

import logging
import math
import resource
import time
from collections import OrderedDict
from contextlib import suppress
from itertools import islice
from typing import Protocol

from clickrate_service.monitoring.events import details

logger = logging.getLogger(__name__)
_RESERVED = 64
_CANDIDATES = 32  # for one eviction, so that it costs the same however many are open
_WARN_EVERY_SECONDS = 60


def raise_descriptor_limit() -> None:
    """The usual soft limit of 1,024 is there for programs that call select()."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError):  # macOS states a hard limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


class Evictable(Protocol):
    def unused_since(self) -> float: ...
    def evict(self) -> None: ...


class OpenConnections:
    """At the limit, a new connection takes the place of one that has long been unused."""

    def __init__(self) -> None:
        self._open: OrderedDict[Evictable, None] = OrderedDict()
        self._warned = -math.inf

    def admit(self, connection: Evictable) -> bool:
        """False if no room could be made. It counts until it leaves, either way."""
        limit, admitted = resource.getrlimit(resource.RLIMIT_NOFILE)[0], True
        while admitted and len(self._open) >= max(limit - _RESERVED, limit // 4):
            self._warn(limit)
            admitted = self._evict_one()
        self._open[connection] = None
        return admitted

    def leave(self, connection: Evictable) -> None:
        self._open.pop(connection, None)

    def _evict_one(self) -> bool:
        unused_since = {each: each.unused_since() for each in islice(self._open, _CANDIDATES)}
        for each in unused_since:
            self._open.move_to_end(each)
        oldest = min(unused_since, key=unused_since.__getitem__)
        if unused_since[oldest] == math.inf:
            return False
        self.leave(oldest)
        oldest.evict()
        return True

    def _warn(self, limit: int) -> None:
        if time.monotonic() - self._warned >= _WARN_EVERY_SECONDS:
            self._warned = time.monotonic()
            logger.warning(
                "out of file descriptors: closing unused connections; raise the limit on open files (ulimit -n)",
                extra=details(limit=limit, connections=len(self._open)),
            )
