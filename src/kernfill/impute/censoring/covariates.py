"""Selection and standardisation of the covariates from which a censored column is predicted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask, Shape
from kernfill.backend.threads import split_range
from kernfill.tabular.columns import Column

IDENTITY, LOGARITHM = -1, -2  # Any other transform is the index of a level, for its indicator.
_MAX_LEVELS = 50  # per column; the most frequent are used
_MIN_EIGENVALUE = 0.01  # Pairwise-complete correlations need not be positive definite.
_ROWS_PER_CHUNK = 4096


@dataclass(frozen=True)
class TobitCovariates:
    """Standardised regression terms. Missing terms are Gaussian, given a row's observed terms."""

    column_indices: Annotated[Indices, Shape("terms")]
    transforms: Annotated[Floats, Shape("terms")]
    means: Annotated[Floats, Shape("terms")]
    scales: Annotated[Floats, Shape("terms")]
    precision: Annotated[Floats, Shape("terms terms")]

    @classmethod
    def from_values(
        cls,
        columns: Sequence[Column],
        values: Floats,
        target_column: int,
        target: Floats,
        max_terms: int,
    ) -> "TobitCovariates":
        """Select up to `max_terms` terms that are most correlated with `target`.

        A positive numeric column is log-transformed if that raises its correlation.
        """
        column_indices, transforms = _list_candidates(columns, values, target_column, target)
        terms = _compute_terms(values, column_indices, transforms)
        associations = _compute_associations(terms, target)
        term_count = min(max_terms, np.count_nonzero(associations))
        selected = np.argsort(-associations, kind="stable")[:term_count]
        z, means, scales = _standardise_terms(terms[:, selected])
        observed_indicators = 1.0 - np.isnan(terms[:, selected])
        pair_counts = np.maximum(observed_indicators.T @ observed_indicators, 1)
        eigenvalues, eigenvectors = np.linalg.eigh(z.T @ z / pair_counts)
        precision = eigenvectors / np.maximum(eigenvalues, _MIN_EIGENVALUE) @ eigenvectors.T
        return cls(column_indices[selected], transforms[selected], means, scales, precision)

    def build_design_matrix(self, values: Floats) -> tuple[Floats, Mask]:
        """Return the design matrix with an intercept column, and the mask of missing terms.

        A missing term is replaced by its conditional expectation.
        """
        terms = _compute_terms(values, self.column_indices, self.transforms)
        z = (terms - self.means) / self.scales
        missing = np.isnan(z)
        z[missing] = 0
        for rows, solution in self._solve_missing_blocks(missing, z @ self.precision):
            z[rows] -= solution
        return np.column_stack([np.ones(len(z)), z]), missing

    def compute_missing_variance(self, missing: Mask, slopes: Floats) -> Floats:
        """Compute the variance that each row's missing terms add to a linear prediction."""
        variance = np.zeros(len(missing))
        right_sides = np.broadcast_to(slopes, missing.shape)
        for rows, solution in self._solve_missing_blocks(missing, right_sides):
            variance[rows] = solution @ slopes
        return variance

    def _solve_missing_blocks(
        self, missing: Mask, right_sides: Floats
    ) -> Iterator[tuple[Indices, Floats]]:
        incomplete_rows = np.flatnonzero(missing.any(axis=1))
        for chunk in split_range(len(incomplete_rows), _ROWS_PER_CHUNK):
            rows = incomplete_rows[chunk]
            chunk_missing = missing[rows, :, None]
            both_missing = chunk_missing & chunk_missing.swapaxes(1, 2)
            systems = np.where(both_missing, self.precision, np.eye(missing.shape[1]))
            yield rows, np.linalg.solve(systems, right_sides[rows, :, None] * chunk_missing)[..., 0]


def _list_candidates(
    columns: Sequence[Column], values: Floats, target_column: int, target: Floats
) -> tuple[Indices, Floats]:
    """Return the column index and the transform of each candidate term."""
    used_columns = [j for j, column in enumerate(columns) if column.is_used and j != target_column]
    numeric_columns = np.array([j for j in used_columns if not columns[j].levels], np.intp)

    def compute_associations(transform: int) -> Floats:
        transforms = np.full(len(numeric_columns), transform, float)
        return _compute_associations(_compute_terms(values, numeric_columns, transforms), target)

    uses_log = np.array([columns[j].low > 0 for j in numeric_columns], bool)
    uses_log &= compute_associations(LOGARITHM) > compute_associations(IDENTITY)
    candidates = list(zip(numeric_columns, np.where(uses_log, LOGARITHM, IDENTITY), strict=True))
    for j in used_columns:
        if columns[j].levels:
            levels, counts = np.unique(values[~np.isnan(values[:, j]), j], return_counts=True)
            frequent_levels = levels[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]]
            if len(levels) == 2:  # One indicator determines the other.
                frequent_levels = frequent_levels[1:]
            candidates += [(j, level) for level in frequent_levels]
    column_indices, transforms = np.array(candidates, float).reshape(-1, 2).T
    return column_indices.astype(np.intp), transforms


def _compute_terms(values: Floats, column_indices: Indices, transforms: Floats) -> Floats:
    terms = values[:, column_indices]
    is_logarithm = transforms == LOGARITHM
    is_indicator = transforms >= 0
    log_inputs = terms[:, is_logarithm]
    terms[:, is_logarithm] = np.log(np.where(log_inputs > 0, log_inputs, np.nan))
    level_indices = terms[:, is_indicator]
    indicators = level_indices == transforms[is_indicator]
    terms[:, is_indicator] = np.where(np.isnan(level_indices), np.nan, indicators)
    return terms


def _standardise_terms(terms: Floats) -> tuple[Floats, Floats, Floats]:
    """Return z-scores with 0 for missing values, and the means and standard deviations."""
    observed_counts = np.maximum((~np.isnan(terms)).sum(axis=0), 1)
    means = np.nansum(terms, axis=0) / observed_counts
    centred = np.nan_to_num(terms - means)
    scales = np.sqrt(np.square(centred).sum(axis=0) / observed_counts)
    is_constant = scales <= 1e-12 * np.abs(means)
    scales[is_constant], centred[:, is_constant] = 1, 0
    return centred / scales, means, scales


def _compute_associations(terms: Floats, target: Floats) -> Floats:
    return np.abs((target - target.mean()) @ _standardise_terms(terms)[0])
