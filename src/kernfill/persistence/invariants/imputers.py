"""Invariants of the imputers' fitted state, constraints and censored regressions."""

from collections.abc import Collection
from typing import Annotated

import numpy as np

from kernfill.backend.arrays import ALLOW_INF, ALLOW_NAN, Floats
from kernfill.impute.censoring.tobit import Tobit
from kernfill.impute.conditional.calibration.numeric import NumericDistribution
from kernfill.impute.conditional.independent_model import IndependentModel
from kernfill.impute.constraints.constraint_set import ConstraintSet
from kernfill.impute.constraints.detection_limits import has_limit_column
from kernfill.impute.constraints.rule_set import RuleSet
from kernfill.impute.distributions.batch import index_cells
from kernfill.impute.estimator import Imputer
from kernfill.impute.kernel_imputer import KernelImputer
from kernfill.impute.kernel_model import KernelModel
from kernfill.impute.mixture.imputer import MixtureKernelImputer
from kernfill.impute.mixture.smoother_model import SmootherModel
from kernfill.impute.state import FittedState
from kernfill.persistence.invariants.tabular import check_encoder_levels
from kernfill.persistence.serialisation import register_check, require_fields
from kernfill.persistence.validators import has_type
from kernfill.tabular.schema import Schema

# A Tobit fit keeps log σ and its standard error within 10. Far larger values overflow in a draw.
_MAX_LOG_SCALE = 50
_REPORT_COLUMN_TYPES = {
    "kind": list[str],
    "gaps": list[int],
    "error": list[Annotated[float, ALLOW_NAN, ALLOW_INF]],
    "baseline_error": list[Annotated[float, ALLOW_NAN, ALLOW_INF]],
    "unit": list[str],
    "caution": list[str],
}


def check_rows(rows: Floats, schema: Schema, censored: Collection[int]) -> None:
    """Check the shape of `rows`, and that only `censored` columns leave their observed range."""
    require_fields(rows=len(rows) > 0 and rows.shape[1] == len(schema.columns))
    for index in set(schema.used_indices) - set(censored):
        column, cells = schema.columns[index], rows[:, index]
        require_fields(rows=not ((cells < column.low) | (cells > column.high)).any())


@register_check(ConstraintSet)
def check_constraints(constraints: ConstraintSet) -> None:
    schema, ranges, bounds = constraints.schema, constraints.ranges, constraints.bounds
    indices = [j for column_bounds in bounds.values() for j in column_bounds.columns]
    censored = constraints.censored_columns
    require_fields(rules=constraints.rules.schema == schema)
    require_fields(bounds=[j < len(schema.columns) for j in indices])
    require_fields(ranges={*bounds, *censored} <= ranges.keys() <= set(schema.imputable_indices))
    require_fields(supports=constraints.supports.keys() == ranges.keys())
    require_fields(censored=[j in bounds or has_limit_column(schema, j) for j in censored])
    for condition in constraints.conditions:
        filter_column = schema.columns[condition.filter_column]
        require_fields(conditions=condition.filter_column != condition.column < len(schema.columns))
        require_fields(conditions=len(condition.values) > 0)
        if condition.is_implied:
            require_fields(conditions=filter_column.is_imputable)
            require_fields(conditions=len(condition.encode_allowed_values(filter_column)) > 0)
    for index, limits in (*ranges.items(), *constraints.supports.items()):
        column = schema.columns[index]
        require_fields(ranges=not column.levels or limits == (column.low, column.high))
        require_fields(ranges=limits[0] < np.inf and limits[1] > -np.inf)


@register_check(RuleSet)
def _check_rule_set(rules: RuleSet) -> None:
    require_fields(texts=set(rules.columns) <= rules.quantities.keys())
    require_fields(declared=set(rules.declared) <= set(rules.texts))
    for index, quantity in rules.quantities.items():
        require_fields(quantities=quantity.column == rules.schema.columns[index])
        require_fields(quantities=quantity.low <= quantity.high)
    require_fields(fitted=[r.fitted.bounded_column in (None, *r.columns) for r in rules.relations])
    expected = {text: rule.columns for text, rule in rules.parsed.items() if rule.relation == "->"}
    actual = {text: [x.key_column, x.target_column] for text, x in rules.lookups.items()}
    require_fields(lookups=actual == expected)
    require_fields(lookups=[(np.diff(lookup.keys) > 0).all() for lookup in rules.lookups.values()])


