"""Approximate nearest-neighbour search among the rows in which a given column is observed.

Rows are given as points: their imputed coordinates, followed by one variance per column.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np

from kernfill.backend import aligned_arrays, donor_search, scalar_access, simd
from kernfill.backend.arrays import Float32Array, Floats, IndexVector, Indices, Minimum, Shape
from kernfill.backend.dense_products import TILE_BLOCKS
from kernfill.backend.jit import compiled, inlined
from kernfill.backend.layouts import DONORS_PER_LANE, NO_DONOR_DISTANCE
from kernfill.backend.scalar_access import item, put
from kernfill.backend.simd import LANES, load, maximum, minimum, store
from kernfill.solvers.partition import SpillTree

CANDIDATE_COUNT = DONORS_PER_LANE * LANES
_MAX_LEAF_SIZE = 2560  # in donors. Larger leaves gain about 0.25% on tables with many rows.
_PADDING_VARIANCE = 1e30


class Donors(NamedTuple):
    """The rows in which one column is observed, from which its missing values are predicted."""

    column: int
    starts: IndexVector  # column c spans the coordinates starts[c] : starts[c + 1]
    rows: Annotated[Indices, Shape("donors")]  # in the table of points that all columns share
    # The density's held-out predictions, which replace the column's own coordinates.
    predictions: Annotated[Float32Array, Shape("donors _")]
    # The output that a donor contributes to: its level, or 0 in a numeric column.
    output_indices: Annotated[Indices, Shape("donors")]
    # A donor's contribution to that output: 1 for a level, or its value.
    targets: Annotated[Float32Array, Shape("donors")]


class Neighbours(NamedTuple):
    """`CANDIDATE_COUNT` donors for each query, which include almost all of its nearest 32."""

    distances: Floats  # (queries, DONORS_PER_LANE, LANES), ascending along the middle axis
    donors: np.ndarray  # (queries, CANDIDATE_COUNT)


@dataclass(frozen=True)
class NeighbourSearch:
    """A neighbour index that searches one leaf of `partition` per query, which bounds the cost."""

    donors: Donors
    weights: Annotated[Float32Array, Shape("columns"), Minimum(0)]  # per column
    partition: SpillTree
    exclusion_groups: IndexVector | None  # Donors of one group must not predict each other.

    @classmethod
    def fit(
        cls,
        points: Floats,
        donors: Donors,
        weights: Floats,
        exclusion_groups: Indices | None = None,
    ) -> "NeighbourSearch":
        starts, column = donors.starts, donors.column

        def build_coordinates() -> Floats:
            donor_points = points[donors.rows, : starts[-1]]
            donor_points[:, starts[column] : starts[column + 1]] = donors.predictions
            return donor_points

        scales = np.repeat(weights, np.diff(starts))
        partition = SpillTree.fit(build_coordinates, len(donors.rows), scales, _MAX_LEAF_SIZE)
        return cls(donors, weights, partition, exclusion_groups)

    @cached_property
    def _metric(self) -> donor_search.DonorMetric:
        return donor_search.DonorMetric.from_weights(self.donors.starts, self.weights)

    def find_neighbours(
        self, points: Floats, queries: Floats, excluded_donors: Indices | None = None
    ) -> Neighbours:
        """Find each query's neighbours. Query i skips `excluded_donors[i]` and its group."""
        query_count = len(queries)
        neighbours = Neighbours(
            np.empty((query_count, DONORS_PER_LANE, LANES), np.float32),
            np.empty((query_count, CANDIDATE_COUNT), np.int32),
        )
        buffer = aligned_arrays.empty(
            _count_blocks(self.partition.leaves.shape[1]), points.shape[1]
        )
        row_buffer = np.empty(LANES, np.intp)
        excluded_buffer = np.full(query_count, -1, np.intp)
        for donor_indices, query_indices in self._route_queries(queries, excluded_donors):
            packed = buffer[: _count_blocks(len(donor_indices))]
            pack_donors(points, self.donors, donor_indices, row_buffer, packed)
            excluded = excluded_buffer[: len(query_indices)]
            if excluded_donors is not None:
                _locate_excluded_donors(donor_indices, excluded_donors, query_indices, excluded)
            has_all_queries = len(query_indices) == query_count
            leaf_queries = queries if has_all_queries else queries.take(query_indices, axis=0)
            tagged = donor_search.find_nearest_donors(leaf_queries, excluded, packed, self._metric)
            bits = tagged.view(np.int32)
            _decode_neighbours(tagged, bits, donor_indices, query_indices, neighbours)
        return neighbours

    def _route_queries(
        self, queries: Floats, excluded_donors: Indices | None
    ) -> Iterator[tuple[Indices, Indices]]:
        """Yield pairs of donor indices and the indices of the queries that search those donors."""
        for donor_indices, query_indices in self.partition.group_by_leaf(queries):
            if excluded_donors is None or self.exclusion_groups is None:
                yield donor_indices, query_indices
                continue
            query_groups = self.exclusion_groups[excluded_donors[query_indices]]
            for group in np.unique(query_groups):
                eligible_donors = donor_indices[self.exclusion_groups[donor_indices] != group]
                if not len(eligible_donors):
                    eligible_donors = donor_indices
                yield eligible_donors, query_indices[query_groups == group]


