"""Apply `delta` to values that rules determine: override found rules, raise for declared ones."""

from dataclasses import replace

import numpy as np

from kernfill.backend.arrays import Floats, Mask
from kernfill.impute.constraints.constraint_set import ConstraintSet
from kernfill.impute.constraints.row_context import RowContext
from kernfill.impute.distributions.shifts import Shifts, shift_numbers


def shift_determined_values(
    constraints: ConstraintSet,
    values: Floats,
    mask: Mask,
    context: RowContext,
    shifts: Shifts,
    rng: np.random.Generator,
) -> tuple[ConstraintSet, Floats]:
    """Return the constraints for shifted draws of `mask`, and `values` with shifted deductions.

    A number that a found rule determines is shifted here, once. Where that fails, because the
    shift is in log odds or all of an equation's missing cells are shifted, the rule is dropped.
    """
    rules = constraints.rules
    shifted_mask = np.zeros_like(mask)
    for j in shifts.keys() & set(rules.columns):
        shifted_mask[:, j] = mask[:, j] & shifts[j].any(axis=1) & np.isnan(values[:, j])
    for zero_rule in rules.zero_rules:  # A structural zero is not an estimate, so it has no bias.
        shifted_mask[:, zero_rule.column] &= ~zero_rule.find_matches(values[:, zero_rule.source])
    if not shifted_mask.any():
        return constraints, values
    declared_constraints = replace(constraints, rules=rules.select(rules.declared))
    deduced, jointly_determined = _find_determined(
        declared_constraints, values, shifted_mask, context
    )
    conflicts = deduced | jointly_determined
    if conflicts.any():
        row, column = np.argwhere(conflicts)[0]
        raise ValueError(
            f"delta shifts {constraints.schema.names[column]!r}, but rules determines it from the "
            f"rest of its row in {conflicts[:, column].sum():,} rows, first in row {row}. Give a "
            "delta of 0 for those rows, shift fewer of the rule's columns, or drop the rule."
        )
    deduced, jointly_determined = _find_determined(constraints, values, shifted_mask, context)
    unconstrained_columns = {
        j
        for j in shifts
        if jointly_determined[:, j].any() or (shifts[j].shape[1] > 1 and deduced[:, j].any())
    }
    retained = {t for t, r in rules.parsed.items() if unconstrained_columns.isdisjoint(r.columns)}
    constraints = replace(constraints, rules=rules.select({*retained, *rules.declared}))
    determined = constraints.deduce_values(values, context)
    values = values.copy("K")
    for j in shifts.keys() - unconstrained_columns:
        rows = np.flatnonzero(shifted_mask[:, j] & ~np.isnan(determined[:, j]))
        column = constraints.schema.columns[j]
        if len(rows):
            shifted_values = shift_numbers(
                column, False, determined[rows, j], shifts[j][rows, 0], rng.random(len(rows))
            )
            limits = declared_constraints.build_solver(values, context).compute_limits(j, rows)
            values[rows, j] = column.round_to_valid(shifted_values, *limits)
    return constraints, values


def _find_determined(
    constraints: ConstraintSet, values: Floats, shifted_mask: Mask, context: RowContext
) -> tuple[Mask, Mask]:
    """Return masks of the shifted cells that are deduced, and that are determined only jointly."""
    determined = constraints.deduce_values(values, context)
    jointly_determined = np.zeros_like(shifted_mask)
    solver = constraints.build_solver(determined, context)
    for relation in constraints.rules.relations:
        if relation.is_equation and not relation.is_one_hot:
            is_unknown = np.isnan(solver.read_block(relation, np.arange(len(determined))))
            is_shifted = shifted_mask[:, relation.columns]
            is_all_shifted = (is_unknown <= is_shifted).all(axis=1, keepdims=True)
            jointly_determined[:, relation.columns] |= is_unknown & is_all_shifted
    return shifted_mask & ~np.isnan(determined), jointly_determined
