"""Derive the schema, keys and constraints from a table and an imputer's options."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.impute.conditional.calibration.support import infer_support_limits
from kernfill.impute.constraints.bounds import DeclaredBounds, get_limit_columns, parse_bounds
from kernfill.impute.constraints.conditions import Condition, find_inapplicable, parse_conditions
from kernfill.impute.constraints.constraint_set import ConstraintSet, Ranges
from kernfill.impute.constraints.detection_limits import find_censored_columns, has_limit_column
from kernfill.impute.constraints.row_context import RowContext
from kernfill.impute.constraints.rule_set import RuleSet, find_computed_columns
from kernfill.impute.constraints.search import find_rules
from kernfill.impute.constraints.structural import (
    find_structural_missingness,
    warn_of_structural_missingness,
)
from kernfill.impute.distributions.batch import KeyedRows
from kernfill.impute.longitudinal.key_selection import choose_keys
from kernfill.impute.nominal_codes import convert_nominal_codes
from kernfill.impute.periodic import unroll_periodic_columns
from kernfill.impute.report import count_sentinels
from kernfill.impute.transforms import ColumnTransform, Keys, get_time_index
from kernfill.tabular.data_warnings import (
    DataWarning,
    warn_at_caller,
    warn_sentinels,
    warn_skipped_columns,
)
from kernfill.tabular.formatting import format_items
from kernfill.tabular.frames import Frame
from kernfill.tabular.sampling import MAX_TRAINING_ROWS
from kernfill.tabular.schema import Schema, resolve_column_indices

# Each option has no effect on a column that one of its conflicting options names.
_CONFLICTING_OPTIONS = {
    "bounds": ("leave", "ignore"),
    "only_if": ("leave", "ignore"),
    "cyclic": ("ignore", "categorical", "ordinal"),
    "leave": ("ignore",),
}


@dataclass(frozen=True)
class TrainingTable:
    """The input of a fit, with no reference to the user's frame or options."""

    rows: KeyedRows
    context: RowContext
    keys: Keys
    constraints: ConstraintSet
    indicator_columns: tuple[int, ...]


def prepare_table(
    transform: ColumnTransform, values: Floats, options: Mapping[str, Any], has_censoring: bool
) -> TrainingTable:
    """Build a `TrainingTable` from `values`, read with the inferred `transform.schema`.

    `options` are the imputer's parameters. An absent option is disabled.
    """
    frame = transform.frame
    _check_option_conflicts(options, frame.names)
    schema, values, keys = choose_keys(frame, transform.schema, values, options)
    _warn_of_unused_values(schema, keys)

    schema, values = unroll_periodic_columns(schema, values, options)
    bounds = parse_bounds(options["bounds"], schema)
    censored = find_censored_columns(schema, values, bounds)
    _check_censored_columns(schema, censored)
    schema = _drop_continuous_allowed_values(schema, options.get("rules"), bounds, censored)
    schema = convert_nominal_codes(schema, values, get_time_index(keys))

    leave = resolve_column_indices(options["leave"], frame.names, "leave")
    imputed, conditions = _select_imputed_columns(frame, schema, values, keys, options, leave)
    censored = [j for j in censored if j in imputed and has_censoring]
    rows = transform.attach_keys(values, keys)
    found_rules = _search_rules(schema, rows, keys, censored) if options.get("find_rules") else []
    # A column in an equation or inequality may take values outside its `allowed_values`.
    if discrete_columns := {j for j, c in enumerate(schema.columns) if len(c.allowed_values) > 2}:
        computed_columns = find_computed_columns(found_rules, schema)
        schema = schema.drop_allowed_values(discrete_columns & computed_columns)
    context = replace(transform, schema=schema).read_context(values, conditions, censored, bounds)
    constraints = fit_constraints(
        schema, rows, context, keys, imputed, bounds, conditions, options.get("rules"), found_rules
    )

    is_incomplete = context.missing.sum(axis=0) > count_sentinels(schema.columns)
    incomplete = [j for j in schema.used_indices if is_incomplete[j]]
    _warn_of_unimputed_columns(schema, [j for j in incomplete if j not in leave])
    indicator_columns = tuple(incomplete) if options["add_indicator"] else ()
    return TrainingTable(rows, context, keys, constraints, indicator_columns)


def fit_constraints(
    schema: Schema,
    rows: KeyedRows,
    context: RowContext,
    keys: Keys,
    imputed_columns: Collection[int],
    bounds: dict[int, DeclaredBounds],
    conditions: tuple[Condition, ...],
    declared_rules: Any,
    found_rules: Sequence[str],
) -> ConstraintSet:
    """Fit the `ConstraintSet`. The censored columns are the keys of `context.limits`."""
    values, censored = rows.values, tuple(context.limits)
    ranges, supports = _fit_ranges(schema, values, imputed_columns, bounds, censored)
    if any(keys):  # A series or a new group may leave the observed range.
        ranges = {j: ranges[j] if j in bounds else supports[j] for j in ranges}
    inapplicable = find_inapplicable(conditions, schema, values, context, imputed_columns)
    rules = RuleSet.fit(declared_rules, found_rules, schema, values, inapplicable, bounds, supports)
    return ConstraintSet(schema, ranges, supports, bounds, censored, conditions, rules)


