"""All constraints on imputed values: bounds, detection limits, rules and `only_if`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask, Range
from kernfill.impute.constraints.bounds import DeclaredBounds, get_limit_columns
from kernfill.impute.constraints.conditions import Condition, find_inapplicable, imply_filters
from kernfill.impute.constraints.quantities import list_codes
from kernfill.impute.constraints.reconciliation import Predictions, reconcile_predictions
from kernfill.impute.constraints.row_context import RowContext
from kernfill.impute.constraints.rule_set import RuleSet
from kernfill.impute.constraints.solver import RuleSolver
from kernfill.tabular.schema import Schema

Ranges = Mapping[int, Range]


@dataclass(frozen=True)
class ConstraintSet:
    """In the methods, `values` may stack several copies of the rows that `context` describes."""

    schema: Schema
    ranges: Ranges  # of point estimates, for each column that is imputed
    supports: Ranges  # of draws and intervals, before any truncation
    bounds: dict[int, DeclaredBounds]
    censored_columns: tuple[int, ...]
    conditions: tuple[Condition, ...]
    rules: RuleSet

    @cached_property
    def constrained_columns(self) -> set[int]:
        """The imputed columns whose distributions may be truncated or reconciled."""
        return {*self.bounds, *self.censored_columns, *self.rules.columns} & self.ranges.keys()

    @cached_property
    def filter_columns(self) -> set[int]:
        """The columns that determine where others apply."""
        return {condition.filter_column for condition in self.conditions}

    @cached_property
    def without_rules(self) -> "ConstraintSet":
        return replace(self, rules=self.rules.select(()))

    def build_column_mask(self, columns: Collection[int]) -> Mask:
        mask = np.zeros(len(self.schema.columns), bool)
        mask[list(columns)] = True
        return mask

    def get_bounds(self, column: int) -> DeclaredBounds:
        return self.bounds.get(column, DeclaredBounds())

    def get_applicable_mask(self, values: Floats, context: RowContext) -> Mask:
        """Return the mask of the cells that may apply. A filter yet to be imputed may match."""
        if not (self.conditions and len(values)):
            copy_count = len(values) // max(len(context.inapplicable), 1)
            return np.tile(~context.inapplicable, (copy_count, 1))
        copies = values.reshape(-1, *context.missing.shape)
        inapplicable = find_inapplicable(self.conditions, self.schema, copies, context, self.ranges)
        return ~inapplicable.reshape(values.shape)

    def deduce_values(self, values: Floats, context: RowContext) -> Floats:
        """Return `values` with the cells that the conditions and rules imply."""
        determined = imply_filters(self.conditions, self.schema, values)
        if not self.rules:
            return determined
        determined = determined.copy("K")
        for condition in self.conditions:
            self._deduce_filter(condition, determined, context)
        assignable = np.isnan(determined) & self.build_column_mask(self.ranges)
        for j, limits in context.limits.items():  # Their limits are checked in reconciliation.
            assignable[:, j] &= np.isnan(limits[0])
        solver = self.build_solver(determined, context, assignable)
        solver.deduce_values(self.rules.columns, np.flatnonzero(solver.assignable.any(axis=1)))
        return determined

    def build_solver(
        self, values: Floats, context: RowContext, assignable: Mask | None = None
    ) -> RuleSolver:
        """Build a solver that may assign, in place, the `assignable` cells that apply."""
        applicable = self.get_applicable_mask(values, context)
        assignable = applicable if assignable is None else assignable & applicable
        return RuleSolver(self.rules, values, assignable, ~applicable, context)

    def get_feasible_interval(
        self, solver: RuleSolver, column: int, rows: Indices
    ) -> tuple[Floats, Floats] | None:
        """Return the limits of a numeric column's missing cells in `rows`, or None without any."""
        if column not in self.constrained_columns or self.schema.columns[column].levels:
            return None
        lower, upper = self._get_declared_limits(solver.context, column, rows)
        if self.rules.relations_by_column.get(column):
            low, high = solver.compute_limits(column, rows)
            return np.clip(low, lower, upper), np.clip(high, lower, upper)
        return lower, upper

    def reconcile_values(
        self, determined: Floats, predictions: Predictions, mask: Mask, context: RowContext
    ) -> Floats:
        """Return `determined`, with values that satisfy all constraints in the cells of `mask`."""
        values = determined.copy("K")
        ranges = self.supports if predictions.rng else self.ranges
        for j in np.flatnonzero(mask.any(axis=0)).tolist():
            rows, column = np.flatnonzero(mask[:, j]), self.schema.columns[j]
            values[rows, j] = column.round_to_valid(predictions.values[rows, j], *ranges[j])
            if j in self.bounds or j in self.censored_columns:
                limits = self._get_declared_limits(context, j, rows)
                values[rows, j] = column.round_to_valid(values[rows, j], *limits)
        assignable = mask & self.build_column_mask(self.rules.columns)

        def enforce_rules(are_filters_final: bool) -> None:
            if not assignable.any():
                return
            unassigned = np.where(assignable, np.nan, values)
            filter_values = values if are_filters_final else unassigned
            applicable = self.get_applicable_mask(filter_values, context)
            solver = RuleSolver(
                self.rules, unassigned, assignable & applicable, ~applicable, context
            )
            # The first deduction lacked the imputed filter values, and skipped censored cells.
            if self.conditions or self.censored_columns:
                solver.deduce_values(self.rules.columns, np.flatnonzero(assignable.any(axis=1)))
            reconcile_predictions(solver, predictions)
            np.copyto(values, solver.values, where=solver.assignable)

        if not self.filter_columns.isdisjoint(self.rules.columns):
            enforce_rules(are_filters_final=False)
            assignable &= ~self.build_column_mask(self.filter_columns)
        enforce_rules(are_filters_final=True)
        return values

    def check_values(self, values: Floats, mask: Mask, context: RowContext) -> None:
        """Raise if a declared rule has forced a cell of `mask` beyond its declared limits."""
        if not (self.rules.declared or get_limit_columns(self.bounds)):
            return
        for j in {*self.bounds, *self.censored_columns} & set(self.rules.columns):
            rows, column = np.flatnonzero(mask[:, j]), self.schema.columns[j]
            lower, upper = self._get_declared_limits(context, j, rows)
            low, high = self.get_bounds(j).get_limits(values[rows])
            lower, upper = np.maximum(lower, low), np.minimum(upper, high)
            excess = np.maximum(lower - values[rows, j], values[rows, j] - upper)
            tolerance = 1e-9 * self.rules.quantities[j].value_range + column.step / 2
            if len(violations := rows[excess > tolerance]):
                raise ValueError(
                    f"In row {violations[0] % len(context.missing)}, no value of {column.name!r} "
                    "satisfies both its bounds or detection limit and the rules. Correct that row, "
                    "widen bounds, or change rules."
                )

    def _deduce_filter(self, condition: Condition, values: Floats, context: RowContext) -> None:
        """Set a missing filter in place, where a sum shows whether the dependent term applies."""
        j, filter_index = condition.column, condition.filter_column
        filter_column = self.schema.columns[filter_index]
        if not (filter_column.is_categorical and filter_index in self.ranges):
            return
        # Sorted codes have the most frequent level first.
        allowed = np.sort(condition.encode_allowed_values(filter_column))
        excluded = np.setdiff1d(list_codes(filter_column), allowed)
        is_only_condition = sum(other.column == j for other in self.conditions) == 1
        lower, upper = self.get_bounds(j).constant_limits
        if self.schema.columns[j].low > 0:  # A positive term is not 0.
            lower = max(lower, 0.1 * self.schema.columns[j].low)
        for relation in self.rules.relations:
            if not (relation.is_equation and j in relation.fitted.summands):
                continue
            # An earlier relation may have set filters, which changes `rows` and `solver`.
            rows = np.flatnonzero(np.isnan(values[:, [j, filter_index]]).all(axis=1))
            solver = self.build_solver(values, context)
            k = relation.columns.index(j)
            visited = {solver.locate_relation(relation)}
            limits = solver.compute_block_limits(
                relation, rows, k, declared_only=True, visited=visited, depth=1
            )
            limits[:, :, k] = 0
            is_zero_feasible = relation.find_feasible(*limits)
            limits[:, :, k] = [[lower], [upper]]
            is_term_feasible = relation.find_feasible(*limits)
            values[rows[~is_zero_feasible], filter_index] = allowed[0]
            if is_only_condition and len(excluded):
                values[rows[is_zero_feasible & ~is_term_feasible], filter_index] = excluded[0]

    def _get_declared_limits(
        self, context: RowContext, column: int, rows: Indices
    ) -> tuple[Floats, Floats]:
        return context.get_limits(column, rows, *self.get_bounds(column).constant_limits)
