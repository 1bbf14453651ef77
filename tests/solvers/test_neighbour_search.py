"""Nearest-neighbour searches against brute force."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kernfill.kernels.neighbours import Donors, NeighbourSearch
from kernfill.solvers.planar_neighbours import find_planar_neighbours


@pytest.mark.parametrize("point_count, neighbour_count", [(1, 1), (7, 7), (300, 1), (300, 40)])
def test_planar_search_matches_brute_force(point_count, neighbour_count):
    rng = np.random.default_rng(0)
    point_y = rng.permutation(point_count) * 0.7
    queries = rng.uniform(-5, point_count + 5, (200, 2))
    distances = cdist(queries, np.column_stack([np.arange(point_count) + 0.5, point_y]))
    neighbours = find_planar_neighbours(point_y, queries, neighbour_count)
    actual = np.take_along_axis(distances, neighbours, axis=1)
    np.testing.assert_array_equal(np.sort(actual), np.sort(distances)[:, :neighbour_count])
    np.testing.assert_array_equal(actual[:, 0], actual.max(axis=1))


@pytest.mark.parametrize("donor_count", [3, 70, 900])
def test_donor_search_retains_the_nearest_donors_per_lane(donor_count):
    rng, starts = np.random.default_rng(0), np.array([0, 3, 4, 6, 7])
    levels = rng.normal(size=(40, 7))[rng.integers(40, size=(donor_count, 1)), np.arange(7)]
    points = np.hstack([levels, (rng.random((donor_count, 4)) < 0.2) / 3]).astype("f4")
    rows, weights = np.arange(donor_count), rng.uniform(0.5, 2, 4).astype("f4")
    donors = Donors(1, starts, rows, points[:, 3:4].copy(), rows * 0, np.ones(donor_count, "f4"))
    neighbours = NeighbourSearch.fit(points, donors, weights).find_neighbours(points, points, rows)
    squares = np.add.reduceat(np.square(points[:, None, :7] - points[:, :7]), starts[:-1], axis=2)
    exact_distances = (squares + points[:, None, 7:] + points[:, 7:]) ** 0.25 @ weights
    distances = neighbours.distances.reshape(donor_count, -1)
    has_donor = distances < 1e3
    assert (has_donor.sum(axis=1) == min(donor_count - 1, 48)).all()
    expected = np.take_along_axis(exact_distances, neighbours.donors, axis=1)
    np.testing.assert_allclose(distances[has_donor], expected[has_donor], rtol=0.07, atol=1e-6)
    np.fill_diagonal(exact_distances, np.inf)
    assert (distances.min(axis=1) <= 1.07 * exact_distances.min(axis=1) + 1e-6).all()


def test_spill_tree_search_has_high_recall_and_excludes_the_query_row():
    rng = np.random.default_rng(0)
    donor_count = 12_000
    points = np.hstack([rng.normal(size=(donor_count, 3)), np.zeros((donor_count, 3))]).astype("f4")
    rows = np.arange(donor_count)
    donors = Donors(0, np.arange(4), rows, points[:, :1].copy(), rows * 0, points[:, 0].copy())
    search = NeighbourSearch.fit(points, donors, np.ones(3, "f4"))
    neighbours = search.find_neighbours(points, points[:200], rows[:200]).donors
    assert len(search.partition.leaves) > 1
    assert (neighbours != rows[:200, None]).all()
    distances = np.sqrt(np.abs(points[:200, None, :3] - points[:, :3])).sum(axis=2)
    expected = distances.argsort(axis=1)[:, 1:9]
    recall = np.mean([np.isin(a, b) for a, b in zip(expected, neighbours, strict=True)])
    assert recall > 0.9
