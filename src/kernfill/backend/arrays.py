"""Type aliases for arrays and numbers, their `Annotated` metadata, and a check for NaN.

`persistence` enforces the annotations of stored fields. There a `float` or an element of `Floats`
is finite, and an `int` or an element of `Indices` is non-negative.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Shape:
    """Axis sizes: digits, `_` for any size, or a name that has one size within an instance."""

    axes: str


@dataclass(frozen=True)
class Requirement:
    """A predicate that must hold for a value."""

    expected: str
    predicate: Callable[[Any], Any]


@dataclass(frozen=True)
class Minimum:
    """An inclusive lower bound for a number, or for every element of an array."""

    value: float


ALLOW_NAN, ALLOW_INF = "allow NaN", "allow infinity"
MAY_BE_UNSET = "may be unset"  # an attribute that a fitted estimator need not have


Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
# Compiled loops take float32 only.
Float32Array = Annotated[Floats, Requirement("float32", lambda array: array.dtype == np.float32)]
Vector = Annotated[Floats, Shape("_")]
Matrix = Annotated[Floats, Shape("_ _")]
IndexVector = Annotated[Indices, Shape("_")]
Positive = Annotated[float, Requirement("above 0", lambda value: value > 0)]
NonNegative = Annotated[float, Minimum(0)]
Range = Annotated[
    tuple[float, float], ALLOW_INF, Requirement("lower <= upper", lambda pair: pair[0] <= pair[1])
]


def check_no_nan(values: Floats, description: str) -> Floats:
    """Return `values`, or raise FloatingPointError if they contain NaN.

    Later steps could turn a NaN into a plausible but wrong result.
    """
    if np.isnan(values.min(initial=0)):
        raise FloatingPointError(
            f"NaN occurred in {description}. This is a bug in kernfill, not an error in the data. "
            "Please report it."
        )
    return values
