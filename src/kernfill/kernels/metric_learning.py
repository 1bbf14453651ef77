"""Learn the column weights of a distance that minimise the leave-one-out prediction error.

This is metric learning for kernel regression (Weinberger and Tesauro, 2007), restricted to one
weight per column, a fixed set of candidate neighbours, and a few Newton steps under a prior.
"""

import numpy as np

from kernfill.backend import aligned_arrays, simd_math
from kernfill.backend.arrays import Floats, Indices
from kernfill.backend.jit import compiled
from kernfill.backend.layouts import DONORS_PER_LANE
from kernfill.backend.scalar_access import item
from kernfill.backend.simd import LANES, load, maximum, reduce_sum, splat, store
from kernfill.backend.simd_math import approximate_fourth_root, exp
from kernfill.kernels.local_averages import estimate_radius
from kernfill.kernels.neighbours import (
    Donors,
    Neighbours,
    NeighbourSearch,
    compute_donor_mask,
    pack_donors,
)

# These values are not benchmarked.
_DISTANCE_DECAY = 10.0  # A donor's weight is exp(−_DISTANCE_DECAY × its relative distance).
_NEWTON_STEPS = 2
# A log weight's prior standard deviation is √donors / `_PRIOR_SCALE`, clipped to these limits.
_MIN_PRIOR_SD, _MAX_PRIOR_SD = 0.25, 0.5
_PRIOR_SCALE = 80
_SCALE_PRIOR_RELAXATION = 0.9  # the fraction of prior precision removed from the common scale
_PROBABILITY_OFFSET = 0.1  # added to the true level's probability, so that no error dominates
_OUTLIER_DAMPING = 0.3  # how strongly large errors are down-weighted


def refine_column_weights(
    search: NeighbourSearch,
    points: Floats,
    queries: Floats,
    query_donors: Indices,
    is_categorical: bool,
) -> Floats:
    """Optimise `search.weights` on the donors `query_donors`, whose points are `queries`."""
    donors, column_count = search.donors, len(search.weights)
    neighbours = search.find_neighbours(points, queries, query_donors)
    column_distances = aligned_arrays.empty(len(queries), DONORS_PER_LANE, column_count)
    packed = aligned_arrays.empty(DONORS_PER_LANE, points.shape[1])
    relative_targets = aligned_arrays.empty(len(queries) * DONORS_PER_LANE)
    _compute_column_distances(
        points, donors, queries, neighbours, np.empty(LANES, np.intp), packed, column_distances
    )
    _compare_targets(
        donors, neighbours, query_donors, is_categorical, relative_targets.reshape(len(queries), -1)
    )

    # The prior shrinks the weights towards their initial values, and their common scale weakly.
    prior_sd = min(max(len(donors.rows) ** 0.5 / _PRIOR_SCALE, _MIN_PRIOR_SD), _MAX_PRIOR_SD)
    prior_precision = (np.eye(column_count) - _SCALE_PRIOR_RELAXATION / column_count) / prior_sd**2
    log_factors = np.zeros(column_count)
    means = np.empty(len(queries), np.float32)
    donor_weights = aligned_arrays.empty(DONORS_PER_LANE)
    # The last column is all ones, so that `gradients.T @ gradients` also holds the column sums.
    gradients = np.ones((len(queries), column_count + 1), np.float32)
    for _ in range(_NEWTON_STEPS):
        weights = (_DISTANCE_DECAY * search.weights * np.exp(log_factors)).astype(np.float32)
        _compute_means_and_gradients(
            column_distances,
            neighbours.distances,
            relative_targets,
            weights,
            donor_weights,
            means,
            gradients,
        )
        _apply_loss_gradient(means, weights, is_categorical, gradients)
        products = gradients.T @ gradients
        hessian = products[:-1, :-1] + prior_precision
        step = np.linalg.solve(hessian, products[-1, :-1] + prior_precision @ log_factors)
        log_factors -= np.minimum(np.maximum(step, -1), 1)
    refined = search.weights * np.exp(log_factors)
    return np.asarray(refined * (column_count / refined.sum()), np.float32)