def _fit_ranges(
    schema: Schema,
    values: Floats,
    imputed_columns: Collection[int],
    bounds: Mapping[int, DeclaredBounds],
    censored: Collection[int],
) -> tuple[Ranges, Ranges]:
    """Return the range of each column's point estimates, and the support of its draws."""
    ranges, supports = {}, {}
    # A censored value, or a missing limit of another column, may have to leave the observed range.
    unbounded_columns = {*censored, *get_limit_columns(bounds)}
    for j in imputed_columns:
        column = schema.columns[j]
        if j in bounds:  # The model learns the whole distribution, which is truncated later.
            low, high = ranges[j] = bounds[j].constant_limits
            supports[j] = min(low, column.low), max(high, column.high)
        elif j in unbounded_columns:
            ranges[j] = supports[j] = (0.0 if column.low >= 0 else -np.inf), np.inf
        else:
            observed = values[~np.isnan(values[:, j]), j]
            ranges[j] = column.low, column.high
            sample = observed[:: len(observed) // MAX_TRAINING_ROWS + 1]
            supports[j] = infer_support_limits(column, sample)
    return ranges, supports


def _drop_continuous_allowed_values(
    schema: Schema, rules: Any, bounds: Mapping[int, DeclaredBounds], censored: Sequence[int]
) -> Schema:
    """Drop the `allowed_values` of the columns that an option treats as quantities."""
    quantities = {*find_computed_columns(rules, schema), *bounds, *get_limit_columns(bounds)}
    periodic = [j for j, column in enumerate(schema.columns) if column.period]
    nonbinary = [j for j in quantities if not schema.columns[j].is_binary]
    return schema.drop_allowed_values([*censored, *periodic, *nonbinary])


def _select_imputed_columns(
    frame: Frame,
    schema: Schema,
    values: Floats,
    keys: Keys,
    options: Mapping[str, Any],
    leave_columns: Collection[int],
) -> tuple[list[int], tuple[Condition, ...]]:
    """Return the indices of the columns to impute, and their declared and detected conditions."""
    imputed = [j for j in schema.imputable_indices if j not in leave_columns]
    conditions = parse_conditions(options["only_if"], schema, values)
    _check_constrained_columns(schema, keys, options)
    declared = {
        j
        for name in ("numeric", "categorical", "ordinal", "bounds")
        for j in resolve_column_indices(options[name], frame.names, name)
    }
    candidates = set(imputed) - {condition.column for condition in conditions}
    time_index = get_time_index(keys)
    structure = find_structural_missingness(frame, schema, values, candidates, declared, time_index)
    warn_of_structural_missingness(schema.columns, structure, leave_columns)
    names = schema.names
    only_if = {names[j]: {names[e.filter_column]: e.labels} for j, e in structure.events.items()}
    conditions += parse_conditions(only_if, schema, values)
    return [j for j in imputed if j not in structure.unimputable_columns], conditions


def _search_rules(
    schema: Schema, rows: KeyedRows, keys: Keys, censored: Sequence[int]
) -> list[str]:
    # What holds for the observed values of a censored column need not hold beyond its limit.
    is_censored = np.isin(range(rows.values.shape[1]), censored)
    values = np.where(is_censored, np.nan, rows.values) if censored else rows.values
    groups = rows.groups if keys[0] else None
    times = rows.times if keys[1] else None
    return find_rules(schema, values, groups, times)


def _warn_of_unused_values(schema: Schema, keys: Keys) -> None:
    key_indices = [key.column_index for key in keys if key]
    unused = [c for j, c in enumerate(schema.columns) if not c.is_used and j not in key_indices]
    warn_skipped_columns(unused)
    warn_sentinels(schema.columns)


def _warn_of_unimputed_columns(schema: Schema, incomplete: Sequence[int]) -> None:
    warn_skipped_columns([schema.columns[j] for j in incomplete])
    if empty_names := [column.name for column in schema.columns if column.column_type == "empty"]:
        names = format_items(empty_names, 20)
        message = f"Nothing is observed in {names}, so no value is imputed there."
        warn_at_caller(DataWarning(message))


def _check_option_conflicts(options: Mapping[str, Any], names: Sequence[Any]) -> None:
    def locate_columns(option: str) -> set[int]:
        value = options.get(option)
        if option == "cyclic" and isinstance(value, Mapping):
            value = [name for name, period in value.items() if period is not None]
        is_valid = isinstance(value, Mapping) or option not in ("bounds", "only_if")
        return set(resolve_column_indices(value if is_valid else None, names, option))

    for option, other_options in _CONFLICTING_OPTIONS.items():
        for other_option in other_options:
            if options.get(other_option) is None:
                continue
            if conflicts := locate_columns(option) & locate_columns(other_option):
                raise ValueError(
                    f"Column {names[min(conflicts)]!r} is in both {option} and {other_option}, so "
                    f"{option} would have no effect on it. Keep it in one."
                )


def _check_censored_columns(schema: Schema, censored: Sequence[int]) -> None:
    for j in censored:
        if schema.columns[j].period:
            source = "column of limits" if has_limit_column(schema, j) else "bounds"
            raise ValueError(
                f"{schema.names[j]!r} is censored by its {source}, but a periodic column cannot be "
                "censored. Give it the period None in cyclic, or bounds that contain its observed "
                "values."
            )


def _check_constrained_columns(schema: Schema, keys: Keys, options: Mapping[str, Any]) -> None:
    """Raise if an option constrains an identifier or code column, since those are not imputed."""
    for option in ("bounds", "only_if", "cyclic"):
        for j in resolve_column_indices(options.get(option), schema.names, option):
            column_type = schema.columns[j].column_type
            is_group = keys[0] is not None and keys[0].column_index == j
            if column_type in ("code", "identifier") and (is_group or option != "only_if"):
                role = "the group" if is_group else f"of column type {column_type}"
                raise ValueError(
                    f"Column {schema.names[j]!r} is {role}, and is not imputed, so {option} would "
                    f"have no effect on it. Remove it from {option}, or list it in numeric."
                )
