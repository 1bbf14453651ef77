"""Reconcile the separate predictions of a row's missing values with the rules.

Each prediction is weighted by its precision. Discrete rules come first: a lookup multiplies the
probabilities of its key and its targets. Then the numbers are projected to the nearest point that
satisfies all relations, in units of their standard deviations, as in forecast reconciliation. Last,
each cell in order takes the nearest valid value, and the cells that it determines are deduced.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.backend.threads import split_range
from kernfill.impute.constraints.projection import project_numbers
from kernfill.impute.constraints.relations import Relation
from kernfill.impute.constraints.solver import RuleSolver
from kernfill.impute.constraints.zeros import ZeroRule
from kernfill.tabular.encoding import compute_binary_scale

_MAX_KEY_CELLS = 2**21  # rows × keys per chunk
_MISMATCH_LIKELIHOOD = 1e-3  # of a level other than the drawn one


class Predictions(NamedTuple):
    """Point estimates or draws. The other cells of `values` hold their determined values."""

    values: Floats
    variances: Floats  # near 0 for a cell that must not change
    # For the point estimates of categorical columns: rows, and their probabilities of each level.
    probabilities: Mapping[int, tuple[Indices, Floats]]
    priority_columns: Collection[int] = ()  # the columns to assign first
    rng: np.random.Generator | None = None  # for draws


def reconcile_predictions(solver: RuleSolver, predictions: Predictions) -> None:
    """Assign all assignable cells of `solver.values`."""
    rules, targets = solver.rules, predictions.values.copy()
    for j, (rows, probabilities) in predictions.probabilities.items():
        if probabilities.shape[1] == 2:  # Between two levels, the index is a probability.
            targets[rows, j] = probabilities[:, 1]
    for relation in rules.relations:
        if relation.is_one_hot:
            _choose_hot_column(solver, relation, targets, predictions.rng)
    keys = {lookup.key_column for lookup in rules.lookups.values()}
    sources = keys | {zero_rule.source for zero_rule in rules.zero_rules}
    order = sorted(rules.columns, key=lambda j: j not in predictions.priority_columns)
    for j in order:
        if j in keys:
            _choose_keys(solver, j, predictions)
        if j in sources or rules.schema.columns[j].levels:
            _assign_nearest(solver, j, targets, predictions)
    is_projected = solver.assignable & np.isnan(solver.values)
    project_numbers(solver, targets, predictions.variances, is_projected)
    for j in order:
        _assign_nearest(solver, j, targets, predictions)
    if predictions.rng:
        return
    # Rounding an integer can change another cell a lot, as with 0 or 1 hits in 2 attempts. A point
    # estimate then keeps its projected value, and a found rule holds only up to the rounding.
    equation_columns = {j for r in rules.relations if r.is_equation for j in r.columns}
    for j in equation_columns - rules.declared_columns:
        if not (quantity := rules.quantities[j]).is_discrete:
            is_far = np.abs(solver.values[:, j] - targets[:, j]) > quantity.std
            np.copyto(solver.values[:, j], targets[:, j], where=is_far & is_projected[:, j])


def find_feasible_codes(solver: RuleSolver, column: int, rows: Indices, codes: Floats) -> Mask:
    """Return a (rows, codes) mask of a discrete column's values that can satisfy the rules."""
    feasible = np.ones((len(rows), len(codes)), bool)
    for j, lookup_values in _follow_lookups(solver, column, codes):
        feasible &= solver.find_allowed_values(j, rows, lookup_values)
    for zero_rule in solver.rules.zero_rules:
        if zero_rule.source == column:
            may_be_zero = solver.find_allowed_values(zero_rule.column, rows, np.zeros(1))
            feasible &= may_be_zero | ~zero_rule.find_matches(codes)
    return feasible


def _follow_lookups(solver: RuleSolver, key: int, codes: Floats) -> list[tuple[int, Floats]]:
    """List the key's `codes`, and the values that chains of lookups imply for other columns."""
    implied = [(key, codes)]
    for source, values in implied:
        for lookup in solver.rules.lookups.values():
            if lookup.key_column == source and all(j != lookup.target_column for j, _ in implied):
                implied.append((lookup.target_column, lookup.map_keys(values)))
    return implied