def check_regressions(regressions: dict[int, Tobit], schema: Schema) -> None:
    for regression in regressions.values():
        require_fields(regressions=regression.covariates.column_indices < len(schema.columns))


@register_check(Tobit)
def _check_tobit(regression: Tobit) -> None:
    covariates = regression.covariates
    require_fields(parameters=len(regression.parameters) == len(covariates.column_indices) + 2)
    require_fields(covariates=covariates.scales > 0)
    require_fields(parameters=abs(regression.parameters[-1]) < _MAX_LOG_SCALE)
    require_fields(root=np.linalg.norm(regression.covariance_factor[-1]) < _MAX_LOG_SCALE)


@register_check(FittedState)
def check_state(state: FittedState) -> None:
    names, report = state.constraints.schema.names, state.report.data
    require_fields(report=report["column"] == names)
    require_fields(indicated=[j < len(names) for j in state.indicator_columns])
    for name, annotation in _REPORT_COLUMN_TYPES.items():
        require_fields(report=has_type(report[name], annotation))
    for key, role in zip(state.keys, ("group", "time"), strict=True):
        if key:
            require_fields(keys=key.role == role)
            require_fields(keys=key.column_index is None or names[key.column_index] == key.name)


@register_check(Imputer)
def _check_imputer(imputer: Imputer) -> None:
    require_fields(state_=imputer.state_.constraints.schema == imputer.schema_)


@register_check(KernelImputer)
def _check_kernel_imputer(imputer: KernelImputer) -> None:
    schema, constraints = imputer.schema_, imputer.state_.constraints
    kernel_model = imputer.state_.model
    require_fields(model=isinstance(kernel_model, KernelModel))
    table_model = kernel_model.independent.table_model
    require_fields(regressions=kernel_model.regressions.keys() == set(constraints.censored_columns))
    check_regressions(kernel_model.regressions, schema)
    check_rows(table_model.rows.values, schema, constraints.censored_columns)
    for encoder in (table_model.encoder, *(block.encoder for block in table_model.blocks)):
        check_encoder_levels(encoder, schema)
    modelled_columns = constraints.ranges.keys() & set(table_model.encoder.column_indices)
    longitudinal = kernel_model.dependence
    require_fields(dependence=bool(longitudinal) == any(imputer.state_.keys))
    if longitudinal:
        check_rows(longitudinal.values, schema, constraints.censored_columns)
        check_encoder_levels(longitudinal.series_model.encoder, schema)
        modelled_columns -= set(longitudinal.group_level_columns)
    block_columns = [j for block in table_model.blocks for j in block.models]
    require_fields(model=sorted(block_columns) == sorted(modelled_columns))
    require_fields(supports=kernel_model.independent.supports.keys() == constraints.ranges.keys())
    with imputer._use_compute_resources(cell_count=1):
        _predict_empty_row(kernel_model.independent)


def _predict_empty_row(model: IndependentModel) -> None:
    """Predict an all-NaN row to detect mismatched names and overflow. Indices must be valid."""
    table_model = model.table_model
    row = np.full_like(table_model.rows.values[:1], np.nan)
    cells = index_cells(np.isnan(row))
    for column, index, _, prediction in table_model.predict(row, cells, {}, row):
        require_fields(model=np.isfinite(prediction.values))
        if error_model := table_model.get_block(column).models[column][index].error_model:
            means = error_model.build_distribution(prediction).compute_means()
            require_fields(errors=np.isfinite(means))
        for is_out_of_distribution in (False, True):
            distribution = model.distributions.get((column, index, is_out_of_distribution))
            if isinstance(distribution, NumericDistribution):
                interval = distribution.predict_interval(prediction, 0.5)
                require_fields(distributions=np.isfinite(interval))


@register_check(MixtureKernelImputer)
def _check_mixture_imputer(imputer: MixtureKernelImputer) -> None:
    model, constraints = imputer.state_.model, imputer.state_.constraints
    require_fields(model=isinstance(model, SmootherModel) and model.schema == imputer.schema_)
    require_fields(state_=not (constraints.rules or constraints.censored_columns))
    require_fields(state_=not any(imputer.state_.keys))
