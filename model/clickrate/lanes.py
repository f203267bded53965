"""Sixteen float32s at a time, for kernels whose loops are too short for the automatic vectoriser.

LLVM maps a vector to whatever registers the CPU has. Arrays are flat, and nothing here checks a bound.
"""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import models, register_model

from clickrate.compiled import element_address, machine_operation

LANES = 16
_VECTOR, _INDICES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    pass


_vector = _VectorType("float32x16")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def in_whole_vectors(count: int) -> int:
    """Rounded up to a multiple of LANES."""
    return -(-count // LANES) * LANES


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, at: Any) -> Any:
    return builder.bitcast(element_address(context, builder, array_type, array, at), _VECTOR.as_pointer())


@machine_operation
def zeros(_: Any) -> Any:
    return _vector(), lambda *_: _VECTOR(None)


@machine_operation
def load(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, array, *arguments), align=4)

    return _vector(array, types.intp), generate


@machine_operation
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, array, *arguments[:2]), align=4)

    return types.void(array, types.intp, _vector), generate


@machine_operation
def add_scaled(_: Any, total: Any, scale: Any, vector: Any) -> Any:
    """total + scale * vector"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first_lane = builder.insert_element(_VECTOR(None), arguments[1], ir.IntType(32)(0))
        repeated = builder.shuffle_vector(first_lane, first_lane, _INDICES(None))
        return builder.fadd(arguments[0], builder.fmul(repeated, arguments[2], flags=["contract"]), flags=["contract"])

    return _vector(_vector, types.float32, _vector), generate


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
