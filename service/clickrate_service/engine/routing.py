"""Which version a request gets."""

import hashlib
import random

from clickrate.errors import quoted
from clickrate_service.errors import NotServedError, UnavailableError
from clickrate_service.models.loaded import LoadedVersion, Serving


def live_version(serving: Serving) -> LoadedVersion:
    if serving.live is None:
        raise UnavailableError("no model is loaded yet")
    return serving.live


def version_for_key(serving: Serving, key: str | int | None) -> LoadedVersion:
    """A key lands on the same side in every worker and replica, and stays with the canary as its share grows."""
    live, canary = live_version(serving), serving.canary
    if canary is None:
        return live
    if key is None:
        return canary if random.random() < serving.share else live
    digest = hashlib.blake2b(f"{canary.name}:{key}".encode(), digest_size=8).digest()
    return canary if int.from_bytes(digest) < serving.share * 2**64 else live


def named_version(serving: Serving, name: str) -> LoadedVersion:
    for each in (live_version(serving), serving.canary):
        if each and each.name == name:
            return each
    raise NotServedError(f"version {quoted(name)} is not being served")
