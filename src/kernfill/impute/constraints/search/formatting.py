"""Format numbers, and sums and products of named columns, as rule text."""

import math

import numpy as np


def round_significant(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")


def format_sum(terms: list[tuple[str, float]], constant: float) -> str:
    magnitude = abs(terms[0][1])
    if len(terms) > 1 and not constant and {abs(w) for _, w in terms} == {magnitude}:
        divisor = round(1 / magnitude)
        if divisor > 1 and abs(1 / magnitude - divisor) < 1e-9:
            numerator = format_sum([(name, math.copysign(1, w)) for name, w in terms], 0)
            return f"({numerator}) / {divisor}"
    signed = [("-" if w < 0 else "+", _format_multiple(name, abs(w))) for name, w in terms]
    if constant:
        signed.append(("-" if constant < 0 else "+", f"{abs(constant):.10g}"))
    signed.sort(key=lambda term: term[0] == "-")
    text = "".join(f" {sign} {term_text}" for sign, term_text in signed)
    return text[3:] if text[1] == "+" else f"-{text[3:]}"


def _format_multiple(name: str, factor: float) -> str:
    multiplier, divisor = f"{factor:.10g}", f"{1 / factor:.10g}"
    if multiplier == "1":
        return name
    return f"{name} / {divisor}" if len(divisor) < len(multiplier) - 2 else f"{multiplier} * {name}"


def format_product(terms: list[tuple[str, float]], log_factor: float) -> str:
    numerator, denominator = (
        [name if abs(p) == 1 else f"{name}**{abs(p):.10g}" for name, p in terms if p * sign > 0]
        for sign in (1, -1)
    )
    factor = float(np.exp(log_factor))
    if not numerator:
        return " / ".join([f"{factor:.10g}", *denominator])
    return _format_multiple(" / ".join([" * ".join(numerator), *denominator]), factor)
