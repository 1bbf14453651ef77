"""Cross-validated SVM decision values along a path of C, from a kernel matrix in memory."""

import numpy as np

from kernfill.backend import aligned_arrays, simd
from kernfill.backend.arrays import Floats, Indices
from kernfill.backend.grams import KernelRowCache
from kernfill.backend.jit import compiled, inlined
from kernfill.solvers import smo
from kernfill.solvers.smo import BoxConstraints

# No measurement of these values is on record.
_TOLERANCE = 0.03  # relative to a margin of 1: sufficient for comparing hyperparameters
_MAX_STEPS_PER_ROW = 50  # A candidate that needs more scores badly, and is not selected.


def cross_validate_path(
    row_cache: KernelRowCache,
    training_rows: Indices,
    y: Floats,
    box: BoxConstraints,
    fold_starts: Indices,
    C_path: Floats,
    scores: Floats,
) -> None:
    """Write each row's out-of-fold decision value for `C_path[c]` to `scores[c]`.

    `row_cache` must be fully computed. Fold f is its rows `fold_starts[f] : fold_starts[f + 1]`.
    Only `training_rows` are used for training; `y` and `box`, which is for C = 1, have one entry
    for each. Each C is warm-started from the solution for the previous one.
    """
    K = row_cache.K
    row_count = len(training_rows)
    K_flat = K.reshape(len(K), -1)
    block_count = -(-row_count // simd.LANES)
    training_cache = row_cache
    if row_count < len(K):
        K_training = aligned_arrays.zeros(row_count, block_count, dtype=K.dtype)
        training_cache = row_cache.replace_matrix(K_training, row_cache.diagonal[training_rows])
        _gather_submatrix(K_flat, training_rows, K_training.reshape(row_count, -1))
    workspace = aligned_arrays.zeros(5, block_count, dtype=K.dtype)
    state = np.empty((6, row_count))
    _cross_validate_path(
        K_flat,
        training_cache,
        training_rows,
        y,
        box,
        fold_starts,
        C_path,
        scores,
        state,
        workspace,
        workspace.reshape(5, -1),
    )


@compiled
def _gather_submatrix(K: Floats, training_rows: Indices, out: Floats) -> None:
    for a, row in enumerate(training_rows):
        for b, column in enumerate(training_rows):
            out[a, b] = K[row, np.uint64(column)]


@inlined
def _choose_warm_start_scale(
    beta: Floats, y: Floats, residual: Floats, epsilon: float, max_scale: float
) -> float:
    """Return `max_scale` if scaling `beta` by it lowers the objective, or else 1."""
    linear_term = quadratic_term = 0.0
    for k in range(len(y)):
        linear_term += beta[k] * y[k] - epsilon * abs(beta[k])
        quadratic_term += beta[k] * (y[k] - residual[k])
    return max_scale if linear_term > (1 + max_scale) / 2 * quadratic_term else 1.0


@compiled
def _cross_validate_path(
    K: Floats,
    training_cache: KernelRowCache,
    training_rows: Indices,
    y: Floats,
    unit_box: BoxConstraints,
    fold_starts: Indices,
    C_path: Floats,
    scores: Floats,
    state: Floats,
    workspace: Floats,
    flat_workspace: Floats,
) -> None:
    beta, residual, up_scores, down_scores = state[0], state[1], state[2], state[3]
    box = BoxConstraints(state[4], state[5], unit_box.epsilon)
    max_steps = _MAX_STEPS_PER_ROW * len(y)
    for fold in range(len(fold_starts) - 1):
        start, stop = fold_starts[fold], fold_starts[fold + 1]
        for step, C in enumerate(C_path):
            scale = 0.0
            if step:
                max_scale = C / C_path[step - 1]
                scale = _choose_warm_start_scale(beta, y, residual, unit_box.epsilon, max_scale)
            for k, row in enumerate(training_rows):
                bound = 0.0 if start <= row < stop else C
                box.lower[k], box.upper[k] = bound * unit_box.lower[k], bound * unit_box.upper[k]
                beta[k] = min(max(scale * beta[k], box.lower[k]), box.upper[k]) if step else 0.0
                residual[k] = y[k] - scale * (y[k] - residual[k]) if step else y[k]
            smo.run_iterations(
                training_cache,
                box,
                beta,
                residual,
                _TOLERANCE,
                max_steps,
                workspace,
                flat_workspace,
            )
            smo.compute_scores(box, beta, residual, up_scores, down_scores)
            out = scores[step, start:stop]
            intercept = smo.compute_intercept(up_scores, down_scores)
            for index in range(len(out)):
                out[index] = intercept
            for k, row in enumerate(training_rows):
                if beta[k] != 0:
                    entries = K[row, start:stop]
                    for index in range(len(out)):
                        out[index] += beta[k] * entries[index]
