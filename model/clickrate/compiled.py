"""How kernels are compiled, and the three machine operations that Numba has no spelling for."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Word: TypeAlias = Any  # a uint64 inside a kernel; mixing one with a signed integer gives a float
Function = TypeVar("Function", bound=Callable[..., Any])
LANES = 16
as_int: Callable[[Any], int] = numba.int64  # in a kernel, int() would leave a uint64 unsigned

# Kernels allocate nothing, so reference counting can go: it would cost two atomic operations an array a call.
_FLAGS = {"nogil": True, "_nrt": False, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    try:
        return cast(Function, numba.njit(cache=True, **_FLAGS)(function))
    except RuntimeError:  # no cache folder is writable, and a read-only install must still start
        return cast(Function, numba.njit(**_FLAGS)(function))


def inlined(function: Function) -> Function:
    """Compile a step of a kernel."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_FLAGS)(function))


def _intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(function))


def _address(context: Any, builder: Any, array_type: Any, array: Any, at: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [at])


@_intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start loading element `at` of the flattened array into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *arguments), cgutils.voidptr_t)
        int32 = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        call = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(call, [address, int32(0), int32(3), int32(1)])  # for reading, into every level, as data

    return types.void(array, types.intp), generate


@_intrinsic
def load_word(_: Any, data: Any, at: Any) -> Any:
    """Eight bytes from `at`, little-endian."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, data, *arguments)
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.intp), generate


@_intrinsic
def multiply_lanes(
    _: Any, out: Any, to: Any, left: Any, at: Any, step: Any, right: Any, start: Any, stride: Any, depth: Any
) -> Any:
    """out[to + k] = sum over d < depth of left[at + d * step] * right[start + d * stride + k], for k < LANES.

    Loops this short defeat the automatic vectoriser. The arrays are flat float32.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out_array, out_at, left_array, left_at, left_step, right_array, right_at, right_step, count = arguments
        vector, index = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, count) as loop:
            left_index = builder.add(left_at, builder.mul(loop.index, left_step))
            right_index = builder.add(right_at, builder.mul(loop.index, right_step))
            scalar = builder.load(_address(context, builder, left, left_array, left_index))
            first_lane = builder.insert_element(vector(None), scalar, ir.IntType(32)(0))
            repeated = builder.shuffle_vector(first_lane, first_lane, index(None))
            address = _address(context, builder, right, right_array, right_index)
            lanes = builder.load(builder.bitcast(address, vector.as_pointer()), align=4)
            product = builder.fmul(repeated, lanes, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        address = _address(context, builder, out, out_array, out_at)
        builder.store(builder.load(total), builder.bitcast(address, vector.as_pointer()), align=4)

    intp = types.intp
    return types.void(out, intp, left, intp, intp, right, intp, intp, intp), generate
