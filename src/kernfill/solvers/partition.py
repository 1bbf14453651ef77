"""A spill tree that partitions large tables into overlapping leaves of similar rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from kernfill.backend.arrays import Float32Array, Floats, Indices, Shape
from kernfill.backend.jit import compiled, inlined

# No measurement of these values is on record.
_SAMPLE_SIZE = 512  # rows from which a node's principal axis is estimated
_OVERLAP_FRACTION = 0.08  # of a node's rows, on each side of its split, that go to both children


@dataclass(frozen=True)
class SpillTree:
    """A complete binary tree of splits on principal axes; node i has children 2i + 1 and 2i + 2.

    Rows near a split go to both children, so that a query there still finds its neighbours.
    """

    directions: Annotated[Float32Array, Shape("cuts _")]
    thresholds: Annotated[Float32Array, Shape("cuts")]
    leaves: Annotated[Indices, Shape("leaves rows")]  # each in ascending order

    @classmethod
    def fit(
        cls, get_coordinates: Callable[[], Floats], row_count: int, scales: Floats, leaf_size: int
    ) -> "SpillTree":
        """Split `row_count` rows, which are in random order, until no leaf exceeds `leaf_size`."""
        nodes = [np.arange(row_count)]
        X = get_coordinates() if row_count > leaf_size else np.zeros((0, len(scales)), np.float32)
        directions, thresholds = [], []
        while (size := len(nodes[0])) > leaf_size:
            min_child_size = int(size * (0.5 + _OVERLAP_FRACTION))
            child_size = max(min_child_size, min(leaf_size, int(0.75 * size)))
            children = []
            for members in nodes:
                axis = _estimate_principal_axis(X[members[:_SAMPLE_SIZE]] * scales)
                directions.append(axis * scales)
                projections = np.empty(size, np.float32)
                _project_rows(X, members, directions[-1], projections)
                sorted_projections = np.sort(projections)
                child_members = np.empty((2, child_size), np.intp)
                thresholds.append(sorted_projections[size // 2])
                _split_members(members, projections, sorted_projections, child_members)
                children += list(child_members)
            nodes = children
        direction_matrix = np.array(directions, np.float32).reshape(-1, len(scales))
        return cls(direction_matrix, np.array(thresholds, np.float32), np.array(nodes, np.int32))

    def group_by_leaf(self, X: Floats) -> Iterator[tuple[Indices, Indices]]:
        """Yield the members of each leaf that rows of `X` reach, and the indices of those rows."""
        if len(self.leaves) == 1:
            yield self.leaves[0], np.arange(len(X))
            return
        leaf_indices = np.empty(len(X), np.intp)
        _find_leaves(X, self.directions, self.thresholds, leaf_indices)
        order = np.argsort(leaf_indices, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(leaf_indices[order])) + 1):
            yield self.leaves[leaf_indices[rows[0]]], rows


def _estimate_principal_axis(X: Floats) -> Floats:
    centred = X - X.mean(axis=0)
    covariance = centred.T @ centred
    axis = covariance[np.argmax(covariance.diagonal())]
    for _ in range(3):
        axis = covariance @ (axis / (np.linalg.norm(axis) + 1e-20))
    return np.asarray(axis / (np.linalg.norm(axis) + 1e-20))


@inlined
def _project_row(X: Floats, row: int, direction: Floats) -> np.float32:
    projection = np.float32(0)
    for d in range(len(direction)):
        projection += X[row, d] * direction[d]
    return projection


@compiled
def _project_rows(X: Floats, members: Indices, direction: Floats, projections: Floats) -> None:
    for index in range(len(members)):
        projections[index] = _project_row(X, members[index], direction)


@compiled
def _split_members(
    members: Indices, projections: Floats, sorted_projections: Floats, children: Indices
) -> None:
    """Write the members with the lowest and highest projections to `children`, keeping order.

    Among tied members, the lower child takes the first ones and the upper child the last ones.
    """
    size, child_size = len(members), children.shape[1]
    for child, sign in enumerate((1, -1)):
        threshold = sorted_projections[child_size - 1 if child == 0 else size - child_size]
        tie_count = 0
        for rank in range(child_size):
            tie_count += sorted_projections[rank if child == 0 else size - 1 - rank] == threshold
        selected_count = 0
        for step in range(size):
            index = step if child == 0 else size - 1 - step
            if selected_count == child_size:
                break
            is_tied = (projections[index] == threshold) & (tie_count > 0)
            position = selected_count if child == 0 else child_size - 1 - selected_count
            children[child, position] = members[index]
            selected_count += is_tied | (sign * projections[index] < sign * threshold)
            tie_count -= is_tied


@compiled
def _find_leaves(X: Floats, directions: Floats, thresholds: Floats, leaf_indices: Indices) -> None:
    for row in range(len(X)):
        node = 0
        while node < len(thresholds):
            projection = _project_row(X, row, directions[node])
            node = 2 * node + 1 + (projection > thresholds[node])
        leaf_indices[row] = node - len(thresholds)
