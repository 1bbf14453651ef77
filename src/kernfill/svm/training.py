"""Solving the dual problems of a task, and scoring rows with their solution."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from kernfill.backend.arrays import Floats, IndexVector, Indices, Mask, Shape, Vector, check_no_nan
from kernfill.backend.grams import Gram
from kernfill.backend.threads import parallel_map
from kernfill.kernels.base import KernelFunction
from kernfill.solvers.decomposition import DecompositionSolver
from kernfill.solvers.smo import BoxConstraints
from kernfill.svm.problems import DualProblem, TrainingTask

# No measurement of these values is on record.
_COARSE_TOLERANCE = 0.2  # of the solution that scores held-out rows
_MAX_ITERATIONS = 20_000_000  # per problem, or `_ITERATIONS_PER_ROW` × rows if that is more
_ITERATIONS_PER_ROW = 200


class PairSolution(NamedTuple):
    """The nonzero coefficients and the intercept of one dual problem."""

    row_indices: Indices
    beta: Floats
    intercept: float

    @classmethod
    def from_solver(cls, problem: DualProblem, solver: DecompositionSolver) -> "PairSolution":
        support = np.flatnonzero(solver.beta)
        return cls(problem.row_indices[support], solver.beta[support], solver.compute_intercept())


@dataclass(frozen=True)
class DualSolution:
    """The dual coefficients of all problems, as a sparse matrix in coordinate format.

    Support vector `vector_indices[e]` has the coefficient `beta[e]` in problem `pair_indices[e]`.
    """

    support: IndexVector  # indices into the training rows
    vector_indices: Annotated[Indices, Shape("entries")]
    pair_indices: Annotated[Indices, Shape("entries")]
    beta: Annotated[Floats, Shape("entries")]
    intercepts: Vector
    tree_weights: Vector | None = None  # of each pair's tree score, with a learned kernel

    @classmethod
    def from_pair_solutions(cls, solutions: Sequence[PairSolution]) -> "DualSolution":
        rows, beta, intercepts = zip(*solutions, strict=True)
        support, vector_indices = np.unique(np.concatenate(rows), return_inverse=True)
        pair_indices = np.repeat(np.arange(len(rows)), [len(pair_rows) for pair_rows in rows])
        coefficients = np.concatenate(beta)
        return cls(support, vector_indices, pair_indices, coefficients, np.array(intercepts))

    @cached_property
    def _coefficients(self) -> Any:
        shape = len(self.support), len(self.intercepts)
        return csr_array((self.beta, (self.vector_indices, self.pair_indices)), shape=shape)

    def score_rows(self, function: KernelFunction, support: Floats, embedded: Floats) -> Floats:
        """Compute the scores of the rows `embedded`, given the embedded `support` vectors."""
        return self.compute_scores(function.build_gram(support, embedded), embedded)

    def compute_scores(self, gram: Gram, embedded: Floats) -> Floats:
        """Compute scores (pairs, rows). `gram` is between the support vectors and `embedded`."""
        sums = gram.multiply_rows(np.arange(len(self.support)), self._coefficients)
        if self.tree_weights is not None:
            sums = sums + (embedded[:, : len(self.tree_weights)] * self.tree_weights).T
        return check_no_nan(sums + self.intercepts[:, None], "the SVM's scores")


class SvmTrainingResult(NamedTuple):
    solution: DualSolution
    coarse_solution: DualSolution | None  # fitted without the held-out rows
    iteration_counts: Indices
    has_converged: bool


def train_svm(
    gram: Gram, task: TrainingTask, C: float, tolerance: float, held_out_mask: Mask | None
) -> SvmTrainingResult:
    """Solve every dual problem of `task`.

    Each problem is first solved to a coarse tolerance without the rows in `held_out_mask`. That
    solution is the warm start of the full one, so held-out scores cost almost no extra time.
    """
    gram = gram.try_float32(10 * tolerance / (C * task.weights.max() * len(task.weights) ** 0.25))

    def solve_problem(problem: DualProblem) -> tuple[PairSolution, PairSolution | None, int, bool]:
        row_indices, y, (lower, upper, epsilon) = problem
        max_iterations = max(_MAX_ITERATIONS, _ITERATIONS_PER_ROW * len(row_indices))
        initial_C = C if held_out_mask is None else C * ~held_out_mask[row_indices]
        box = BoxConstraints(lower * initial_C, upper * initial_C, epsilon)
        solver = DecompositionSolver.from_targets(gram.select_square(row_indices), box, y)
        solver.warm_start(max_iterations // 4)
        coarse_solution = None
        if held_out_mask is not None:
            solver.solve(max(_COARSE_TOLERANCE, tolerance), max_iterations // 2)
            coarse_solution = PairSolution.from_solver(problem, solver)
            box = BoxConstraints(lower * C, upper * C, epsilon)
            solver.widen_box(box, tolerance, max_iterations)
        has_converged = solver.solve(tolerance, max_iterations)
        solution = PairSolution.from_solver(problem, solver)
        return solution, coarse_solution, solver.step_count, has_converged

    results = parallel_map(solve_problem, list(task.iterate_problems()), "Training")
    solutions, coarse_solutions, iteration_counts, has_converged = zip(*results, strict=True)
    return SvmTrainingResult(
        DualSolution.from_pair_solutions(solutions),
        None if held_out_mask is None else DualSolution.from_pair_solutions(coarse_solutions),
        np.array(iteration_counts),
        all(has_converged),
    )
