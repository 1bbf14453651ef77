"""Constraint propagation: deduce the cells that rules determine, and bound the others."""

from collections.abc import Iterable, Iterator
from functools import reduce

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.impute.constraints.quantities import FLOAT64_TOLERANCE
from kernfill.impute.constraints.relations import Relation
from kernfill.impute.constraints.row_context import RowContext
from kernfill.impute.constraints.rule_set import RuleSet

_MAX_DEPTH = 12  # of the relations through which a limit propagates. It keeps the time linear.

_Deduction = tuple[str, int, Indices, Floats]  # a rule's text, a column, rows and their values


class RuleSolver:
    """Assigns the `assignable` cells of `values` that are NaN, in place."""

    def __init__(
        self,
        rules: RuleSet,
        values: Floats,
        assignable: Mask,
        inapplicable: Mask,
        context: RowContext,
    ) -> None:
        """The arrays may stack several copies of the rows that `context` describes."""
        self.rules = rules
        self.values = values
        self.assignable = assignable
        self.inapplicable = inapplicable
        self.context = context

    def get_domain(self, column: int, rows: Indices) -> tuple[Floats, Floats]:
        quantity = self.rules.quantities[column]
        return self.context.get_limits(column, rows, quantity.low, quantity.high)

    def find_unassigned(self, column: int, rows: Indices | None = None) -> Indices:
        if rows is None:
            return np.flatnonzero(self.assignable[:, column] & np.isnan(self.values[:, column]))
        return rows[self.assignable[rows, column] & np.isnan(self.values[rows, column])]

    def read_block(self, relation: Relation, rows: Indices, values: Floats | None = None) -> Floats:
        cells = rows[:, None], relation.columns
        values = self.values if values is None else values
        block = relation.read_block(values[cells], self.inapplicable[cells])
        if (j := relation.fitted.bounded_column) is not None:
            block[~self.context.get_missing_mask(j, rows), relation.columns.index(j)] = np.nan
        return block

    def assign_values(self, column: int, rows: Indices, values: Floats) -> None:
        """Assign `values` to `column` in `rows`, and deduce the cells that they determine."""
        self.values[rows, column] = values
        self.deduce_values([column], rows)

    def deduce_values(self, columns: Iterable[int], rows: Indices) -> None:
        """Assign the cells that follow from a change of these `columns` in these `rows`."""
        rules, changes = self.rules, dict.fromkeys(columns, rows)
        while changes:
            previous, changes = changes, {}
            for text, column, indices, values in self._iter_deductions(previous):
                if text not in rules.declared and rules.declared:
                    numbers = rules.quantities[column].to_numbers(values)
                    lower, upper = self.compute_limits(column, indices, declared_only=True)
                    values = np.where((lower <= numbers) & (numbers <= upper), values, np.nan)
                elif text not in rules.declared:
                    values = np.where(rules.quantities[column].contains(values), values, np.nan)
                self.values[indices, column] = values
                if len(assigned := indices[~np.isnan(values)]):
                    if column in changes:
                        assigned = np.union1d(changes[column], assigned)
                    changes[column] = assigned

    def compute_limits(
        self,
        column: int,
        rows: Indices,
        declared_only: bool = False,
        visited: set[int] | None = None,
        depth: int = 0,
    ) -> tuple[Floats, Floats]:
        """Compute the interval of `column` in which the other unknown cells remain feasible.

        The recursion skips the relations whose indices are in `visited`, and adds those it uses.
        """
        lower, upper = self.get_domain(column, rows)
        if depth >= _MAX_DEPTH:
            return lower, upper
        visited = set() if visited is None else visited
        indices = [k for k in self.rules.relations_by_column.get(column, ()) if k not in visited]
        visited.update(indices)
        for relation in [self.rules.relations[k] for k in indices]:
            if declared_only and not relation.fitted.is_declared:
                continue
            block_index = relation.columns.index(column)
            limits = self.compute_block_limits(
                relation, rows, block_index, declared_only, visited, depth + 1
            )
            low, high = relation.compute_limits(column, *limits)
            is_binding: Mask | bool = True
            if (bounded_column := relation.fitted.bounded_column) is not None:
                is_binding = self.context.get_missing_mask(bounded_column, rows)
            elif not relation.fitted.is_declared and ((low > upper) | (high < lower)).any():
                limits[:, :, block_index] = lower, upper
                is_binding = relation.find_feasible(*limits)
            low = np.where(is_binding, np.fmax(low, lower), lower)
            high = np.where(is_binding, np.fmin(high, upper), upper)
            if relation.fitted.is_declared and not relation.is_equation:  # It overrides the domain.
                lower, upper = np.where(high < lower, high, low), np.where(low > upper, low, high)
            else:  # It is clipped to the current limits.
                lower, upper = np.minimum(low, upper), np.maximum(high, lower)
        return lower, upper

    def locate_relation(self, relation: Relation) -> int:
        """Return the index of `relation` in `rules.relations`."""
        candidates = self.rules.relations_by_column[relation.columns[0]]
        return next(k for k in candidates if self.rules.relations[k] is relation)

    def find_allowed_values(self, column: int, rows: Indices, values: Floats) -> Mask:
        """Return a (rows, values) mask of the `values` that each cell has or can have.

        NaN in `values` is always allowed.
        """
        current = self.values[rows, column, None]
        numbers = self.rules.quantities[column].to_numbers(values)
        lower, upper = self.compute_limits(column, rows)
        is_outside = (numbers < lower[:, None] - 1e-9) | (numbers > upper[:, None] + 1e-9)
        return np.where(np.isnan(current), ~is_outside, ~(np.abs(current - values) > 0))

    def compute_block_limits(
        self,
        relation: Relation,
        rows: Indices,
        skipped_index: int | None = None,
        declared_only: bool = False,
        visited: set[int] | None = None,
        depth: int = 0,
    ) -> Floats:
        """Return a lower and an upper block that bound unknown cells, except `skipped_index`."""
        block = self.read_block(relation, rows)
        limits = np.array([block, block])
        for k in np.flatnonzero(np.isnan(block).any(axis=0)).tolist():
            if k != skipped_index:
                is_unknown = np.isnan(block[:, k])
                limits[:, is_unknown, k] = self.compute_limits(
                    relation.columns[k], rows[is_unknown], declared_only, visited, depth
                )
        # A found equation is not trusted far from the fitted values.
        if relation.is_equation and not relation.fitted.is_declared:
            ranges = [self.rules.quantities[j].extrapolation_limits for j in relation.columns]
            limits = np.where(np.isinf(limits), np.transpose(ranges)[:, None], limits)
        return limits

    def find_binding_rows(self, relation: Relation, rows: Indices) -> Indices:
        """Return the `rows` where `relation` binds: all if declared, else where it is feasible."""
        if relation.fitted.is_declared or not len(rows):
            return rows
        limits = self.compute_block_limits(relation, rows, depth=_MAX_DEPTH)  # the domains only
        return rows[relation.find_feasible(*limits)]

    def compute_rounding_limits(self, column: int, rows: Indices) -> tuple[Floats, Floats]:
        """Compute the interval of each deduced cell that the rounding of its inputs allows."""
        quantity, deduced = self.rules.quantities[column], self.values[rows, column]
        lower, upper = np.full((2, len(rows)), np.nan)
        relations = [self.rules.relations[k] for k in self.rules.relations_by_column[column]]
        if not any(relation.fitted.rounded_columns for relation in relations):
            return deduced, deduced
        for relation in relations:
            if relation.is_equation:
                limits = relation.widen_by_rounding(self.read_block(relation, rows))
                low, high = relation.compute_limits(column, *limits)
                lower, upper = np.fmax(lower, low), np.fmin(upper, high)
        radius = 0.0 if quantity.column.step else quantity.rounding_unit / 2
        lower, upper = (np.where(np.isfinite(limit), limit, deduced) for limit in (lower, upper))
        lower, upper = np.clip([lower - radius, upper + radius], quantity.low, quantity.high)
        return np.minimum(lower, deduced), np.maximum(upper, deduced)

    def _iter_deductions(self, changes: dict[int, Indices]) -> Iterator[_Deduction]:
        """Yield the deductions lazily, so that each uses the earlier ones."""
        rules, values = self.rules, self.values
        for text, lookup in rules.lookups.items():
            key, target = lookup.key_column, lookup.target_column
            if key in changes:
                rows = self.find_unassigned(target, changes[key])
                yield text, target, rows, lookup.map_keys(values[rows, key])
        for zero_rule in rules.zero_rules:
            if zero_rule.source in changes:
                rows = self.find_unassigned(zero_rule.column, changes[zero_rule.source])
                rows = rows[zero_rule.find_matches(values[rows, zero_rule.source])]
                if zero_rule.is_hourly and zero_rule.text not in rules.declared:
                    # An imputed hour is noise.
                    rows = rows[~self.context.get_missing_mask(zero_rule.source, rows)]
                yield zero_rule.text, zero_rule.column, rows, np.zeros(len(rows))
        for index in sorted({k for j in changes for k in rules.relations_by_column[j]}):
            if (relation := rules.relations[index]).is_equation:
                changed = {id(changes[j]): changes[j] for j in relation.columns if j in changes}
                yield from self._solve_equation(relation, reduce(np.union1d, changed.values()))

    def _solve_equation(self, relation: Relation, rows: Indices) -> Iterator[_Deduction]:
        """Solve for each row's only unknown cell, or the zeros beside a one-hot group's 1."""
        cells = rows[:, None], relation.columns
        is_unassigned = self.assignable[cells] & np.isnan(self.values[cells])
        is_incomplete = is_unassigned.any(axis=1)
        if not is_incomplete.any():
            return
        rows, is_unassigned = rows[is_incomplete], is_unassigned[is_incomplete]
        block = self.read_block(relation, rows)
        has_hot_column = relation.is_one_hot & (block == 1).any(axis=1)
        is_unassigned &= ((np.isnan(block).sum(axis=1) == 1) | has_hot_column)[:, None]
        for k in np.flatnonzero(is_unassigned.any(axis=0)).tolist():
            if (j := relation.columns[k]) in relation.formulas:
                mask = is_unassigned[:, k]
                solved = self._solve_column(relation, k, rows[mask], block[mask])
                solved = np.where(has_hot_column[mask], 0, solved)
                values = self.rules.quantities[j].to_values(solved)
                yield relation.fitted.text, j, rows[mask], values

    def _solve_column(self, relation: Relation, index: int, rows: Indices, block: Floats) -> Floats:
        """Solve for the nearest valid number, within the declared limits if rounding allows."""
        column = relation.columns[index]
        quantity = self.rules.quantities[column]
        solved = relation.solve_column(column, block)
        limits = self.get_domain(column, rows)
        if relation.fitted.rounded_columns:
            visited = {self.locate_relation(relation)}
            limits = self.compute_limits(column, rows, declared_only=True, visited=visited, depth=1)
        block[:, index] = clipped = quantity.round_within(solved, *limits)
        if not (np.abs(clipped - solved) > FLOAT64_TOLERANCE * np.abs(solved)).any():
            return clipped
        fallback = quantity.round_to_valid(solved) if relation.fitted.is_declared else np.nan
        return np.where(relation.find_violations(block), fallback, clipped)