def _assign_nearest(
    solver: RuleSolver, column: int, targets: Floats, predictions: Predictions
) -> None:
    if not len(rows := solver.find_unassigned(column)):
        return
    rules, quantity = solver.rules, solver.rules.quantities[column]
    lower, upper = solver.compute_limits(column, rows)

    def round_values(values: Floats) -> Floats:
        return quantity.to_values(quantity.round_within(quantity.to_numbers(values), lower, upper))

    chosen = round_values(targets[rows, column])
    for zero_rule in rules.zero_rules:
        if zero_rule.source == column:
            chosen = round_values(_avoid_zeros(solver, zero_rule, rows, chosen, predictions))
    for key in [x.key_column for x in rules.lookups.values() if x.target_column == column]:
        # Rows of one draw that share a key without a fitted target get the same value.
        keys = rules.quantities[key].to_numbers(solver.values[rows, key])  # NaN if unseen
        draws = rows // len(solver.context.missing)
        _, first_indices, inverse = np.unique(
            keys + 1j * draws, return_index=True, return_inverse=True, equal_nan=False
        )
        shared = chosen[first_indices][inverse]
        numbers = quantity.to_numbers(shared)
        chosen = np.where((lower <= numbers) & (numbers <= upper), shared, chosen)
    solver.assign_values(column, rows, chosen)


def _avoid_zeros(
    solver: RuleSolver, zero_rule: ZeroRule, rows: Indices, chosen: Floats, predictions: Predictions
) -> Floats:
    """Replace the `chosen` source values that imply a 0 which is infeasible or raises the loss."""

    def compute_loss(column: int, values: Floats | float) -> Floats:
        errors = predictions.values[rows, column] - values
        squares = np.square(errors) + predictions.variances[rows, column]
        return np.asarray(np.sqrt(squares) / (solver.rules.quantities[column].std or 1))

    if zero_rule.source in predictions.probabilities:
        indices, probabilities = predictions.probabilities[zero_rule.source]
        row_probabilities = probabilities[indices.searchsorted(rows)]
        codes = np.arange(row_probabilities.shape[1], dtype=float)
        nonmatching = row_probabilities * ~zero_rule.find_matches(codes)
        replacements = nonmatching.argmax(axis=1)
        cost = row_probabilities.max(axis=1) - nonmatching.max(axis=1)
    else:
        replacements = zero_rule.find_nearest_nonmatching(chosen)
        cost = compute_loss(zero_rule.source, replacements) - compute_loss(zero_rule.source, chosen)
    target = zero_rule.column
    is_replaced = ~solver.find_allowed_values(target, rows, np.zeros(1))[:, 0]
    if predictions.rng is None:
        gain = compute_loss(target, 0) - compute_loss(target, predictions.values[rows, target])
        is_replaced |= np.isin(rows, solver.find_unassigned(target, rows)) & (gain > cost)
    return np.where(is_replaced & zero_rule.find_matches(chosen), replacements, chosen)


def _choose_hot_column(
    solver: RuleSolver, relation: Relation, targets: Floats, rng: np.random.Generator | None
) -> None:
    """Assign the 1 of a one-hot group to the missing cell with the highest prediction."""
    is_unknown = np.isnan(solver.values[:, relation.columns])
    is_assignable = (is_unknown <= solver.assignable[:, relation.columns]).all(axis=1)
    rows = np.flatnonzero(is_unknown.any(axis=1) & is_assignable)
    scores = solver.read_block(relation, rows, targets)
    if rng:  # A draw may have no 1, or several.
        scores += 1e-3 * rng.random(scores.shape)
    chosen = np.where(is_unknown[rows], scores, -np.inf).argmax(axis=1)
    for k, j in enumerate(relation.columns):
        solver.values[rows[chosen == k], j] = solver.rules.quantities[j].to_values(np.ones(1))
    solver.deduce_values(relation.columns, rows)


