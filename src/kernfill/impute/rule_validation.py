"""Validate rules by the held-out error of their columns, with the rules and without.

Further cells of training rows are masked, in the missingness patterns of the table's incomplete
rows. The pipeline then imputes those cells from models that were fitted without the row.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.impute.conditional.independent_model import IndependentModel
from kernfill.impute.conditional.independent_predictor import predict_held_out
from kernfill.impute.constraints.rule_set import RuleSet
from kernfill.impute.distributions.batch import index_cells
from kernfill.impute.pipeline import reconcile_means
from kernfill.impute.preparation import TrainingTable
from kernfill.impute.report import HeldOutPredictions, estimate_errors, get_error_power, pool_errors
from kernfill.tabular.columns import Column

_ROW_COUNT = 600  # to impute. A short table's rows are repeated, with other patterns.
_MIN_MASKING_RATE = 0.1  # per column, so that a nearly complete one is tested too
_MIN_CELLS = 20  # for an error estimate
_MAX_PATTERN_ROWS = 5000  # from which the patterns and the deducible fraction are estimated
# A rule may raise the error by this fraction plus this many standard errors, to allow for noise.
_MAX_RELATIVE_INCREASE, _STANDARD_ERRORS = 0.01, 0.5


class RuleErrors(NamedTuple):
    """The held-out cells of one column. `weights` match them to its actual missing values."""

    targets: Floats
    with_rules: Floats
    with_declared_rules: Floats
    without_rules: Floats
    is_deduced: Mask
    weights: Floats

    def estimate_error(
        self,
        column: Column,
        model_error: float,
        baseline: float,
        extrapolation_error: float,
        has_keys: bool,
    ) -> float:
        """Estimate the error with the rules, in the report's unit, from the errors without."""

        def measure_error(estimates: Floats, mask: Mask, extrapolation_error: float = 0.0) -> float:
            if not mask.any():
                return 0.0
            held_out = HeldOutPredictions(
                self.targets[mask], estimates[mask], None, extrapolation_error
            )
            return estimate_errors(column, self.targets, held_out)[0]

        deduced = self.is_deduced
        fraction = min(self.weights[deduced].sum(), 1)
        error = measure_error(self.with_rules, ~deduced, extrapolation_error)
        # Kriging has seen the row's other held-out cells, so its error here is too small.
        # `model_error` minus the deduced cells' contribution is an estimate without that leakage.
        if has_keys or (~deduced).sum() < _MIN_CELLS:
            power = get_error_power(column)
            ratio = min(measure_error(self.without_rules, deduced) / (model_error or 1), 1)
            factor = ((1 - fraction * ratio**power) / max(1 - fraction, 1e-9)) ** (1 / power)
            error = max(error, model_error, min(factor * model_error, baseline))
        errors = [measure_error(self.with_rules, deduced), error]
        return pool_errors(column, errors, [fraction, 1 - fraction])

    def compute_losses(self, column: Column) -> Floats:
        """Return losses of shape (2, cells), with and without the found rules.

        They are 0-1 losses for a categorical column, and otherwise standardised squared errors.
        """
        errors = np.array([self.with_rules, self.with_declared_rules]) - self.targets
        if column.is_categorical:
            return (errors != 0).astype(float)
        value_range = column.high - column.low
        variance = np.var(self.targets / value_range) + 1e-12
        return np.asarray(np.square(errors / value_range) / variance)


