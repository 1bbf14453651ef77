"""Lane-wise elementary functions of SIMD vectors."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from kernfill.backend.simd import FMA_FLAGS, LANES, get_float_layout

ROOT_SCALE = np.float32(2 ** (127 * 3 / 4))


def _call_llvm_intrinsic(builder: Any, name: str, value: Any) -> Any:
    bits = 32 if isinstance(value.type.element, ir.FloatType) else 64
    function_type = ir.FunctionType(value.type, [value.type])
    function = builder.module.declare_intrinsic(f"llvm.{name}.v{LANES}f{bits}", fnty=function_type)
    return builder.call(function, [value])


def _emit_polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    total = x.type(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        product = builder.fmul(total, x, flags=FMA_FLAGS)
        total = builder.fadd(product, x.type(coefficient), flags=FMA_FLAGS)
    return total


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    """Return the square root of each lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call_llvm_intrinsic(builder, "sqrt", arguments[0])

    return value(value), generate_code


@intrinsic
def exp(_: Any, value: Any) -> Any:
    """Return the exponential, accurate to a few ULPs, and exactly 0 near the subnormal range.

    Arguments must be below the type's overflow threshold.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x = arguments[0]
        integer_type, mantissa_bits, bias = get_float_layout(value)
        # Adding this constant rounds to an integer and leaves it in the low bits.
        rounding_constant = x.type(1.5 * 2.0**mantissa_bits + bias)
        scaled = builder.fmul(x, x.type(1 / math.log(2)), flags=FMA_FLAGS)
        shifted = builder.fadd(scaled, rounding_constant, flags=FMA_FLAGS)
        power = builder.fsub(shifted, rounding_constant)
        remainder = x
        is_float32 = mantissa_bits == 23
        # In float64, ln 2 is split into a high and a low part, which keeps the remainder accurate.
        ln2_parts = [math.log(2)] if is_float32 else [0.6931471803691238, 1.9082149292705877e-10]
        for ln2_part in ln2_parts:
            product = builder.fmul(power, x.type(ln2_part), flags=FMA_FLAGS)
            remainder = builder.fsub(remainder, product, flags=FMA_FLAGS)
        coefficients = [1 / math.factorial(k) for k in range(7 if is_float32 else 13)]
        series = _emit_polynomial(builder, remainder, coefficients)
        scale = builder.shl(builder.bitcast(shifted, integer_type), integer_type(mantissa_bits))
        result = builder.fmul(series, builder.bitcast(scale, x.type))
        underflows = builder.fcmp_ordered("<", x, x.type(-40.0 if is_float32 else -700.0))
        return builder.select(underflows, x.type(0.0), result)

    return value(value), generate_code


@intrinsic
def log(_: Any, value: Any) -> Any:
    """Return the logarithm of positive normal numbers, with an absolute error of about 1e-7."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x = arguments[0]
        integer_type, mantissa_bits, _ = get_float_layout(value)
        bits = builder.bitcast(x, integer_type)
        sqrt_half = builder.bitcast(x.type(math.sqrt(0.5)), integer_type)
        power = builder.ashr(builder.sub(bits, sqrt_half), integer_type(mantissa_bits))
        exponent_bits = builder.shl(power, integer_type(mantissa_bits))
        significand = builder.bitcast(builder.sub(bits, exponent_bits), x.type)
        one = x.type(1.0)
        s = builder.fdiv(builder.fsub(significand, one), builder.fadd(significand, one))
        polynomial = _emit_polynomial(builder, builder.fmul(s, s), [2, 2 / 3, 2 / 5, 2 / 7])
        series = builder.fmul(s, polynomial)
        log_scale = builder.fmul(builder.sitofp(power, x.type), x.type(math.log(2)))
        return builder.fadd(series, log_scale)

    return value(value), generate_code


@intrinsic
def approximate_fourth_root(_: Any, value: Any) -> Any:
    """Approximate x^¼ / `ROOT_SCALE` within 7%, continuously and monotonically, for float32 x ≥ 0.

    One bit shift divides the exponent by four. Callers fold the scale into a weight.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer_type = get_float_layout(value)[0]
        quarter = builder.lshr(builder.bitcast(arguments[0], integer_type), integer_type(2))
        return builder.bitcast(quarter, arguments[0].type)

    return value(value), generate_code
