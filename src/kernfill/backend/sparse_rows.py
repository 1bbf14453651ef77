"""Conditioning of Gaussian mixtures on rows in which most values are missing.

`gaussians.add_conditional_moments` factorises the precision of a row's missing coordinates, at a
cost cubic in their number. This module factorises the covariance Σ of the observed coordinates
instead, and gives the same moments.
"""

from typing import NamedTuple

import numpy as np

from kernfill.backend import aligned_arrays, ldl
from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.backend.conditioning import ConditioningScratch, apply_softmax
from kernfill.backend.jit import compiled
from kernfill.backend.layouts import MIXTURE_COUNT, MixtureComponents
from kernfill.backend.simd import load, reduce_sum, splat, store

_MIN_MISSING_COUNT = 10  # With fewer missing values, both algorithms are fast.


class CovarianceComponents(NamedTuple):
    """`MixtureComponents` parameterised by the covariance Σ instead of the precision."""

    mean: Floats
    covariance: Floats
    log_weight: Floats
    inverse_temperature: float

    @classmethod
    def from_components(cls, components: MixtureComponents) -> "CovarianceComponents":
        precision = np.moveaxis(components.precision, 3, 1).astype(float)
        covariance = aligned_arrays.zeros(*components.precision.shape[:3])
        covariance[:] = np.moveaxis(np.linalg.inv(precision), 1, 3)
        log_weight = aligned_arrays.zeros(len(precision))
        log_weight[:] = components.log_scale - np.linalg.slogdet(precision)[1] / 2
        return cls(components.mean, covariance, log_weight, components.inverse_temperature)


def find_sparse_rows(missing_mask: Mask, variance_mask: Mask, copy_count: int) -> Mask:
    """Return a mask of the rows for which this module's algorithm needs fewer operations."""
    missing_count = missing_mask.sum(axis=1)
    observed_count = missing_mask.shape[1] - missing_count
    sparse_cost = copy_count * observed_count**2 * (observed_count + 6 * variance_mask.sum(axis=1))
    dense_cost = 3 * missing_count**3
    return np.asarray((missing_count >= _MIN_MISSING_COUNT) & (sparse_cost < dense_cost))


@compiled
def add_conditional_moments(
    X: Floats,
    rows: Indices,
    variance_mask: Mask,
    components: CovarianceComponents,
    scratch: ConditioningScratch,
    mean: Floats,
    second_moment: Floats,
) -> None:
    """Add each missing value's conditional mean and, in `variance_mask`, its second moment."""
    order = scratch.order
    factors = scratch.covariance
    vector = scratch.vector
    sigma = components.covariance
    for row in rows:
        observed_count = 0
        for d in range(X.shape[1]):
            if not np.isnan(X[row, d]):
                order[observed_count] = d
                observed_count += 1
        for block in range(len(sigma)):
            for a in range(observed_count):
                for b in range(a + 1):
                    store(factors, (block, a, b), load(sigma, (block, order[a], order[b])))
            distance = ldl.factorise(factors, block, observed_count, vector)
            for a in range(observed_count):
                store(vector, a, X[row, order[a]] - load(components.mean, (block, order[a])))
            distance += ldl.solve(factors, block, observed_count, vector)
            for a in range(observed_count):
                store(scratch.shift, (block, a), load(vector, a))
            store(scratch.weight, block, load(components.log_weight, block) - 0.5 * distance)
        apply_softmax(scratch.weight, components.inverse_temperature)
        for d in range(X.shape[1]):
            if not np.isnan(X[row, d]):
                continue
            value_sum = square_sum = splat(0, X)
            for block in range(len(sigma)):
                value, weight = load(components.mean, (block, d)), load(scratch.weight, block)
                for a in range(observed_count):
                    store(vector, a, load(sigma, (block, d, order[a])))
                    value += load(vector, a) * load(scratch.shift, (block, a))
                value_sum += weight * value
                if variance_mask[row, d]:
                    variance = load(sigma, (block, d, d))
                    variance -= ldl.solve(factors, block, observed_count, vector)
                    square_sum += weight * (value * value + variance)
            mean[row, d] += reduce_sum(value_sum) / MIXTURE_COUNT
            second_moment[row, d] += reduce_sum(square_sum) / MIXTURE_COUNT
