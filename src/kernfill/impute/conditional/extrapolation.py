"""Additional predictive variance for inputs outside the training range."""

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.impute.conditional.column_model import RELEVANCE_POWER
from kernfill.impute.conditional.features import CellFeatures, EncodedRows
from kernfill.tabular.encoding import TableEncoder

_TOLERANCE = 1e-3  # in z-scores; exceeds the rounding error of coordinates
# The standard deviation of the standardised slope beyond the range, for nonlinearity 0 (a linear
# model is as accurate as the mixtures) and 1. A parabola's slope at its range's limits is 2 to 4.
_SLOPE_DEVIATIONS = 0.7, 3.5


def compute_input_variances(encoder: TableEncoder, rows: EncodedRows) -> Floats | None:
    """Return (e + e² / width)² of shape (rows, columns), or None if all cells are in range.

    Here e is a cell's distance from the range and width that of the range, both in z-scores. The
    second term allows for a slope that changes beyond the range. Among dependent rows only columns
    with a kriging prediction count, since the time is expected to leave its range.
    """
    lower, upper = encoder.z_ranges
    z_scores = rows.X_linear[:, encoder.offsets[:-1]]
    excess = np.fmax(np.fmax(lower - z_scores, z_scores - upper) - _TOLERANCE, 0)
    if rows.kriging_predictions:
        excess *= np.isin(range(len(lower)), list(rows.kriging_predictions))
    return np.square(excess * (1 + excess / (upper - lower))) if excess.any() else None


def compute_extrapolation_variance(
    input_variances: Floats, relevance: Floats, column: int, features: CellFeatures
) -> Floats:
    """Return a z-score variance per row, weighting inputs by their fraction of squared slopes."""
    squared_slopes = relevance ** (1 / RELEVANCE_POWER) * (np.arange(len(relevance)) != column)
    nonlinearity = np.clip(1 - features.variance / (features.linear_variance + 1e-12), 0, 1)
    slope_deviation = np.interp(nonlinearity, (0, 1), _SLOPE_DEVIATIONS)
    input_weights = squared_slopes / (squared_slopes.sum() or 1)
    return np.asarray(slope_deviation**2 * (input_variances @ input_weights))
