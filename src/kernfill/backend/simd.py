"""An explicit SIMD vector type of sixteen floats for compiled loops.

The hot loops apply the same few operations to many mixture components or kernel centres. Numba does
not auto-vectorise such short loops, so they use explicit vectors: `load` reads the last axis of an
array, the arithmetic operators work lane-wise and broadcast scalars, and `store` writes back. LLVM
maps the vector to the registers that the processor has.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from kernfill.backend.jit import inlined
from kernfill.backend.scalar_access import emit_offset

LANES = 16
TAG_BITS = 8
_INT32 = ir.IntType(32)
FMA_FLAGS = ("contract",)


class SimdVector(types.Type):
    """Numba's type for `LANES` values of one float type."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: SimdVector) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, LANES))


def has_wide_registers() -> bool:
    """Return whether Numba's target CPU has AVX-512, whose registers hold sixteen float32."""
    return "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data, offset = emit_offset(context, builder, signature, arguments)
    vector = context.get_value_type(SimdVector(signature.args[0].dtype))
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [offset])


def _emit_shuffle(builder: Any, value: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INT32, LANES), order))


def _cast_to_vector(
    context: Any, builder: Any, value: Any, value_type: Any, vector_type: SimdVector
) -> Any:
    if isinstance(value_type, SimdVector):
        if value_type == vector_type:
            return value
        is_widening = value_type.dtype.bitwidth < vector_type.dtype.bitwidth
        convert = builder.fpext if is_widening else builder.fptrunc
        return convert(value, context.get_value_type(vector_type))
    undefined = ir.Constant(context.get_value_type(vector_type), ir.Undefined)
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    return _emit_shuffle(builder, builder.insert_element(undefined, scalar, _INT32(0)), [0] * LANES)


def get_float_layout(vector_type: SimdVector) -> tuple[Any, int, int]:
    """Return the integer vector type of the same width, the mantissa bits and the exponent bias."""
    bits = vector_type.dtype.bitwidth
    mantissa_bits, bias = (23, 127) if bits == 32 else (52, 1023)
    return ir.VectorType(ir.IntType(bits), LANES), mantissa_bits, bias


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load `array[index]`, the last axis of a C-ordered array. A 1-D array is indexed by vector."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, arguments), align=4)

    return (SimdVector(array.dtype)(array, index), generate_code) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Set `array[index] = value`, the counterpart of `load`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _cast_to_vector(context, builder, arguments[2], value, SimdVector(array.dtype))
        builder.store(vector, _emit_address(context, builder, signature, arguments), align=4)

    return (types.void(array, index, value), generate_code) if array.layout == "C" else None


@intrinsic
def splat(_: Any, value: Any, like: Any) -> Any:
    """Broadcast a scalar to every lane, with the dtype of the array `like`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _cast_to_vector(context, builder, arguments[0], value, signature.return_type)

    return SimdVector(like.dtype)(value, like), generate_code


@intrinsic(prefer_literal=True)
def rotate(_: Any, value: Any, steps: Any) -> Any:
    """Move lane i + steps to lane i, cyclically. `steps` must be a compile-time constant."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        order = [(lane + steps.literal_value) % LANES for lane in range(LANES)]
        return _emit_shuffle(builder, arguments[0], order)

    return value(value, steps), generate_code


