"""Scalar array access for compiled loops, without the check for negative indices."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from kernfill.backend.jit import inlined


def emit_offset(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return the data pointer and flat offset for an intrinsic's `(array, index)` arguments."""
    # These loops are short and already vectorised. Unrolling them only slows compilation.
    builder.function.attributes.add("optsize")
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.Integer):
        typed_indices = [(arguments[1], index_type)]
    else:
        typed_indices = [
            (builder.extract_value(arguments[1], k), t) for k, t in enumerate(index_type)
        ]
    indices = [
        context.cast(builder, value, value_type, types.intp) for value, value_type in typed_indices
    ]
    array = context.make_array(array_type)(context, builder, arguments[0])
    offset = indices[0]
    for axis, index in enumerate(indices[1:], start=1):
        offset = builder.add(builder.mul(offset, builder.extract_value(array.shape, axis)), index)
    return array.data, offset


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """Load the scalar `array[index]` of a C-ordered array, without negative index wraparound."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, offset = emit_offset(context, builder, signature, arguments)
        return builder.load(builder.gep(data, [offset]))

    return (array.dtype(array, index), generate_code) if array.layout == "C" else None


@intrinsic
def put(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Set the scalar `array[index] = value`, the counterpart of `item`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, offset = emit_offset(context, builder, signature, arguments)
        number = context.cast(builder, arguments[2], value, array.dtype)
        builder.store(number, builder.gep(data, [offset]))

    return (types.void(array, index, value), generate_code) if array.layout == "C" else None


@inlined
def find_last_at_most(sorted_values: Any, value: Any) -> int:
    """Return the index of the last entry ≤ `value`, or 0, by branchless binary search."""
    low, size = 0, len(sorted_values)
    while size > 1:
        half = size // 2
        low += half * (item(sorted_values, low + half) <= value)
        size -= half
    return low