class RuleValidator:
    """Training rows with further cells masked, and the model's held-out predictions of those."""

    def __init__(
        self, table: TrainingTable, sample_indices: Indices, model: IndependentModel
    ) -> None:
        """`sample_indices` are the indices in `table` of the model's training rows."""
        constraints, rules = table.constraints, table.constraints.rules
        build_mask = constraints.build_column_mask
        indices = np.arange(_ROW_COUNT) % len(sample_indices)
        values = table.rows.values[sample_indices[:_MAX_PATTERN_ROWS]]
        context = table.context.take(sample_indices[:_MAX_PATTERN_ROWS])
        missing = context.missing & constraints.get_applicable_mask(values, context)
        self._constraints = constraints
        self._original_values = values
        self._original_context = context
        self._original_missing = missing

        is_modelled = build_mask(model.table_model.block_indices)
        is_rule_column = build_mask(rules.columns)
        # A complete column is masked only if its rules would otherwise be untested.
        is_tested = np.asarray(missing.any(axis=0))
        untested_rules = [r for r in rules.parsed.values() if not is_tested[r.columns].any()]
        is_tested |= build_mask([j for rule in untested_rules for j in rule.columns])
        rng = np.random.default_rng(0)
        patterns = _draw_patterns(missing, is_rule_column & is_modelled & is_tested, rng)
        is_maskable = is_modelled & ~build_mask(constraints.censored_columns)
        self._targets = model.table_model.rows.values[indices]
        self._held_out_mask = patterns & is_maskable & ~np.isnan(self._targets)
        self._values = np.where(self._held_out_mask, np.nan, self._targets)
        self._context = context.take(indices)._replace(missing=np.isnan(self._values))

        is_predicted = is_modelled & (is_rule_column | build_mask(constraints.filter_columns))
        applicable = constraints.get_applicable_mask(self._values, self._context)
        self._prediction_mask = self._context.missing & applicable & is_predicted
        cells = index_cells(self._prediction_mask)
        self._batch = predict_held_out(model, indices, self._values, cells)
        self._without_rules = self._with_declared_rules = self._impute_rows(rules.select(()))[0]
        if rules.declared:
            self._with_declared_rules = self._impute_rows(rules.select(rules.declared))[0]

    def measure_errors(self, rules: RuleSet) -> dict[int, RuleErrors]:
        """Impute each column of `rules` with all of them, with the declared ones, and with none."""
        if not rules.texts:
            return {}
        estimates, determined = self._impute_rows(rules)
        constraints = replace(self._constraints, rules=rules)
        deduced = constraints.deduce_values(self._original_values, self._original_context)
        matrices = self._targets, estimates, self._with_declared_rules, self._without_rules
        errors = {}
        for j in rules.columns:
            cells = np.array([matrix[:, j] for matrix in matrices])
            rows = np.flatnonzero(self._held_out_mask[:, j] & ~np.isnan(cells).any(axis=0))
            if not len(rows):
                continue
            strata = ~np.isnan(determined[rows, j])
            original_strata = ~np.isnan(deduced[self._original_missing[:, j], j])
            fraction = (original_strata if len(original_strata) else strata).mean()
            stratum_sizes = np.bincount(strata)[strata.astype(int)]
            weights = np.where(strata, fraction, 1 - fraction) / stratum_sizes
            errors[j] = RuleErrors._make([*cells[:, rows], strata, weights])
        return errors

    def _impute_rows(self, rules: RuleSet) -> tuple[Floats, Floats]:
        """Return the point estimates, and the values that are determined without the model."""
        constraints = replace(self._constraints, rules=rules)
        determined = constraints.deduce_values(self._values, self._context)
        mask = self._prediction_mask & np.isnan(determined)
        estimates = reconcile_means(constraints, self._batch, determined, mask, self._context)
        return estimates, determined


def find_harmful_rules(rules: RuleSet, errors: Mapping[int, RuleErrors]) -> set[str]:
    """Return the found rules that raise the sum of their columns' standardised errors."""
    scores = np.zeros((len(rules.schema.columns), 3))
    for j, column_errors in errors.items():
        column, weights = rules.schema.columns[j], column_errors.weights
        losses = column_errors.compute_losses(column)
        with_rules, without_rules = (losses @ weights) ** (1 / get_error_power(column))
        differences = losses[0] - losses[1]
        slope = 1 if column.is_categorical else 1 / (with_rules + without_rules + 1e-12)
        variance = slope**2 * (weights**2 @ np.square(differences - differences.mean()))
        scores[j] = with_rules, without_rules, variance
    harmful = set()
    for text in set(rules.texts) - set(rules.declared):
        with_rules, without_rules, variance = scores[rules.parsed[text].columns].sum(axis=0)
        noise_margin = _STANDARD_ERRORS * np.sqrt(variance)
        if with_rules > without_rules * (1 + _MAX_RELATIVE_INCREASE) + noise_margin:
            harmful.add(text)
    return harmful


def _draw_patterns(missing: Mask, is_rule_column: Mask, rng: np.random.Generator) -> Mask:
    """Sample the missingness patterns of rows that lack a rule column, as masks for other rows."""
    candidates = np.flatnonzero((missing & is_rule_column).any(axis=1))
    patterns = missing[rng.choice(candidates if len(candidates) else len(missing), _ROW_COUNT)]
    rates, overall_rates = patterns.mean(axis=0), missing.mean(axis=0)
    # Those rows already have missing values, so in other columns only the excess rate is masked.
    excess = np.where(is_rule_column, rates, (rates - overall_rates) / (1 - overall_rates + 1e-9))
    patterns &= rng.random((_ROW_COUNT, 1)) * rates < excess
    return patterns | (is_rule_column & (rng.random(patterns.shape) < _MIN_MASKING_RATE - rates))