@compiled
def _compare_targets(
    donors: Donors,
    neighbours: Neighbours,
    query_donors: Indices,
    is_categorical: bool,
    relative_targets: Floats,
) -> None:
    """Store whether each neighbour has the query's level, or its target minus the query's."""
    for query in range(len(query_donors)):
        output_index = donors.output_indices[query_donors[query]]
        target = donors.targets[query_donors[query]]
        for candidate in range(relative_targets.shape[1]):
            donor = item(neighbours.donors, (query, candidate))
            if is_categorical:
                is_same_level = item(donors.output_indices, donor) == output_index
                relative_targets[query, candidate] = is_same_level
            else:
                relative_targets[query, candidate] = item(donors.targets, donor) - target


@compiled
def _apply_loss_gradient(
    means: Floats, weights: Floats, is_categorical: bool, gradients: Floats
) -> None:
    """Convert `gradients` in place from d(mean)/d(weight) to d(loss)/d(log weight).

    The loss is the negative log probability of the true level, or a heavy-tailed squared error.
    """
    mean_square = 1e-9
    for mean in means:
        mean_square += mean * mean / len(means)
    for query, mean in enumerate(means):
        if is_categorical:
            loss_derivative = -1 / (mean + _PROBABILITY_OFFSET)
        else:
            loss_derivative = mean / (mean_square + _OUTLIER_DAMPING * mean**2)
        for column in range(len(weights)):
            gradients[query, column] *= loss_derivative * weights[column]


@compiled
def _compute_column_distances(
    points: Floats,
    donors: Donors,
    queries: Floats,
    neighbours: Neighbours,
    row_buffer: Indices,
    packed: Floats,
    column_distances: Floats,
) -> None:
    """Store each column's unweighted term of each distance, in units of the query's radius."""
    starts = donors.starts
    for query in range(len(queries)):
        pack_donors(points, donors, neighbours.donors[query], row_buffer, packed)
        radius = estimate_radius(neighbours.distances, query)
        scale = np.float32(simd_math.ROOT_SCALE / (radius + 0.01))
        for column in range(len(starts) - 1):
            variance_index = starts[-1] + column
            for rank in range(DONORS_PER_LANE):
                donor_variance = load(packed, (rank, variance_index))
                squared_distance = donor_variance + item(queries, (query, variance_index))
                for d in range(starts[column], starts[column + 1]):
                    r = load(packed, (rank, d)) - item(queries, (query, d))
                    squared_distance += r * r
                distance = approximate_fourth_root(squared_distance) * scale
                store(column_distances, (query, rank, column), distance)


@compiled
def _compute_means_and_gradients(
    column_distances: Floats,
    distances: Floats,
    relative_targets: Floats,
    weights: Floats,
    donor_weights: Floats,
    means: Floats,
    gradients: Floats,
) -> None:
    """Average `relative_targets` under exp(−distance), and differentiate by each weight."""
    for query in range(len(column_distances)):
        weight_sum = weighted_sum = splat(0, column_distances)
        for rank in range(DONORS_PER_LANE):
            distance = splat(0, column_distances)
            for column in range(len(weights)):
                distance += weights[column] * load(column_distances, (query, rank, column))
            donor_mask = compute_donor_mask(load(distances, (query, rank)))
            donor_weight = exp(maximum(20 - distance, -30)) * donor_mask
            store(donor_weights, rank, donor_weight)
            weight_sum += donor_weight
            weighted_sum += donor_weight * load(relative_targets, query * DONORS_PER_LANE + rank)
        scale = 1 / (reduce_sum(weight_sum) + 1e-30)
        means[query] = reduce_sum(weighted_sum) * scale
        for rank in range(DONORS_PER_LANE):
            deviation = means[query] - load(relative_targets, query * DONORS_PER_LANE + rank)
            store(donor_weights, rank, load(donor_weights, rank) * scale * deviation)
        for column in range(len(weights)):
            gradient = splat(0, column_distances)
            for rank in range(DONORS_PER_LANE):
                column_distance = load(column_distances, (query, rank, column))
                gradient += load(donor_weights, rank) * column_distance
            gradients[query, column] = reduce_sum(gradient)