@intrinsic
def reduce_sum(_: Any, value: Any) -> Any:
    """Sum the lanes, always in the same order."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        for steps in (8, 4, 2, 1):
            order = [lane ^ steps for lane in range(LANES)]
            vector = builder.fadd(vector, _emit_shuffle(builder, vector, order))
        return builder.extract_element(vector, _INT32(0))

    return value.dtype(value), generate_code


@intrinsic
def load_four_columns(_: Any, array: Any, rows: Any, column: Any) -> Any:
    """Load `array[rows[:LANES], column + k]` for k from 0 to 3, by transposing 4 × 4 tiles."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def shuffle_pair(left: Any, right: Any, order: Iterable[int]) -> Any:
            order = list(order)
            mask = ir.Constant(ir.VectorType(_INT32, len(order)), order)
            return builder.shuffle_vector(left, right, mask)

        def load_row(lane: int) -> Any:
            row_pointer = builder.gep(row_indices.data, [_INT32(lane)])
            row = builder.sext(builder.load(row_pointer), width.type)
            start = builder.gep(source.data, [builder.add(builder.mul(row, width), arguments[2])])
            return builder.load(builder.bitcast(start, quad_type.as_pointer()), align=4)

        def interleave_pair(left: Any, right: Any, pattern: list[int]) -> Any:
            order = (offset + k for offset in range(0, LANES, 4) for k in pattern)
            return shuffle_pair(left, right, order)

        source = context.make_array(array)(context, builder, arguments[0])
        row_indices = context.make_array(rows)(context, builder, arguments[1])
        width = builder.extract_value(source.shape, 1)
        quad_type = ir.VectorType(context.get_value_type(array.dtype), 4)
        halves = [
            shuffle_pair(load_row(k), load_row(k + 4), range(8)) for k in (0, 1, 2, 3, 8, 9, 10, 11)
        ]
        a, b, c, d = (shuffle_pair(halves[k], halves[k + 4], range(LANES)) for k in range(4))
        columns = [
            interleave_pair(interleave_pair(a, b, first), interleave_pair(c, d, first), second)
            for first in ([0, LANES, 1, LANES + 1], [2, LANES + 2, 3, LANES + 3])
            for second in ([0, 1, LANES, LANES + 1], [2, 3, LANES + 2, LANES + 3])
        ]
        return context.make_tuple(builder, signature.return_type, columns)

    result = types.UniTuple(SimdVector(array.dtype), 4)(array, rows, types.intp)
    return (result, generate_code) if array.layout == rows.layout == "C" else None


@intrinsic
def set_tag(_: Any, value: Any, tag: Any) -> Any:
    """Return `value` with its lowest `TAG_BITS` bits replaced by `tag`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer_type = get_float_layout(value)[0]
        vector_type = SimdVector(types.Integer.from_bitwidth(value.dtype.bitwidth))
        bits = builder.bitcast(arguments[0], integer_type)
        high_bits = builder.and_(bits, integer_type(-1 << TAG_BITS))
        tag_bits = _cast_to_vector(context, builder, arguments[1], tag, vector_type)
        return builder.bitcast(builder.or_(high_bits, tag_bits), arguments[0].type)

    return value(value, tag), generate_code


@intrinsic
def where_greater(_: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    """Return `np.where(left > right, if_true, if_false)`. `if_true` may be a scalar."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        true_vector = _cast_to_vector(context, builder, arguments[2], if_true, if_false)
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), true_vector, arguments[3])

    return if_false(left, right, if_true, if_false), generate_code


@intrinsic
def extract_lane(_: Any, value: Any, index: Any) -> Any:
    """Return the scalar in lane `index`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return value.dtype(value, index), generate_code


def _register_binary_operation(
    functions: list[Any], emit_operation: Callable[[Any, Any, Any], Any]
) -> None:
    """Overload binary `functions` lane-wise, at the higher precision of the two operands."""

    def infer_result_type(left: Any, right: Any) -> Any:
        vector_types = [operand for operand in (left, right) if isinstance(operand, SimdVector)]
        return max(vector_types, key=lambda operand: operand.dtype.bitwidth, default=None)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        left, right = (
            _cast_to_vector(context, builder, *pair, signature.return_type) for pair in pairs
        )
        return emit_operation(builder, left, right)

    for function in functions:
        type_callable(function)(lambda _: infer_result_type)
        for operand_types in [
            (SimdVector, SimdVector),
            (SimdVector, types.Number),
            (types.Number, SimdVector),
        ]:
            lower_builtin(function, *operand_types)(generate_code)


def maximum(left: Any, right: Any) -> Any:
    """Return the lane-wise maximum."""
    return np.maximum(left, right)


def minimum(left: Any, right: Any) -> Any:
    """Return the lane-wise minimum."""
    return np.minimum(left, right)


_register_binary_operation(
    [operator.add, operator.iadd], lambda b, x, y: b.fadd(x, y, flags=FMA_FLAGS)
)
_register_binary_operation(
    [operator.sub, operator.isub], lambda b, x, y: b.fsub(x, y, flags=FMA_FLAGS)
)
_register_binary_operation(
    [operator.mul, operator.imul], lambda b, x, y: b.fmul(x, y, flags=FMA_FLAGS)
)
_register_binary_operation([operator.truediv], lambda b, x, y: b.fdiv(x, y))
_register_binary_operation([maximum], lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
_register_binary_operation([minimum], lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))


@inlined
def reduce_min(value: Any) -> Any:
    """Return the minimum of the lanes, broadcast to every lane."""
    value = minimum(value, rotate(value, 8))
    value = minimum(value, rotate(value, 4))
    value = minimum(value, rotate(value, 2))
    return minimum(value, rotate(value, 1))
