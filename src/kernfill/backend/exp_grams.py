"""Gram matrices whose exponent is a product of two thin factors, computed in fused loops."""

import math
from typing import Any

import numpy as np

from kernfill.backend import aligned_arrays, exp_tiles
from kernfill.backend.arrays import Floats, Indices
from kernfill.backend.dispatch import primitive
from kernfill.backend.exp_tiles import BATCH_SIZE, MASK_BITS, TILE_BLOCKS, OutputWeights
from kernfill.backend.grams import Gram, GramFactor, KernelRowCache, is_float32_safe
from kernfill.backend.simd import LANES
from kernfill.backend.threads import has_idle_threads, parallel_map, split_range

_TILE_COLUMNS = TILE_BLOCKS * LANES
_CHUNK_CELLS = 2**18  # factor elements in one chunk of parallel work
_MIN_CHUNK_ENTRIES = 2**19  # minimum kernel entries per chunk
_MAX_CHUNK_ENTRIES = 2**25  # maximum kernel entries per chunk


class ExpGram(Gram):
    """exp(s), or exp(−√−s) if `is_laplace`, for s = min(left @ right.T, 0).

    The product, the exponential and any sum are fused. Zeros in `left` are skipped, as are
    dimensions that are zero in a whole tile of `right`.
    """

    def __init__(
        self, left: GramFactor, right: GramFactor, rows: Indices, columns: Indices, is_laplace: bool
    ) -> None:
        self.left, self.right = left, right
        self.rows, self.columns = rows, columns
        self.is_laplace = is_laplace
        self.dtype = right.values.dtype
        self.shape = len(rows), len(columns)
        # Not cached_property: under Python 3.11 its single lock would serialise the threads.
        self._sorted_columns: tuple[Indices, GramFactor] | None = None
        self._diagonal: Floats | None = None

    def select_submatrix(self, rows: Indices, columns: Indices) -> "ExpGram":
        return ExpGram(
            self.left, self.right, self.rows[rows], self.columns[columns], self.is_laplace
        )

    def select_square(self, indices: Indices) -> Gram:
        submatrix = self.select_submatrix(indices, indices)
        submatrix._diagonal = self._get_diagonal()[indices]
        return submatrix

    def _get_diagonal(self) -> Floats:
        if self._diagonal is None:
            out = np.empty(len(self.rows), self.dtype)
            exp_tiles.compute_diagonal(
                self.left, self.rows, self.right, self.columns, self.is_laplace, out
            )
            self._diagonal = out
        return self._diagonal

    def try_float32(self, tolerance: float) -> Gram:
        values = self.left.values.ravel()
        typical_norm = math.sqrt(values @ values / max(1, len(self.left.values)))
        max_entry = max(values.max(initial=0), -values.min(initial=0))
        if not is_float32_safe(typical_norm, max_entry, self.is_laplace, tolerance):
            return self
        left, right = (
            GramFactor(values.astype(np.float32, copy=False), masks)
            for values, masks in (self.left, self.right)
        )
        return ExpGram(left, right, self.rows, self.columns, self.is_laplace)

    def _pack_columns(self, columns: Indices) -> GramFactor:
        tile_count = -(-len(columns) // _TILE_COLUMNS)
        width = self.right.values.shape[1]
        masks = np.zeros((tile_count, self.right.nonzero_masks.shape[1]), np.uint64)
        values = aligned_arrays.zeros(tile_count * TILE_BLOCKS, width, dtype=self.dtype)
        packed = GramFactor(values, masks)

        def pack_chunk(chunk: slice) -> None:
            chunk_columns = columns[chunk.start * _TILE_COLUMNS : chunk.stop * _TILE_COLUMNS]
            exp_tiles.pack_columns(self.right, chunk_columns, _slice_tiles(packed, chunk))

        chunk_size = _CHUNK_CELLS // (_TILE_COLUMNS * width + 1)
        parallel_map(pack_chunk, split_range(tile_count, chunk_size))
        return packed

    def _sort_by_sparsity_pattern(self) -> tuple[Indices, GramFactor]:
        """Return an order that groups the columns by sparsity pattern, and their packed tiles."""
        if self._sorted_columns is None:
            order = np.argsort(self.right.nonzero_masks[self.columns, 0])
            self._sorted_columns = order, self._pack_columns(self.columns[order])
        return self._sorted_columns

    def _compute_rows(self, rows: Indices, packed: GramFactor, out: Floats) -> None:
        def compute_chunk(chunk: slice) -> None:
            exp_tiles.compute_rows(self.left, rows[chunk], packed, self.is_laplace, out[chunk])

        chunk_size = _MIN_CHUNK_ENTRIES // (LANES * len(packed.values) + 1)
        parallel_map(compute_chunk, split_range(len(rows), chunk_size))

    def compute_block(self, rows: Indices, columns: Indices) -> Floats:
        packed = self._pack_columns(self.columns[columns])
        out = aligned_arrays.empty(len(rows), len(packed.values), dtype=self.dtype)
        self._compute_rows(self.rows[rows], packed, out)
        return out.reshape(len(rows), -1)[:, : len(columns)]

    def build_row_cache(self, lazy: bool) -> KernelRowCache:
        packed = self._pack_columns(self.columns)
        row_count = len(self.rows)
        K = aligned_arrays.empty(row_count, len(packed.values), dtype=self.dtype)
        lazy = lazy and not has_idle_threads()
        if not lazy:
            self._compute_rows(self.rows, packed, K)
        is_computed = np.full(row_count, not lazy)
        return KernelRowCache(
            K, self._get_diagonal(), is_computed, self.left, self.rows, packed, self.is_laplace
        )

    def multiply_rows(self, rows: Indices, coefficients: Any) -> Floats:
        order, packed = self._sort_by_sparsity_pattern()
        rows = self.rows[rows]
        output_count = math.prod(coefficients.shape[1:])
        if output_count > 1:
            starts, outputs = coefficients.indptr.astype(np.intp), coefficients.indices
            weights = OutputWeights(starts, outputs.astype(np.uint32), coefficients.data)
        else:
            vector = coefficients.toarray()[:, 0] if coefficients.ndim > 1 else coefficients
            weights = OutputWeights(np.empty(0, np.intp), np.empty(0, np.uint32), vector)
        sums = np.empty((output_count, self.shape[1]))

        def multiply_chunk(chunk: slice) -> None:
            columns = _slice_tiles(packed, chunk)
            exponents = aligned_arrays.empty(BATCH_SIZE, TILE_BLOCKS, dtype=self.dtype)
            out = aligned_arrays.zeros(
                len(columns.nonzero_masks), output_count, TILE_BLOCKS, dtype=float
            )
            exp_tiles.multiply_rows(
                self.left, rows, columns, self.is_laplace, weights, exponents, out
            )
            column_indices = order[chunk.start * _TILE_COLUMNS : chunk.stop * _TILE_COLUMNS]
            padded_sums = out.swapaxes(0, 1).reshape(output_count, -1)
            sums[:, column_indices] = padded_sums[:, : len(column_indices)]

        entry_count = len(rows) * self.shape[1]
        chunk_entries = min(max(entry_count // 8, _MIN_CHUNK_ENTRIES), _MAX_CHUNK_ENTRIES)
        chunk_size = chunk_entries // (len(rows) * _TILE_COLUMNS + 1) + 1
        parallel_map(multiply_chunk, split_range(len(packed.nonzero_masks), chunk_size))
        return sums if coefficients.ndim > 1 else sums[0]


def _slice_tiles(packed: GramFactor, chunk: slice) -> GramFactor:
    blocks = slice(chunk.start * TILE_BLOCKS, chunk.stop * TILE_BLOCKS)
    return GramFactor(packed.values[blocks], packed.nonzero_masks[chunk])


def _build_factor(matrix: Floats, dimensions: Indices) -> GramFactor:
    masks = np.empty((len(matrix), max(1, -(-len(dimensions) // MASK_BITS))), np.uint64)
    factor = GramFactor(np.empty((len(matrix), len(dimensions))), masks)
    exp_tiles.select_dimensions(np.ascontiguousarray(matrix), dimensions, factor)
    return factor


@primitive
def build_exp_gram(left: Floats, right: Floats, order: Indices, is_laplace: bool = False) -> Gram:
    """Return an `ExpGram` with s = left @ right[:, order].T."""
    if not left.shape[1] == right.shape[1] == len(order):
        raise ValueError("The rows were embedded by different kernels.")
    nonzero_dimensions = np.flatnonzero(np.take(right.any(axis=0), order))
    left_factor = _build_factor(left, nonzero_dimensions)
    right_factor = _build_factor(right, order[nonzero_dimensions])
    return ExpGram(
        left_factor, right_factor, np.arange(len(left)), np.arange(len(right)), is_laplace
    )
