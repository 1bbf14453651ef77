"""The primitive that finds each row's nearest donors, which are packed for SIMD."""

from typing import Any, NamedTuple

import numpy as np

from kernfill.backend import aligned_arrays, simd, simd_math
from kernfill.backend.arrays import Floats, Indices
from kernfill.backend.dense_products import TILE_BLOCKS
from kernfill.backend.dispatch import primitive
from kernfill.backend.jit import compiled, inlined
from kernfill.backend.layouts import DONORS_PER_LANE, NO_DONOR_DISTANCE
from kernfill.backend.scalar_access import item
from kernfill.backend.simd import LANES, load, maximum, minimum, store
from kernfill.backend.simd_math import approximate_fourth_root

MAX_DONORS = LANES << simd.TAG_BITS
_MAX_CACHED_LEVELS = 32  # per column: the levels whose distances are cached
_HASH_MULTIPLIER = 1.1380277569097614  # base of the polynomial hash of a level's coordinates
# Row k excludes donor k of a tile from a search, and the last row excludes none.
_EXCLUSION_PENALTIES = aligned_arrays.zeros(TILE_BLOCKS * LANES + 1, TILE_BLOCKS)
np.fill_diagonal(_EXCLUSION_PENALTIES.reshape(-1, TILE_BLOCKS * LANES), NO_DONOR_DISTANCE)


class DonorMetric(NamedTuple):
    """A weighted distance between rows that hold their coordinates, then one variance per column.

    It is the sum over the columns of weight × (squared difference + both variances)^¼. That favours
    rows that match closely in some columns over rows that are moderately close in all.
    """

    # For each column: the start and stop of its coordinates, and the index of its variance.
    spans: Indices
    weights: Floats  # multiplied by `ROOT_SCALE`
    scalar_count: int  # the number of columns with one coordinate, which come first

    @classmethod
    def from_weights(cls, starts: Indices, weights: Floats) -> "DonorMetric":
        """Build the metric. Column c spans the coordinates `starts[c] : starts[c + 1]`."""
        is_vector = starts[1:] - starts[:-1] > 1
        order = np.argsort(is_vector, kind="stable")
        spans = np.array([starts[order], starts[order + 1], starts[-1] + order]).T.copy()
        return cls(spans, weights[order] * simd_math.ROOT_SCALE, int(np.count_nonzero(~is_vector)))


class _LevelDistanceCache(NamedTuple):
    """Distances from each level of a column to one tile, shared by all queries with that level."""

    lookups: np.ndarray  # (queries, multi-coordinate columns, 2): the column, and its entry or -1
    representatives: Indices  # for each entry, a query that has the level, and the column
    roots: Floats  # (entries, TILE_BLOCKS)

    @classmethod
    def from_queries(cls, queries: Floats, metric: DonorMetric) -> "_LevelDistanceCache":
        vector_count = len(metric.spans) - metric.scalar_count
        if not vector_count:
            return _EMPTY_CACHE
        lookups = np.empty((len(queries), vector_count, 2), np.int32)
        representatives = np.empty((vector_count * _MAX_CACHED_LEVELS, 2), np.intp)
        level_table = np.empty((vector_count, _MAX_CACHED_LEVELS, 2))
        entry_count = _build_lookups(queries, metric, level_table, lookups, representatives)
        roots = aligned_arrays.empty(entry_count, TILE_BLOCKS)
        return cls(lookups, representatives[:entry_count], roots)


_EMPTY_CACHE = _LevelDistanceCache(
    np.empty((0, 0, 2), np.int32), np.empty((0, 2), np.intp), aligned_arrays.empty(0, TILE_BLOCKS)
)


@primitive
def find_nearest_donors(
    queries: Floats, excluded_donors: Indices, donors: Floats, metric: DonorMetric
) -> Floats:
    """Return each query's `DONORS_PER_LANE` smallest distances in each lane of packed `donors`.

    `donors` must fill whole tiles. Donor `excluded_donors[query]` is skipped. The lowest bits of
    each distance hold its donor's block index, so that selection is branchless.
    """
    nearest = np.empty((len(queries), DONORS_PER_LANE, LANES), np.float32)
    cache = _LevelDistanceCache.from_queries(queries, metric)
    _find_nearest_donors(
        queries, excluded_donors, donors, metric, cache, _EXCLUSION_PENALTIES, nearest
    )
    return nearest


@inlined
def _compute_scalar_distance(
    x: float, query_variance: float, donors: Floats, block: int, d: int, variance_index: int
) -> Any:
    """Return the unweighted distances to one block of donors, for a single-coordinate column."""
    r = x - load(donors, (block, d))
    variance = query_variance + load(donors, (block, variance_index))
    return approximate_fourth_root(r * r + variance)


@inlined
def _compute_vector_distances(
    queries: Floats, query: int, donors: Floats, block: int, spans: Indices, k: int
) -> Any:
    """Return the unweighted distances to two consecutive blocks, for a multi-coordinate column."""
    variance_index = item(spans, (k, 2))
    first = load(donors, (block, variance_index)) + item(queries, (query, variance_index))
    second = load(donors, (block + 1, variance_index)) + item(queries, (query, variance_index))
    for d in range(item(spans, (k, 0)), item(spans, (k, 1))):
        r = item(queries, (query, d)) - load(donors, (block, d))
        s = item(queries, (query, d)) - load(donors, (block + 1, d))
        first, second = first + r * r, second + s * s
    return approximate_fourth_root(first), approximate_fourth_root(second)


