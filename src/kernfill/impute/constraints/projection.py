"""Project numbers onto all equations and inequalities, by Gauss-Newton steps.

Each step is -V Jᵀ (J V Jᵀ)⁻¹ r, for the variances V and the residuals r of all equations and
violated inequalities of all rows, as one sparse system. Lengths are in units of a column's range.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.impute.constraints.solver import RuleSolver

_MAX_STEPS = 40
_TOLERANCE = 1e-7  # of a step. The error after it is about its square.
_MAX_DISTANCE = 1e-5  # from a relation, for a row to count as solved


def project_numbers(
    solver: RuleSolver, targets: Floats, variances: Floats, is_unassigned: Mask
) -> None:
    """Project the `targets` of the unassigned cells onto the relations, in place."""
    np.copyto(targets, solver.values, where=~is_unassigned)
    relations = solver.rules.relations
    cells = {j: np.flatnonzero(is_unassigned[:, j]) for r in relations for j in r.columns}
    if not any(map(len, cells.values())):
        return
    system = _GaussNewtonSystem(solver, targets, cells)
    rows, columns = system.rows, system.columns
    weights = np.maximum(variances[rows, columns] / system.value_ranges**2, 1e-24)
    system.project_targets(weights, system.binding_rows)
    if sum(relation.fitted.is_declared for relation in relations) < 2:
        return
    # A far prediction, or very unequal variances, can stall equations that must be solved jointly.
    is_unsolved = system.find_unsolved()
    if is_unsolved.any():
        stalled = targets[rows, columns]
        minima = np.array([column.low for column in solver.rules.schema.columns])
        initial_values = minima[columns] + system.value_ranges / 3
        targets[rows, columns] = np.where(is_unsolved[rows], initial_values, stalled)
        unsolved_rows = [indices[is_unsolved[indices]] for indices in system.binding_rows]
        system.project_targets(np.ones(len(rows)), unsolved_rows)
        is_unsolved = system.find_unsolved()
        targets[rows, columns] = np.where(is_unsolved[rows], stalled, targets[rows, columns])


class _GaussNewtonSystem:
    """Its variables are the `targets` at `rows` and `columns`."""

    def __init__(self, solver: RuleSolver, targets: Floats, cells: dict[int, Indices]) -> None:
        self.solver, self.targets = solver, targets
        quantities = solver.rules.quantities
        counts = [len(indices) for indices in cells.values()]
        self.rows = np.concatenate(list(cells.values()))
        self.columns = np.repeat(list(cells), counts)
        self.value_ranges = np.repeat([quantities[j].value_range for j in cells], counts)
        self.domains = np.hstack([solver.get_domain(j, indices) for j, indices in cells.items()])
        self.variables = np.full(targets.shape, -1)
        self.variables[self.rows, self.columns] = np.arange(len(self.rows))
        # Each row's maximum step: one column range, or more if a determined value lies further out.
        self.trust_radii = np.ones(len(targets))
        for j in cells:
            offsets = np.abs(solver.values[:, j] - quantities[j].column.low)
            np.fmax(self.trust_radii, offsets / quantities[j].value_range, self.trust_radii)
        self.binding_rows = []  # the rows of each relation
        for relation in solver.rules.relations:
            rows = np.flatnonzero(self.variables[:, relation.columns].max(axis=1) >= 0)
            self.binding_rows.append(solver.find_binding_rows(relation, rows))

    def project_targets(self, weights: Floats, active_rows: list[Indices]) -> None:
        """Solve each relation in its `active_rows`. A cell that hits its domain limit is damped."""
        rows, cells, value_ranges = self.rows, (self.rows, self.columns), self.value_ranges
        self.targets[cells] = np.clip(self.targets[cells], *self.domains)
        for iteration in range(_MAX_STEPS):
            equations, variables, slopes, residuals = self._compute_jacobian(active_rows)
            if not len(slopes):
                return
            deviations, previous = np.sqrt(weights), self.targets[cells]
            steps = _solve_least_norm(
                equations, variables, slopes * deviations[variables], residuals, len(rows)
            )
            steps = np.nan_to_num(deviations * steps)
            # The limit of a row's step shrinks, so that it cannot cycle.
            lengths = np.sqrt(np.bincount(rows, np.square(steps)))[rows] / self.trust_radii[rows]
            divisors = np.maximum(lengths * (1 + iteration / 4), 1)
            proposed = previous - steps * value_ranges / divisors
            clipped = np.clip(proposed, *self.domains)
            is_inside = proposed == clipped
            weights = np.where(is_inside, weights, np.maximum(weights / 100, 1e-24))
            updated = np.where(is_inside, proposed, 0.9 * clipped + 0.1 * previous)
            self.targets[cells] = updated
            is_changed = np.abs(updated - previous) > _TOLERANCE * value_ranges
            change_counts = np.bincount(rows, is_changed, len(self.targets))
            active_rows = [indices[change_counts[indices] > 0] for indices in active_rows]

    def find_unsolved(self) -> Mask:
        """Return the mask of the rows of `targets` that violate a binding relation."""
        equations, variables, slopes, residuals = self._compute_jacobian(self.binding_rows)
        norms = np.sqrt(np.bincount(equations, slopes**2, len(residuals)))
        is_far = (np.abs(residuals) > _MAX_DISTANCE * norms)[equations]
        return np.bincount(self.rows[variables[is_far]], None, len(self.targets)) > 0

    def _compute_jacobian(self, active_rows: list[Indices]) -> tuple[Any, ...]:
        """Return the Jacobian in COO form, (equations, variables, slopes), and the residuals."""
        no_indices, no_numbers = np.zeros(0, np.intp), np.zeros(0)
        entries: list[tuple[Any, ...]] = [(no_indices, no_indices, no_numbers, no_numbers)]
        count = 0
        for relation, rows in zip(self.solver.rules.relations, active_rows, strict=True):
            if not len(rows):
                continue
            block = self.solver.read_block(relation, rows, self.targets)
            residuals, slopes = relation.compute_gradients(block)
            residuals = residuals + 2 * relation.margin
            is_active = np.isfinite(residuals) & (relation.is_equation | (residuals > 0))
            residuals, slopes = residuals[is_active], slopes[is_active]
            variables = self.variables[rows[is_active, None], relation.columns]
            nonzero = np.nonzero((variables >= 0) & np.isfinite(slopes))
            entries.append((count + nonzero[0], variables[nonzero], slopes[nonzero], residuals))
            count += len(variables)
        return tuple(map(np.concatenate, zip(*entries, strict=True)))


def _solve_least_norm(
    equations: Indices, variables: Indices, slopes: Floats, residuals: Floats, variable_count: int
) -> Floats:
    """Return the minimum-norm x with J x = `residuals`, for a sparse J."""
    norms = np.sqrt(np.bincount(equations, slopes**2, len(residuals))) + 1e-150
    slopes, multipliers = slopes / norms[equations], residuals / norms
    if np.bincount(variables).max() > 1:  # Otherwise J Jᵀ is the identity.
        count = len(residuals)
        # A ridge term, added as slack variables, allows for linearly dependent equations.
        entries = np.append(slopes, np.full(count, 1e-5))
        rows = np.append(equations, range(count))
        columns = np.append(variables, variable_count + np.arange(count))
        jacobian = sparse.csr_array((entries, (rows, columns)))
        multipliers = np.atleast_1d(spsolve(jacobian @ jacobian.T, multipliers, "NATURAL"))
    solution = np.bincount(variables, slopes * multipliers[equations], variable_count)
    return np.asarray(solution, float)
