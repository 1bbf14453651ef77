"""The support of a numeric column: the values that a draw may take."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Range, Vector
from kernfill.backend.jit import compiled, inlined
from kernfill.backend.scalar_access import find_last_at_most, item
from kernfill.tabular.columns import Column

POINT_MASS_FRACTION = 0.05  # A value with this fraction of the cells is sampled exactly.
_MAX_DISCRETE_VALUES = 30
# An extreme this many times as frequent as the average value is a limit, such as an age of 18.
_BOUNDARY_FREQUENCY_RATIO, _MIN_BOUNDARY_COUNT = 1.5, 10
_POSITIVE_FLOOR = 0.1  # times the minimum, so that a positive column's draws stay positive


def infer_support_limits(column: Column, values: Floats) -> tuple[float, float]:
    """Infer the (lower, upper) limits of a column's draws.

    An observed extreme is a limit if it has a point mass. Otherwise only nonnegativity is kept.
    """
    if column.levels:
        return column.low, column.high
    if column.period:
        return column.cut, column.cut + column.period * (1 - 1e-9)
    observed = values[~np.isnan(values)]
    lower, upper = -np.inf, np.inf
    if column.low >= 0 and column.column_type != "date":
        lower = _POSITIVE_FLOOR * column.low
        lower = lower if (observed % 1).any() else np.ceil(lower)
    if column.column_type == "time":
        upper = 86400 - (column.step or 1e-6)
    mean_count = len(observed) / max(1, len(np.unique(observed)))
    frequent_count = max(_MIN_BOUNDARY_COUNT, _BOUNDARY_FREQUENCY_RATIO * mean_count)
    min_count = max(2, min(POINT_MASS_FRACTION * len(observed), frequent_count))
    if (observed == column.low).sum() >= min_count:
        lower = column.low
    if (observed == column.high).sum() >= min_count:
        upper = column.high
    return float(lower), float(upper)


class CompiledSupport(NamedTuple):
    """A `NumericSupport` as a tuple that compiled loops can read."""

    lower: float
    upper: float
    discrete_values: Floats
    is_integer: bool


@dataclass(frozen=True)
class NumericSupport:
    limits: Range
    discrete_values: Vector  # all valid values if there are few, or else empty
    is_integer: bool

    @classmethod
    def from_values(cls, observed_values: Floats, limits: tuple[float, float]) -> "NumericSupport":
        unique_values = np.unique(observed_values)
        is_discrete = len(unique_values) <= min(_MAX_DISCRETE_VALUES, len(observed_values) / 4)
        discrete_values = unique_values if is_discrete else unique_values[:0]
        return cls(limits, discrete_values, is_integer=not (unique_values % 1).any())

    @cached_property
    def compiled_support(self) -> CompiledSupport:
        lower, upper = self.limits
        discrete_values = self.discrete_values.astype(float)
        return CompiledSupport(float(lower), float(upper), discrete_values, self.is_integer)

    def snap_values(self, numbers: Floats) -> Floats:
        """Round `numbers` to the nearest of `discrete_values`, or to integers if `is_integer`."""
        snapped = np.array(numbers, float, order="C")
        _snap_in_place(self.compiled_support, snapped.reshape(-1))
        return snapped


@inlined
def snap_value(support: CompiledSupport, number: float) -> float:
    """Apply `NumericSupport.snap_values` to one number."""
    values = support.discrete_values
    if len(values) == 0 or np.isnan(number):
        return np.rint(number) if support.is_integer else number
    index = find_last_at_most(values, number)
    below, above = item(values, index), item(values, min(index + 1, len(values) - 1))
    return above if number > above / 2 + below / 2 else below


@compiled
def _snap_in_place(support: CompiledSupport, numbers: Floats) -> None:
    for index in range(len(numbers)):
        numbers[index] = snap_value(support, numbers[index])
