"""How kernels are compiled, and machine operations that Numba has no spelling for."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from clickrate.kernels.cache import KernelCache

Array: TypeAlias = NDArray[Any]
Word: TypeAlias = Any  # a uint64 inside a kernel; mixing one with a signed integer gives a float
Function = TypeVar("Function", bound=Callable[..., Any])
as_int: Callable[[Any], int] = numba.int64  # in a kernel, int() would leave a uint64 unsigned
CACHE_LINE_BYTES = 64

# Kernels allocate nothing, so reference counting can go: it would cost two atomic operations an array a call.
_FLAGS = {"nogil": True, "_nrt": False, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    dispatcher = numba.njit(**_FLAGS)(function)
    dispatcher._cache = KernelCache(function, __name__)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Compile a step of a kernel."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_FLAGS)(function))


def read_only(array: Array) -> Array:
    """Numba compiles a kernel again for a writable array, so those that may be mapped or borrowed always are not."""
    array.flags.writeable = False
    return array


def aligned_zeros(size: int, dtype: type) -> Array:
    """Starting on a cache line, so that a small row of it is fetched in as few lines as can be."""
    spare: Array = np.zeros(size + CACHE_LINE_BYTES, dtype)
    return spare[-spare.ctypes.data % CACHE_LINE_BYTES // spare.itemsize :][:size]


def machine_operation(function: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(function))


def element_address(context: Any, builder: Any, array_type: Any, array: Any, at: Any, count: Any) -> Any:
    """Of `count` elements of the flattened array. With NUMBA_BOUNDSCHECK=1, an IndexError if any lies outside it."""
    parts = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        assert array_type.layout == "C", f"{array_type} cannot be flattened"
        count = at.type(count) if isinstance(count, int) else builder.sext(count, at.type)
        with builder.if_then(builder.icmp_signed(">", count, at.type(0))):
            for index in (at, builder.add(at, builder.sub(count, at.type(1)))):
                cgutils.do_boundscheck(context, builder, index, parts.nitems)
    return builder.gep(parts.data, [at])


@machine_operation
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start loading element `at` of the flattened array into the cache. It may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(
            element_address(context, builder, array, arguments[0], arguments[1], 0), cgutils.voidptr_t
        )
        int32 = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        call = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(call, [address, int32(0), int32(3), int32(1)])  # for reading, into every level, as data

    return types.void(array, types.intp), generate


@machine_operation
def _elements_a_line(_: Any, array: Any) -> Any:
    """A constant, where `array.itemsize` would be read and divided by at each call."""
    return types.intp(array), lambda context, *_: context.get_constant(
        types.intp, 8 * CACHE_LINE_BYTES // array.dtype.bitwidth
    )


@inlined
def prefetch_run(array: Array, start: int, count: int) -> None:
    at, last = start, start + count - 1
    while at < last:
        prefetch(array, at)
        at += _elements_a_line(array)
    prefetch(array, last)


@machine_operation
def load_word(_: Any, data: Any, at: Any) -> Any:
    """Eight bytes from `at`, little-endian."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = element_address(context, builder, data, arguments[0], arguments[1], 64 // data.dtype.bitwidth)
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.intp), generate
