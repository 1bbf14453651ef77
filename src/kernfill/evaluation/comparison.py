"""The result of `compare`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.diagnostics.html_report import HtmlReport, ReportSection
from kernfill.diagnostics.privacy import find_private_columns, mask_rare_levels
from kernfill.evaluation.scoring import get_error_name
from kernfill.evaluation.significance import (
    PairedTest,
    compute_paired_t_test,
    compute_t_interval,
    compute_wald_interval,
)
from kernfill.evaluation.trials import EvaluationTrial, Experiment, TrialResult
from kernfill.tabular.columns import Column
from kernfill.tabular.parameter_checks import check_choice
from kernfill.tabular.results import ResultTable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MethodRanking = dict[float, dict[str, list[TrialResult]]]  # by rate, then by ascending error
_COLUMN_METRICS = ("rmse", "correlation", "wrong")
_SIGNIFICANCE_LEVEL = 0.05  # matches the 95% intervals


class MethodRun(NamedTuple):
    method: str
    trial: EvaluationTrial
    result: TrialResult


class Comparison(HtmlReport):
    """The result of `compare`.

    Attributes
    ----------
    summary : ResultTable
        For each rate and method, by ascending error: the error with its 95% interval, the p-value
        of its difference from the best, other scores, and seconds per run.
    columns : ResultTable
        Without a target, each column's RMSE in standard deviations and correlation, or its
        misclassification rate.
    runs : ResultTable
        The scores on every mask or fold.
    failures : ResultTable
        The methods that failed, and why.
    winner : str or None
        The best method at the first rate. None if all failed.
    verdict : str
        A sentence for each rate on whether the best method is significantly better.
    plots : tuple of str
        The valid values of `kind` in `plot`.

    Examples
    --------
    >>> from sklearn.impute import KNNImputer
    >>> import kernfill as kf
    >>> table = kf.datasets.penguins()
    >>> methods = {"kernel": kf.KernelImputer(), "knn": KNNImputer()}
    >>> comparison = kf.compare(table, methods=methods, repeats=2)
    >>> comparison.summary["method"]
    ['kernel', 'knn']
    """

    title = "Method comparison"

    def __init__(
        self,
        experiment: Experiment,
        runs: Sequence[MethodRun],
        is_corrected: bool,
        notes: list[str],
    ) -> None:
        self._is_corrected = is_corrected
        self._notes = notes
        self._is_imputation = experiment.y is None
        self._error_label = _get_error_label(experiment)
        group_name = experiment.panel_index.group_name
        self._private_columns = find_private_columns(experiment.schema, group_name)
        # In reverse, so that the first failure of each method and rate is kept.
        failure_reasons = {
            (name, trial.rate): result.failure_reason
            for name, trial, result in reversed(runs)
            if result.failure_reason
        }
        failure_rows = [(*key, reason) for key, reason in failure_reasons.items()]
        self.failures = ResultTable.from_rows(["method", "rate", "reason"], failure_rows)
        runs = [run for run in runs if (run.method, run.trial.rate) not in failure_reasons]

        splits = {run.trial.split_index: run.trial.split for run in runs}.values()
        is_error_rate = experiment.is_classification and not experiment.scoring
        self._prediction_count = sum(len(test) for _, test in splits) if is_error_rate else 0
        size_ratios = [len(test) / len(train) for train, test in splits]
        self._test_train_ratio = float(np.mean(size_ratios or 0))
        ranking = _rank_methods(runs)
        self._errors = {
            rate: {name: _collect_scores(results, "error") for name, results in methods.items()}
            for rate, methods in ranking.items()
        }
        all_results = [run.result for run in runs]
        metrics = [
            metric
            for metric in (*_COLUMN_METRICS, "seconds")
            if np.isfinite(_collect_scores(all_results, metric)).any()
        ]
        self.runs = _build_run_table(runs, ["error", *metrics])
        self.summary = self._build_summary(ranking, metrics)
        self.columns = _build_column_table(ranking, experiment.schema.names)
        self.winner = next(iter(self.summary["method"]), None)
        self.verdict = " ".join(map(self._format_verdict, self._errors)) or "Every method failed."
        self._winner_imputations = list(self._iter_winner_imputations(experiment, runs))
        plot_data = {"boxes": runs, "rates": len(ranking) > 1, "fills": self._winner_imputations}
        self.plots = tuple(kind for kind, has_data in plot_data.items() if has_data)

    def _iter_winner_imputations(
        self, experiment: Experiment, runs: Sequence[MethodRun]
    ) -> Iterator[tuple[Column, Floats, Floats]]:
        """Yield (column, true values, imputed values) for the winner's first mask."""
        first_rate = next(iter(self._errors), None)
        for name, trial, result in runs:
            if name != self.winner or trial.rate != first_rate or result.imputed_values is None:
                continue
            _, test = trial.split
            true_values, hidden_mask = experiment.values[test], trial.hidden_mask[test]
            for j in result.column_scores:
                column = mask_rare_levels(experiment.schema.columns[j], experiment.values[:, j])
                if column.name not in self._private_columns:
                    rows = hidden_mask[:, j]
                    yield column, true_values[rows, j], result.imputed_values[rows, j]

    def _build_summary(self, ranking: MethodRanking, metrics: Sequence[str]) -> ResultTable:
        rows = []
        for rate, methods in ranking.items():
            best_method = next(iter(methods))
            for name, results in methods.items():
                p_value = np.nan
                if name != best_method:
                    test = self.test(name, best_method, rate)
                    p_value = test.p_value if self._is_corrected else test.p_greater
                errors = self._errors[rate][name]
                lower, upper = self._compute_interval(errors, rate)
                means = (_compute_nanmean(_collect_scores(results, metric)) for metric in metrics)
                rows.append((name, rate, _compute_nanmean(errors), lower, upper, p_value, *means))
        headers = ["method", "rate", "error", "low", "high", "p_value", *metrics]
        return ResultTable.from_rows(headers, rows)

    def _compute_variance_correction(self, rate: float) -> float:
        """Return Nadeau and Bengio's correction term: scored data over training data."""
        if not self._is_corrected:
            return 0.0
        if self._is_imputation and self._test_train_ratio == 1:
            return rate / (1 - rate)
        return self._test_train_ratio

    def _compute_interval(self, errors: Sequence[float], rate: float) -> tuple[float, float]:
        if self._prediction_count and not self._is_corrected:
            return compute_wald_interval(_compute_nanmean(errors), self._prediction_count)
        return compute_t_interval(errors, self._compute_variance_correction(rate))

    def test(self, first: str, second: str, rate: float | None = None) -> PairedTest:
        """Compare two methods' errors by a paired t-test.

        Parameters
        ----------
        first, second : str
            The methods' names.
        rate : float, optional
            One of the rates that were run. By default the first.

        Returns
        -------
        PairedTest
            The mean `difference` (first minus second), `t`, the two-sided `p_value`, and
            `p_greater`, which is small if the first method is worse.

        References
        ----------
        Nadeau and Bengio (2003). Inference for the generalization error. Machine Learning 52,
        239-281.

        Examples
        --------
        >>> from sklearn.impute import KNNImputer
        >>> import kernfill as kf
        >>> table = kf.datasets.penguins()
        >>> methods = {"kernel": kf.KernelImputer(), "knn": KNNImputer()}
        >>> comparison = kf.compare(table, methods=methods, repeats=2)
        >>> comparison.test("kernel", "knn").difference < 0
        True
        """
        if not self._errors:
            raise ValueError("Every method failed, so there is nothing to test. See failures.")
        rate = next(iter(self._errors)) if rate is None else rate
        check_choice("rate", rate, list(self._errors))
        errors = self._errors[rate]
        for name in (first, second):
            check_choice("A method", name, list(errors))
        correction = self._compute_variance_correction(rate)
        return compute_paired_t_test(errors[first], errors[second], correction)

    def _format_verdict(self, rate: float) -> str:
        best, *others = (row for row in self.summary if row["rate"] == rate)
        prefix = f"With {rate:.0%} hidden, " if rate else "Here "
        if not others:
            return f"{prefix}only {best['method']} ran."
        closest = max(others, key=lambda row: row["p_value"])
        best_text = f"{prefix}{best['method']} has the lowest error ({best['error']:.3g})"
        closest_text = f"{closest['method']} ({closest['error']:.3g}, p = {closest['p_value']:.2g})"
        if np.isnan(closest["p_value"]):
            return f"{best_text}, but one run cannot show whether the difference is significant."
        if closest["p_value"] < _SIGNIFICANCE_LEVEL:
            return f"{best_text}, and the difference is significant, even from {closest_text}."
        return f"{best_text}, but the difference from {closest_text} is not significant."

    def _build_summary_sentences(self) -> list[str]:
        sentences = [self.verdict]
        if any(rate > 0 for rate in self._errors):
            sentences.append("The scores assume that missing values resemble the hidden ones.")
        return sentences + self._notes

    def _build_sections(self) -> list[ReportSection]:
        corrected = "Nadeau and Bengio's corrected t-test"
        uncorrected = "the one-sided paired t-test"
        test_name = corrected if self._is_corrected else uncorrected
        return [
            ReportSection(
                f"Methods, by {self._error_label}",
                self.summary,
                "low and high bound a 95% interval. "
                f"The p-value is of {test_name} against the best.",
            ),
            ReportSection("Failures", self.failures),
            ReportSection(
                "Columns",
                self.columns,
                "RMSE is in standard deviations; wrong is the misclassification rate.",
            ),
        ]

    def _draw_plot(self, kind: str, figure: "Figure") -> None:
        from kernfill.diagnostics import plots

        if kind == "boxes":
            plots.plot_error_boxes(figure, self._errors, self._error_label)
        elif kind == "rates":
            plots.plot_error_curves(figure, self._errors, self._error_label)
        else:
            plots.plot_imputed_against_true(figure, self._winner_imputations, str(self.winner))


