"""Adapters that read statsmodels and lifelines fits, without importing either library."""

import contextlib
import re
from dataclasses import replace
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.pooling.analysis import FittedAnalysis, read_arrays
from kernfill.pooling.mixed_models import read_mixed_model

_RATIO_NAMES = {
    "Logit": "odds ratio",
    "ConditionalLogit": "odds ratio",
    "MNLogit": "relative risk ratio",
    "Poisson": "rate ratio",
    "ConditionalPoisson": "rate ratio",
    "GeneralizedPoisson": "rate ratio",
    "NegativeBinomial": "rate ratio",
    "NegativeBinomialP": "rate ratio",
    "PHReg": "hazard ratio",
    "CoxPHFitter": "hazard ratio",
    "CoxTimeVaryingFitter": "hazard ratio",
}
_BASELINE_TERM_PATTERN = re.compile(r"(phi\d+|log_lambda\d+|rho|sigma)_: Intercept")  # in lifelines
_LOG_LINK_RATIO_NAMES = {**_RATIO_NAMES, "Binomial": "risk ratio"}


def read_fit(fit: Any, name: str) -> FittedAnalysis:
    if hasattr(fit, "cov_re_unscaled"):
        return read_mixed_model(fit)
    if type(getattr(fit, "model", None)).__name__ == "ConditionalMNLogit":
        return _read_conditional_multinomial(fit)
    fit = _recover_results(fit)
    if (variances := _read_variances(fit, name)) is not None:
        return _read_statsmodels_fit(fit, variances, name)
    if "se(coef)" in getattr(getattr(fit, "summary", None), "columns", ()):
        return _read_lifelines_fit(fit)
    raise ValueError(
        f"{name} is a {type(fit).__name__}, which has no coefficients with standard errors. Give "
        "fitted results of statsmodels or lifelines (with params and bse), or estimates and "
        "variances."
    )


def _recover_results(fit: Any) -> Any:
    """Return a fit whose `bse` is readable after `remove_data()`, or else `fit` unchanged."""
    model: Any = getattr(fit, "model", None)
    if getattr(model, "endog", ()) is not None:
        return fit
    is_nonrobust_ols = type(model).__name__ == "OLS" and fit.cov_type == "nonrobust"
    # A formula's design matrices remain, so the model can be refitted.
    if is_nonrobust_ols and model.data.orig_endog is not None:
        return type(model)(model.data.orig_endog, model.data.orig_exog).fit(use_t=fit.use_t)
    return getattr(fit, "_results", fit)  # The wrapper of statsmodels 0.14 needs the data's labels.


def _read_variances(fit: Any, name: str) -> Any:
    """Return the squared standard errors, or None if `fit` has no `params` or `bse`.

    A least-squares fit computes them lazily from its residuals.
    """
    try:
        if not (hasattr(fit, "params") and hasattr(fit, "bse")):
            return None
        if fit.bse is None:  # `remove_data()` clears it in statsmodels 0.14.
            return np.diag(fit.cov_params()).reshape(np.shape(fit.params), order="F")
        return np.square(fit.bse)
    except TypeError as error:
        raise ValueError(
            f"{name} has no standard errors, because remove_data() deleted its residual variance. "
            "Read fit.bse, or call fit.summary(), before remove_data()."
        ) from error
    except ValueError as error:
        raise ValueError(
            f"{name} has no standard errors ({error}). Check that it converged."
        ) from error


def _read_conditional_multinomial(fit: Any) -> FittedAnalysis:
    """Read a ConditionalMNLogit fit.

    Its covariance matrix is in term-major order, although statsmodels' `bse` assumes class-major.
    """
    model = fit.model
    results = getattr(fit, "_results", fit)  # The wrapper cannot label the covariance matrix.
    covariance = np.asarray(results.cov_params())
    classes = range(1, model.k_cat)
    names = model.exog_names or range(len(results.params))  # `remove_data()` can drop the names.
    return FittedAnalysis(
        [f"{label}: {term}" for term in names for label in classes],
        np.ravel(results.params),
        np.diag(covariance),
        covariance,
        df=_compute_residual_df(fit, model, len(covariance)),
        ratio_name=_RATIO_NAMES["MNLogit"],
        row_count=int(model.nobs),
    )


