"""Little's (1988) test that values are missing completely at random."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from kernfill.backend.arrays import Floats, Indices, check_no_nan
from kernfill.density.ensemble import MixtureEnsemble
from kernfill.density.mixtures import fit_mle_gaussian

_MAX_COORDINATES = 40
NO_TEST_MESSAGE = (
    "Little's test is not possible: it needs five rows, and a variable that is observed under "
    "different missingness patterns."
)
_MIN_RESIDUAL_VARIANCE = 2e-3  # fraction of variance; below it a column is dropped as collinear


class LittleTestResult(NamedTuple):
    """A small `p_value` means that the patterns' means differ, which is evidence against MCAR."""

    statistic: float
    df: int
    p_value: float
    rows: int

    def __str__(self) -> str:
        verdict = "do not appear to be" if self.p_value < 0.05 else "may be"
        p_text = f"p = {self.p_value:.2g}" if self.p_value > 1e-300 else "p < 1e-300"
        return (
            f"Values {verdict} missing completely at random (Little's test on {self.rows:,} rows: "
            f"χ² = {self.statistic:,.1f}, {self.df:,} degrees of freedom, {p_text})."
        )


def compute_little_test(X: Floats, pattern_ids: Indices) -> LittleTestResult | None:
    """Compare each pattern's means with the overall means. Return None if no test is possible."""
    X = np.ascontiguousarray(X[:, : min(_MAX_COORDINATES, len(X) // 5)])
    if not X.shape[1] or not np.ptp(pattern_ids):
        return None
    gaussian = fit_mle_gaussian(X)
    # A collinear column adds degrees of freedom but no evidence, which reduces the power.
    covariance = np.linalg.inv(gaussian.precision[0, :, :, 0].astype(float))
    residual_variances = np.linalg.cholesky(covariance).diagonal() ** 2
    is_independent = residual_variances > _MIN_RESIDUAL_VARIANCE * covariance.diagonal()
    if not is_independent.all():
        X = np.ascontiguousarray(X[:, is_independent])
        gaussian = fit_mle_gaussian(X)
    order = np.argsort(pattern_ids, kind="stable")
    _, pattern_starts, counts = np.unique(pattern_ids[order], return_index=True, return_counts=True)
    sums = np.add.reduceat(X[order], pattern_starts, dtype=float)
    means = (sums / counts[:, None]).astype(np.float32)
    df = int(np.count_nonzero(~np.isnan(means))) - X.shape[1]
    if df < 1:
        return None
    # With conditional means imputed, the full quadratic form equals that of the observed cells.
    completed = MixtureEnsemble((gaussian,), np.arange(X.shape[1] + 1)).impute_rows(means).mean
    residuals = (completed - gaussian.mean[0, :, 0]).astype(float)
    distances = np.sum(residuals @ gaussian.precision[0, :, :, 0] * residuals, axis=1)
    statistic = float(counts @ check_no_nan(distances, "Little's test"))
    return LittleTestResult(statistic, df, float(chdtrc(df, statistic)), len(X))
