"""Stacking weights against a general-purpose constrained optimiser."""

import numpy as np
from scipy.optimize import minimize

from kernfill.solvers.stacking import fit_stacking_weights


def test_stacking_weights_match_a_general_optimiser():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(4, 50_000, 1)) * np.array([1, 2, 0.5, 1])[:, None, None]
    errors[3] = 2 * errors[2] + errors[3] / 10
    reference = minimize(
        lambda w: np.mean((w @ errors[..., 0]) ** 2),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
    )
    np.testing.assert_allclose(
        fit_stacking_weights(errors, np.ones(50_000)), reference.x, atol=5e-3
    )
