"""Heuristic tests of whether missing values are censored at a detection limit."""

import shlex
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy.special import bdtrc, ndtri

from kernfill.backend.arrays import Floats
from kernfill.tabular.columns import Column
from kernfill.tabular.encoding import compute_binary_scale

# By column index, in the form that `bounds` takes.
SuggestedBounds = Mapping[int, tuple[float | None, float | None]]

_MIN_DISTINCT_VALUES = 50  # needed to test the shape of a distribution
_MIN_MISSING_FRACTION = 0.05
_MISFIT_RATIO = 5  # required ratio of 1 − r² in a Q-Q plot: missing at random over censored
_MAX_MISFIT = 0.02
_MAX_END_RESIDUAL = 0.25  # standard deviations between the observed extreme and the fitted limit
_MAX_ROWS = 5000  # bounds the time
_MIN_COLUMNS, _MIN_FEATURES = 4, 20  # of a matrix of measurements on one scale
_LOW_FRACTIONS = np.array([0.01, 0.025, 0.05, 0.1, 0.2, 0.4])  # of the features, sorted by mean
_MAX_P_VALUE = 1e-3
_MIN_RELIABILITY = 0.7  # between-feature fraction of such a matrix's variance
_MAX_LISTED = 5
_NUMERIC_STORAGE = ("float", "integer", "decimal")


def detect_censoring(
    columns: Sequence[Column], values: Floats, excluded: Collection[int] = ()
) -> SuggestedBounds:
    """Return `bounds` for the columns that appear censored. Rows must be in random order."""
    values = values[:_MAX_ROWS]
    observed_counts = np.count_nonzero(~np.isnan(values), axis=0)
    numeric_columns = [
        j for j, column in enumerate(columns) if _is_numeric(column) and observed_counts[j]
    ]
    incomplete_columns = [
        j for j in numeric_columns if observed_counts[j] < len(values) and j not in excluded
    ]
    if len(incomplete_columns) >= _MIN_COLUMNS:
        if _has_censored_low_features(values[:, incomplete_columns]):
            return {j: (None, columns[j].low) for j in incomplete_columns}
        # If each column is a feature, a column's minimum does not estimate the detection limit.
        if _has_censored_low_features(values[:, numeric_columns].T):
            limit = min(columns[j].low for j in numeric_columns)
            return dict.fromkeys(incomplete_columns, (None, limit))
    sides = {j: _find_truncated_side(values[:, j]) for j in incomplete_columns}
    return {
        j: (None, columns[j].low) if side < 0 else (columns[j].high, None)
        for j, side in sides.items()
        if side
    }


def describe_censoring(columns: Sequence[Column], limits: SuggestedBounds) -> str:
    """Format a caution with the `bounds` option for the first columns of `limits`, or ""."""
    if not limits:
        return ""
    listed_limits = {columns[j].name: limits[j] for j in list(limits)[:_MAX_LISTED]}
    arguments = []
    for name, bounds in listed_limits.items():
        bounds_text = ",".join("" if bound is None else repr(bound) for bound in bounds)
        arguments += ["--bounds", f"{name}={bounds_text}"]
    omitted_count = len(limits) - len(listed_limits)
    suffix = f" (and likewise for {omitted_count} more)" if omitted_count else ""
    return (
        "missing values look censored, so imputed values may be biased; if they lie beyond a "
        f"detection limit, as in proteomics, give bounds={listed_limits!r}, or "
        f"{shlex.join(arguments)} as an option{suffix}"
    )


def _is_numeric(column: Column) -> bool:
    return column.is_imputable and column.storage in _NUMERIC_STORAGE and not column.is_categorical


def _find_truncated_side(values: Floats) -> int:
    """Return -1 or 1 if `values` is normal or log-normal without its lower or upper tail, or 0."""
    sorted_values = np.sort(values[~np.isnan(values)])
    missing_count = len(values) - len(sorted_values)
    distinct_count = np.count_nonzero(np.diff(sorted_values)) + 1
    if missing_count < _MIN_MISSING_FRACTION * len(values) or distinct_count < _MIN_DISTINCT_VALUES:
        return 0
    ranks = np.arange(len(sorted_values)) + 0.5
    step = len(sorted_values) // 500 + 1  # 500 points are enough to fit a Q-Q plot.
    probabilities = [
        (ranks + missing_count) / len(values),  # left-censored
        ranks / len(sorted_values),  # missing at random
        ranks / len(values),  # right-censored
    ]
    scales = [sorted_values / compute_binary_scale(sorted_values)]
    if sorted_values[0] > 0:
        scales.append(np.log(sorted_values))
    points = np.vstack([ndtri(np.array(probabilities)[:, ::step]), np.array(scales)[:, ::step]])
    misfits = 1 - np.corrcoef(points)[:3, 3:] ** 2  # (hypotheses, scales)
    hypothesis, scale = np.unravel_index(misfits.argmin(), misfits.shape)
    if misfits.min() > min(misfits[1].min() / _MISFIT_RATIO, _MAX_MISFIT):
        return 0
    # A skewed distribution fits too, but its density decays at the extreme or it ends at zero.
    slope, intercept = np.polyfit(points[hypothesis], points[3 + scale], 1)
    extreme_index = 0 if hypothesis == 0 else -1
    expected_extreme = intercept + slope * ndtri(probabilities[hypothesis][extreme_index])
    tail_median = intercept + slope * ndtri(missing_count / len(values) / 2)
    is_sharp = abs(scales[scale][extreme_index] - expected_extreme) < _MAX_END_RESIDUAL * slope
    starts_at_zero = tail_median < 0 and scales[0][0] > -_MAX_END_RESIDUAL * slope
    is_natural_zero = (hypothesis, scale) == (0, 0) and starts_at_zero
    return int(hypothesis) - 1 if is_sharp and not is_natural_zero else 0


def _has_censored_low_features(matrix: Floats) -> bool:
    """Test whether rows are features on one scale, with far more missing values at low means."""
    matrix = matrix[~np.isnan(matrix).all(axis=1)]
    missing = np.isnan(matrix)
    if len(matrix) < _MIN_FEATURES:
        return False
    matrix = matrix / compute_binary_scale(matrix[~missing])
    if (matrix[~missing] > 0).all():
        matrix = np.log(matrix)
    feature_means = np.nanmean(matrix, axis=1)
    missing_counts = missing.sum(axis=1)[np.argsort(feature_means)]
    is_incomplete = missing_counts > np.median(missing_counts)
    prefix_sizes = np.ceil(_LOW_FRACTIONS * len(feature_means)).astype(np.intp)
    incomplete_counts = np.cumsum(is_incomplete)[prefix_sizes - 1]
    p_values = bdtrc(incomplete_counts - 1, prefix_sizes, is_incomplete.mean())
    if not ((p_values < _MAX_P_VALUE) & (incomplete_counts > prefix_sizes / 2)).any():
        return False
    within_variance = np.nanmean(np.square(matrix - feature_means[:, None]))
    return bool(within_variance <= (1 - _MIN_RELIABILITY) * np.nanvar(matrix))
