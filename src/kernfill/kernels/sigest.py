"""Estimate an RBF's gamma by kernlab's `sigest` heuristic, without its sampling noise."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import pdist

from kernfill.backend.arrays import Floats
from kernfill.density.marginals import Marginal, encode_with_mean_imputation

# These values are not benchmarked.
_MAX_ROWS = 800  # whose pairwise distances are used
_MIN_COMPLETE_ROWS = 10  # With fewer complete rows, mean-imputed rows are used.


def compute_sigest(X: Floats) -> Floats:
    """Return the reciprocals of the 90%, 50% and 10% quantiles of non-zero squared distances."""
    squared_distances = pdist(X, "sqeuclidean") if X.size else np.empty(0)
    squared_distances = squared_distances[squared_distances > 0]
    if not len(squared_distances):
        return np.ones(3)
    return np.asarray(1 / np.quantile(squared_distances, [0.9, 0.5, 0.1]))


def estimate_gamma(X: Floats) -> float:
    """Average the outer two sigest values, as kernlab's `ksvm` does. `X` must be shuffled."""
    return float(compute_sigest(X[:_MAX_ROWS])[[0, 2]].mean())


def estimate_gamma_from_marginals(
    marginals: Sequence[Marginal], values: Floats, rng: np.random.Generator
) -> float:
    """Apply `estimate_gamma` to the complete rows or, if too few, to mean-imputed rows."""
    column_indices = [marginal.column_index for marginal in marginals]
    complete_mask = ~np.isnan(values[:, column_indices]).any(axis=1)
    row_indices = np.flatnonzero(complete_mask | (complete_mask.sum() < _MIN_COMPLETE_ROWS))
    sample = values[rng.permutation(row_indices)[:_MAX_ROWS]]
    return estimate_gamma(encode_with_mean_imputation(marginals, sample))
