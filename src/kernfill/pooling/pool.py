"""The `pool` function, which combines the fits of multiple imputations."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from kernfill.backend.arrays import Floats, Mask
from kernfill.pooling import rubin
from kernfill.pooling.analysis import FittedAnalysis, align_terms, check_terms, read_arrays
from kernfill.pooling.fit_adapters import read_fit
from kernfill.pooling.result import Pooled, TermEstimates
from kernfill.pooling.terms import strip_levels


def pool(
    estimates: Any,
    variances: Any = None,
    df_complete: float | None = None,
    *,
    level: float = 0.95,
    exponentiate: bool = False,
    complete_cases: Any = None,
) -> Pooled:
    """Combine one analysis of each of m draws by Rubin's rules.

    Parameters
    ----------
    estimates : list of fits from statsmodels or lifelines, or array of shape (m, terms)
        One analysis of each table from `KernelImputer.sample`.
    variances : array of shape (m, terms) or (m, terms, terms), optional
        The squared standard errors, or the covariance matrices, which `Pooled.test` needs. Leave
        it out for fits.
    df_complete : float, optional
        The complete-data degrees of freedom. By default the fits' residual degrees of freedom;
        clusters minus one for cluster-robust fits and GEE; events minus terms for Cox models;
        rows minus groups and terms for conditional models; Satterthwaite's for each effect of a
        mixed model; and infinite for arrays.
    level : float, default 0.95
        The confidence level of the intervals.
    exponentiate : bool, default False
        Report odds, hazard or rate ratios. Pooling and standard errors stay on the log scale.
    complete_cases : fit, or pair of estimates and variances, optional
        The same analysis of the rows without missing values, to report next to the pooled one.

    Returns
    -------
    Pooled
        Each term's estimate, standard error, interval and p-value.

    References
    ----------
    Rubin (1987). Multiple Imputation for Nonresponse in Surveys. Wiley.

    Barnard and Rubin (1999). Small-sample degrees of freedom with multiple imputation.
    Biometrika 86(4), 948-955.

    Examples
    --------
    >>> import kernfill as kf
    >>> pooled = kf.pool([[1.0], [1.5], [2.0]], [[0.2], [0.2], [0.2]])
    >>> pooled.estimate
    array([1.5])
    """
    if not 0 < level < 1 or not (df_complete is None or df_complete > 0):
        raise ValueError("level must be between 0 and 1, and df_complete must be positive.")
    analyses = _read_analyses(estimates, variances)
    first_analysis = analyses[0]
    Q = np.array([analysis.estimate for analysis in analyses])
    U = np.array([analysis.variance for analysis in analyses])
    is_effect = ~first_analysis.get_term_mask(first_analysis.ancillary_terms)
    _validate_estimates(Q, U[:, is_effect], first_analysis.terms, is_effect)
    df = np.array([analysis.df for analysis in analyses], dtype=float).min(axis=0)
    if df_complete is not None:
        df[:] = df_complete
    elif not (df > 0).all():
        raise ValueError("The fits have no residual degrees of freedom. Fit fewer terms.")
    combined = rubin.combine_estimates(Q, U, df)
    pooled_estimates = _build_estimates(
        first_analysis, combined.estimate, combined.std_error, combined.df, level, exponentiate
    )
    complete_case_estimates = None
    if complete_cases is not None:
        complete_case_estimates = _read_complete_cases(
            complete_cases, first_analysis, level, exponentiate
        )
    return Pooled(
        **vars(pooled_estimates),
        fmi=combined.fmi,
        mc_error=combined.mc_error,
        draws=len(Q),
        draws_needed=rubin.compute_required_draws(Q[:, is_effect], U[:, is_effect]),
        complete_cases=complete_case_estimates,
        level=level,
        exponentiated=exponentiate,
        _analyses=[replace(analysis, df=df) for analysis in analyses],
    )


def _read_analyses(estimates: Any, variances: Any) -> list[FittedAnalysis]:
    if not hasattr(estimates, "__iter__") or hasattr(estimates, "bse"):
        raise ValueError("estimates must be a list with one fit of each draw, not a single fit.")
    estimate_rows = _list_rows(estimates)
    fit_count = len(estimate_rows)
    if fit_count < 2:
        raise ValueError(
            f"Pooling needs at least two fits, but got {fit_count}. Use sample() with m of "
            "about 20."
        )
    names = [f"Fit {index + 1}" for index in range(fit_count)]
    if variances is None:
        return align_terms(list(map(read_fit, estimate_rows, names)))
    variance_rows = _list_rows(variances)
    if len(variance_rows) != fit_count:
        raise ValueError(
            f"There are {fit_count} rows of estimates but {len(variance_rows)} of variances."
        )
    return align_terms(list(map(read_arrays, estimate_rows, variance_rows, names)))


def _list_rows(table: Any) -> list[Any]:
    return [row for _, row in table.iterrows()] if hasattr(table, "iterrows") else list(table)


def _validate_estimates(Q: Floats, U: Floats, terms: list[Any], is_effect: Mask) -> None:
    is_invalid = ~np.isfinite(Q)
    is_invalid[:, is_effect] |= ~np.isfinite(U) | (U < 0)
    if is_invalid.any():
        fit_index, term_index = np.argwhere(is_invalid)[0]
        raise ValueError(
            "Estimates must be finite, and variances finite and nonnegative, but those of "
            f"{terms[term_index]!r} in fit {fit_index + 1} are not. Check that each fit converged."
        )
    if (Q[0] == Q).all():
        raise ValueError(
            "All the estimates are identical, so the between-imputation variance is 0. Analyse "
            "the tables of sample(), not of transform(). If the model's columns have no missing "
            "values, a single fit suffices. In lifelines, create a new fitter for each draw."
        )


def _build_estimates(
    analysis: FittedAnalysis,
    estimate: Floats,
    std_error: Floats,
    df: Floats,
    level: float,
    exponentiate: bool,
) -> TermEstimates:
    """Compute confidence intervals and p-values.

    A variance component gets its interval on the log scale, and no p-value.
    """
    is_component = analysis.get_term_mask(analysis.variance_components)
    half_width = stats.t.ppf((1 + level) / 2, df) * std_error
    with np.errstate(all="ignore"):
        p_value = np.where(is_component, np.nan, 2 * stats.t.sf(np.abs(estimate) / std_error, df))
        offsets = np.outer([0, -1, 1], half_width)
        values = np.where(is_component, estimate * np.exp(offsets / estimate), estimate + offsets)
        values[0] = estimate
        if exponentiate:
            is_ancillary = analysis.get_term_mask(analysis.ancillary_terms)
            values = np.where(is_ancillary, values, np.exp(values))
    estimate, low, high = values
    return TermEstimates(
        analysis.terms, estimate, std_error, low, high, df, p_value, analysis.row_count
    )


def _read_complete_cases(
    complete_cases: Any, reference: FittedAnalysis, level: float, exponentiate: bool
) -> TermEstimates:
    name = "complete_cases"
    if isinstance(complete_cases, tuple | list) and len(complete_cases) == 2:
        analysis = read_arrays(complete_cases[0], complete_cases[1], name)
    else:
        analysis = read_fit(complete_cases, name)
    # A factor that lacks a level may have another reference level, so its terms are not comparable.
    partial_factors = {strip_levels(term) for term in reference.terms if term not in analysis.terms}
    fitted_terms, comparable_terms = (
        [term for term in terms if strip_levels(term) not in partial_factors]
        for terms in (analysis.terms, reference.terms)
    )
    message = f"{name} does not have the terms of the pooled fits"
    check_terms(fitted_terms, comparable_terms, message)
    analysis = analysis.reindex_terms(comparable_terms)
    estimate, variance, df = np.full((3, len(reference.terms)), np.nan)
    is_comparable = reference.get_term_mask(comparable_terms)
    estimate[is_comparable], variance[is_comparable] = analysis.estimate, analysis.variance
    df[is_comparable] = analysis.df if analysis.uses_t_distribution else np.inf
    reference = replace(reference, row_count=analysis.row_count)
    return _build_estimates(reference, estimate, np.sqrt(variance), df, level, exponentiate)
