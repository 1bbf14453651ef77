"""Kernel ridge regression against the normal equations and finite differences."""

import numpy as np
from scipy.spatial.distance import cdist

from kernfill.solvers.ridge import LaplaceRidge


def test_ridge_matches_its_normal_equations():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3)).astype("f4")
    Y = np.sin(X[:, :2]) + rng.normal(size=(80, 2)).astype("f4") / 10
    ridge = LaplaceRidge.fit(X, Y, 30, 0.2)
    K = np.exp(-cdist(X * ridge.kernel.scales, X[:30] * ridge.kernel.scales))
    F, penalty = np.column_stack([K, np.ones(80)]), np.pad(0.2 * K[:30], (0, 1))
    expected = np.linalg.solve(F.T @ F + penalty, F.T @ Y)[:-1]
    np.testing.assert_allclose(ridge.kernel(X) @ ridge.coefficients, K @ expected, atol=5e-3)


def test_ridge_sensitivity_matches_finite_differences():
    rng = np.random.default_rng(0)
    X, X_test = rng.normal(size=(2, 200, 3)).astype("f4")
    ridge = LaplaceRidge.fit(X, X[:, :1] ** 2 + X[:, 1:2], 64, 0.1)
    differences = [
        ridge.kernel(X_test + h) - ridge.kernel(X_test - h) for h in np.eye(3, dtype="f4") / 100
    ]
    expected = [np.sum((50 * difference @ ridge.coefficients) ** 2) for difference in differences]
    np.testing.assert_allclose(ridge.compute_sensitivity(X_test), expected, rtol=0.03)
