"""Sequential minimal optimisation of an SVM dual whose kernel matrix is in memory.

Classification and regression are one problem in the signed coefficients β:

    minimise ½ βᵀKβ − yᵀβ + ε‖β‖₁    subject to  Σβ = 0,  lower ≤ β ≤ upper.

With the residual r = y − Kβ, increasing β_i lowers the objective at the rate r_i + up_i (the up
score), and decreasing β_i raises it at the rate r_i + down_i (the down score). The offsets are ±ε,
or infinite at a bound. β is optimal when no up score exceeds any down score. Pairs are selected by
the second-order rule of Fan, Chen and Lin (2005).
"""

from typing import Any, NamedTuple

from kernfill.backend import aligned_arrays, simd
from kernfill.backend.arrays import Floats
from kernfill.backend.exp_tiles import fetch_row
from kernfill.backend.grams import KernelRowCache
from kernfill.backend.jit import compiled, inlined
from kernfill.backend.simd import LANES, load, maximum, minimum, splat, store, where_greater

BOUND_OFFSET = 1e30  # the offset at a bound, which represents infinity
_MIN_CURVATURE = 1e-12  # as in LIBSVM
_RESIDUAL, _UP, _DOWN, _DIAGONAL, _INDEX = range(5)  # the rows of `workspace`


class BoxConstraints(NamedTuple):
    """The bounds on β, and ε."""

    lower: Floats
    upper: Floats
    epsilon: float

    def take(self, indices: Any) -> "BoxConstraints":
        return BoxConstraints(self.lower[indices], self.upper[indices], self.epsilon)


@inlined
def _compute_offsets(box: BoxConstraints, beta: Floats, k: int) -> tuple[float, float]:
    up = -box.epsilon if beta[k] >= 0 else box.epsilon
    down = -box.epsilon if beta[k] > 0 else box.epsilon
    return (
        up if beta[k] < box.upper[k] else -BOUND_OFFSET,
        down if beta[k] > box.lower[k] else BOUND_OFFSET,
    )


@compiled
def compute_scores(
    box: BoxConstraints, beta: Floats, residual: Floats, up_scores: Floats, down_scores: Floats
) -> None:
    """Write the up score and the down score of each coefficient."""
    for k in range(len(beta)):
        up, down = _compute_offsets(box, beta, k)
        up_scores[k], down_scores[k] = residual[k] + up, residual[k] + down


@compiled
def compute_intercept(up_scores: Floats, down_scores: Floats) -> float:
    """Return the free coefficients' mean score, or else the midpoint of the feasible interval."""
    total, free_count = 0.0, 0
    max_up, min_down = -BOUND_OFFSET, BOUND_OFFSET
    for k in range(len(up_scores)):
        max_up, min_down = max(max_up, up_scores[k]), min(min_down, down_scores[k])
        if up_scores[k] == down_scores[k]:
            total += up_scores[k]
            free_count += 1
    if free_count:
        return total / free_count
    if max_up > -BOUND_OFFSET / 2:
        return (max_up + min_down) / 2 if min_down < BOUND_OFFSET / 2 else max_up
    return min_down if min_down < BOUND_OFFSET / 2 else 0.0


