"""A library-independent representation of the analysis of one table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats, Mask
from kernfill.tabular.formatting import format_items


@dataclass(frozen=True)
class FittedAnalysis:
    """Estimates with their sampling variances, and the metadata needed to report them."""

    terms: list[Any]
    estimate: Floats
    variance: Floats
    covariance: Floats | None = None
    df: Floats | float = np.inf  # complete-data degrees of freedom: a scalar, or one per term
    uses_t_distribution: bool = False  # whether the fit's own intervals use `df`
    ratio_name: str = "ratio"  # the name of an exponentiated coefficient
    ancillary_terms: tuple[str, ...] = ()  # dispersion and shape terms, not log ratios
    variance_components: tuple[str, ...] = ()  # the ancillary terms that are variances
    row_count: int | None = None

    def get_term_mask(self, names: Sequence[Any]) -> Mask:
        return np.array([term in names for term in self.terms])

    def reindex_terms(self, terms: list[Any]) -> "FittedAnalysis":
        """Return a copy with only `terms`, in that order."""
        order = _find_term_indices(terms, self.terms)
        return replace(
            self,
            terms=terms,
            estimate=self.estimate[order],
            variance=self.variance[order],
            covariance=None if self.covariance is None else self.covariance[np.ix_(order, order)],
            df=np.broadcast_to(self.df, len(self.terms))[order],
        )


def read_arrays(estimate: Any, variances: Any, name: str) -> FittedAnalysis:
    """Read estimates with their variances or their covariance matrix, matching any labels."""
    values = np.ravel(estimate).astype(float)
    variance_array = np.asarray(variances, dtype=float)
    term_count = len(values)
    labels = _get_term_labels(estimate)
    terms = labels or list(range(term_count))
    is_matrix = np.ndim(estimate) < 2 and variance_array.shape == (term_count, term_count)
    if not is_matrix and variance_array.size != term_count:
        raise ValueError(
            f"{name} has {term_count} estimates but {variance_array.size} variances. Give one for "
            f"each, or a {term_count} by {term_count} covariance matrix."
        )

    def find_order(variance_labels: Any) -> list[int]:
        if not labels or variance_labels is None:
            return list(range(term_count))
        message = f"{name}'s variances do not have the terms of its estimates"
        check_terms(list(variance_labels), terms, message)
        return _find_term_indices(terms, list(variance_labels))

    if not is_matrix:
        order = find_order(_get_term_labels(variances))
        return FittedAnalysis(terms, values, variance_array.ravel()[order])
    if hasattr(variances, "reindex"):
        row_order, column_order = find_order(variances.index), find_order(variances.columns)
        variance_array = variance_array[np.ix_(row_order, column_order)]
    scale = np.sqrt(np.abs(np.outer(np.diag(variance_array), np.diag(variance_array))))
    if (np.abs(variance_array - variance_array.T) > 1e-4 * scale).any():
        raise ValueError(f"{name}'s covariance matrix is not symmetric. Check its row order.")
    return FittedAnalysis(terms, values, np.diag(variance_array), variance_array)


def align_terms(analyses: list[FittedAnalysis]) -> list[FittedAnalysis]:
    """Reorder the terms of every analysis to match the first."""
    terms = analyses[0].terms
    for fit_number, analysis in enumerate(analyses, 1):
        check_terms(analysis.terms, terms, f"Fit {fit_number} does not have the terms of the first")
    return [analysis.reindex_terms(terms) for analysis in analyses]


def check_terms(actual: list[Any], expected: list[Any], message: str) -> None:
    if mismatched := set(actual) ^ set(expected):
        names = format_items(sorted(mismatched, key=str))
        raise ValueError(f"{message}: {names} differ. Fit the same model each time.")


def _find_term_indices(expected: list[Any], actual: list[Any]) -> list[int]:
    if expected == actual:  # Match by position, since names can repeat.
        return list(range(len(actual)))
    return [actual.index(term) for term in expected]


def _get_term_labels(values: Any) -> list[Any] | None:
    """Return the labels of a pandas Series, or of a DataFrame with one equation per column."""
    if not hasattr(values, "reindex"):
        return None
    if getattr(values, "ndim", 1) == 2:
        return [f"{column}: {term}" for term in values.index for column in values.columns]
    return list(values.index)
