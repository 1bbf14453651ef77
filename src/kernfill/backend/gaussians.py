"""Compiled EM steps and conditional moments of Gaussian mixtures, in `conditioning`'s notation."""

from typing import Any

import numpy as np

from kernfill.backend import aligned_arrays, ldl
from kernfill.backend.arrays import Floats, Indices
from kernfill.backend.conditioning import (
    BATCH_SIZE,
    ConditioningScratch,
    apply_softmax,
    compute_coupling,
    compute_marginal_gradient,
    compute_marginal_precision,
    condition_on_row,
    prepare_batch,
)
from kernfill.backend.dispatch import primitive
from kernfill.backend.jit import compiled, inlined
from kernfill.backend.layouts import MIXTURE_COUNT, MixtureComponents
from kernfill.backend.scalar_access import item
from kernfill.backend.simd import load, maximum, reduce_sum, splat, store
from kernfill.backend.simd_math import log

_K_MEANS_INVERSE_TEMPERATURE = 100.0  # makes soft assignments nearly hard; not measured
_RELATIVE_RIDGE = 2e-6  # per coordinate: about thirty times the float32 rounding error
# Rows summed in float32 at a time. Equal terms round alike, so long sums accumulate error.
_FLOAT32_SUM_ROWS = 128


@compiled
def update_components(
    moments: Floats,
    prior: Floats,
    prior_weight: float,
    ridge: Floats,
    components: MixtureComponents,
    vector: Floats,
) -> None:
    """Run the M-step in place.

    Each covariance is regularised with `prior`, weighted as `prior_weight` rows, and with `ridge`.
    The ridge is at least a fixed fraction of the second moment, which determines the rounding
    error. So for any data, Λ scaled to a unit diagonal has no eigenvalue below `_RELATIVE_RIDGE`.
    `moments` and `vector` are float64, and are overwritten. On entry, `components.log_scale` is 0
    for active components and very negative for the others.
    """
    mean, width = components.mean, len(prior)
    for block in range(len(mean)):
        effective_count = load(moments, (block, width, width))
        inverse_count = 1 / (effective_count + prior_weight)
        for d in range(width):
            mean_shift = load(moments, (block, width, d)) / (effective_count + 1e-3)
            store(mean, (block, d), load(mean, (block, d)) + mean_shift)
            square_sum = load(moments, (block, d, d)) + prior_weight * prior[d, d]
            second_moment = square_sum * inverse_count
            for e in range(d + 1):
                index = block, d, e
                scatter = load(moments, index) - mean_shift * load(moments, (block, width, e))
                store(moments, index, (scatter + prior_weight * prior[d, e]) * inverse_count)
            min_ridge = second_moment * (_RELATIVE_RIDGE * (width + 8))
            diagonal_ridge = maximum(min_ridge, load(ridge, d))
            store(moments, (block, d, d), load(moments, (block, d, d)) + diagonal_ridge)
        log_scale = log(effective_count + 0.5) - 0.5 * ldl.factorise(moments, block, width, vector)
        store(components.log_scale, block, load(components.log_scale, block) + log_scale)
        ldl.invert(moments, block, width, vector)
        for d in range(width):
            for e in range(width):
                store(components.precision, (block, d, e), load(moments, (block, d, e)))


@compiled
def run_lloyd_step(
    X: Floats,
    weights: Floats,
    components: MixtureComponents,
    scratch: ConditioningScratch,
    sums: Floats,
) -> None:
    """Update the means by one k-means iteration on complete rows, under per-mixture `weights`."""
    mean, width = components.mean, X.shape[1]
    for row in range(len(X)):
        for block in range(len(mean)):
            score = load(components.log_scale, block)
            for d in range(width):
                r = X[row, d] - load(mean, (block, d))
                score -= r * r * load(weights, d)
            store(scratch.weight, block, score)
        apply_softmax(scratch.weight, _K_MEANS_INVERSE_TEMPERATURE)
        for block in range(len(mean)):
            weight = load(scratch.weight, block)
            for d in range(width):
                store(sums, (block, d), load(sums, (block, d)) + weight * X[row, d])
            store(sums, (block, width), load(sums, (block, width)) + weight)
    for block in range(len(mean)):
        for d in range(width):
            store(mean, (block, d), load(sums, (block, d)) / (load(sums, (block, width)) + 1e-3))


