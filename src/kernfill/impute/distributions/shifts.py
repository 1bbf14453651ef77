"""The `delta` adjustment: assumed offsets of missing values from their predicted distribution."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.tabular.cells import cells_from_array
from kernfill.tabular.columns import Column
from kernfill.tabular.formatting import format_items
from kernfill.tabular.schema import Schema, resolve_column_indices

# By column index: shape (rows, 1) for additive shifts, or (rows, levels) for log odds.
Shifts = Mapping[int, Floats]

_SECONDS_PER_DAY = 86400.0


def parse_shifts(
    delta: Any, schema: Schema, imputed_columns: Collection[int], values: Floats
) -> Shifts:
    """Parse `delta` for the table `values`, and omit the columns whose shifts are all zero."""
    if delta is None:
        return {}
    if not isinstance(delta, Mapping):
        raise ValueError('delta must map column names to shifts, as in delta={"score": -5}.')
    shifts = {}
    row_count = len(values)
    column_indices = resolve_column_indices(delta, schema.names, "delta")
    for j, specification in zip(column_indices, delta.values(), strict=True):
        column = schema.columns[j]
        if j not in imputed_columns or column.low == column.high:
            raise ValueError(
                f"delta names {column.name!r}, which is not sampled: it is constant, a code, "
                "the group, or named in ignore or leave. Name a column that is imputed."
            )
        observed = values[~np.isnan(values[:, j]), j]
        is_binary = np.isin(observed, (column.low, column.high)).all()
        if column.levels or (is_binary and isinstance(specification, Mapping)):
            shifts[j] = _parse_log_odds(column, specification, row_count)
        else:
            unit = _SECONDS_PER_DAY if column.column_type == "date" else 1.0
            shifts[j] = unit * _parse_amounts(column, specification, row_count)[:, None]
    return {j: amounts for j, amounts in shifts.items() if amounts.any()}


def _parse_log_odds(column: Column, specification: Any, row_count: int) -> Floats:
    if not isinstance(specification, Mapping):
        raise ValueError(
            f"{column.name!r} is categorical, so its delta needs a level and its log odds, "
            f"as in {{{column.levels[-1]!r}: 0.7}}."
        )
    level_values = range(len(column.levels)) if column.levels else (column.low, column.high)
    log_odds = np.zeros((row_count, len(level_values)))
    for level, amount in specification.items():
        parsed_level = column.read_cells(cells_from_array(np.fromiter([level], object)))[0]
        is_match = np.isin(level_values, parsed_level)
        if not is_match.any():
            raise ValueError(
                f"delta names the level {level!r} of {column.name!r}, which holds only "
                f"{format_items(column.levels or level_values)}. Name one of those."
            )
        log_odds[:, is_match.argmax()] += _parse_amounts(column, amount, row_count)
    return log_odds


def _parse_amounts(column: Column, specification: Any, row_count: int) -> Floats:
    amounts = np.asarray(specification)
    if amounts.dtype.kind not in "biuf" or amounts.shape not in ((), (row_count,)):
        raise ValueError(
            f"delta for {column.name!r} must be a number, or one for each of {row_count:,} rows."
        )
    if not np.isfinite(amounts).all():
        raise ValueError(f"delta for {column.name!r} is missing or infinite. Give 0 for no shift.")
    return np.broadcast_to(amounts.astype(float), row_count)


def shift_numbers(
    column: Column, is_integer_valued: bool, values: Floats, amounts: Floats, uniforms: Floats
) -> Floats:
    """Add `amounts`, rounded stochastically to the column's step so that the mean is unbiased."""
    if step := column.step or float(is_integer_valued):
        amounts = step * np.floor(amounts / step + uniforms * 4096 % 1)  # unused low-order digits
    return column.unwrap_periodic(values + amounts)


def tilt_levels(probabilities: Floats, log_odds: Floats, uniforms: Floats) -> Indices:
    """Draw level indices, with the `probabilities` multiplied by the exponentials of `log_odds`."""
    weights = probabilities * np.exp(log_odds - log_odds.max(axis=1, keepdims=True))
    cumulative_weights = weights.cumsum(axis=1)
    thresholds = uniforms[:, None] * cumulative_weights[:, -1:]
    return np.asarray((cumulative_weights[:, :-1] < thresholds).sum(axis=1))