def _get_error_label(experiment: Experiment) -> str:
    if experiment.y is None:
        return "energy score" if experiment.draw_count else "error relative to the mean or mode"
    if experiment.scoring:
        return get_error_name(experiment.scoring)
    return "error rate" if experiment.is_classification else "RMSE in standard deviations"


def _rank_methods(runs: Sequence[MethodRun]) -> MethodRanking:
    def compute_mean_error(item: tuple[str, list[TrialResult]]) -> float:
        return _compute_nanmean(_collect_scores(item[1], "error"))

    results_by_rate: MethodRanking = defaultdict(lambda: defaultdict(list))
    for name, trial, result in runs:
        results_by_rate[trial.rate][name].append(result)
    return {
        rate: dict(sorted(methods.items(), key=compute_mean_error))
        for rate, methods in results_by_rate.items()
    }


def _build_run_table(runs: Sequence[MethodRun], metrics: Sequence[str]) -> ResultTable:
    rows = []
    for name, trial, result in runs:
        scores = (result.scores.get(metric, np.nan) for metric in metrics)
        rows.append((name, trial.rate, trial.split_index, *scores))
    return ResultTable.from_rows(["method", "rate", "run", *metrics], rows)


def _build_column_table(ranking: MethodRanking, column_names: Sequence[Any]) -> ResultTable:
    rows = []
    for j, column_name in enumerate(column_names):
        for rate, methods in ranking.items():
            for method, results in methods.items():
                if scores := [r.column_scores[j] for r in results if j in r.column_scores]:
                    means = map(_compute_nanmean, zip(*scores, strict=True))
                    rows.append((column_name, method, rate, *means))
    return ResultTable.from_rows(["column", "method", "rate", *_COLUMN_METRICS], rows)


def _collect_scores(results: Sequence[TrialResult], metric: str) -> list[float]:
    return [result.scores.get(metric, np.nan) for result in results]


def _compute_nanmean(values: Sequence[float]) -> float:
    return float(np.mean([value for value in values if not np.isnan(value)] or np.nan))
