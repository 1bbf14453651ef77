"""Find, for all columns at once, the few others of which each may be a linear function.

This is forward selection with trimmed least squares. Each fit uses the rows that observe its own
columns, so that no row of a wide table need be complete.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.backend.threads import split_range

_BASE_ROW_COUNT = 300  # used for selection, or more if many cells are missing
_MAX_TERMS = 40
_CHUNK_SIZE = 128  # columns that are fitted together, which bounds the memory
_TRIM_THRESHOLD = 3.5  # in standard errors: rows with larger residuals are left out of the next fit
_MIN_GAIN = 0.07  # relative decrease in the squared error that a step needs for another to follow
_MIN_DEGREES_OF_FREEDOM = 6
_MIN_EXACT_FRACTION = 0.9  # of rows within their rounding error, at which a fit is complete
_OUTLIER_RANGES = 8  # An outlier lies this many times the 5%-95% range outside that range.
_MAX_ROUNDING = 0.03  # in standard deviations: coarser rounding is indistinguishable from noise


class CandidateEquation(NamedTuple):
    """`target` is close to `constant` plus the `sources` times their `weights`."""

    target: int
    sources: Indices
    weights: Floats
    constant: float


def find_candidates(values: Floats, rounding: Floats) -> Iterator[CandidateEquation]:
    """Yield the fits whose residuals are within `rounding`. The rows must be in random order."""
    row_count = int(_BASE_ROW_COUNT / max(np.mean(~np.isnan(values)) ** 4, 0.3))
    cells = np.ascontiguousarray(values[:row_count].T)
    inlier_mask = _find_inliers(cells)
    counts = np.maximum(inlier_mask.sum(axis=1), 1)
    centres = np.where(inlier_mask, cells, 0).sum(axis=1) / counts
    Z = np.where(inlier_mask, cells - centres[:, None], 0)
    scales = np.sqrt(np.square(Z).sum(axis=1) / counts)
    scales[~((scales > 0) & np.isfinite(scales))] = np.inf
    Z /= scales[:, None]
    tolerances = np.where(inlier_mask, rounding[:row_count].T, 0).sum(axis=1) / counts / scales
    selector = _ForwardSelector(Z, inlier_mask, tolerances)
    for chunk in split_range(len(Z), _CHUNK_SIZE):
        targets = np.arange(len(Z))[chunk]
        targets = targets[np.isfinite(scales[targets])]
        for target, sources, coefficients in selector.select_sources(targets):
            is_relevant = np.abs(coefficients[1:]) > 1e-4
            sources, weights = sources[is_relevant], coefficients[1:][is_relevant]
            weights = weights * scales[target] / scales[sources]
            intercept = centres[target] + coefficients[0] * scales[target]
            constant = intercept - weights @ centres[sources]
            if len(sources):
                yield CandidateEquation(target, sources, weights, constant)


def _find_inliers(cells: Floats) -> Mask:
    is_finite = np.isfinite(cells)
    ordered = np.sort(np.where(is_finite, cells, np.inf), axis=1)
    indices = (np.maximum(is_finite.sum(axis=1) - 1, 0)[:, None] * [0.05, 0.95]).astype(np.intp)
    low, high = np.take_along_axis(ordered, indices, 1).T[:, :, None]
    margin = np.where(high > low, _OUTLIER_RANGES * (high - low), np.inf)
    return np.asarray(is_finite & (cells >= low - margin) & (cells <= high + margin))


class _ForwardSelector:
    """The rows of `Z` are the table's columns: standardised, with 0 outside `inlier_mask`."""

    def __init__(self, Z: Floats, inlier_mask: Mask, tolerances: Floats) -> None:
        self.Z, self.inlier_mask, self.tolerances = Z, inlier_mask, tolerances
        self.Z_float32, self.inlier_weights = Z.astype(np.float32), inlier_mask.astype(np.float32)
        self.squares = np.square(self.Z_float32)
        # Missing values add noise to the correlations.
        self.variance_floor = 0.002 + 0.2 * (1 - self.inlier_weights.mean())
        pairwise_squares = self.squares @ self.inlier_weights.T
        norms = np.sqrt(pairwise_squares * pairwise_squares.T + 1e-12)
        self.correlation = self.Z_float32 @ self.Z_float32.T / norms

    def select_sources(self, targets: Indices) -> Iterator[tuple[int, Indices, Floats]]:
        """Yield each target that is fitted exactly, its sources, and the intercept and weights."""
        sources = np.empty((len(targets), 0), np.intp)
        residuals, complete_mask = self.Z[targets], self.inlier_mask[targets]
        trimmed_mask, error = complete_mask, np.ones(len(targets))
        may_retry = np.zeros(len(targets), bool)
        for step in range(_MAX_TERMS):
            if not len(targets):
                return
            if step < len(self.Z) - 1:
                best = self._choose_source(targets, sources, residuals * trimmed_mask, trimmed_mask)
                sources = np.column_stack([sources, best])
                complete_mask = complete_mask & self.inlier_mask[best]
            trimmed_mask = trimmed_mask & complete_mask
            coefficients, residuals = self._fit_regressions(targets, sources, trimmed_mask)
            abs_residuals = np.abs(residuals)
            degrees_of_freedom = np.maximum(trimmed_mask.sum(axis=1) - sources.shape[1] - 1, 1)
            has_enough_rows = degrees_of_freedom >= _MIN_DEGREES_OF_FREEDOM
            squares = np.einsum("tr,tr->t", abs_residuals * trimmed_mask, abs_residuals)
            previous_error, error = error, squares / degrees_of_freedom

            source_tolerances = np.abs(coefficients[:, 1:]) * self.tolerances[sources]
            tolerances = self.tolerances[targets] + source_tolerances.sum(axis=1)
            is_close = abs_residuals <= np.minimum(tolerances, _MAX_ROUNDING)[:, None] + 1e-6
            close_counts = (complete_mask & is_close).sum(axis=1)
            is_exact = close_counts >= _MIN_EXACT_FRACTION * complete_mask.sum(axis=1)
            is_exact &= has_enough_rows & (np.sqrt(error) <= tolerances + 1e-6)
            for t in np.flatnonzero(is_exact).tolist():
                yield int(targets[t]), sources[t], coefficients[t]

            max_residuals = _TRIM_THRESHOLD * np.sqrt(error)[:, None] + 1e-6
            trimmed_mask = complete_mask & (abs_residuals <= max_residuals)
            has_gain = error < previous_error * (1 - _MIN_GAIN - 4 / degrees_of_freedom)
            # In a long sum, each term gives a small but similar gain.
            small_gain = 2 * np.log(len(self.Z) + 8) / degrees_of_freedom
            has_small_gain = error < previous_error * (1 - small_gain)
            is_active = has_enough_rows & ~is_exact & (has_gain | has_small_gain | may_retry)
            may_retry = (has_gain & (error < 0.2))[is_active]
            targets, sources = targets[is_active], sources[is_active]
            residuals, error = residuals[is_active], error[is_active]
            complete_mask, trimmed_mask = complete_mask[is_active], trimmed_mask[is_active]

    def _choose_source(
        self, targets: Indices, sources: Indices, residuals: Floats, row_mask: Mask
    ) -> Indices:
        """Choose the column with the highest partial correlation, on the rows that observe it."""
        R, weights = residuals.astype(np.float32), row_mask.astype(np.float32)
        scores = np.square(R @ self.Z_float32.T) / (np.square(R) @ self.inlier_weights.T + 1e-30)
        scores *= (weights @ self.inlier_weights.T) / (weights @ self.squares.T + 1e-3)
        if count := sources.shape[1]:
            cross_correlation = self.correlation[sources]
            source_correlation = self.correlation[sources[:, :, None], sources[:, None, :]]
            ridge = np.float32(0.002) * np.eye(count, dtype=np.float32)
            inverse = np.linalg.inv(source_correlation + ridge)
            explained = (cross_correlation * (inverse @ cross_correlation)).sum(axis=1)
            scores /= np.maximum(1 - explained, self.variance_floor)
        np.put_along_axis(scores, np.column_stack([targets, sources]), -1, 1)
        return np.asarray(scores.argmax(axis=1))

    def _fit_regressions(
        self, targets: Indices, sources: Indices, row_mask: Mask
    ) -> tuple[Floats, Floats]:
        design = np.ones((len(targets), sources.shape[1] + 1, self.Z.shape[1]))
        design[:, 1:] = self.Z[sources]
        weighted, y = design * row_mask[:, None], self.Z[targets]
        gram = weighted @ design.transpose(0, 2, 1) + 1e-8 * np.eye(design.shape[1])
        coefficients = np.linalg.solve(gram, weighted @ y[:, :, None])
        return coefficients[:, :, 0], y - (coefficients.transpose(0, 2, 1) @ design)[:, 0]
