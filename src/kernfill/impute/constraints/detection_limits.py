"""Identify the censored missing values and their detection limits."""

from collections.abc import Mapping

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.impute.constraints.bounds import DeclaredBounds
from kernfill.tabular.frames import Frame
from kernfill.tabular.limit_columns import CENSORING_SIGNS, format_limit_name, read_limits
from kernfill.tabular.schema import Schema

_MIN_OUTSIDE_FRACTION = 0.95  # of the observed values. A few may be reported below the limit.


def has_limit_column(schema: Schema, column: int) -> bool:
    name = schema.names[column]
    return any(format_limit_name(name, sign) in schema.limit_names for sign in CENSORING_SIGNS)


def find_censored_columns(
    schema: Schema, values: Floats, bounds: Mapping[int, DeclaredBounds]
) -> list[int]:
    """List the columns that have a limit column, or whose observed values lie outside `bounds`."""

    def is_outside_bounds(j: int) -> bool:
        lower, upper = bounds[j].get_limits(values)
        excess = np.fmax(lower - values[:, j], values[:, j] - upper)
        excess = excess[np.isfinite(excess)]
        if not len(excess):
            return False
        return bool(np.mean(excess >= 0) >= _MIN_OUTSIDE_FRACTION and np.mean(excess > 0) > 0.5)

    numeric = [j for j in schema.imputable_indices if not schema.columns[j].levels]
    return [
        j for j in numeric if has_limit_column(schema, j) or (j in bounds and is_outside_bounds(j))
    ]


def read_detection_limits(
    schema: Schema, frame: Frame, values: Floats, column: int, bounds: DeclaredBounds | None
) -> Floats:
    """Return the limits of `column`, of shape (2, rows), with NaN where a cell is not censored.

    A missing value with its own limit is censored. Without a limit column, all are.
    """
    declared = bounds or DeclaredBounds()
    lower, upper = declared.get_limits(values)
    if has_limit_column(schema, column):
        below, above = (read_limits(frame, schema.names[column], sign) for sign in CENSORING_SIGNS)
        if not bounds and schema.columns[column].low >= 0:  # A trace amount is not negative.
            lower = np.where(below > 0, 0, lower)
        lower, upper = np.fmax(lower, above), np.fmin(upper, below)
        is_unlimited = np.isnan(below) & np.isnan(above)
    else:
        is_unlimited = np.asarray(np.isnan(values[:, declared.columns]).any(axis=1))
    is_censored = np.isnan(values[:, column]) & ~is_unlimited
    return np.where(is_censored, [np.minimum(lower, upper), upper], np.nan)