@inlined
def _add_batch_moments(
    X: Floats,
    rows: Indices,
    components: MixtureComponents,
    scratch: ConditioningScratch,
    moments: Floats,
) -> None:
    """Add the expected moments of up to `BATCH_SIZE` rows to `moments`."""
    order, residual, width = scratch.order, scratch.residual, X.shape[1]
    prepare_batch(X, rows, components, scratch)
    weights = scratch.coupling  # This buffer is otherwise unused in the E-step.
    for k in range(BATCH_SIZE):
        missing_count = condition_on_row(X, rows[k], k, components, scratch) if k < len(rows) else 0
        for block in range(len(moments)):
            weight = load(scratch.weight, block) * int(k < len(rows))
            store(weights, (block, k, 0), weight)
            store(residual, (block, k, width), 1)
            ldl.invert(scratch.covariance, block, missing_count, scratch.vector)
            for a in range(missing_count):
                for b in range(a + 1):
                    index = block, item(order, a), item(order, b)
                    covariance = load(scratch.covariance, (block, a, b))
                    store(moments, index, load(moments, index) + weight * covariance)
    for block in range(len(moments)):
        for d in range(width + 1):
            s0 = load(weights, (block, 0, 0)) * load(residual, (block, 0, d))
            s1 = load(weights, (block, 1, 0)) * load(residual, (block, 1, d))
            s2 = load(weights, (block, 2, 0)) * load(residual, (block, 2, d))
            s3 = load(weights, (block, 3, 0)) * load(residual, (block, 3, d))
            for e in range(d + 1):
                moment = load(moments, (block, d, e)) + s0 * load(residual, (block, 0, e))
                moment += s1 * load(residual, (block, 1, e))
                moment += s2 * load(residual, (block, 2, e))
                store(moments, (block, d, e), moment + s3 * load(residual, (block, 3, e)))


@primitive
def accumulate_moments(
    X: Floats, rows: Indices, components: MixtureComponents, moments: Floats
) -> None:
    """Run the E-step: add the expected moments of (r, 1) to the lower triangles of `moments`."""
    partial_sums = aligned_arrays.zeros(*moments.shape[:-1])
    scratch = ConditioningScratch.from_components(components)
    _accumulate_moments(X, rows, components, scratch, partial_sums, moments)


@compiled
def _accumulate_moments(
    X: Floats,
    rows: Indices,
    components: MixtureComponents,
    scratch: ConditioningScratch,
    partial_sums: Floats,
    moments: Floats,
) -> None:
    for start in range(0, len(rows), _FLOAT32_SUM_ROWS):
        for batch_start in range(start, min(start + _FLOAT32_SUM_ROWS, len(rows)), BATCH_SIZE):
            batch_rows = rows[batch_start : batch_start + BATCH_SIZE]
            _add_batch_moments(X, batch_rows, components, scratch, partial_sums)
        for block in range(len(moments)):
            for d in range(X.shape[1] + 1):
                for e in range(d + 1):
                    index = block, d, e
                    store(moments, index, load(moments, index) + load(partial_sums, index))
                    store(partial_sums, index, 0)


@inlined
def _move_differing_to_front(X: Floats, row: int, missing_count: int, order: Indices) -> int:
    """Move first in `order` the observed coordinates where copies of `row` differ; count them."""
    differing_count = 0
    for position in range(missing_count, X.shape[2]):
        d = order[position]
        for copy in range(1, len(X)):
            if item(X, (copy, row, d)) != item(X, (0, row, d)):
                front = missing_count + differing_count
                order[position], order[front] = order[front], d
                differing_count += 1
                break
    return differing_count


