"""Subroutines of compiled loops that condition Gaussian mixtures on a row's observed values.

A row has the same missing coordinates under every component, so sixteen components are processed
as the lanes of one SIMD vector. Lane l belongs to mixture `l % MIXTURE_COUNT`; a mixture with more
than four components continues in further blocks. Notation: Λ is a component's precision matrix, M
the row's missing coordinates, and r the row minus the component's mean.

Rows are conditioned in float32. That is safe because the M-step bounds each Λ's condition number.
"""

from typing import Any, NamedTuple

import numpy as np

from kernfill.backend import aligned_arrays, ldl, simd
from kernfill.backend.arrays import Floats, Indices
from kernfill.backend.jit import compiled_subroutine, inlined
from kernfill.backend.layouts import MixtureComponents
from kernfill.backend.scalar_access import item
from kernfill.backend.simd import load, maximum, rotate, splat, store
from kernfill.backend.simd_math import exp

BATCH_SIZE = 4  # rows that share each pass over Λ, which is too large for the L1 cache


class ConditioningScratch(NamedTuple):
    """One thread's scratch buffers.

    `residual` and `gradient` describe a batch of rows, and the other fields the current row.
    """

    order: Indices  # the row's missing coordinates, then its observed coordinates
    deltas: Floats  # changes in some of the observed values
    residual: Floats  # (blocks, batch, width): r; at M first 0, then its conditional mean
    gradient: Floats  # Λ r with r[M] = 0; the last entry is rᵀ Λ r
    covariance: Floats  # the factor of Λ[M, M]; once inverted, the conditional covariance of M
    log_weight: Floats
    weight: Floats  # responsibilities
    vector: Floats  # buffer for the `ldl` routines
    coupling: Floats  # Λ[M, M]⁻¹ Λ[M, j] for observed coordinates j, in `order`
    submatrix: Floats  # part of the observed coordinates' marginal precision
    shift: Floats  # a vector over observed coordinates, defined by each caller

    @classmethod
    def from_components(cls, components: MixtureComponents) -> "ConditioningScratch":
        block_count, width, _ = components.mean.shape
        matrix_shape = (block_count, width + BATCH_SIZE, width)
        batch_shape = (block_count, BATCH_SIZE, width + 1)
        shapes = [
            batch_shape,  # residual
            batch_shape,  # gradient
            matrix_shape,  # covariance
            (block_count,),  # log_weight
            (block_count,),  # weight
            (width,),  # vector
            matrix_shape,  # coupling
            matrix_shape,  # submatrix
            (block_count, width + 1),  # shift
        ]
        order = np.empty(width + 1, np.intp)
        deltas = np.empty(width, np.float32)
        return cls(order, deltas, *aligned_arrays.allocate_arrays(shapes))


@inlined
def _sum_per_mixture(value: Any) -> Any:
    value += rotate(value, 8)
    return value + rotate(value, 4)


@inlined
def apply_softmax(weight: Floats, inverse_temperature: float) -> None:
    """Convert log-likelihoods in place to responsibilities that sum to 1 within each mixture."""
    max_log_weight = load(weight, 0)
    for block in range(1, len(weight)):
        max_log_weight = maximum(max_log_weight, load(weight, block))
    max_log_weight = maximum(max_log_weight, rotate(max_log_weight, 8))
    max_log_weight = maximum(max_log_weight, rotate(max_log_weight, 4))
    normaliser = splat(0, weight)
    for block in range(len(weight)):
        likelihood = exp((load(weight, block) - max_log_weight) * inverse_temperature)
        store(weight, block, likelihood)
        normaliser += likelihood
    scale = 1 / _sum_per_mixture(normaliser)
    for block in range(len(weight)):
        store(weight, block, load(weight, block) * scale)


