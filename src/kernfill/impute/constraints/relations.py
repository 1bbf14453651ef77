"""Fitted equations and inequalities: solve for, or bound, some cells given the others."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats, Mask
from kernfill.impute.constraints.expressions import (
    Expression,
    NumbersByColumn,
    compute_range,
    differentiate_expression,
    evaluate_expression,
    isolate_column,
)
from kernfill.impute.constraints.quantities import FLOAT64_TOLERANCE, Quantity
from kernfill.impute.constraints.rule_parser import Rule

_RESIDUAL_INDEX = -1  # a pseudo-column that holds the left side minus the right
_SECONDS_PER_DAY = 86400.0
_ONE_DAY = Expression("number", value=_SECONDS_PER_DAY)


@dataclass(frozen=True)
class FittedRule:
    """The text of an equation or inequality, with its properties on the training rows."""

    text: str
    is_declared: bool
    rounded_columns: tuple[int, ...] = ()  # the columns up to whose rounding it holds
    summands: tuple[int, ...] = ()  # the columns that count as 0 where they do not apply
    bounded_column: int | None = None  # for `bounds`: the column whose imputed values it binds


@dataclass(frozen=True)
class Relation:
    """A `FittedRule`, parsed. A *block* is an array (rows, columns) of its columns' numbers."""

    fitted: FittedRule
    rule: Rule
    quantities: Mapping[int, Quantity]

    @property
    def columns(self) -> list[int]:
        return self.rule.columns

    @property
    def is_equation(self) -> bool:
        return self.rule.relation == "="

    @property
    def is_bound(self) -> bool:
        """Whether it represents a column-valued limit in `bounds`."""
        return self.fitted.bounded_column is not None

    @cached_property
    def difference(self) -> Expression:
        """The left side minus the right. If any column is a date, time is in days."""
        column_types = {j: self.quantities[j].column.column_type for j in self.columns}

        def convert_to_days(expression: Expression) -> Expression:
            if expression.operation == "column":
                is_time = column_types[int(expression.value)] in ("date", "time", "duration")
                return Expression("over", (expression, _ONE_DAY)) if is_time else expression
            return expression._replace(operands=tuple(map(convert_to_days, expression.operands)))

        difference = self.rule.difference
        return convert_to_days(difference) if "date" in column_types.values() else difference

    @cached_property
    def is_one_hot(self) -> bool:
        """Whether it states that exactly one of several 0/1 columns is 1."""
        total, one = sorted((self.rule.left, self.rule.right), reverse=True)
        column_sum = Expression("sum", tuple(Expression("column", value=j) for j in self.columns))
        quantities = [self.quantities[j] for j in self.columns]
        return (
            self.is_equation
            and (total, one) == (column_sum, Expression("number", value=1.0))
            and all(q.low >= 0 and q.high <= 1 and q.rounding_unit == 1 for q in quantities)
        )

    @cached_property
    def formulas(self) -> dict[int, Expression]:
        """Each column that can be isolated, in terms of the others."""
        lower = {j: np.array(self.quantities[j].low) for j in self.columns}
        upper = {j: np.array(self.quantities[j].high) for j in self.columns}
        result = Expression("column", value=_RESIDUAL_INDEX)
        solutions = {
            j: isolate_column(self.difference, result, j, lower, upper) for j in self.columns
        }
        return {j: expression for j, expression in solutions.items() if expression}

    @cached_property
    def margin(self) -> float:
        """The margin by which an imputed value satisfies a strict inequality."""
        if self.rule.relation != "<":
            return 0.0
        quantities = [self.quantities[j] for j in self.columns]
        margin = max(1e-3 * q.column.step or 1e-9 * q.value_range for q in quantities)
        has_date = any(q.column.column_type == "date" for q in quantities)
        return margin / _SECONDS_PER_DAY if has_date else margin

    def read_block(self, values: Floats, inapplicable: Mask) -> Floats:
        """Build a block from its columns' `values`. `inapplicable` summands are 0, others NaN."""
        block = np.array(values, order="F")
        for k, j in enumerate(self.columns):
            if self.quantities[j].column.levels:
                block[:, k] = self.quantities[j].to_numbers(block[:, k])
        if inapplicable.any():
            substitutes = np.where(np.isin(self.columns, self.fitted.summands), 0, np.nan)
            return np.where(inapplicable, substitutes, block)
        return block

    def compute_gradients(self, block: Floats) -> tuple[Floats, Floats]:
        """Return the residuals, and a block of their slopes in units of each column's range."""
        residuals, gradients = differentiate_expression(self.difference, self._split_block(block))
        slopes = np.empty_like(block)
        for k, j in enumerate(self.columns):
            slopes[:, k] = gradients[j] * self.quantities[j].value_range
        return residuals, slopes

    def solve_column(self, column: int, block: Floats) -> Floats:
        """Solve the equation for `column`, with NaN where it does not determine the value."""
        solved = evaluate_expression(self.formulas[column], self._split_block(block, 0.0))
        return np.where(np.isfinite(solved), solved, np.nan) + np.zeros(len(block))

    def compute_limits(self, column: int, lower: Floats, upper: Floats) -> tuple[Any, Any]:
        """Bound `column`, for the others between `lower` and `upper`. An unknown limit is NaN."""
        if column not in self.formulas:
            return np.nan, np.nan
        lower_numbers = self._split_block(lower, 0.0 if self.is_equation else -np.inf)
        upper_numbers = self._split_block(upper, -self.margin)
        low, high = compute_range(self.formulas[column], lower_numbers, upper_numbers)
        return np.where(low == np.inf, np.nan, low), np.where(high == -np.inf, np.nan, high)

    def widen_by_rounding(self, block: Floats) -> tuple[Floats, Floats]:
        """Return the lower and upper blocks that bound the numbers before their rounding."""
        units = [
            self.quantities[j].rounding_unit * (j in self.fitted.rounded_columns)
            for j in self.columns
        ]
        radius = FLOAT64_TOLERANCE * np.abs(block) + np.divide(units, 2)
        radius[np.isinf(radius)] = 0
        return block - radius, block + radius

    def find_violations(self, block: Floats) -> Mask:
        """Return the mask of the complete rows that violate it."""
        if self.rule.relation == "<":
            is_satisfied = evaluate_expression(self.difference, self._split_block(block)) < 0
        else:
            is_satisfied = self.find_feasible(block, block)
        return np.asarray(~is_satisfied & ~np.isnan(block).any(axis=1))

    def find_feasible(self, lower: Floats, upper: Floats) -> Mask:
        """Return the mask of rows where it can hold between `lower` and `upper`, up to rounding."""
        limits = self.widen_by_rounding(lower)[0], self.widen_by_rounding(upper)[1]
        low, high = compute_range(self.difference, *map(self._split_block, limits))
        return np.asarray((low <= 0) & ((high >= 0) | (not self.is_equation)))

    def _split_block(self, block: Floats, residual: float = 0.0) -> NumbersByColumn:
        return dict(zip(self.columns, block.T, strict=True)) | {_RESIDUAL_INDEX: np.array(residual)}
