"""A fast REML fit of a linear random-intercept model, for simulations with thousands of fits."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar


class RandomInterceptFit(NamedTuple):
    """The first coefficient, and the intraclass correlation."""

    estimate: float
    variance: float
    df: int
    correlation: float


def fit_random_intercept(X, y, group):
    """Fit the model, with `group` as zero-based codes.

    The degrees of freedom are between groups if the first term is group-level, else within groups.
    """
    columns = np.column_stack([X, y])
    sizes = np.bincount(group)
    sums = np.column_stack([np.bincount(group, column) for column in columns.T])
    cross_products = columns.T @ columns
    residual_df = len(y) - X.shape[1]

    def solve_gls(correlation):
        ratio = correlation / (1 - correlation)
        whitened = cross_products - (sums.T * (ratio / (1 + sizes * ratio))) @ sums
        information, score = whitened[:-1, :-1], whitened[:-1, -1]
        beta = np.linalg.solve(information, score)
        scale = (whitened[-1, -1] - beta @ score) / residual_df
        deviance = residual_df * np.log(scale) + np.log1p(sizes * ratio).sum()
        return deviance + np.linalg.slogdet(information)[1], beta, information / scale

    correlation = minimize_scalar(lambda value: solve_gls(value)[0], bounds=(0, 0.999)).x
    _, beta, precision = solve_gls(correlation)
    is_group_level = np.isclose(X, (sums[:, :-1] / sizes[:, None])[group]).all(axis=0)
    between_df = len(sizes) - is_group_level.sum()
    within_df = len(y) - len(sizes) - (~is_group_level).sum()
    df = between_df if is_group_level[0] else within_df
    return RandomInterceptFit(beta[0], np.linalg.inv(precision)[0, 0], int(df), correlation)


def check_against_statsmodels():
    from statsmodels.regression.mixed_linear_model import MixedLM

    rng = np.random.default_rng(0)
    group = rng.integers(40, size=400)
    X = np.column_stack([rng.normal(size=400), rng.normal(size=40)[group], np.ones(400)])
    y = X.sum(axis=1) + 0.6 * rng.normal(size=40)[group] + rng.normal(size=400)
    actual, expected = fit_random_intercept(X, y, group), MixedLM(y, X, group).fit()
    group_variance = expected.cov_re[0, 0]
    np.testing.assert_allclose(
        [actual.estimate, np.sqrt(actual.variance), actual.correlation],
        [
            expected.fe_params[0],
            expected.bse_fe[0],
            group_variance / (group_variance + expected.scale),
        ],
        rtol=5e-3,
    )
