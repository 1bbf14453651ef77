"""Checks of new rows for sentinels and for values far outside the training range."""

from collections.abc import Callable

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.tabular.data_warnings import NewRowsWarning, warn_at_caller
from kernfill.tabular.formatting import format_items
from kernfill.tabular.schema import Schema
from kernfill.tabular.sentinels import find_predicted_rows, is_common_sentinel, is_isolated

# A value is far outside if it exceeds a limit of the fitted range by a fraction of the range,
# which is larger for small samples, and for time series, which cover their range slowly,
_FAR_RANGE_FRACTION, _SMALL_SAMPLE_ROWS, _SERIES_RANGE_FRACTION = 0.5, 20, 2.0
# and by more than an exponential tail, fitted to the outer fifth, reaches at this false alarm rate,
_TAIL_DIVISOR, _FALSE_ALARM_RATE = 5, 1e-5
# and by this multiple of the width of the outer tenth, which allows for a heavier tail.
_HEAVY_TAIL_MULTIPLE = 2.0
_MAX_LISTED = 8


def check_new_rows(
    schema: Schema, values: Floats, get_reference_rows: Callable[[], Floats], time_index: int | None
) -> None:
    """Set new sentinels in `values` to NaN, and warn about them and about far outliers.

    Each row is checked independently. `get_reference_rows` returns any number of training rows,
    and is called only if a value is out of range. If it returns none, as for a standalone kernel,
    the tails are unknown and no outlier is reported. The column at `time_index` may leave its
    range without an outlier warning.
    """
    lows, highs = schema.ranges
    is_out_of_range = (values < lows) | (values > highs)
    indices = np.flatnonzero(is_out_of_range.any(axis=0)).tolist()
    if not indices:
        return
    reference = get_reference_rows()
    fitted_values = {j: _get_fitted_values(schema, reference, j) for j in indices}
    candidates = [
        (j, value)
        for j in indices
        if schema.columns[j].detects_sentinels
        for value in _find_sentinel_candidates(values[is_out_of_range[:, j], j], fitted_values[j])
    ]
    if sentinels := _mask_sentinels(schema, values, reference, candidates):
        summary = ", ".join(f"{v:.10g} in {schema.names[j]!r}" for j, v in sentinels[:_MAX_LISTED])
        if len(sentinels) > _MAX_LISTED:
            summary += " and more"
        message = (
            f"Sentinels that fit did not see count as missing values: {summary}. Those cells are "
            "left unchanged. To impute them, replace them with missing values; if they are real "
            "values, fit with the column listed in numeric."
        )
        warn_at_caller(NewRowsWarning(message))
    if not len(reference):
        return
    fraction = _SERIES_RANGE_FRACTION
    if time_index is None:
        fraction = min(_FAR_RANGE_FRACTION + _SMALL_SAMPLE_ROWS / len(reference), 1)
    outlier_names = [
        schema.names[j]
        for j in indices
        if j != time_index and _has_far_outliers(values[:, j], fitted_values[j], fraction)
    ]
    if outlier_names:
        names = format_items(outlier_names, _MAX_LISTED)
        message = (
            f"Some rows lie far outside the training range of {names}. Their predictions are "
            "extrapolations, and their intervals are wider. Check the units, or fit on rows "
            "that cover these values."
        )
        warn_at_caller(NewRowsWarning(message))


def _mask_sentinels(
    schema: Schema, values: Floats, reference: Floats, candidates: list[tuple[int, float]]
) -> list[tuple[int, float]]:
    """Set the (column index, value) `candidates` to NaN, except where other columns predict them.

    Return the candidates that were set to NaN in any row. No candidate is used to predict another.
    """
    candidate_rows = [np.flatnonzero(values[:, j] == value) for j, value in candidates]
    for (j, _), rows in zip(candidates, candidate_rows, strict=True):
        values[rows, j] = np.nan
    sentinels, predicted_rows = [], []
    for (j, value), rows in zip(candidates, candidate_rows, strict=True):
        regressor_indices = [k for k in schema.numeric_indices if k != j]
        regressors, queries = reference[:, regressor_indices], values[rows][:, regressor_indices]
        _, is_predicted = find_predicted_rows(value, reference[:, j], regressors, queries)
        predicted_rows.append(rows[is_predicted])
        if not is_predicted.all():
            sentinels.append((j, value))
    for (j, value), rows in zip(candidates, predicted_rows, strict=True):
        values[rows, j] = value
    return sentinels


def _get_fitted_values(schema: Schema, reference: Floats, index: int) -> Floats:
    column, cells = schema.columns[index], reference[:, index]
    return np.append(cells[~np.isnan(cells)], [column.low, column.high])


def _find_sentinel_candidates(outliers: Floats, fitted_values: Floats) -> list[float]:
    # Sentinels have at most two decimals. This skips the regex for most continuous values.
    outliers = np.unique(outliers[np.abs(outliers * 100 - np.rint(outliers * 100)) < 0.1])
    candidates = [value for value in outliers.tolist() if is_common_sentinel(value)]
    return [value for value in candidates if is_isolated(value, np.unique(fitted_values))]


def _has_far_outliers(cells: Floats, fitted_values: Floats, range_fraction: float) -> bool:
    low, high = fitted_values.min(), fitted_values.max()
    margin = range_fraction * (high - low)
    if not ((cells < low - margin) | (cells > high + margin)).any():
        return False
    fitted_values = np.sort(fitted_values)
    lower_limit = low - max(margin, _estimate_tail_margin(-fitted_values[::-1]))
    upper_limit = high + max(margin, _estimate_tail_margin(fitted_values))
    return bool(((cells < lower_limit) | (cells > upper_limit)).any())


def _estimate_tail_margin(sorted_values: Floats) -> float:
    """Estimate how far a new value may exceed the maximum of `sorted_values` by chance."""
    tail = sorted_values[-max(2, len(sorted_values) // _TAIL_DIVISOR) :]
    excess = tail - tail[0]
    inverse_tail_probability = max(1 / (_FALSE_ALARM_RATE * len(sorted_values)), np.e)
    exponential_margin = excess.mean() * np.log(inverse_tail_probability)
    return float(max(exponential_margin, _HEAVY_TAIL_MULTIPLE * (tail[-1] - np.median(tail))))
