"""The result objects of `pool`."""

import html
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.pooling import formatting, rubin
from kernfill.pooling.analysis import FittedAnalysis
from kernfill.pooling.terms import is_intercept, select_terms
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.formatting import format_value
from kernfill.tabular.results import ResultTable

_COLUMN_NAMES = ("estimate", "std_error", "low", "high", "df", "p_value")


@dataclass(frozen=True, repr=False)
class TermEstimates:
    """The estimates, intervals and p-values of one analysis. Each array has one entry per term."""

    terms: list[Any]
    estimate: Floats
    std_error: Floats
    low: Floats
    high: Floats
    df: Floats
    p_value: Floats
    rows: int | None

    def _to_columns(self) -> dict[str, list[float]]:
        return {name: getattr(self, name).tolist() for name in _COLUMN_NAMES}

    def __repr__(self) -> str:
        return repr(ResultTable({"term": self.terms, **self._to_columns()}))


@dataclass(frozen=True, repr=False)
class WaldTest:
    """The F test that all `terms` are 0. `df` is the pair (numerator, denominator)."""

    terms: list[Any]
    statistic: float
    df: tuple[int, float]
    p_value: float

    def __repr__(self) -> str:
        p_text = formatting.format_p_value(self.p_value)
        p_text = p_text.replace("<", "< ") if "<" in p_text else f"= {p_text}"
        f_text = f"F({self.df[0]}, {self.df[1]:.1f}) = {self.statistic:.2f}"
        return f"{f_text}, p {p_text} for {format_value(tuple(self.terms))}"


@dataclass(frozen=True, repr=False)
class Pooled(TermEstimates):
    """The result of `pool`. Each array has one entry for each term.

    Attributes
    ----------
    terms : list
        The terms' names, or their indices if they have no names.
    estimate, std_error : array
        The mean estimate, and its standard error from the variance within and between draws.
        If `exponentiated`, the estimate is a ratio and the error is that of its logarithm.
    low, high : array
        The limits of the confidence interval, at `level`.
    df : array
        Barnard and Rubin's degrees of freedom.
    p_value : array
        Of the two-sided test that the coefficient is 0. A variance component has NaN.
    fmi : array
        The fraction of missing information.
    mc_error : array
        The Monte Carlo error of the estimate, on the scale of `std_error`.
    draws, draws_needed : int
        How many fits were pooled, and how many would keep each `mc_error` within 10% of the
        standard error, and the standard error's own Monte Carlo error within 5%.
    rows : int or None
        How many rows the first fit used.
    complete_cases : object or None
        That fit's `estimate`, `std_error`, `low`, `high`, `df`, `p_value` and `rows`.
    table : ResultTable
        The printed table, as rounded text. Use its `to_frame` to export to LaTeX, Word or Excel.

    Examples
    --------
    >>> import kernfill as kf
    >>> pooled = kf.pool([[1.0], [1.5], [2.0]], [[0.2], [0.2], [0.2]])
    >>> pooled.std_error.round(2)
    array([0.73])
    """

    fmi: Floats
    mc_error: Floats
    draws: int
    draws_needed: int
    complete_cases: TermEstimates | None
    level: float
    exponentiated: bool
    _analyses: list[FittedAnalysis]

    @property
    def table(self) -> ResultTable:
        return formatting.build_table(self)

    def test(self, terms: Any) -> WaldTest:
        """Test that several terms are all 0, by the pooled Wald test (D1).

        Parameters
        ----------
        terms : str or list
            A column name selects every term derived from it: its levels, powers, splines and
            interactions. "a:b" selects that interaction. In a list, a term's exact name selects
            only that term.

        Returns
        -------
        WaldTest
            With the `terms` tested, the F `statistic`, its pair of `df`, and the `p_value`.

        References
        ----------
        Li, Raghunathan and Rubin (1991). Journal of the American Statistical Association 86(416),
        1065-1073.

        Reiter (2007). Biometrika 94(2), 502-508.

        Examples
        --------
        >>> import kernfill as kf
        >>> estimates = [[1.0, 0.4], [1.2, 0.5], [1.1, 0.7]]
        >>> pooled = kf.pool(estimates, [[[0.2, 0.1], [0.1, 0.2]]] * 3)
        >>> round(pooled.test([0, 1]).statistic, 2)
        2.69
        """
        indices = select_terms(terms, self.terms)
        first_analysis = self._analyses[0]
        if first_analysis.get_term_mask(first_analysis.variance_components)[indices].any():
            raise ValueError(
                "A Wald test is invalid for a variance component, whose null value is on the "
                "boundary. Name the fixed effects in a list."
            )
        covariances = [
            analysis.covariance for analysis in self._analyses if analysis.covariance is not None
        ]
        if len(covariances) == self.draws:
            U = np.array([matrix[np.ix_(indices, indices)] for matrix in covariances])
        elif len(indices) == 1:
            U = np.array([[analysis.variance[indices]] for analysis in self._analyses])
        else:
            raise ValueError(
                "A joint test needs covariance matrices. Pass pool one for each draw instead of "
                "the variances. lifelines stores none for robust errors: use statsmodels' PHReg."
            )
        Q = np.array([analysis.estimate[indices] for analysis in self._analyses])
        df_complete = np.asarray(first_analysis.df)[indices].min()
        statistic, df, p_value = rubin.compute_wald_test(Q, U, df_complete)
        return WaldTest([self.terms[k] for k in indices], statistic, (len(indices), df), p_value)

    def plot(self, terms: Any = None) -> Any:
        """Draw a forest plot, with the complete cases if they were given.

        Parameters
        ----------
        terms : str or list, optional
            The terms to plot, selected as in `test`. By default all but intercepts and variances.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import kernfill as kf
        >>> pooled = kf.pool([[1.0], [1.5], [2.0]], [[0.2], [0.2], [0.2]])
        >>> figure = pooled.plot()
        """
        from kernfill.pooling.forest_plot import plot_forest

        if terms is None:
            ancillary = self._analyses[0].ancillary_terms
            effects = [term for term in self.terms if term not in ancillary]
            terms = [term for term in effects if not is_intercept(term)] or self.terms
        return plot_forest(self, select_terms(terms, self.terms))

    @expand_docstring()
    def to_frame(self, library: str | None = None) -> Any:
        """Convert to a table of unrounded numbers, with one row for each term.

        Parameters
        ----------
        {library}

        Returns
        -------
        table
            A frame of that library. The complete cases' columns start with ``complete_``.

        Examples
        --------
        >>> import kernfill as kf
        >>> pooled = kf.pool([[1.0], [1.5], [2.0]], [[0.2], [0.2], [0.2]])
        >>> pooled.to_frame("polars").shape
        (1, 8)
        """
        columns = {"term": self.terms, **self._to_columns(), "fmi": self.fmi.tolist()}
        if self.complete_cases:
            complete_case_columns = self.complete_cases._to_columns()
            columns |= {f"complete_{name}": cells for name, cells in complete_case_columns.items()}
        return ResultTable(columns).to_frame(library)

    @property
    def _estimate_label(self) -> str:
        return self._analyses[0].ratio_name if self.exponentiated else "estimate"

    def __repr__(self) -> str:
        return "\n".join([repr(self.table), "", *formatting.build_footnotes(self)])

    def _repr_html_(self) -> str:
        footnotes = " ".join(formatting.build_footnotes(self))
        return f"{self.table._repr_html_()}<p>{html.escape(footnotes)}</p>"
