"""Kernels' machine code on disk, filed under a digest of all that went into it.

Numba's own cache looks only at the file that defines a function. A kernel also holds the steps, machine operations and
constants that it takes from other files.
"""

import pickle
import sys
import uuid
from contextlib import suppress
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

from clickrate.kernels.digest import digest, kernel_digest

_SUFFIX = f".{sys.implementation.cache_tag}.nbc"


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """A file for each signature and target, and no index, so processes that compile at once cannot mix them up."""

    def __init__(self, function: Any, compiler: str) -> None:
        """`compiler` names the module that gave the function its flags."""
        self._function, self._compiler, self._name = function, compiler, f"{function.__module__}.{function.__name__}"

    @cached_property
    def _code(self) -> str:
        """Not before the first call: by then the kernel's module has defined all its names."""
        return kernel_digest(self._function, self._compiler)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        if store := _store():
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                return store.rebuild(context, pickle.loads(self._file(signature, context).read_bytes()))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if (store := _store()) and store.check_cachable(compiled):
            file = self._file(signature, compiled.target_context)
            aside = file.with_name(f"{file.name}.{uuid.uuid4().hex}")
            with suppress(OSError):  # a full disk costs only the next start's time
                aside.write_bytes(serialize.dumps(store.reduce(compiled)))
                aside.replace(file)
                self._remove_stale(file.parent)

    def _file(self, signature: Any, context: Any) -> Path:
        variant = digest([signature, context.codegen().magic_tuple(), numba.config.BOUNDSCHECK, numba.config.OPT])
        return Path(_store().locator.get_cache_path(), f"{self._name}-{self._code}-{variant}{_SUFFIX}")

    def _remove_stale(self, folder: Path) -> None:
        """This kernel's earlier code, and that of kernels that were renamed, moved or deleted."""
        for file in folder.glob(f"*-*-*{_SUFFIX}*"):
            name, code, _ = file.name.split("-", 2)
            is_stale = code != self._code if name == self._name else not _is_defined(name)
            if is_stale:
                file.unlink(missing_ok=True)


@cache
def _store() -> Any:
    """One folder for all kernels: where Numba would cache a function from here. None where no folder is writable."""
    with suppress(RuntimeError):
        return caching.CompileResultCacheImpl(digest)
    return None


@cache
def _is_defined(name: str) -> bool:
    module, _, function = name.rpartition(".")
    with suppress(ImportError, ValueError, OSError):
        spec = find_spec(module)
        return bool(spec and spec.origin and f"def {function}(".encode() in Path(spec.origin).read_bytes())
    return False
