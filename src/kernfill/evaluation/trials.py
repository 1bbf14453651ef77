"""Fitting and scoring of one method on one mask or fold."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.diagnostics.panel_index import PanelIndex
from kernfill.evaluation.baselines import GroupMeanBaseline
from kernfill.evaluation.cross_validation import Split, fit_fold, split_table
from kernfill.evaluation.encoding import SklearnEncoder
from kernfill.evaluation.imputation_scores import (
    ColumnScores,
    compute_energy_score,
    score_imputations,
)
from kernfill.evaluation.methods import accepts_tables, clone_with_options
from kernfill.evaluation.scoring import convert_score_to_error
from kernfill.tabular.frames import open_frame
from kernfill.tabular.schema import Schema


class EvaluationTrial(NamedTuple):
    """A mask of hidden cells and a train/test split, which all methods share."""

    rate: float
    split_index: int
    hidden_mask: Mask
    split: Split


class TrialResult(NamedTuple):
    scores: dict[str, float]
    column_scores: dict[int, ColumnScores]
    imputed_values: Floats | None = None  # of the test rows; kept only for the first split
    failure_reason: str = ""


@dataclass(frozen=True)
class Experiment:
    """The data and options on which methods are evaluated. `y` is None without a target."""

    table: Any
    schema: Schema
    values: Floats
    y: Any
    is_classification: bool
    groups: Indices | None
    options: Mapping[str, Any]
    draw_count: int | None
    panel_index: PanelIndex
    scoring: str | None = None

    def run_trial(self, method: Any, trial: EvaluationTrial) -> TrialResult:
        """Score a clone of `method`. An exception is returned as the result's `failure_reason`."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return self._fit_and_score(clone_with_options(method, self.options), trial)
        except Exception as error:
            first_line = f"{type(error).__name__}: {error}".splitlines()[0]
            return TrialResult({}, {}, failure_reason=first_line[:200])

    def _fit_and_score(self, method: Any, trial: EvaluationTrial) -> TrialResult:
        train, test = trial.split
        masked_values = np.where(trial.hidden_mask, np.nan, self.values)
        if isinstance(method, GroupMeanBaseline):
            return self._run_baseline(method, masked_values, trial)
        if accepts_tables(method):
            encoder = None
            masked_table = open_frame(self.table).mask_cells(trial.hidden_mask)
        else:
            encoder = SklearnEncoder.fit(self.schema.columns, masked_values[train])
            masked_table = encoder.encode(masked_values)
        train_table, test_table = split_table(open_frame(masked_table), trial.split)
        if self.y is not None:
            return self._run_model(method, train_table, test_table, trial.split)

        def decode_values(imputed_table: Any) -> Floats:
            if encoder:
                return encoder.decode(imputed_table, masked_values[test])
            return self.schema.match_and_read(open_frame(imputed_table), "the method")

        start = time.perf_counter()
        if test is train:
            imputed_table = method.fit_transform(train_table)
        else:
            imputed_table = method.fit(train_table).transform(test_table)
        tables = _sample_imputations(method, test_table, self.draw_count, trial.split_index)
        seconds = time.perf_counter() - start
        imputed_values = decode_values(imputed_table)
        draws = [decode_values(table) for table in tables] or [imputed_values]
        return self._build_result(imputed_values, draws, masked_values[train], trial, seconds)

    def _run_model(
        self, model: Any, train_table: Any, test_table: Any, split: Split
    ) -> TrialResult:
        train, test = split
        y_true = self.y[test]
        start = time.perf_counter()
        model = fit_fold(model, train_table, self.y, self.groups, train)
        if self.scoring:
            score = get_scorer(self.scoring)(model, test_table, y_true)
            error = convert_score_to_error(self.scoring, float(score))
        elif self.is_classification:
            error = float(np.mean(np.ravel(model.predict(test_table)) != y_true))
        else:
            mse = np.mean((np.ravel(model.predict(test_table)) - y_true) ** 2)
            error = float(np.sqrt(mse / self.y.var()))
        return TrialResult({"error": error, "seconds": time.perf_counter() - start}, {})

    def _run_baseline(
        self, baseline: GroupMeanBaseline, masked_values: Floats, trial: EvaluationTrial
    ) -> TrialResult:
        train, test = trial.split
        start = time.perf_counter()
        imputed = baseline.impute(self.schema, masked_values, self.panel_index)[test]
        seconds = time.perf_counter() - start
        return self._build_result(imputed, [imputed], masked_values[train], trial, seconds)

    def _build_result(
        self,
        imputed_values: Floats,
        draws: list[Floats],
        train_values: Floats,
        trial: EvaluationTrial,
        seconds: float,
    ) -> TrialResult:
        """Score the imputed test rows. With `draw_count`, the error is the energy score."""
        _, test = trial.split
        true_values, hidden_mask = self.values[test], trial.hidden_mask[test]
        scores, column_scores = score_imputations(
            self.schema, self._scales, imputed_values, true_values, hidden_mask, train_values
        )
        if self.draw_count:
            scores["error"] = compute_energy_score(
                self.schema, self._scales, draws, true_values, hidden_mask
            )
        scores["seconds"] = seconds
        return TrialResult(scores, column_scores, None if trial.split_index else imputed_values)

    @cached_property
    def _scales(self) -> Floats:
        """Each column's standard deviation, or 1 if that is 0."""
        return np.array([np.nanstd(cells) or 1.0 for cells in self.values.T])


def _sample_imputations(method: Any, table: Any, draw_count: int | None, seed: int) -> list[Any]:
    """Return `draw_count` draws from a fitted imputer, or [] if it cannot sample."""
    if not draw_count:
        return []
    if hasattr(method, "sample"):
        return list(method.sample(table, draw_count, random_state=seed))
    if getattr(method, "sample_posterior", False):
        return [method.transform(table) for _ in range(draw_count)]
    return []
