"""A decomposition solver for the SVM dual of `smo`, with memory linear in the row count.

Each round optimises the rows that violate the optimality conditions most, and then updates every
residual from the coefficients that changed. Once most rows are at a bound and far from violating,
the others are solved as a smaller problem of the same form (shrinking). A large problem is
warm-started from the solution on a subsample.
"""

from dataclasses import dataclass

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.backend.grams import Gram, KernelRowCache
from kernfill.solvers import smo
from kernfill.solvers.smo import BoxConstraints

# The run time of `benchmarks/svm.py solver` is flat around these values.
_MAX_CACHED_ROWS = 2048  # up to this many rows, the kernel matrix is cached
_WORKING_SET_SIZE = 768
# A subproblem, or a working set, is solved to this fraction of the overall violation.
_SUBPROBLEM_TOLERANCE_RATIO = 0.1
_WORKING_SET_TOLERANCE_RATIO = 0.4
# Rows farther than this fraction of the violation from violating are inactive.
_SHRINKING_MARGIN = 0.2
_ACTIVE_FRACTION = 0.3  # of the rows, which `widen_box` re-optimises
_MIN_WARM_START_ROWS = 6000  # Smaller problems start from zero.
_SAMPLE_STRIDE = 12  # The subsample takes one row in this many,
_SAMPLE_C_FACTOR = 4.0  # and uses this multiple of C.
_SAMPLE_TOLERANCE = 0.4
_WARM_START_FRACTION = 0.85  # initial Σ|β|, as a fraction of the estimate from the subsample

_MIN_STEPS_PER_ROUND = 32  # ensures that a stalled solver still reaches its step limit
_MAX_CALL_COST = 2**28  # steps × rows per compiled call: about 0.1 s, so that Ctrl-C works


