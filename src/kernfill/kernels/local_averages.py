"""Kernel-weighted averages over a row's nearest donors."""

from typing import Any

import numpy as np

from kernfill.backend import aligned_arrays, simd
from kernfill.backend.arrays import Floats
from kernfill.backend.jit import compiled, inlined
from kernfill.backend.layouts import DONORS_PER_LANE
from kernfill.backend.scalar_access import item, put
from kernfill.backend.simd import LANES, load, maximum, minimum, reduce_sum, splat, store
from kernfill.backend.simd_math import exp
from kernfill.kernels.neighbours import Donors, Neighbours, compute_donor_mask

KERNEL_PROFILES = ("spherical", "narrow")
_PROFILE_COUNT = len(KERNEL_PROFILES)
# These values are not benchmarked.
_GAUSSIAN_DECAY = 18  # The Gaussian profile is exp(−_GAUSSIAN_DECAY × u²) at relative distance u.
_MIN_SPHERICAL_WEIGHT = 1e-3  # added to each weight, in case every donor is outside the sphere


@inlined
def evaluate_spherical_kernel(u: Any) -> Any:
    """Return 1 − 1.5u + 0.5u³ for u < 1, and 0 otherwise."""
    margin = maximum(1 - u, 0)
    return margin * margin * (1 + 0.5 * u)


def compute_local_moments(
    neighbours: Neighbours, donors: Donors, output_count: int
) -> tuple[Floats, Floats]:
    """Compute the weighted means and mean squares of the neighbours' targets.

    Their shapes are (queries, profiles, outputs) and (queries, profiles). Both `KERNEL_PROFILES`
    use the distance to approximately the 32nd neighbour as their bandwidth.
    """
    means = np.zeros((len(neighbours.donors), _PROFILE_COUNT, output_count), np.float32)
    mean_squares = np.zeros(means.shape[:2], np.float32)
    weights = aligned_arrays.empty(DONORS_PER_LANE, _PROFILE_COUNT + 1)
    _accumulate_moments(neighbours, donors, weights, means, mean_squares)
    return means, mean_squares


@inlined
def estimate_radius(distances: Floats, query: int) -> Any:
    """Estimate the distance to the 32nd neighbour as the mean of each lane's second smallest."""
    max_distance = splat(0, distances)
    for rank in range(DONORS_PER_LANE):
        distance = load(distances, (query, rank))
        max_distance = maximum(max_distance, distance * compute_donor_mask(distance))
    max_distance = 0 - simd.reduce_min(0 - max_distance)
    return reduce_sum(minimum(load(distances, (query, 1)), max_distance)) / LANES + 1e-4


@compiled
def _accumulate_moments(
    neighbours: Neighbours, donors: Donors, weights: Floats, means: Floats, mean_squares: Floats
) -> None:
    distances = neighbours.distances
    for query in range(len(means)):
        inverse_radius = 1 / estimate_radius(distances, query)
        min_distance = minimum(simd.reduce_min(load(distances, (query, 0))) * inverse_radius, 10)
        for rank in range(DONORS_PER_LANE):
            distance = load(distances, (query, rank))
            donor_mask, u = compute_donor_mask(distance), minimum(distance * inverse_radius, 10)
            spherical = evaluate_spherical_kernel(u) + _MIN_SPHERICAL_WEIGHT
            store(weights, (rank, 0), donor_mask * spherical)
            gaussian = exp(_GAUSSIAN_DECAY * (min_distance * min_distance - u * u))
            store(weights, (rank, 1), donor_mask * gaussian)
            for lane in range(LANES):
                donor = item(neighbours.donors, (query, rank * LANES + lane))
                put(weights, (rank, _PROFILE_COUNT, lane), item(donors.targets, donor))
        for profile in range(_PROFILE_COUNT):
            weight_sum = weighted_sum = weighted_square_sum = splat(0, weights)
            for rank in range(DONORS_PER_LANE):
                weight = load(weights, (rank, profile))
                target = load(weights, (rank, _PROFILE_COUNT))
                weight_sum, weighted_sum = weight_sum + weight, weighted_sum + weight * target
                weighted_square_sum += weight * target * target
            scale = np.float32(1 / (reduce_sum(weight_sum) + 1e-30))
            mean_squares[query, profile] = reduce_sum(weighted_square_sum) * scale
            if means.shape[2] == 1:
                means[query, profile, 0] = reduce_sum(weighted_sum) * scale
                continue
            for candidate in range(DONORS_PER_LANE * LANES):  # A categorical target is 1.
                donor = item(neighbours.donors, (query, candidate))
                index = query, profile, item(donors.output_indices, donor)
                vote = item(weights, (candidate // LANES, profile, candidate % LANES))
                put(means, index, item(means, index) + vote * scale)
