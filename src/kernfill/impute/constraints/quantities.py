"""The numeric view of a column that rules compute with."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from kernfill.backend.arrays import ALLOW_INF, Floats, Mask, NonNegative
from kernfill.tabular.columns import Column
from kernfill.tabular.encoding import compute_binary_scale

FLOAT64_TOLERANCE = 1e-13  # the relative error that arithmetic in double precision may leave
_FLOAT32_TOLERANCE = 2e-7
_MAX_DECIMALS = 9


@dataclass(frozen=True)
class Quantity:
    """Numeric and boolean levels count as their values, and other levels as their indices.

    `rounding_unit` is the unit that the observed cells were rounded to. An imputed value stays
    between `low` and `high` unless a declared rule forces it outside.
    """

    column: Column
    rounding_unit: NonNegative
    low: Annotated[float, ALLOW_INF]
    high: Annotated[float, ALLOW_INF]
    std: NonNegative = 0.0  # of the observed numbers

    @classmethod
    def fit(cls, column: Column, values: Floats, bounds: tuple[float, float] | None) -> "Quantity":
        cells = cls(column, 0.0, 0.0, 0.0).to_numbers(values[~np.isnan(values)])
        if len(cells) and (column.levels or np.isin(cells, (0, 1)).all()):
            bounds = cells.min(), cells.max()
        is_signed = column.low < 0 or column.column_type == "date"
        low, high = bounds or (-np.inf if is_signed else 0.0, np.inf)
        scale = compute_binary_scale(cells) if len(cells) else 0.0
        std = scale and scale * float(np.std(cells / scale))
        return cls(column, column.step or _infer_rounding_unit(cells), float(low), float(high), std)

    @cached_property
    def level_numbers(self) -> Floats:
        levels = self.column.levels
        is_numeric = all(isinstance(level, int | float) for level in levels)
        return np.array(levels if is_numeric else range(len(levels)), float)

    @property
    def value_range(self) -> float:
        return self.column.high - self.column.low or 1.0

    @property
    def extrapolation_limits(self) -> tuple[float, float]:
        return self.column.low - 3 * self.value_range, self.column.high + 3 * self.value_range

    @property
    def is_integer(self) -> bool:
        """Whether its values are counts or days, which were not rounded."""
        return self.rounding_unit >= 1

    @property
    def is_discrete(self) -> bool:
        return bool(self.column.levels or self.column.allowed_values) or self.column.step >= 1

    def contains(self, values: Floats) -> Mask:
        numbers = self.to_numbers(values)
        return np.asarray((self.low <= numbers) & (numbers <= self.high))

    def to_numbers(self, values: Floats) -> Floats:
        """Convert to numbers. An unseen level gives NaN, and a fractional index is interpolated."""
        if not len(self.level_numbers):
            return values
        numbers = np.interp(values, np.arange(len(self.level_numbers)), self.level_numbers)
        return np.where(values >= 0, numbers, np.nan)

    def to_values(self, numbers: Floats) -> Floats:
        """Invert `to_numbers`, rounding to the nearest level."""
        if not len(self.level_numbers):
            return numbers
        order = np.argsort(self.level_numbers)
        midpoints = self.level_numbers[order][1:] / 2 + self.level_numbers[order][:-1] / 2
        return np.where(np.isnan(numbers), np.nan, order[np.searchsorted(midpoints, numbers)])

    def round_to_valid(self, numbers: Floats) -> Floats:
        """Round to the nearest numbers that the column can hold, without floating-point error."""
        if len(self.level_numbers):
            return self.to_numbers(self.to_values(numbers))
        if self.column.step or self.column.allowed_values or not self.rounding_unit:
            return self.column.round_to_valid(numbers, -np.inf, np.inf)
        rounded = np.round(numbers, -int(np.floor(np.log10(self.rounding_unit) + 1e-9))) + 0.0
        tolerance = FLOAT64_TOLERANCE * max(abs(self.column.low), abs(self.column.high))
        return np.where(np.abs(rounded - numbers) <= tolerance, rounded, numbers)

    def round_within(self, numbers: Floats, low: Floats | float, high: Floats | float) -> Floats:
        """Round to the nearest valid numbers between `low` and `high`, or adjacent ones if none."""
        numbers = np.clip(numbers, low, high)
        if len(self.level_numbers):
            labels = np.sort(self.level_numbers)
            first = labels[np.searchsorted(labels[:-1], low - 1e-9)]
            last = labels[np.searchsorted(labels[1:], high + 1e-9, "right")]
            return np.clip(self.round_to_valid(numbers), first, last)
        rounded, step = self.round_to_valid(numbers), self.column.step
        direction = (rounded < low - step * 1e-6) * 1.0 - (rounded > high + step * 1e-6)
        return self.round_to_valid(rounded + step * direction)


def list_codes(column: Column) -> Floats:
    """List the matrix values of a discrete column: its `allowed_values`, or its level indices."""
    return np.array(column.allowed_values or range(len(column.levels)), float)


def _infer_rounding_unit(cells: Floats) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        is_float32 = (cells.astype(np.float32) == cells).all()
        tolerance = np.abs(cells) * (_FLOAT32_TOLERANCE if is_float32 else FLOAT64_TOLERANCE)
        for decimals in range(_MAX_DECIMALS + 1):
            if (np.abs(np.round(cells, decimals) - cells) <= tolerance).all():
                return max(10.0**-decimals, 2 * float(tolerance.max(initial=0)))
    return 2 * float(tolerance.max()) if is_float32 else 0.0