@compiled_subroutine
def prepare_batch(
    X: Floats, rows: Indices, components: MixtureComponents, scratch: ConditioningScratch
) -> None:
    """Set `scratch.residual` and `scratch.gradient` for up to `BATCH_SIZE` rows."""
    mean, precision, width = components.mean, components.precision, X.shape[1]
    residual, gradient = scratch.residual, scratch.gradient
    for block in range(len(mean)):
        for k in range(BATCH_SIZE):
            row = rows[min(k, len(rows) - 1)]
            for d in range(width):
                x = splat(item(X, (row, d)), X)
                r = x - load(mean, (block, d))
                r = simd.where_greater(x, splat(-np.inf, X), r, splat(0, X))  # 0 if x is NaN
                store(residual, (block, k, d), r)
        for d in range(width):
            p0 = p1 = p2 = p3 = splat(0, X)
            for e in range(width):
                entry = load(precision, (block, d, e))
                p0 += entry * load(residual, (block, 0, e))
                p1 += entry * load(residual, (block, 1, e))
                p2 += entry * load(residual, (block, 2, e))
                p3 += entry * load(residual, (block, 3, e))
            ldl.store_four_entries(gradient, block, 0, d, (p0, p1, p2, p3))
        for k in range(BATCH_SIZE):
            quadratic_form = splat(0, X)
            for d in range(width):
                quadratic_form += load(gradient, (block, k, d)) * load(residual, (block, k, d))
            store(gradient, (block, k, width), quadratic_form)


@compiled_subroutine
def condition_on_row(
    X: Floats, row: int, k: int, components: MixtureComponents, scratch: ConditioningScratch
) -> int:
    """Condition each component on `row`, the batch's `k`-th. Return its count of missing values."""
    precision, width = components.precision, X.shape[1]
    order, covariance, vector = scratch.order, scratch.covariance, scratch.vector
    missing_count = 0
    for d in range(width):
        order[missing_count] = d
        missing_count += np.isnan(item(X, (row, d)))
    position = missing_count
    for d in range(width):
        order[position] = d
        position += not np.isnan(item(X, (row, d)))
    for block in range(len(precision)):
        for a in range(missing_count):
            d = item(order, a)
            for b in range(a + 1):
                store(covariance, (block, a, b), load(precision, (block, d, item(order, b))))
        distance = ldl.factorise(covariance, block, missing_count, vector)
        for a in range(missing_count):
            store(vector, a, 0 - load(scratch.gradient, (block, k, item(order, a))))
        quadratic_form = load(scratch.gradient, (block, k, width))
        distance += quadratic_form - ldl.solve(covariance, block, missing_count, vector)
        for a in range(missing_count):
            store(scratch.residual, (block, k, item(order, a)), load(vector, a))
        log_weight = load(components.log_scale, block) - 0.5 * distance
        store(scratch.log_weight, block, log_weight)
        store(scratch.weight, block, log_weight)
    apply_softmax(scratch.weight, components.inverse_temperature)
    return missing_count


@compiled_subroutine
def compute_coupling(
    missing_count: int, observed_count: int, precision: Floats, scratch: ConditioningScratch
) -> None:
    """Set `scratch.coupling`, denoted T, for the first `observed_count` observed coordinates, J.

    If the values at J change by δ, the conditional mean of M changes by −T δ.
    """
    order, coupling = scratch.order, scratch.coupling
    for block in range(len(precision)):
        for start in range(0, observed_count, BATCH_SIZE):
            for j in range(start, start + BATCH_SIZE):
                d = item(order, missing_count + min(j, observed_count - 1))
                for a in range(missing_count):
                    store(coupling, (block, j, a), load(precision, (block, d, item(order, a))))
            ldl.solve_four_vectors(scratch.covariance, block, missing_count, coupling, start)


@inlined
def compute_marginal_gradient(
    block: int, k: int, missing_count: int, j: int, precision: Floats, scratch: ConditioningScratch
) -> Any:
    """Return (Λ r)[j] with M at its conditional mean.

    This is half the derivative of the squared Mahalanobis distance in observed coordinate `j`.
    """
    order = scratch.order
    d = item(order, missing_count + j)
    gradient = load(scratch.gradient, (block, k, d))
    for a in range(missing_count):
        e = item(order, a)
        gradient += load(precision, (block, d, e)) * load(scratch.residual, (block, k, e))
    return gradient


@inlined
def compute_marginal_precision(
    block: int, missing_count: int, i: int, j: int, precision: Floats, scratch: ConditioningScratch
) -> Any:
    """Return S[i, j], where S = Λ[J, J] − Λ[J, M] T is the observed coordinates' precision."""
    order = scratch.order
    d = item(order, missing_count + i)
    entry = load(precision, (block, d, item(order, missing_count + j)))
    for a in range(missing_count):
        entry -= load(precision, (block, d, item(order, a))) * load(scratch.coupling, (block, j, a))
    return entry