def optimise_dual(
    row_cache: KernelRowCache,
    box: BoxConstraints,
    beta: Floats,
    residual: Floats,
    tolerance: float,
    max_steps: int,
) -> int:
    """Optimise `beta` and update `residual` in place. Return the number of steps taken."""
    workspace = aligned_arrays.zeros(5, -(-len(beta) // LANES), dtype=row_cache.K.dtype)
    return run_iterations(
        row_cache, box, beta, residual, tolerance, max_steps, workspace, workspace.reshape(5, -1)
    )


@inlined
def _find_argmax(values: Any, indices: Any) -> int:
    """Return the smallest of `indices` among the lanes in which `values` is largest."""
    max_value = 0 - simd.reduce_min(0 - values)
    candidate_indices = where_greater(max_value, values, BOUND_OFFSET, indices)
    return int(simd.extract_lane(simd.reduce_min(candidate_indices), 0))


@compiled
def run_iterations(
    row_cache: KernelRowCache,
    box: BoxConstraints,
    beta: Floats,
    residual: Floats,
    tolerance: float,
    max_steps: int,
    workspace: Floats,
    flat_workspace: Floats,
) -> int:
    """Run the loop of `optimise_dual`. `flat_workspace` is a view of `workspace` as five rows."""
    K = row_cache.K
    row_count, block_count = len(beta), workspace.shape[1]
    for k in range(block_count * LANES):
        flat_workspace[_UP, k], flat_workspace[_DOWN, k] = -BOUND_OFFSET, BOUND_OFFSET
        flat_workspace[_INDEX, k] = k
        if k < row_count:
            flat_workspace[_RESIDUAL, k] = residual[k]
            flat_workspace[_DIAGONAL, k] = row_cache.diagonal[k]
            flat_workspace[_UP, k], flat_workspace[_DOWN, k] = _compute_offsets(box, beta, k)
    i = j = step_count = 0
    step_size = 0.0
    fetch_row(row_cache, 0)
    while True:
        best_score = splat(-BOUND_OFFSET, K)
        min_down = splat(BOUND_OFFSET, K)
        best_index = splat(0, K)
        for b in range(block_count):
            r = load(workspace, (_RESIDUAL, b)) - step_size * (load(K, (i, b)) - load(K, (j, b)))
            store(workspace, (_RESIDUAL, b), r)
            up_score = r + load(workspace, (_UP, b))
            indices = load(workspace, (_INDEX, b))
            best_index = where_greater(up_score, best_score, indices, best_index)
            best_score = maximum(up_score, best_score)
            min_down = minimum(r + load(workspace, (_DOWN, b)), min_down)
        i = _find_argmax(best_score, best_index)
        max_up = flat_workspace[_RESIDUAL, i] + flat_workspace[_UP, i]
        max_violation = max_up - simd.extract_lane(simd.reduce_min(min_down), 0)
        if step_count >= max_steps or not max_violation > tolerance:
            break
        fetch_row(row_cache, i)
        best_score = splat(0, K)
        for b in range(block_count):
            # Summed like `max_up`, so that row i's violation against itself is exactly 0.
            down_score = load(workspace, (_RESIDUAL, b)) + load(workspace, (_DOWN, b))
            violation = maximum(max_up - down_score, 0)
            diagonal_sum = load(workspace, (_DIAGONAL, b)) + flat_workspace[_DIAGONAL, i]
            curvature = diagonal_sum - 2 * load(K, (i, b))
            decrease = violation * violation / maximum(curvature, _MIN_CURVATURE)
            indices = load(workspace, (_INDEX, b))
            best_index = where_greater(decrease, best_score, indices, best_index)
            best_score = maximum(decrease, best_score)
        j = _find_argmax(best_score, best_index)
        fetch_row(row_cache, j)
        # Computed from the same rows that update the residuals. The diagonal is rounded
        # differently, so steps between two nearly equal rows would overshoot indefinitely.
        pair_curvature = float(K[i, i // LANES, i % LANES] - K[i, j // LANES, j % LANES])
        pair_curvature += K[j, j // LANES, j % LANES] - K[j, i // LANES, i % LANES]
        # A step stops at zero too, where ε changes the slope.
        upper = box.upper[i] if beta[i] >= 0 else 0.0
        lower = box.lower[j] if beta[j] <= 0 else 0.0
        max_increase, max_decrease = upper - beta[i], beta[j] - lower
        pair_violation = max_up - (flat_workspace[_RESIDUAL, j] + flat_workspace[_DOWN, j])
        newton_step = pair_violation / max(pair_curvature, _MIN_CURVATURE)
        step_size = min(newton_step, min(max_increase, max_decrease))
        beta[i] = upper if step_size == max_increase else beta[i] + step_size
        beta[j] = lower if step_size == max_decrease else beta[j] - step_size
        flat_workspace[_UP, i], flat_workspace[_DOWN, i] = _compute_offsets(box, beta, i)
        flat_workspace[_UP, j], flat_workspace[_DOWN, j] = _compute_offsets(box, beta, j)
        step_count += 1
    for k in range(row_count):
        residual[k] = flat_workspace[_RESIDUAL, k]
    return step_count
