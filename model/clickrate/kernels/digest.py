"""A digest of all that a kernel's machine code is made from, found by following the names in its code."""

import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from inspect import unwrap
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

_OURS = __name__.partition(".")[0]  # how the names of our packages start


def digest(parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def kernel_digest(kernel: FunctionType, compiler: str) -> str:
    """Of every function that the kernel reaches, and of the module `compiler`."""
    reached = [kernel]
    for function in reached:
        reached += [each for each in _parts(function)[1] if each not in reached]
    return digest([numba.__version__, _source(compiler), [_parts(each)[0] for each in reached]])


@cache
def _source(module: str) -> str:
    return hashlib.sha256(Path(str(sys.modules[module].__file__)).read_bytes()).hexdigest()


@cache
def _parts(function: FunctionType) -> tuple[str, list[FunctionType]]:
    """(a digest of its source file, its code and the values that it names; the functions of ours among those).

    The loaded code counts beside the file, which may have been replaced since it was imported.
    """
    codes, called = list(_with_nested(function.__code__)), list[FunctionType]()
    names = sorted({name for code in codes for name in code.co_names})

    def named_in(scope: dict[str, Any]) -> list[Any]:
        return [(name, described(scope[name])) for name in names if name in scope]

    def described(value: Any) -> Any:
        if isinstance(value, ModuleType):
            return named_in(vars(value)) if value.__name__.startswith(_OURS) else value.__name__
        if isinstance(value, np.ndarray):
            return value.dtype.str, value.shape, value.tobytes()
        if isinstance(value, tuple | list):
            return list(map(described, value))
        if isinstance(value, dict):
            return described(list(value.items()))
        if isinstance(value, frozenset | set):
            return sorted(map(repr, value))
        if isinstance(value, CodeType):
            return value.co_name
        if isinstance(value, np.generic):
            return described(np.asarray(value))  # its repr follows the print options
        if not callable(value) or not hasattr(value, "__qualname__"):
            return repr(value)
        if isinstance(plain := unwrap(value), FunctionType) and plain.__module__.startswith(_OURS):
            called.append(plain)
        elif isinstance(value, type) and value.__module__.startswith(_OURS):
            return _source(value.__module__), value.__qualname__
        return value.__qualname__

    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    code = [(each.co_code, each.co_names, each.co_consts) for each in codes]
    values = described([code, closure, function.__defaults__]), named_in(function.__globals__)
    return digest([_source(function.__module__), values]), called


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)
