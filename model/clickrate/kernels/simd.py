"""Sixteen float32s at a time, for kernels whose loops are too short for the automatic vectoriser.

LLVM maps a vector to whatever registers the CPU has. An index is into the flattened array, and is checked only under
NUMBA_BOUNDSCHECK=1. An int16 array holds bfloat16s, which loads widen and stores round. A store to a uint8 array rounds
to a whole number from -128 to 127, and adds BYTE_ZERO.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import models, register_jitable, register_model

from clickrate.kernels.compiling import Array, element_address, inlined, machine_operation

LANES = 16
BYTE_ZERO = 128
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDICES, _HALVES, _BYTES = (ir.VectorType(ir.IntType(bits), LANES) for bits in (32, 16, 8))


class _VectorType(types.Type):
    pass


_vector = _VectorType("float32x16")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@register_jitable  # type: ignore[untyped-decorator]
def in_whole_vectors(count: int) -> int:
    """Rounded up to a multiple of LANES. Kernels may call it too."""
    return -(-count // LANES) * LANES


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, at: Any, count: Any = None) -> Any:
    """To a vector, of which `count` lanes at most will be touched."""
    lanes = ir.IntType(32)(LANES)
    touched = LANES if count is None else builder.select(builder.icmp_signed("<", count, lanes), count, lanes)
    stored = {types.float32: _VECTOR, types.int16: _HALVES, types.uint8: _BYTES}[array_type.dtype]
    return builder.bitcast(element_address(context, builder, array_type, array, at, touched), stored.as_pointer())


def _repeated(builder: Any, scalar: Any) -> Any:
    first_lane = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, _INDICES(None))


def _widened(builder: Any, stored: Any) -> Any:
    if stored.type == _VECTOR:
        return stored
    return builder.bitcast(builder.shl(builder.zext(stored, _INDICES), _INDICES([16] * LANES)), _VECTOR)


def _rounded(builder: Any, vector: Any, stored_type: Any) -> Any:
    """To the nearest, and ties to even."""
    if stored_type == _VECTOR:
        return vector
    if stored_type == _BYTES:
        for comparison, bound in ((">", _VECTOR([-128.0] * LANES)), ("<", _VECTOR([127.0] * LANES))):
            vector = builder.select(builder.fcmp_ordered(comparison, vector, bound), vector, bound)
        # At this size a float32 has no fraction left, and its low bits are the whole number.
        whole = builder.fadd(vector, _VECTOR([2.0**23 + BYTE_ZERO] * LANES))
        return builder.trunc(builder.bitcast(whole, _INDICES), _BYTES)
    bits, half = builder.bitcast(vector, _INDICES), _INDICES([16] * LANES)
    odd = builder.and_(builder.lshr(bits, half), _INDICES([1] * LANES))
    return builder.trunc(builder.lshr(builder.add(builder.add(bits, odd), _INDICES([0x7FFF] * LANES)), half), _HALVES)


def _masked(builder: Any, verb: str, result: Any, before: list[Any], pointer: Any, count: Any, after: list[Any]) -> Any:
    mask = builder.icmp_signed("<", _INDICES(list(range(LANES))), _repeated(builder, count))
    operands = [*before, pointer, ir.IntType(32)(1), mask, *after]
    name = f"llvm.masked.{verb}.v{LANES}{pointer.type.pointee.element.intrinsic_name}.p0"
    shape = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), operands)


@machine_operation
def zeros(_: Any) -> Any:
    return _vector(), lambda *_: _VECTOR(None)


@machine_operation
def load(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _widened(builder, builder.load(_pointer(context, builder, array, *arguments), align=1))

    return _vector(array, types.intp), generate


@machine_operation
def load_first(_: Any, array: Any, at: Any, count: Any) -> Any:
    """Reads `count` elements at most. The other lanes are 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, array, *arguments)
        stored = pointer.type.pointee
        return _widened(builder, _masked(builder, "load", stored, [], pointer, arguments[2], [stored(None)]))

    return _vector(array, types.intp, types.int32), generate


@machine_operation
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _pointer(context, builder, array, *arguments[:2])
        builder.store(_rounded(builder, arguments[2], pointer.type.pointee), pointer, align=1)

    return types.void(array, types.intp, _vector), generate


@machine_operation
def store_first(_: Any, array: Any, at: Any, count: Any, vector: Any) -> Any:
    """Writes `count` elements at most."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _pointer(context, builder, array, *arguments[:3])
        stored = _rounded(builder, arguments[3], pointer.type.pointee)
        _masked(builder, "store", ir.VoidType(), [stored], pointer, arguments[2], [])

    return types.void(array, types.intp, types.int32, _vector), generate


@machine_operation
def repeated(_: Any, scalar: Any) -> Any:
    return _vector(types.float32), lambda _, builder, __, arguments: _repeated(builder, *arguments)


@machine_operation
def add_product(_: Any, total: Any, left: Any, right: Any) -> Any:
    """total + left * right"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(arguments[0], builder.fmul(*arguments[1:], flags=["contract"]), flags=["contract"])

    return _vector(_vector, _vector, _vector), generate


@machine_operation
def maximum(_: Any, left: Any, right: Any) -> Any:
    """A NaN on the left stays."""
    return _vector(_vector, _vector), lambda _, builder, __, pair: builder.select(
        builder.fcmp_ordered("<", *pair), pair[1], pair[0]
    )


@inlined
def add_scaled(total: Any, scale: float, vector: Any) -> Any:
    return add_product(total, repeated(scale), vector)


@inlined
def add_to(array: Array, at: int, scale: float, vector: Any) -> None:
    store(array, at, add_scaled(load(array, at), scale, vector))


@inlined
def scaled(scale: float, vector: Any) -> Any:
    return add_scaled(zeros(), scale, vector)


@machine_operation
def transpose(_: Any, array: Any, source: Any, source_stride: Any, target: Any, target_stride: Any) -> Any:
    """A square of LANES rows, from one place in `array` to another. Four perfect shuffles transpose it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def pointers(start: Any, stride: Any) -> list[Any]:
            offsets = (builder.add(start, builder.mul(stride, stride.type(row))) for row in range(LANES))
            return [_pointer(context, builder, array, arguments[0], offset) for offset in offsets]

        rows, half = [builder.load(pointer, align=4) for pointer in pointers(*arguments[1:3])], LANES // 2
        halves = [_INDICES([start + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for start in (0, half)]
        for _ in range(4):
            rows = [builder.shuffle_vector(rows[row], rows[row + half], each) for row in range(half) for each in halves]
        for row, pointer in zip(rows, pointers(*arguments[3:5]), strict=True):
            builder.store(row, pointer, align=4)

    return types.void(array, *[types.intp] * 4), generate
