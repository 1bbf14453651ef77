"""Lazy Gram matrices, whose blocks and products are computed on demand."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernfill.backend import aligned_arrays
from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.backend.simd import LANES
from kernfill.backend.threads import parallel_map, split_range


class GramFactor(NamedTuple):
    """A thin factor matrix, row-major or SIMD-packed, with bitmasks of its nonzero dimensions."""

    values: Floats  # (rows, dimensions), or (blocks, dimensions, LANES)
    nonzero_masks: NDArray[np.uint64]  # (rows, words), or (tiles, words)


class KernelRowCache(NamedTuple):
    """A square kernel matrix for compiled loops, which call `fetch_row` before reading a row."""

    K: Floats  # (rows, blocks, LANES)
    diagonal: Floats
    is_computed: Mask
    left: GramFactor
    rows: Indices
    packed: GramFactor
    is_laplace: bool

    @classmethod
    def from_matrix(cls, matrix: Floats) -> "KernelRowCache":
        """Wrap a precomputed `matrix`."""
        row_count = len(matrix)
        K = aligned_arrays.zeros(row_count, -(-row_count // LANES), dtype=matrix.dtype)
        K.reshape(row_count, -1)[:, :row_count] = matrix
        is_computed = np.ones(row_count, bool)
        # No row remains to be computed, so the factors are placeholders of the right Numba type.
        masks = np.empty((0, 0), np.uint64)
        left, packed = GramFactor(np.empty((0, 0), K.dtype), masks), GramFactor(K, masks)
        rows = np.empty(0, np.intp)
        return cls(K, matrix.diagonal().copy(), is_computed, left, rows, packed, is_laplace=False)

    def replace_matrix(self, K: Floats, diagonal: Floats) -> "KernelRowCache":
        """Return a cache of the same Numba type that holds the precomputed matrix `K`."""
        return self._replace(K=K, diagonal=diagonal, is_computed=np.ones(len(K), bool))


class Gram(ABC):
    """A lazily evaluated kernel matrix between two sets of samples."""

    shape: tuple[int, int]
    dtype: Any = np.float64

    @abstractmethod
    def compute_block(self, rows: Indices, columns: Indices) -> Floats:
        """Compute the dense submatrix at `rows` and `columns`."""

    @abstractmethod
    def select_submatrix(self, rows: Indices, columns: Indices) -> "Gram":
        """Return the lazy submatrix at `rows` and `columns`."""

    def select_square(self, indices: Indices) -> "Gram":
        """Return the lazy principal submatrix of a square matrix at `indices`."""
        return self.select_submatrix(indices, indices)

    def multiply_rows(self, rows: Indices, coefficients: Any) -> Floats:
        """Return `coefficients.T @ self[rows]` in float64, for a vector or a sparse matrix."""
        out = np.zeros((*coefficients.shape[1:], self.shape[1]))
        columns = np.arange(self.shape[1])

        def multiply_chunk(column_chunk: slice) -> None:
            for row_chunk in split_range(len(rows), 1024):
                block = self.compute_block(rows[row_chunk], columns[column_chunk])
                out[..., column_chunk] += coefficients[row_chunk].T @ block

        parallel_map(multiply_chunk, split_range(len(columns), 512))
        return out

    def to_matrix(self) -> Floats:
        """Compute all entries as a dense array."""
        out = np.empty(self.shape, self.dtype)
        rows, columns = map(np.arange, self.shape)

        def compute_chunk(row_chunk: slice) -> None:
            for column_chunk in split_range(len(columns), 1024):
                block = self.compute_block(rows[row_chunk], columns[column_chunk])
                out[row_chunk, column_chunk] = block

        parallel_map(compute_chunk, split_range(len(rows), 256))
        return out

    def build_row_cache(self, lazy: bool) -> KernelRowCache:
        """Store a square matrix in memory. If `lazy`, rows may be computed on first use."""
        return KernelRowCache.from_matrix(self.to_matrix())

    def try_float32(self, tolerance: float) -> "Gram":
        """Return a float32 version if it is faster and accurate to `tolerance`, or else `self`."""
        return self


def is_float32_safe(
    typical_norm: float, max_entry: float, is_laplace: bool, tolerance: float
) -> bool:
    """Return whether float32 meets `tolerance` for factors with this norm and largest entry.

    The exponent's terms cancel, so the rounding error grows with their magnitude. The square root
    of the Laplace kernel amplifies it.
    """
    rounding_error = 2e-7 * (1 + typical_norm) * (30 if is_laplace else 1)
    return bool(rounding_error <= tolerance and max_entry <= 1e3)


class FunctionGram(Gram):
    """A Gram matrix whose blocks are `function(A[rows], B[columns])`."""

    def __init__(self, function: Callable[[Any, Any], Floats], A: Any, B: Any) -> None:
        self.function, self.A, self.B = function, A, B
        self.shape = len(A), len(B)

    def compute_block(self, rows: Indices, columns: Indices) -> Floats:
        return self.function(self.A[rows], self.B[columns])

    def select_submatrix(self, rows: Indices, columns: Indices) -> Gram:
        return FunctionGram(self.function, self.A[rows], self.B[columns])
