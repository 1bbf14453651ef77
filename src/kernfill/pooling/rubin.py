"""Rubin's rules for single terms, and the pooled Wald test for several terms."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from kernfill.backend.arrays import Floats


@dataclass(frozen=True)
class RubinEstimates:
    """Each term's pooled estimate, on the scale of the fits."""

    estimate: Floats
    std_error: Floats
    df: Floats
    fmi: Floats
    mc_error: Floats


def combine_estimates(Q: Floats, U: Floats, df_complete: Floats) -> RubinEstimates:
    """Pool estimates `Q` and variances `U`, both of shape (draws, terms)."""
    m = len(Q)
    between = Q.var(axis=0, ddof=1)
    imputation_variance = (1 + 1 / m) * between
    total = U.mean(axis=0) + imputation_variance
    with np.errstate(divide="ignore", invalid="ignore"):
        lambda_ = imputation_variance / total
        df = 1 / (lambda_**2 / (m - 1) + 1 / _compute_observed_df(df_complete, lambda_))
    fmi = lambda_ + (1 - lambda_) * 2 / (df + 3)
    return RubinEstimates(Q.mean(axis=0), np.sqrt(total), df, fmi, np.sqrt(between / m))


def compute_required_draws(Q: Floats, U: Floats) -> int:
    """Return the draw count that makes the Monte Carlo errors small relative to the standard error.

    The targets are 10% for the estimate and 5% for the standard error itself. If a fraction f of
    the variance is between draws, the first takes 100 f draws, and the second 1 + (f / 0.05)² / 2.
    """
    between = Q.var(axis=0, ddof=1)
    total = U.mean(axis=0) + between
    fraction = np.max(between[total > 0] / total[total > 0], initial=0)
    return max(2, math.ceil(100 * fraction), math.ceil(1 + 200 * fraction**2))


def compute_wald_test(Q: Floats, U: Floats, df_complete: float) -> tuple[float, float, float]:
    """Return the D1 statistic, its denominator degrees of freedom and its p-value.

    `Q` has shape (draws, terms), and `U` has shape (draws, terms, terms).
    """
    m, k = Q.shape
    within = U.mean(axis=0)
    scale = np.sqrt(np.diag(within))
    if not (scale > 0).all() or np.linalg.eigvalsh(within / np.outer(scale, scale)).min() < 1e-12:
        raise ValueError(
            "These terms' covariance matrix is singular, as when they are collinear or outnumber "
            "the clusters. Test fewer terms."
        )
    Q, within = Q / scale, within / np.outer(scale, scale)
    mean = Q.mean(axis=0)
    between = np.atleast_2d(np.cov(Q, rowvar=False))
    relative_increase = (1 + 1 / m) * np.trace(np.linalg.solve(within, between)) / k
    statistic = mean @ np.linalg.solve(within, mean) / (k * (1 + relative_increase))
    with np.errstate(divide="ignore", over="ignore"):
        df = _compute_wald_df(k, m, relative_increase, df_complete)
    p_value = stats.f.sf(statistic, k, df) if df < 1e10 else stats.chi2.sf(k * statistic, k)
    return float(statistic), float(df), float(p_value)


def _compute_observed_df(df_complete: Any, lambda_: Any) -> Any:
    """Return Barnard and Rubin's observed-data degrees of freedom.

    `lambda_` is the fraction of the total variance that is due to the missing values.
    """
    adjusted_df = df_complete * (1 - 2 / (df_complete + 3))
    return adjusted_df * np.where(np.isinf(df_complete), 1, 1 - lambda_)


def _compute_wald_df(k: int, m: int, relative_increase: Any, df_complete: float) -> Any:
    """Return Reiter's degrees of freedom, or Li's where Reiter's expansion is invalid.

    Li's are capped by the observed-data degrees of freedom, as for a single term.
    """
    t = k * (m - 1)
    if t > 4 and np.isfinite(df_complete):
        a = relative_increase * t / (t - 2)
        adjusted_df = _compute_observed_df(df_complete, 0)
        c1, c2 = adjusted_df - 2 * (1 + a), adjusted_df - 4 * (1 + a)
        if c2 > 0:
            correction = (
                c1 / ((1 + a) ** 2 * c2)
                + (8 * c1 / c2 + 4) / ((1 + a) * c2)
                + 4 / (c2 * c1)
                + 16 * c1 / c2**3
                + 8 / c2**2
            )
            return 4 + 1 / (1 / c2 + a**2 * correction / (t - 4))
    if t > 4:
        large_sample_df = 4 + (t - 4) * (1 + (1 - 2 / t) / relative_increase) ** 2
    else:
        large_sample_df = t * (1 + 1 / k) * (1 + 1 / relative_increase) ** 2 / 2
    observed_df = _compute_observed_df(df_complete, relative_increase / (1 + relative_increase))
    return 1 / (1 / large_sample_df + 1 / observed_df)
