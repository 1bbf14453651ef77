"""Nadaraya-Watson weights under a mixture kernel (Zhu, Zhang, Jin, Zhang and Xu, 2011).

A donor's weight is K · L. K mixes an RBF, a spherical and a polynomial kernel of the continuous
columns. L is the discrete kernel of Racine and Li (2004): λ for each nominal column that differs,
and λ to the power of the rank difference for each ordered one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernfill.backend import aligned_arrays, simd
from kernfill.backend.arrays import Floats, Indices
from kernfill.backend.jit import compiled
from kernfill.backend.simd import load, maximum, minimum, reduce_sum, splat, store
from kernfill.backend.simd_math import exp, sqrt
from kernfill.kernels.local_averages import evaluate_spherical_kernel

_INFINITE_PENALTY = 1e200  # represents −log 0


class ColumnBandwidths(NamedTuple):
    """The predictor columns, with a scale for each continuous one and λ for each discrete one."""

    continuous_columns: Indices
    scales: Floats
    discrete_columns: Indices
    max_differences: Floats  # the upper limit on the difference between level indices: 1 if nominal
    penalties: Floats  # −log λ

    @classmethod
    def from_lambdas(
        cls,
        continuous_columns: Indices,
        scales: Floats,
        discrete_columns: Indices,
        max_differences: Floats,
        lam: Floats,
    ) -> "ColumnBandwidths":
        penalties = np.where(lam > 0, -np.log(np.maximum(lam, 1e-300)), _INFINITE_PENALTY)
        return cls(continuous_columns, scales, discrete_columns, max_differences, penalties)


class KernelMixture(NamedTuple):
    """The mixing weight of each kernel, and its parameter."""

    rbf: float
    spherical: float
    poly: float
    sigma: float
    radius: float
    degree: int


class DonorPool(NamedTuple):
    """The donors' rows, both as a matrix and packed into SIMD lanes."""

    points: Floats
    packed: Floats

    @classmethod
    def from_points(cls, points: Floats) -> "DonorPool":
        return cls(points, aligned_arrays.pack_rows(points))


def _compute_distances(
    queries: Floats,
    excluded_donors: Indices,
    pool: DonorPool,
    bandwidths: ColumnBandwidths,
    needs_dot_products: bool,
) -> Floats:
    """Compute squared distances, −log L and dot products, of shape (queries, 3, blocks, LANES)."""
    out = aligned_arrays.empty(len(queries), 3, len(pool.packed), dtype=float)
    _store_distances(queries, pool.packed, bandwidths, needs_dot_products, out)
    penalties = out.reshape(len(queries), 3, -1)[:, 1]
    penalties[:, len(pool.points) :] = _INFINITE_PENALTY
    query_indices = np.flatnonzero(excluded_donors >= 0)
    penalties[query_indices, excluded_donors[query_indices]] = _INFINITE_PENALTY
    return out


def compute_mixture_weights(
    queries: Floats,
    excluded_donors: Indices,
    pool: DonorPool,
    bandwidths: ColumnBandwidths,
    mixture: KernelMixture,
) -> Floats:
    """Compute K · L up to a factor per query. Query i gives no weight to `excluded_donors[i]`."""
    terms = _compute_distances(queries, excluded_donors, pool, bandwidths, mixture.poly > 0)
    _convert_to_weights(terms, mixture)
    return terms.reshape(len(queries), 3, -1)[:, 0, : len(pool.points)]


def compute_knn_weights(
    queries: Floats,
    excluded_donors: Indices,
    pool: DonorPool,
    bandwidths: ColumnBandwidths,
    neighbour_count: int,
) -> Floats:
    """Give weight 1 to the `neighbour_count` nearest donors by squared distance plus mismatches."""
    ones = np.ones_like(bandwidths.max_differences)
    bandwidths = bandwidths._replace(max_differences=ones, penalties=ones)
    terms = _compute_distances(queries, excluded_donors, pool, bandwidths, False)
    terms = terms.reshape(len(queries), 3, -1)
    distances = (terms[:, 0] + terms[:, 1])[:, : len(pool.points)]
    k = min(neighbour_count, len(pool.points))
    radii = np.partition(distances, k - 1, axis=1)[:, k - 1 : k]
    inside_mask, tie_mask = distances < radii - 1e-9, np.abs(distances - radii) <= 1e-9
    # Donors tied at the radius split the remaining weight, so that their order does not matter.
    tie_weights = (k - inside_mask.sum(axis=1, keepdims=True)) / tie_mask.sum(axis=1, keepdims=True)
    return np.asarray(inside_mask + tie_mask * tie_weights * (radii < _INFINITE_PENALTY / 2))


