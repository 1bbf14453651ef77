"""Stacking weights: the convex combination of several predictors with the least squared error."""

import numpy as np
from scipy.optimize import nnls

from kernfill.backend.arrays import Floats

_PRIOR_ROWS = 8  # strength of the shrinkage towards equal weights, in rows; not measured


def fit_stacking_weights(errors: Floats, row_weights: Floats) -> Floats:
    """Fit non-negative weights that sum to 1 to held-out `errors` (predictors, rows, outputs).

    They minimise the weighted squared error, and are shrunk towards equality when rows are few.
    """
    predictor_count, row_count, _ = errors.shape
    weighted_errors = errors * np.sqrt(row_weights)[:, None]
    weighted_errors = weighted_errors.reshape(predictor_count, -1).astype(float)
    error_products = weighted_errors @ weighted_errors.T
    error_products /= error_products.diagonal().min() + 1e-9 * error_products.trace() + 1e-30
    error_products += _PRIOR_ROWS / row_count * np.eye(predictor_count)
    # Minimising wᵀPw − 2Σw over w ≥ 0 gives the constrained optimum up to its scale.
    factor = np.linalg.cholesky(error_products)
    weights = nnls(factor.T, np.linalg.solve(factor, np.ones(predictor_count)))[0]
    return np.asarray(weights / weights.sum())