@inlined
def _update_responsibilities(
    differing_count: int, deltas: Floats, inverse_temperature: float, scratch: ConditioningScratch
) -> None:
    """Recompute the responsibilities after `differing_count` values change by `deltas`.

    `scratch.submatrix` must hold S, and `scratch.shift` the marginal gradients.
    """
    for block in range(len(scratch.weight)):
        log_weight = load(scratch.log_weight, block)
        for i in range(differing_count):
            slope = load(scratch.submatrix, (block, i, i)) * (0.5 * item(deltas, i))
            slope += load(scratch.shift, (block, i))
            for j in range(i):
                slope += load(scratch.submatrix, (block, i, j)) * item(deltas, j)
            log_weight -= slope * item(deltas, i)
        store(scratch.weight, block, log_weight)
    apply_softmax(scratch.weight, inverse_temperature)


@primitive
@compiled
def add_conditional_moments(
    X: Floats,
    rows: Indices,
    components: MixtureComponents,
    scratch: ConditioningScratch,
    mean: Floats,
    second_moment: Floats,
) -> None:
    """Add each missing value's conditional first and second moment, averaged over the mixtures.

    `X`, `mean` and `second_moment` have shape (copies, rows, width). A row's copies have the same
    missingness pattern. Copies after the first are cheap if they differ in few values, as the draws
    of one row do.
    """
    order, precision, deltas = scratch.order, components.precision, scratch.deltas
    for position, row in enumerate(rows):
        k = position % BATCH_SIZE
        if k == 0:
            prepare_batch(X[0], rows[position : position + BATCH_SIZE], components, scratch)
        missing_count = condition_on_row(X[0], row, k, components, scratch)
        differing_count = _move_differing_to_front(X, row, missing_count, order)
        compute_coupling(missing_count, differing_count, precision, scratch)
        for block in range(len(precision)):
            ldl.invert(scratch.covariance, block, missing_count, scratch.vector)
            for i in range(differing_count):
                gradient = compute_marginal_gradient(block, k, missing_count, i, precision, scratch)
                store(scratch.shift, (block, i), gradient)
                for j in range(i + 1):
                    entry = compute_marginal_precision(
                        block, missing_count, i, j, precision, scratch
                    )
                    store(scratch.submatrix, (block, i, j), entry)
        for copy in range(len(X)):
            for i in range(differing_count):
                d = item(order, missing_count + i)
                deltas[i] = item(X, (copy, row, d)) - item(X, (0, row, d))
            if copy > 0 and differing_count > 0:
                _update_responsibilities(
                    differing_count, deltas, components.inverse_temperature, scratch
                )
            for a in range(missing_count):
                d = item(order, a)
                value_sum = square_sum = splat(0, X)
                for block in range(len(precision)):
                    value = load(components.mean, (block, d))
                    value += load(scratch.residual, (block, k, d))
                    for i in range(differing_count):
                        value -= load(scratch.coupling, (block, i, a)) * item(deltas, i)
                    weight = load(scratch.weight, block)
                    value_sum += weight * value
                    square_sum += weight * (value * value + load(scratch.covariance, (block, a, a)))
                mean[copy, row, d] += reduce_sum(value_sum) / MIXTURE_COUNT
                second_moment[copy, row, d] += reduce_sum(square_sum) / MIXTURE_COUNT