@inlined
def compute_donor_mask(distance: Any) -> Any:
    """Return 1 in the lanes that hold a donor, and 0 in those left empty for lack of donors."""
    return minimum(maximum(NO_DONOR_DISTANCE / 2 - distance, 0), 1)


def _count_blocks(donor_count: int) -> int:
    """Count the blocks of `LANES` donors, rounded up to a multiple of `TILE_BLOCKS`."""
    return -(-donor_count // (LANES * TILE_BLOCKS)) * TILE_BLOCKS


@compiled
def pack_donors(
    points: Floats, donors: Donors, donor_indices: Indices, row_buffer: Indices, packed: Floats
) -> None:
    """Copy the points of `donor_indices` into the lanes of `packed`.

    Padding lanes get a very large variance, and so distance. `row_buffer` is scratch for one block.
    """
    start, width = donors.starts[donors.column], points.shape[1]
    for block in range(len(packed)):
        for lane in range(LANES):
            donor_index = item(donor_indices, min(block * LANES + lane, len(donor_indices) - 1))
            put(row_buffer, lane, item(donors.rows, donor_index))
        for d in range(0, width - 3, 4):
            for k, column in enumerate(simd.load_four_columns(points, row_buffer, d)):
                store(packed, (block, d + k), column)
        for d in range(width // 4 * 4, width):
            for lane in range(LANES):
                put(packed, (block, d, lane), item(points, (item(row_buffer, lane), d)))
        for d in range(donors.predictions.shape[1]):
            for lane in range(LANES):
                donor_index = item(donor_indices, min(block * LANES + lane, len(donor_indices) - 1))
                put(packed, (block, start + d, lane), item(donors.predictions, (donor_index, d)))
    for index in range(len(donor_indices), len(packed) * LANES):
        for d in range(donors.starts[-1], width):
            packed[index // LANES, d, index % LANES] = _PADDING_VARIANCE


@compiled
def _locate_excluded_donors(
    donor_indices: Indices,
    excluded_donors: Indices,
    query_indices: Indices,
    excluded_indices: Indices,
) -> None:
    """Store the index of each query's excluded donor in the sorted `donor_indices`, or -1."""
    for query, row in enumerate(query_indices):
        index = scalar_access.find_last_at_most(donor_indices, excluded_donors[row])
        excluded_indices[query] = index if donor_indices[index] == excluded_donors[row] else -1


@compiled
def _decode_neighbours(
    tagged_distances: Floats,
    bits: np.ndarray,
    donor_indices: Indices,
    query_indices: Indices,
    neighbours: Neighbours,
) -> None:
    """Copy the distances to `neighbours`, and decode each donor from its distance's low bits."""
    for query, row in enumerate(query_indices):
        for rank in range(DONORS_PER_LANE):
            store(neighbours.distances, (row, rank), load(tagged_distances, (query, rank)))
            for lane in range(LANES):
                block = item(bits, (query, rank, lane)) & (1 << simd.TAG_BITS) - 1
                donor_index = item(donor_indices, min(block * LANES + lane, len(donor_indices) - 1))
                put(neighbours.donors, (row, rank * LANES + lane), donor_index)
