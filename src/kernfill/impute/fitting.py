"""Build the fitted state from a `TrainingTable`: the model, the validated rules and the report."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.impute.cautions import build_cautions
from kernfill.impute.censoring.detection import describe_censoring, detect_censoring
from kernfill.impute.censoring.model import find_censored_cells
from kernfill.impute.conditional.independent_model import IndependentModel
from kernfill.impute.distributions.batch import ConditionalModel, index_cells
from kernfill.impute.pipeline import Pipeline
from kernfill.impute.preparation import TrainingTable
from kernfill.impute.report import (
    HeldOutPredictions,
    build_report,
    count_sentinels,
    estimate_errors,
    get_unit_size,
    pool_errors,
)
from kernfill.impute.rule_validation import RuleErrors, RuleValidator, find_harmful_rules
from kernfill.impute.skip_patterns import warn_of_skip_patterns
from kernfill.impute.state import FittedState
from kernfill.impute.transforms import get_time_index
from kernfill.tabular.encoding import TableEncoder
from kernfill.tabular.results import ResultTable
from kernfill.tabular.schema import Schema

_ERROR_DRAWS, _MAX_ERROR_ROWS = 20, 20_000  # for the error of censored values


class ModelFit(NamedTuple):
    """A conditional model, with what the report and `fit_transform` need from its fit."""

    model: ConditionalModel
    sample_indices: Indices  # of the training rows, in random order
    values: Floats  # of all rows, as used for training
    encoder: TableEncoder
    held_out: Mapping[int, HeldOutPredictions]
    independent: IndependentModel | None = None  # gives held-out predictions for training rows
    cache: Any = None


def fit_state(
    table: TrainingTable, fit_model: Callable[[TrainingTable], ModelFit], is_validated: bool = False
) -> tuple[FittedState, Any]:
    """Return the fitted state and the model's cache. If `is_validated`, keep all found rules."""
    fit = fit_model(table)
    rules = table.constraints.rules
    errors = {}
    if rules.texts and fit.independent:
        validator = RuleValidator(table, fit.sample_indices, fit.independent)
        errors = validator.measure_errors(rules)
        if not is_validated and (harmful_rules := find_harmful_rules(rules, errors)):
            rules = rules.select(set(rules.texts) - harmful_rules)
            errors = validator.measure_errors(rules)
            table = replace(table, constraints=replace(table.constraints, rules=rules))
    report = _build_report(table, fit, errors)
    row_count = len(fit.values if any(table.keys) else fit.sample_indices)
    state = FittedState(
        table.keys, table.constraints, fit.model, table.indicator_columns, report, row_count
    )
    return state, fit.cache


def _build_report(
    table: TrainingTable, fit: ModelFit, rule_errors: Mapping[int, RuleErrors]
) -> ResultTable:
    schema, columns = table.constraints.schema, table.constraints.schema.columns
    applicable = table.constraints.get_applicable_mask(fit.values, table.context)
    counts = _count_missing(schema, table.rows.values, applicable)
    uncensored_counts = _count_missing(schema, fit.values, applicable)
    errors = _estimate_column_errors(table, fit, rule_errors, counts, uncensored_counts)
    missing_fractions = uncensored_counts / np.maximum(applicable.sum(axis=0), 1)
    cautions, filter_columns = _collect_cautions(table, fit, missing_fractions)
    warn_of_skip_patterns(
        columns, fit.values, {j: k for j, k in filter_columns.items() if j in errors}
    )
    for j, (count, censored_errors) in _estimate_censored_errors(table, fit).items():
        weights = [count, counts[j] - count]
        pairs = zip(censored_errors, errors[j], strict=True)
        error, baseline = (pool_errors(columns[j], pair, weights) for pair in pairs)
        errors[j] = error, baseline
        caution = (
            f"{count:,} censored, whose imputed values and error assume a normal or log-normal tail"
        )
        cautions[j] = [caution, *cautions.get(j, ())]
    rules = {text: rule.columns for text, rule in table.constraints.rules.parsed.items()}
    return build_report(columns, counts.tolist(), errors, cautions, rules)


