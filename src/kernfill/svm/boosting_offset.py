"""An SVM on a learned kernel, with the boosted trees' score as a linear offset.

The offset's slope is fixed while the dual is solved. The coefficients of the kernel score and the
tree score are then fitted to held-out rows, by least squares or logistic regression. A prediction
thus estimates the mean and a margin the log odds, which neither the ε-insensitive loss nor the
hinge loss does by itself.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from kernfill.backend.arrays import Floats
from kernfill.kernels.learned_rbf import LearnedRBFFunction, fit_learned_kernel
from kernfill.svm.problems import TREE_SCORE_SLOPE, TrainingTask
from kernfill.svm.training import DualSolution
from kernfill.tabular.columns import Column

MIN_ROWS = 1500  # On fewer rows the base kernel is fast and rarely less accurate.
_MAX_CLASSES = 8  # Each class needs its own trees.
_FOLD_COUNT = 5
_PRIOR_ROWS = 20.0  # strength, in rows, of the prior that both scores have equal weight
_MIN_KERNEL_WEIGHT = 1e-3  # positive, so that the dual coefficients keep their signs
_NEWTON_STEPS = 6


def can_learn_kernel(function: Any, task: TrainingTask) -> bool:
    """Check that there are enough rows, columns and folds, and few enough classes."""
    return (
        len(task.targets) >= MIN_ROWS
        and task.class_count <= _MAX_CLASSES
        and bool(function.encoder.column_indices)
        and bool(np.ptp(task.assign_folds(_FOLD_COUNT)))
    )


def fit_boosting_offset(
    function: Any,
    columns: Sequence[Column],
    values: Floats,
    task: TrainingTask,
    rng: np.random.Generator,
) -> tuple[LearnedRBFFunction, Floats, TrainingTask]:
    """Return the learned function, the cross-fitted embedding, and `task` with `tree_scores`."""
    folds = np.unique(task.assign_folds(_FOLD_COUNT), return_inverse=True)[1]
    learned_function, embedded = fit_learned_kernel(
        function, columns, values, task.encode_targets(), task.weights, folds, rng
    )
    return learned_function, embedded, replace(task, tree_scores=embedded[:, : task.pair_count])


class ScoreCombiner(NamedTuple):
    """For each dual problem: kernel weight × kernel score + tree weight × tree score + offset."""

    kernel_weights: Floats
    tree_weights: Floats
    offsets: Floats

    @classmethod
    def fit(cls, scores: Floats, task: TrainingTask) -> "ScoreCombiner":
        """Fit to held-out kernel `scores` of shape (pairs, rows)."""
        assert task.tree_scores is not None
        weights = task.weights / task.weights.mean()
        problems = replace(task, tree_scores=None).iterate_problems()
        coefficients = []
        for pair, (rows, y, _) in enumerate(problems):
            X = np.array([scores[pair, rows], task.tree_scores[rows, pair], np.ones(len(y))])
            coefficients.append(_fit_coefficients(X, y, weights[rows], bool(task.class_count)))
        return cls(*np.array(coefficients).T)

    def combine_scores(self, scores: Floats, task: TrainingTask) -> Floats:
        assert task.tree_scores is not None
        weighted_sums = scores.T * self.kernel_weights + task.tree_scores * self.tree_weights
        return np.asarray(weighted_sums + self.offsets).T

    def apply_to_solution(self, solution: DualSolution) -> DualSolution:
        beta = solution.beta * self.kernel_weights[solution.pair_indices]
        intercepts = solution.intercepts * self.kernel_weights + self.offsets
        return replace(solution, beta=beta, intercepts=intercepts, tree_weights=self.tree_weights)


def _fit_coefficients(X: Floats, y: Floats, weights: Floats, is_logistic: bool) -> Floats:
    """Fit ridge coefficients. If `is_logistic`, y is ±1 and the fit is to half its log odds."""
    prior_mean = np.array([0.5, (1 + TREE_SCORE_SLOPE) / 2, 0.0])
    noise_variance = 1.0
    if not is_logistic:
        noise_variance = np.average((y - prior_mean @ X) ** 2, weights=weights) + 1e-12
    prior_precision = _PRIOR_ROWS * noise_variance * np.eye(3)
    coefficients = prior_mean.copy()
    for _ in range(_NEWTON_STEPS if is_logistic else 1):
        predictions = 2 * expit(2 * coefficients @ X) - 1 if is_logistic else coefficients @ X
        curvatures = weights * (1 - predictions**2) if is_logistic else weights
        hessian = (X * curvatures) @ X.T + prior_precision
        prior_gradient = prior_precision @ (coefficients - prior_mean)
        step = np.linalg.solve(hessian, X @ (weights * (y - predictions)) - prior_gradient)
        coefficients += step / max(1, np.abs(step).max()) if is_logistic else step
    if coefficients[0] < _MIN_KERNEL_WEIGHT:
        # Move to the optimum with the kernel weight at its bound.
        direction = np.linalg.inv(hessian)[0]
        coefficients += direction * (_MIN_KERNEL_WEIGHT - coefficients[0]) / direction[0]
    return coefficients
