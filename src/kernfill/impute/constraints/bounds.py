"""Parse the parameter `bounds`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats, Range
from kernfill.tabular.cells import DATETIME_STORAGE_TYPES, cells_from_array
from kernfill.tabular.columns import Column
from kernfill.tabular.schema import Schema, resolve_column_indices


@dataclass(frozen=True)
class DeclaredBounds:
    """A column's `bounds`. A limit is a number, or else the index of the column that holds it."""

    constant_limits: Range = (-np.inf, np.inf)
    lower_column: int | None = None
    upper_column: int | None = None

    @property
    def columns(self) -> list[int]:
        return [j for j in (self.lower_column, self.upper_column) if j is not None]

    def get_limits(self, values: Floats) -> tuple[Floats, Floats]:
        """Return each row's lower and upper limit. A missing limit cell imposes no limit."""
        lower, upper = (np.full(len(values), limit) for limit in self.constant_limits)
        if self.lower_column is not None:
            lower = np.nan_to_num(values[:, self.lower_column], nan=self.constant_limits[0])
        if self.upper_column is not None:
            upper = np.nan_to_num(values[:, self.upper_column], nan=self.constant_limits[1])
        return lower, upper


def parse_bounds(bounds: Any, schema: Schema) -> dict[int, DeclaredBounds]:
    """Parse `bounds` by column index. On a periodic column they are an arc, unrolled at its cut."""
    if not isinstance(bounds, Mapping | None):
        raise ValueError("bounds must map each column to a pair (lowest, highest).")
    indices = resolve_column_indices(bounds, schema.names, "bounds")
    parsed = {
        j: _parse_pair(schema, j, pair)
        for j, pair in zip(indices, (bounds or {}).values(), strict=True)
        if schema.columns[j].is_imputable
    }
    return {j: column_bounds for j, column_bounds in parsed.items() if column_bounds}


def get_limit_columns(bounds: Mapping[int, DeclaredBounds]) -> set[int]:
    """Return the indices of the columns that bound another column."""
    return {j for column_bounds in bounds.values() for j in column_bounds.columns}


def is_column_name(limit: Any, schema: Schema) -> bool:
    """Return whether `limit` is meant as a name: a string with no digit, or one in `schema`."""
    return isinstance(limit, str) and (limit in schema.names or not any(map(str.isdigit, limit)))


def read_constant_limits(column: Column, lower: Any, upper: Any) -> Range:
    """Convert a user's limits to numbers, without unrolling them by the column's period."""
    linear_column = replace(column, period=0.0, sentinels=())

    def read_limit(limit: Any, infinity: float) -> float:
        if limit is None or limit == infinity:
            return infinity
        return float(linear_column.read_cells(cells_from_array(np.array([limit], object)))[0][0])

    return read_limit(lower, -np.inf), read_limit(upper, np.inf)


def _parse_pair(schema: Schema, index: int, pair: Any) -> DeclaredBounds | None:
    column = schema.columns[index]
    if column.levels:
        raise ValueError(
            f"bounds names {column.name!r}, which is categorical or ordinal. Bound only numbers, "
            "dates and times."
        )
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise ValueError(f"The bounds of {column.name!r} must be a pair (lowest, highest).")
    limit_columns = [_locate_limit_column(schema, column, limit) for limit in pair]
    constants = [None if is_column_name(limit, schema) else limit for limit in pair]
    low, high = read_constant_limits(column, *constants)
    if column.period:
        low = column.period_start if low == -np.inf else low
        high = column.period_start + column.period if high == np.inf else high
        if high - low >= column.period - column.step:
            return None
        width = (high - low) % column.period
        low = float(column.unwrap_periodic(np.array(low)))
        high = low + width
    probe = column.round_to_valid(np.array([column.low]), low, high)[0]
    if not low - column.step / 1e3 <= probe <= high + column.step / 1e3:
        raise ValueError(
            f"No value of {column.name!r} lies within its bounds, {pair}. Give (lowest, highest)."
        )
    return DeclaredBounds((float(low), float(high)), *limit_columns)


def _locate_limit_column(schema: Schema, column: Column, limit: Any) -> int | None:
    """Return the index of the column that `limit` names, or None if it is a constant."""
    if not is_column_name(limit, schema):
        return None
    error_prefix = f"A limit in the bounds of {column.name!r}"
    (index,) = resolve_column_indices([limit], schema.names, error_prefix)
    other = schema.columns[index]
    is_datetime = column.storage in DATETIME_STORAGE_TYPES
    is_comparable = (other.storage in DATETIME_STORAGE_TYPES) == is_datetime
    if other is column or other.levels or not other.is_imputable or not is_comparable:
        raise ValueError(
            f"{limit!r} cannot bound {column.name!r}. In bounds, name another column of a "
            "comparable type, which is not in ignore, categorical or ordinal."
        )
    if column.period or other.period:
        raise ValueError(
            f"bounds compares {column.name!r} with {limit!r}, but a periodic column has no order. "
            "Give numbers as bounds, or the period None in cyclic."
        )
    return index