def _read_statsmodels_fit(fit: Any, variances: Any, name: str) -> FittedAnalysis:
    model: Any = getattr(fit, "model", None)
    analysis = read_arrays(fit.params, variances, name)
    terms, term_count = analysis.terms, len(analysis.terms)
    names = list(getattr(model, "param_names", None) or getattr(model, "exog_names", None) or ())
    covariance = None
    with contextlib.suppress(AttributeError, ValueError):  # A fit need not have the matrix.
        covariance = np.asarray(fit.cov_params())
    if np.ndim(fit.params) == 2 and hasattr(model, "_ynames_map"):
        # The first class is the reference. The covariance matrix is in class-major order.
        classes = [label for _, label in sorted(model._ynames_map.items())][1:]
        regressors = names or range(len(fit.params))
        terms = [f"{label}: {regressor}" for regressor in regressors for label in classes]
        order = np.arange(term_count).reshape(len(classes), -1).T.ravel()
        covariance = None if covariance is None else covariance[np.ix_(order, order)]
    elif not hasattr(fit.params, "reindex") and len(names) == term_count:
        terms = names
    cluster_count = _count_clusters(fit, model)
    df = cluster_count - 1 if cluster_count else _compute_residual_df(fit, model, term_count)
    # An ordinal model's thresholds and a count model's dispersion follow the coefficients.
    if hasattr(model, "k_levels"):
        ancillary_count = model.k_levels - 1
    else:
        ancillary_count = 1 if terms[-1] == "alpha" and getattr(model, "k_extra", 0) else 0
    return replace(
        analysis,
        terms=terms,
        covariance=_get_consistent_covariance(covariance, analysis.variance),
        df=df,
        uses_t_distribution=bool(cluster_count or getattr(fit, "use_t", False)),
        ratio_name=_get_ratio_name(model),
        ancillary_terms=tuple(terms[term_count - ancillary_count :]),
        row_count=_count_rows(fit, model),
    )


def _compute_residual_df(fit: Any, model: Any, term_count: int) -> float:
    if type(model).__name__ == "PHReg":
        return max(np.sum(model.status) - term_count, 1)
    if hasattr(model, "_n_groups"):  # A conditional likelihood removes each group's intercept.
        return max(model.nobs - model._n_groups - term_count, 1)
    return getattr(fit, "df_resid", np.inf)


def _count_rows(fit: Any, model: Any) -> int | None:
    """Count the rows. `remove_data()` keeps `nobs` but clears `endog`; `PHReg` has only `endog`."""
    if count := getattr(model, "nobs", None) or getattr(fit, "nobs", None):
        return int(count)
    return None if getattr(model, "endog", None) is None else len(model.endog)


def _count_clusters(fit: Any, model: Any) -> int | None:
    """Return the cluster count of a sandwich estimator, or None if the rows are not clustered."""
    if getattr(fit, "df_resid_inference", None):  # get_robustcov_results sets only this.
        return int(fit.df_resid_inference) + 1
    if hasattr(fit, "n_groups") and getattr(fit, "cov_type", "nonrobust") != "nonrobust":
        return int(np.min(fit.n_groups))  # With two-way clustering, the smaller count.
    if hasattr(model, "num_group"):  # GEE
        return int(model.num_group)
    if type(model).__name__ == "PHReg" and model.groups is not None:
        return len(np.unique(model.groups))
    return None


def _get_ratio_name(model: Any) -> str:
    if getattr(getattr(model, "distr", None), "name", None) == "logistic":
        return "odds ratio"
    family = getattr(model, "family", None)
    if family is None:
        return _RATIO_NAMES.get(type(model).__name__, "ratio")
    link = type(family.link).__name__.lower()
    if link == "log":
        return _LOG_LINK_RATIO_NAMES.get(type(family).__name__, "ratio")
    return "odds ratio" if link == "logit" else "ratio"


def _read_lifelines_fit(fit: Any) -> FittedAnalysis:
    summary = fit.summary
    terms = [
        ": ".join(map(str, label)) if isinstance(label, tuple) else label for label in summary.index
    ]
    variance = np.square(summary["se(coef)"].to_numpy(float))
    fitter_name = type(fit).__name__
    clusters = getattr(fit, "_clusters", None)
    baseline_terms = [term for term in terms if _BASELINE_TERM_PATTERN.fullmatch(str(term))]
    # The information in survival times grows with the events, not with the rows.
    event_count = np.count_nonzero(fit.event_observed) if fitter_name.startswith("Cox") else None
    df = (event_count or len(fit.event_observed)) - len(terms)
    if clusters is not None:
        df = min(df, len(np.unique(clusters)) - 1)
    return FittedAnalysis(
        terms,
        summary["coef"].to_numpy(float),
        variance,
        _get_consistent_covariance(getattr(fit, "variance_matrix_", None), variance),
        df=max(float(df), 1),
        uses_t_distribution=clusters is not None,
        ratio_name=_RATIO_NAMES.get(fitter_name, "ratio"),
        ancillary_terms=tuple(baseline_terms),
        row_count=len(fit.event_observed),
    )


def _get_consistent_covariance(covariance: Any, variance: Floats) -> Floats | None:
    """Return `covariance` if its diagonal matches `variance`, else None.

    They differ in lifelines' robust fits.
    """
    if np.shape(covariance) != (len(variance),) * 2:
        return None
    matrix = np.asarray(covariance, dtype=float)
    return matrix if np.allclose(np.diag(matrix), variance, rtol=1e-6, atol=0) else None
