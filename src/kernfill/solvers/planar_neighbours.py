"""Nearest-neighbour search in a plane, for points with unit spacing along x, such as ranks.

The search scans outwards along x from the query, and needs no spatial index. SciPy's `KDTree` takes
3 to 5 times as long for one neighbour, which every draw needs. Seeded draws also depend on the
order of the neighbours.
"""

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.backend.jit import compiled, inlined
from kernfill.backend.scalar_access import item, put


def find_planar_neighbours(point_y: Floats, queries: Floats, count: int) -> Indices:
    """Return for each query (x, y) the `count` nearest of the points (i + ½, `point_y[i]`).

    The farthest neighbour comes first, and the others are unordered.
    """
    neighbours = np.empty((len(queries), count), np.intp)
    _search_neighbours(point_y, queries, np.empty(count), neighbours)
    return neighbours


@inlined
def _replace_heap_top(
    squared_distances: Floats, neighbours: Indices, squared_distance: float, point: int
) -> None:
    """Replace the farthest neighbour, the top of a max-heap, and restore the heap order."""
    parent, child = 0, 1
    while child < len(squared_distances):
        sibling = min(child + 1, len(squared_distances) - 1)
        child += item(squared_distances, sibling) > item(squared_distances, child)
        if item(squared_distances, child) <= squared_distance:
            break
        put(squared_distances, parent, item(squared_distances, child))
        put(neighbours, parent, item(neighbours, child))
        parent, child = child, 2 * child + 1
    put(squared_distances, parent, squared_distance)
    put(neighbours, parent, point)


@compiled
def _search_neighbours(
    point_y: Floats, queries: Floats, squared_distances: Floats, neighbours: Indices
) -> None:
    for query in range(len(queries)):
        x, y = queries[query, 0] - 0.5, queries[query, 1]
        heap = neighbours[query]
        centre_index = min(max(int(x), 0), len(point_y) - 1)
        for index in range(len(squared_distances)):
            squared_distances[index], heap[index] = np.inf, centre_index
        for step in range(max(centre_index + 1, len(point_y) - centre_index)):
            if (step - 0.5) ** 2 > item(squared_distances, 0):
                break
            for point in (centre_index - step, centre_index + step + 1):
                if 0 <= point < len(point_y):
                    squared_distance = (point - x) ** 2 + (item(point_y, point) - y) ** 2
                    if squared_distance < item(squared_distances, 0):
                        _replace_heap_top(squared_distances, heap, squared_distance, point)