def _count_missing(schema: Schema, values: Floats, applicable: Mask) -> Indices:
    """Count each column's missing values in the `applicable` cells, without sentinels."""
    counts = (schema.find_missing(values) & applicable).sum(axis=0)
    return np.maximum(counts - count_sentinels(schema.columns), 0)


def _estimate_column_errors(
    table: TrainingTable,
    fit: ModelFit,
    rule_errors: Mapping[int, RuleErrors],
    counts: Indices,
    uncensored_counts: Indices,
) -> dict[int, tuple[float, float]]:
    """Map each imputed column to its error and baseline error. The counts are of missing values."""
    ranges, missing = table.constraints.ranges, np.isnan(fit.values)
    # A constant is no evidence about the missing values if those are the majority.
    has_enough_observed = (~missing).sum(axis=0) > np.maximum(missing.sum(axis=0) - 1, 1)
    errors = {j: (0.0, 0.0) if has_enough_observed[j] else (np.nan, np.nan) for j in ranges}
    for j in errors.keys() & fit.held_out.keys():
        column = table.constraints.schema.columns[j]
        rounded = column.round_to_valid(fit.held_out[j].predictions, *ranges[j])
        held_out = fit.held_out[j]._replace(predictions=rounded)
        error, baseline = estimate_errors(column, fit.values[~missing[:, j], j], held_out)
        if j in rule_errors and counts[j]:
            error = rule_errors[j].estimate_error(
                column, error, baseline, held_out.extrapolation_error, any(table.keys)
            )
        if column.is_categorical and (uncensored_counts[j] or not counts[j]):
            error = max(error, (uncensored_counts[j] + 1) / (counts[j] + 1) / (len(rounded) + 2))
        errors[j] = error, baseline
    time_index = get_time_index(table.keys)
    if time_index is not None and not missing[:, time_index].any():
        errors.pop(time_index, None)  # The error of a complete time column is meaningless.
    return errors


def _collect_cautions(
    table: TrainingTable, fit: ModelFit, missing_fractions: Floats
) -> tuple[dict[int, list[str]], dict[int, int]]:
    """Return the results of `build_cautions`, with the cautions about undeclared censoring."""
    constraints, columns = table.constraints, table.constraints.schema.columns
    sample, time_index = fit.values[fit.sample_indices], get_time_index(table.keys)
    conditional_columns = {condition.column for condition in constraints.conditions}
    is_kernel = fit.independent is not None
    cautions, filter_columns = build_cautions(
        columns, fit.encoder, sample, missing_fractions, conditional_columns, is_kernel, time_index
    )
    if is_kernel:
        excluded = {*conditional_columns, *constraints.bounds, *constraints.censored_columns}
        for j, limits in detect_censoring(columns, sample, excluded).items():
            cautions.setdefault(j, []).append(describe_censoring(columns, {j: limits}))
    return cautions, filter_columns


def _estimate_censored_errors(table: TrainingTable, fit: ModelFit) -> dict[int, tuple[int, Floats]]:
    """Map each censored column to its censored cell count and two RMSEs against draws.

    The first RMSE is that of the point estimates, and the second that of the column mean.
    """
    censored = find_censored_cells(table.context.limits, fit.values.shape)
    if not censored.any():
        return {}
    rows = np.flatnonzero(censored.any(axis=1))
    rows = rows[:: len(rows) // _MAX_ERROR_ROWS + 1]
    inputs = table.rows.take(rows), table.context.take(rows), censored[rows]
    pipeline = Pipeline.from_rows(table.constraints.without_rules, fit.model, *inputs)
    estimates = pipeline.estimate_values()[0]
    rng = np.random.default_rng(0)
    draws = np.array([sample for sample, _ in pipeline.draw_samples(_ERROR_DRAWS, rng, {})])
    errors: dict[int, tuple[int, Floats]] = {}
    for j, indices in index_cells(pipeline.output_mask).items():
        samples = draws[:, indices, j]
        candidates = estimates[indices, j], np.nanmean(table.rows.values[:, j])
        rmse = np.sqrt([np.mean(np.square(samples - candidate)) for candidate in candidates])
        unit_size = get_unit_size(table.constraints.schema.columns[j])
        errors[j] = int(censored[:, j].sum()), rmse / unit_size
    return errors