@inlined
def _marginalise_coordinates(
    block: int,
    k: int,
    missing_count: int,
    offset: Any,
    size: int,
    precision: Floats,
    scratch: ConditioningScratch,
) -> None:
    """Update one block as if `size` observed coordinates from `offset` on were missing too.

    Their conditional means differ from their values by δ = −S⁻¹ (Λ r). `scratch.shift` receives δ,
    followed by the sum of their variances.
    """
    submatrix, vector, shift = scratch.submatrix, scratch.vector, scratch.shift
    if size == 1:  # Loop-free special case: most columns have one coordinate.
        entry = compute_marginal_precision(block, missing_count, offset, offset, precision, scratch)
        pivot = maximum(ldl.MIN_PIVOT, entry)
        gradient = compute_marginal_gradient(block, k, missing_count, offset, precision, scratch)
        variance = 1 / pivot
        deviance_change = log(pivot) - gradient * gradient * variance
        store(shift, (block, 0), 0 - gradient * variance)
    else:
        for i in range(size):
            for j in range(i + 1):
                entry = compute_marginal_precision(
                    block, missing_count, offset + i, offset + j, precision, scratch
                )
                store(submatrix, (block, i, j), entry)
        deviance_change = ldl.factorise(submatrix, block, size, vector)
        for i in range(size):
            gradient = compute_marginal_gradient(
                block, k, missing_count, offset + i, precision, scratch
            )
            store(vector, i, 0 - gradient)
        deviance_change -= ldl.solve(submatrix, block, size, vector)
        for i in range(size):
            store(shift, (block, i), load(vector, i))
        ldl.invert(submatrix, block, size, vector)
        variance = splat(0, shift)
        for i in range(size):
            variance += load(submatrix, (block, i, i))
    store(shift, (block, size), variance)
    store(scratch.weight, block, load(scratch.log_weight, block) - 0.5 * deviance_change)


@primitive
@compiled
def predict_masked_columns(
    X: Floats,
    rows: Indices,
    components: MixtureComponents,
    scratch: ConditioningScratch,
    starts: Indices,
    missing_offsets: Indices,
    mean: Floats,
    second_moment: Floats,
    missing_means: Floats,
) -> None:
    """Mask each observed cell in turn, and predict it and its row's missing values.

    Column c spans `starts[c] : starts[c + 1]`. Its conditional mean is written to `mean`, the sum
    of its second moments to `second_moment[row, c]`, and the conditional means of the row's missing
    values to `missing_means[c, missing_offsets[row] :]`.
    """
    weight, shift, coupling = scratch.weight, scratch.shift, scratch.coupling
    block_count = len(weight)
    for position, row in enumerate(rows):
        k = position % BATCH_SIZE
        if k == 0:
            prepare_batch(X, rows[position : position + BATCH_SIZE], components, scratch)
        missing_count = condition_on_row(X, row, k, components, scratch)
        offset = np.intp(0)
        compute_coupling(missing_count, X.shape[1] - missing_count, components.precision, scratch)
        for column in range(len(starts) - 1):
            start, size = starts[column], starts[column + 1] - starts[column]
            if size == 0 or np.isnan(item(X, (row, start))):
                continue
            for block in range(block_count):
                _marginalise_coordinates(
                    block, k, missing_count, offset, size, components.precision, scratch
                )
            apply_softmax(weight, components.inverse_temperature)
            square_sum = splat(0, X)
            for j in range(size):
                value_sum = splat(0, X)
                for block in range(block_count):
                    value = item(X, (row, start + j)) + load(shift, (block, j))
                    value_sum += load(weight, block) * value
                    square_sum += load(weight, block) * value * value
                mean[row, start + j] = reduce_sum(value_sum) / MIXTURE_COUNT
            for block in range(block_count):
                square_sum += load(weight, block) * load(shift, (block, size))
            second_moment[row, column] = reduce_sum(square_sum) / MIXTURE_COUNT
            for a in range(missing_count):
                d = item(scratch.order, a)
                value_sum = splat(0, X)
                for block in range(block_count):
                    value = load(components.mean, (block, d))
                    value += load(scratch.residual, (block, k, d))
                    value -= load(shift, (block, 0)) * load(coupling, (block, offset, a))
                    for j in range(1, size):
                        value -= load(shift, (block, j)) * load(coupling, (block, offset + j, a))
                    value_sum += load(weight, block) * value
                missing_index = missing_offsets[row] + a
                missing_means[column, missing_index] = reduce_sum(value_sum) / MIXTURE_COUNT
            offset += size