@dataclass
class DecompositionSolver:
    """An SVM dual problem and its current solution. `residual` is always y − Kβ."""

    gram: Gram
    box: BoxConstraints
    beta: Floats
    residual: Floats
    step_count: int = 0
    _row_cache: KernelRowCache | None = None

    @classmethod
    def from_targets(cls, gram: Gram, box: BoxConstraints, y: Floats) -> "DecompositionSolver":
        return cls(gram, box, np.zeros(len(y)), np.array(y, float))

    def warm_start(self, max_steps: int) -> None:
        """From β = 0, set the rows with the largest errors under a subsample's model to a bound.

        Most of them stay there, so one kernel product replaces the rounds that would find them.
        """
        if len(self.beta) < _MIN_WARM_START_ROWS:
            return
        lower, upper, epsilon = self.box
        rows = np.arange(0, len(self.beta), _SAMPLE_STRIDE)
        box = BoxConstraints(
            _SAMPLE_C_FACTOR * lower[rows], _SAMPLE_C_FACTOR * upper[rows], epsilon
        )
        gram = self.gram.select_square(rows)
        sample = DecompositionSolver.from_targets(gram, box, self.residual[rows])
        sample.warm_start(max_steps)
        sample.solve(_SAMPLE_TOLERANCE, max_steps)
        self.step_count += sample.step_count
        magnitudes = np.abs(sample.beta)
        is_at_bound = (sample.beta == box.lower) | (sample.beta == box.upper)
        if magnitudes[is_at_bound].sum() <= magnitudes.sum() / 2:
            return  # C is too large to bind.
        support = np.flatnonzero(sample.beta)
        errors = self.residual - self.gram.multiply_rows(rows[support], sample.beta[support])
        errors -= sample.compute_intercept()
        up_capacity, down_capacity = upper * (errors > epsilon), -lower * (errors < -epsilon)
        expected = _SAMPLE_STRIDE / _SAMPLE_C_FACTOR * magnitudes.sum() / 2  # on each side
        total = min(_WARM_START_FRACTION * expected, up_capacity.sum(), down_capacity.sum())
        self.beta = _allocate_greedily(total, up_capacity, errors)
        self.beta -= _allocate_greedily(total, down_capacity, -errors)
        changed = np.flatnonzero(self.beta)
        self.residual -= self.gram.multiply_rows(changed, self.beta[changed])

    def _compute_scores(self) -> tuple[Floats, Floats]:
        up_scores, down_scores = np.empty((2, len(self.beta)))
        smo.compute_scores(self.box, self.beta, self.residual, up_scores, down_scores)
        return up_scores, down_scores

    def compute_intercept(self) -> float:
        return smo.compute_intercept(*self._compute_scores())

    def solve(self, tolerance: float, max_steps: int) -> bool:
        """Optimise until no pair's violation exceeds `tolerance`. Return False at `max_steps`."""
        working_set = np.empty(0, np.intp)
        while True:
            up_scores, down_scores = self._compute_scores()
            max_up, min_down = up_scores.max(), down_scores.min()
            violation, midpoint = max_up - min_down, (max_up + min_down) / 2
            if not violation > tolerance or self.step_count >= max_steps:
                return not violation > tolerance
            if len(self.beta) <= _MAX_CACHED_ROWS:
                self._optimise_in_memory(midpoint, 0.9 * tolerance, max_steps)
                continue
            margin = _SHRINKING_MARGIN * violation
            is_active = (up_scores > midpoint - margin) | (down_scores < midpoint + margin)
            active_rows = np.flatnonzero(is_active)
            tolerance_ratio = _SUBPROBLEM_TOLERANCE_RATIO
            if len(active_rows) > len(self.beta) / 2:
                active_rows = working_set = _select_working_set(up_scores, down_scores, working_set)
                tolerance_ratio = _WORKING_SET_TOLERANCE_RATIO
            subproblem_tolerance = max(0.9 * tolerance, tolerance_ratio * violation)
            self._solve_subproblem(active_rows, subproblem_tolerance, max_steps)

    def widen_box(self, box: BoxConstraints, tolerance: float, max_steps: int) -> None:
        """Switch to a wider `box` that admits a few more rows.

        They change the solution little, so only the rows with the least slack are re-optimised.
        """
        intercept = self.compute_intercept()
        self.box = box
        active_count = int(_ACTIVE_FRACTION * len(self.beta))
        if len(self.beta) > _MAX_CACHED_ROWS:
            up_scores, down_scores = self._compute_scores()
            slack = np.minimum(intercept - up_scores, down_scores - intercept)
            active_rows = np.sort(np.argpartition(slack, active_count)[:active_count])
            self._solve_subproblem(active_rows, tolerance, max_steps)

    def _optimise_in_memory(self, midpoint: float, tolerance: float, max_steps: int) -> None:
        if self._row_cache is None:
            self._row_cache = self.gram.build_row_cache(lazy=True)
        step_limit = min(max_steps - self.step_count, _MAX_CALL_COST // len(self.beta))
        self.residual -= midpoint  # Centring preserves precision in float32.
        steps = smo.optimise_dual(
            self._row_cache, self.box, self.beta, self.residual, tolerance, step_limit
        )
        self.residual += midpoint
        self.step_count += max(steps, _MIN_STEPS_PER_ROUND)

    def _solve_subproblem(self, rows: Indices, tolerance: float, max_steps: int) -> None:
        subproblem = DecompositionSolver(
            self.gram.select_square(rows), self.box.take(rows), self.beta[rows], self.residual[rows]
        )
        subproblem.solve(tolerance, max_steps - self.step_count)
        self.step_count += max(subproblem.step_count, _MIN_STEPS_PER_ROUND)
        change = subproblem.beta - self.beta[rows]
        changed = np.flatnonzero(change)
        self.beta[rows] = subproblem.beta
        if len(rows) <= _MAX_CACHED_ROWS:  # Its residuals have only the kernel's precision.
            self.residual -= self.gram.multiply_rows(rows[changed], change[changed])
            return
        inactive_rows = np.delete(np.arange(len(self.beta)), rows)
        cross_gram = self.gram.select_submatrix(rows[changed], inactive_rows)
        score_change = cross_gram.multiply_rows(np.arange(len(changed)), change[changed])
        self.residual[inactive_rows] -= score_change
        self.residual[rows] = subproblem.residual


def _allocate_greedily(total: float, capacity: Floats, priority: Floats) -> Floats:
    """Allocate `total` to the rows by descending `priority`, each up to its `capacity`."""
    order = np.argsort(-priority, kind="stable")
    preceding_capacity = np.cumsum(capacity[order]) - capacity[order]
    allocation = np.empty(len(capacity))
    allocation[order] = np.clip(total - preceding_capacity, 0, capacity[order])
    return allocation


def _select_working_set(up_scores: Floats, down_scores: Floats, previous_set: Indices) -> Indices:
    """Select the worst violators on each side, and some free rows of `previous_set`.

    Retaining those free rows prevents oscillation.
    """
    is_free = up_scores[previous_set] == down_scores[previous_set]
    retained = previous_set[is_free][: _WORKING_SET_SIZE // 2]
    count_per_side = (_WORKING_SET_SIZE - len(retained)) // 2
    is_selected = np.zeros(len(up_scores), bool)
    is_selected[np.argpartition(-up_scores, count_per_side)[:count_per_side]] = True
    is_selected[np.argpartition(down_scores, count_per_side)[:count_per_side]] = True
    is_selected[retained] = False
    return np.concatenate([np.flatnonzero(is_selected), retained])