def compute_custom_weights(
    queries: Floats,
    excluded_donors: Indices,
    pool: DonorPool,
    bandwidths: ColumnBandwidths,
    kernel: Callable[..., Any],
) -> Floats:
    """Compute `kernel(queries, donors)` on the continuous columns, times L."""
    columns = bandwidths.continuous_columns
    K = np.asarray(kernel(queries[:, columns], pool.points[:, columns]))
    if K.shape != (len(queries), len(pool.points)) or not (np.isfinite(K) & (K >= 0)).all():
        raise ValueError(
            "kernel must take two arrays A and B, and return finite, nonnegative weights of shape "
            "(len(A), len(B))."
        )
    terms = _compute_distances(queries, excluded_donors, pool, bandwidths, False)
    penalties = terms.reshape(len(queries), 3, -1)[:, 1, : len(pool.points)]
    return np.asarray(K * np.exp(-penalties))


@compiled
def _store_distances(
    queries: Floats,
    packed: Floats,
    bandwidths: ColumnBandwidths,
    needs_dot_products: bool,
    out: Floats,
) -> None:
    for block in range(len(packed)):
        for query in range(len(queries)):
            squared_distance = penalty = dot = splat(0, packed)
            for k, column in enumerate(bandwidths.continuous_columns):
                r = (load(packed, (block, column)) - queries[query, column]) * bandwidths.scales[k]
                squared_distance += r * r
            for k, column in enumerate(bandwidths.discrete_columns):
                r = load(packed, (block, column)) - queries[query, column]
                difference = minimum(maximum(r, 0 - r), bandwidths.max_differences[k])
                penalty += bandwidths.penalties[k] * difference
            store(out, (query, 0, block), squared_distance)
            store(out, (query, 1, block), penalty)
            if needs_dot_products:
                for column in bandwidths.continuous_columns:
                    # Clipping new rows keeps odd powers positive.
                    value = min(max(queries[query, column], 0.0), 1.0)
                    dot += value * load(packed, (block, column))
                store(out, (query, 2, block), dot)


@compiled
def _convert_to_weights(terms: Floats, mixture: KernelMixture) -> None:
    """Replace the squared distances by weights."""
    gamma = 0.5 / mixture.sigma**2
    for query in range(len(terms)):
        min_exponent, weight_sum = splat(_INFINITE_PENALTY, terms), splat(0, terms)
        for block in range(terms.shape[2]):
            squared_distance = load(terms, (query, 0, block))
            penalty = load(terms, (query, 1, block))
            weight = splat(0, terms)
            if mixture.poly:
                base, weight = load(terms, (query, 2, block)) + 1, splat(mixture.poly, terms)
                for _ in range(mixture.degree):
                    weight *= base
            if mixture.spherical:
                u = sqrt(squared_distance) * (1 / mixture.radius)
                weight += mixture.spherical * evaluate_spherical_kernel(u)
            if reduce_sum(weight):
                weight = maximum(weight, 0) * exp(0 - penalty)
            store(terms, (query, 0, block), weight)
            store(terms, (query, 1, block), gamma * squared_distance + penalty)
            min_exponent = minimum(min_exponent, gamma * squared_distance + penalty)
            weight_sum = weight_sum + weight
        # Where only the RBF has any weight, it is scaled up so that it cannot underflow.
        shift = 0.0
        if not reduce_sum(weight_sum):
            shift = simd.extract_lane(simd.reduce_min(min_exponent), 0)
        if mixture.rbf and shift < _INFINITE_PENALTY / 2:
            for block in range(terms.shape[2]):
                weight = mixture.rbf * exp(shift - load(terms, (query, 1, block)))
                store(terms, (query, 0, block), load(terms, (query, 0, block)) + weight)
