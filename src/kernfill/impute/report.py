"""Estimate each column's imputation error from held-out predictions, and build `report_`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.tabular.columns import Column
from kernfill.tabular.results import ResultTable

_REPORT_FIELDS = ("column", "kind", "gaps", "error", "baseline_error", "unit", "caution")
_UNITS = {"date": "RMSE, days", "time": "RMSE, s", "duration": "RMSE, s"}


class HeldOutPredictions(NamedTuple):
    """Observed values of one column, with the predictions made as if they were missing."""

    targets: Floats
    predictions: Floats
    weights: Floats | None = None  # importance weights for the missing cells; uniform by default
    extrapolation_error: float = 0.0  # in the report's unit; held-out cells cannot show it


def estimate_errors(
    column: Column, observed: Floats, held_out: HeldOutPredictions
) -> tuple[float, float]:
    """Estimate the RMSE or error rate of the predictions, and that of the mean or mode."""
    targets, predictions, weights, extrapolation_error = held_out
    weights = np.full(len(targets), 1 / len(targets)) if weights is None else weights
    if column.is_categorical:
        if column.is_binary:  # An indicator's variance is about its error rate.
            extrapolation_error = (extrapolation_error / (column.high - column.low)) ** 2
        max_error = 1 - 1 / len(column.levels or column.allowed_values)
        error = min(weights @ (predictions != targets) + min(extrapolation_error, 1), max_error)
        return float(error), float(1 - np.unique_counts(observed).counts.max() / len(observed))
    scale = column.high / 2 - column.low / 2 or 1.0
    mean = np.mean(observed / scale)
    if column.column_type == "integer":  # Imputed values are rounded, so the baseline is too.
        mean = np.rint(mean * scale) / scale
    residuals, deviations = predictions / scale - targets / scale, observed / scale - mean
    if period := column.period / scale:  # Use the circular distance.
        residuals = residuals - period * np.rint(residuals / period)
        deviations = deviations - period * np.rint(deviations / period)
    error = np.hypot(np.sqrt(weights @ np.square(residuals)), extrapolation_error / scale)
    baseline = np.sqrt(np.mean(np.square(deviations)))
    scale /= get_unit_size(column)
    return float(scale * error), float(scale * baseline)


def pool_errors(column: Column, errors: Sequence[float], weights: Sequence[float]) -> float:
    """Pool the `errors` of several sets of cells, whose sizes are `weights`."""
    power = get_error_power(column)
    finite_errors = np.nan_to_num(errors)
    scale = max(finite_errors.max(), 1e-300)
    mean_loss = np.average((finite_errors / scale) ** power, weights=weights)
    return float(scale * mean_loss ** (1 / power))


def get_error_power(column: Column) -> int:
    """Return the power at which the error is a mean loss: 1 for an error rate, 2 for an RMSE."""
    return 1 if column.is_categorical else 2


def get_unit_size(column: Column) -> int:
    """Return the report's unit in terms of matrix values, in which a date is in seconds."""
    return 86400 if column.column_type == "date" else 1


def count_sentinels(columns: Sequence[Column]) -> list[int]:
    return [sum(count for _, count in column.sentinels) for column in columns]


def build_report(
    columns: Sequence[Column],
    missing_counts: Sequence[int],
    errors: Mapping[int, tuple[float, float]],
    cautions: Mapping[int, list[str]],
    rules: Mapping[str, Sequence[int]],
) -> ResultTable:
    """Build the report, with one row per column. `rules` maps each rule to its columns."""
    rows = []
    for j, column in enumerate(columns):
        error, baseline = errors.get(j, (np.nan, np.nan))
        unit = caution = ""
        if j in errors:
            unit = _get_unit(column)
            caution = "; ".join(cautions.get(j, []))
        rule_texts = "; ".join(text for text, indices in rules.items() if j in indices)
        row = column.name, column.column_type, missing_counts[j], error, baseline, unit, caution
        rows.append((*row, rule_texts))
    return ResultTable.from_rows([*_REPORT_FIELDS, "rules"] if rules else _REPORT_FIELDS, rows)


def _get_unit(column: Column) -> str:
    return "share wrong" if column.is_categorical else _UNITS.get(column.column_type, "RMSE")