def _choose_keys(solver: RuleSolver, key: int, predictions: Predictions) -> None:
    """Choose missing keys, weighting each by its probability times those of its targets.

    A point estimate minimises the sum of the columns' expected errors. A draw is unchanged if its
    key and targets agree, and is otherwise redrawn with these weights.
    """
    lookup = next(lookup for lookup in solver.rules.lookups.values() if lookup.key_column == key)
    if not len(lookup.keys):
        return
    implied = _follow_lookups(solver, key, lookup.keys)
    unassigned = solver.find_unassigned(key)
    for chunk in split_range(len(unassigned), _MAX_KEY_CELLS // len(lookup.keys)):
        rows = unassigned[chunk]
        feasible = find_feasible_codes(solver, key, rows, lookup.keys)
        weights = feasible * (lookup.counts if predictions.rng else 1.0)
        is_consistent = feasible.copy()
        # For each implied column, the indices in `rows` of its unassigned cells.
        cells = {j: rows.searchsorted(solver.find_unassigned(j, rows)) for j, _ in implied}
        for j, values in implied:
            cell_rows = rows[cells[j]]
            weights[cells[j]] *= _compute_likelihoods(solver, predictions, j, cell_rows, values)
            distances = np.abs(predictions.values[cell_rows, j, None] - values)
            is_consistent[cells[j]] &= ~(distances > 0)
        weights /= weights.sum(axis=1, keepdims=True) + 1e-300
        if predictions.rng:
            losses = -np.log(weights + 1e-300) - predictions.rng.gumbel(size=weights.shape)
            losses[is_consistent] = -np.inf
        else:
            losses = np.zeros(weights.shape)
            for j, values in implied:
                is_categorical = solver.rules.schema.columns[j].is_categorical
                losses[cells[j]] += _compute_losses(weights[cells[j]], values, is_categorical)
        chosen = lookup.keys[np.where(feasible, losses, np.inf).argmin(axis=1)]
        is_solved = feasible.any(axis=1)
        solver.assign_values(key, rows[is_solved], chosen[is_solved])


def _compute_likelihoods(
    solver: RuleSolver, predictions: Predictions, column: int, rows: Indices, lookup_values: Floats
) -> Floats:
    """Return shape (rows, keys), from the prediction of `column`. An unknown target is NaN."""
    distances = predictions.values[rows, column, None] - lookup_values
    variances = predictions.variances[rows, column, None]
    quantity = solver.rules.quantities[column]
    if column in predictions.probabilities:
        indices, probabilities = predictions.probabilities[column]
        levels = np.nan_to_num(lookup_values).astype(np.intp)
        likelihoods = probabilities[indices.searchsorted(rows)][:, levels]
    elif quantity.column.levels:
        likelihoods = np.where(distances == 0, 1, _MISMATCH_LIKELIHOOD * variances)
    elif quantity.column.is_binary and not predictions.rng:  # The mean is a probability.
        likelihoods = np.maximum(1 - np.abs(distances) / quantity.value_range, _MISMATCH_LIKELIHOOD)
    else:  # Student's t with four degrees of freedom
        squares = np.square(distances / quantity.value_range)
        likelihoods = (1 + squares / (4 * variances / quantity.value_range**2 + 1e-18)) ** -2.5
    is_unknown = np.isnan(lookup_values)
    likelihoods = np.where(is_unknown, 0, likelihoods) + 1e-60
    # A key without a fitted target gets the maximum likelihood, 1.
    return np.where(is_unknown, 1, likelihoods / likelihoods.max(axis=1, keepdims=True))


def _compute_losses(weights: Floats, lookup_values: Floats, is_categorical: bool) -> Floats:
    """Return shape (rows, keys): the expected error rate, or the RMSE in standard deviations."""
    if not (has_target := ~np.isnan(lookup_values)).any():
        return np.zeros_like(weights)
    weights, lookup_values = weights[:, has_target], lookup_values[has_target]
    weights = weights / (weights.sum(axis=1, keepdims=True) + 1e-300)
    if is_categorical:
        _, inverse = np.unique(lookup_values, return_inverse=True)
        indicators = sparse.csr_array((np.ones(len(inverse)), (np.arange(len(inverse)), inverse)))
        target_losses = 1 - (weights @ indicators)[:, inverse]
    else:
        lookup_values = lookup_values / compute_binary_scale(lookup_values)
        scaled = (lookup_values - lookup_values.mean()) / (lookup_values.std() or 1)
        means, mean_squares = weights @ scaled, weights @ scaled**2
        squares = scaled**2 - 2 * np.outer(means, scaled) + mean_squares[:, None]
        target_losses = np.sqrt(np.maximum(squares, 0))
    losses = np.repeat(target_losses.min(axis=1, keepdims=True), len(has_target), axis=1)
    losses[:, has_target] = target_losses
    return np.asarray(losses)