@compiled
def _build_lookups(
    queries: Floats,
    metric: DonorMetric,
    level_table: Floats,
    lookups: np.ndarray,
    representatives: Indices,
) -> int:
    """Write a cache's `lookups`, observed values first, and return its number of entries.

    `level_table` is scratch memory: for each column and level, a hash of the level's coordinates
    and its entry.
    """
    spans = metric.spans
    entry_count = 0
    for column in range(len(level_table)):
        for level in range(_MAX_CACHED_LEVELS):
            level_table[column, level, 1] = -1
    for query in range(len(queries)):
        front, back = 0, len(level_table) - 1
        for column in range(len(level_table)):
            k = metric.scalar_count + column
            entry = -1
            position = front
            if queries[query, spans[k, 2]] > 0:
                position, back = back, back - 1
            else:
                front += 1
                key = 0.0
                for d in range(spans[k, 0], spans[k, 1]):
                    key = key * _HASH_MULTIPLIER + queries[query, d]
                for level in range(_MAX_CACHED_LEVELS):
                    if level_table[column, level, 1] < 0:
                        level_table[column, level, 0] = key
                        level_table[column, level, 1] = entry_count
                        representatives[entry_count, 0], representatives[entry_count, 1] = query, k
                        entry_count += 1
                    if level_table[column, level, 0] == key:
                        entry = int(level_table[column, level, 1])
                        break
            lookups[query, position, 0], lookups[query, position, 1] = k, entry
    return entry_count


@compiled
def _find_nearest_donors(
    queries: Floats,
    excluded_donors: Indices,
    donors: Floats,
    metric: DonorMetric,
    cache: _LevelDistanceCache,
    penalties: Floats,
    nearest: Floats,
) -> None:
    spans, weights, scalar_count = metric
    lookups, representatives, roots = cache
    for query in range(len(queries)):
        for rank in range(DONORS_PER_LANE):
            store(nearest, (query, rank), NO_DONOR_DISTANCE)
    for block in range(0, len(donors), TILE_BLOCKS):  # The tile stays in the L1 cache.
        for entry in range(len(representatives)):
            query, k = representatives[entry, 0], representatives[entry, 1]
            for offset in range(0, TILE_BLOCKS, 2):
                first, second = _compute_vector_distances(
                    queries, query, donors, block + offset, spans, k
                )
                store(roots, (entry, offset), first)
                store(roots, (entry, offset + 1), second)
        for query in range(len(queries)):
            index_in_tile = np.uintp(excluded_donors[query] - block * LANES)
            excluded = min(index_in_tile, np.uintp(TILE_BLOCKS * LANES))
            s0, s1 = load(penalties, (excluded, 0)), load(penalties, (excluded, 1))
            s2, s3 = load(penalties, (excluded, 2)), load(penalties, (excluded, 3))
            for k in range(scalar_count):
                d, v, w = item(spans, (k, 0)), item(spans, (k, 2)), item(weights, k)
                x, query_variance = item(queries, (query, d)), item(queries, (query, v))
                s0 += w * _compute_scalar_distance(x, query_variance, donors, block, d, v)
                s1 += w * _compute_scalar_distance(x, query_variance, donors, block + 1, d, v)
                s2 += w * _compute_scalar_distance(x, query_variance, donors, block + 2, d, v)
                s3 += w * _compute_scalar_distance(x, query_variance, donors, block + 3, d, v)
            for position in range(len(weights) - scalar_count):
                k, entry = item(lookups, (query, position, 0)), item(lookups, (query, position, 1))
                w = item(weights, k)
                if entry >= 0:
                    s0, s1 = s0 + w * load(roots, (entry, 0)), s1 + w * load(roots, (entry, 1))
                    s2, s3 = s2 + w * load(roots, (entry, 2)), s3 + w * load(roots, (entry, 3))
                    continue
                r0, r1 = _compute_vector_distances(queries, query, donors, block, spans, k)
                s0, s1 = s0 + w * r0, s1 + w * r1
                r2, r3 = _compute_vector_distances(queries, query, donors, block + 2, spans, k)
                s2, s3 = s2 + w * r2, s3 + w * r3
            s0, s1 = simd.set_tag(s0, block), simd.set_tag(s1, block + 1)
            s2, s3 = simd.set_tag(s2, block + 2), simd.set_tag(s3, block + 3)
            for rank in range(DONORS_PER_LANE):
                smallest = load(nearest, (query, rank))
                smallest, s0 = minimum(smallest, s0), maximum(smallest, s0)
                smallest, s1 = minimum(smallest, s1), maximum(smallest, s1)
                smallest, s2 = minimum(smallest, s2), maximum(smallest, s2)
                smallest, s3 = minimum(smallest, s3), maximum(smallest, s3)
                store(nearest, (query, rank), smallest)
