"""Tiled Numba loops of `exp_grams`, each over a batch of rows and a tile of columns.

A dimension is skipped if it is zero in the row, or throughout the tile. That changes no sum.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from kernfill.backend import simd
from kernfill.backend.arrays import Floats, Indices
from kernfill.backend.grams import GramFactor, KernelRowCache
from kernfill.backend.jit import compiled, inlined
from kernfill.backend.simd import LANES, load, minimum, splat, store
from kernfill.backend.simd_math import exp, sqrt

TILE_BLOCKS = 8 if simd.has_wide_registers() else 4  # blocks of float32 that fill eight registers
BATCH_SIZE = 16  # rows processed while a tile is in the L1 cache
_CHUNK_ROWS = 16 * BATCH_SIZE  # rows that `multiply_rows` applies to every tile in turn
MASK_BITS = 64  # dimensions per bitmask word


class OutputWeights(NamedTuple):
    """A CSR matrix: row r adds to `outputs[e]` with weight `values[e]`, for e from `starts[r]`."""

    starts: Indices
    outputs: NDArray[np.uint32]
    values: Floats


@compiled
def select_dimensions(matrix: Floats, dimensions: Indices, out: GramFactor) -> None:
    """Copy `dimensions` of each row to `out`, and set the mask bits of the nonzero ones."""
    for row in range(len(matrix)):
        for word in range(out.nonzero_masks.shape[1]):
            mask = np.uint64(0)
            values = out.values[row, word * MASK_BITS :]
            for bit, d in enumerate(dimensions[word * MASK_BITS : (word + 1) * MASK_BITS]):
                values[bit] = value = matrix[row, np.uint64(d)]
                mask |= np.uint64(value != 0) << np.uint64(bit)
            out.nonzero_masks[row, word] = mask


@compiled
def pack_columns(right: GramFactor, columns: Indices, out: GramFactor) -> None:
    """Copy each of `columns` into one lane of `out`, which must be zero-initialised."""
    for index, column in enumerate(columns):
        source, block = right.values[column], out.values[index // LANES]
        for d in range(len(source)):
            block[d, np.uint64(index % LANES)] = source[d]
        tile = index // (LANES * TILE_BLOCKS)
        for word in range(out.nonzero_masks.shape[1]):
            out.nonzero_masks[tile, word] |= right.nonzero_masks[column, word]


@inlined
def _multiply_add(sums: Any, x: float, packed: Floats, block: int, d: Any) -> Any:
    return sums[0] + x * load(packed, (block, d)), sums[1] + x * load(packed, (block + 1, d))


@inlined
def _compute_exponents(
    left: GramFactor, rows: Indices, packed: GramFactor, tile: int, out: Floats, block_offset: int
) -> None:
    """Accumulate the exponents in eight registers at a time, which hides the addition latency.

    The exponentials are taken in a separate loop, since both would not fit in the registers.
    """
    zero = splat(0, out)
    values = packed.values
    step_blocks = TILE_BLOCKS * 32 // np.finfo(out.dtype).bits  # constant-folded with its branches
    for start in range(0, TILE_BLOCKS, step_blocks):
        block = tile * TILE_BLOCKS + start
        for index, row in enumerate(rows):
            a = b = c = e = zero, zero
            for word in range(left.nonzero_masks.shape[1]):
                nonzero_bits = left.nonzero_masks[row, word] & packed.nonzero_masks[tile, word]
                while nonzero_bits:
                    d = np.uint64(word * MASK_BITS) + trailing_zeros(nonzero_bits)
                    nonzero_bits &= nonzero_bits - np.uint64(1)
                    x = left.values[row, d]
                    a = _multiply_add(a, x, values, block, d)
                    if step_blocks > 2:
                        b = _multiply_add(b, x, values, block + 2, d)
                    if step_blocks > 4:
                        c = _multiply_add(c, x, values, block + 4, d)
                        e = _multiply_add(e, x, values, block + 6, d)
            sums = a + b + c + e
            for k in range(step_blocks):
                store(out, (index, block_offset + start + k), sums[k])


@inlined
def _exponentiate(exponent: Any, is_laplace: bool) -> Any:
    exponent = minimum(exponent, 0)
    return exp(0 - sqrt(0 - exponent) if is_laplace else exponent)


@compiled
def compute_rows(
    left: GramFactor, rows: Indices, packed: GramFactor, is_laplace: bool, out: Floats
) -> None:
    for start in range(0, len(rows), BATCH_SIZE):
        batch_rows, batch_out = rows[start : start + BATCH_SIZE], out[start : start + BATCH_SIZE]
        for tile in range(len(packed.nonzero_masks)):
            _compute_exponents(left, batch_rows, packed, tile, batch_out, tile * TILE_BLOCKS)
        for index in range(len(batch_rows)):
            for block in range(out.shape[1]):
                entries = _exponentiate(load(batch_out, (index, block)), is_laplace)
                store(batch_out, (index, block), entries)


@inlined
def fetch_row(row_cache: KernelRowCache, row: int) -> None:
    """Compute a row of `row_cache.K`, unless it is already computed."""
    if not row_cache.is_computed[row]:
        row_slice = slice(row, row + 1)
        rows, out = row_cache.rows[row_slice], row_cache.K[row_slice]
        compute_rows(row_cache.left, rows, row_cache.packed, row_cache.is_laplace, out)
        row_cache.is_computed[row] = True


@compiled
def compute_diagonal(
    left: GramFactor,
    rows: Indices,
    right: GramFactor,
    columns: Indices,
    is_laplace: bool,
    out: Floats,
) -> None:
    for index in range(len(rows)):
        x, y = left.values[rows[index]], right.values[columns[index]]
        total = splat(0, out)
        for d in range(len(x)):
            total += x[d] * splat(y[d], out)
        out[index] = simd.extract_lane(_exponentiate(total, is_laplace), 0)


@inlined
def _accumulate_single_output(
    exponents: Floats, is_laplace: bool, weights: Floats, out: Floats
) -> None:
    """Add one batch to `out`. A batch is short enough to be summed in the entries' precision."""
    for k in range(0, TILE_BLOCKS, 2):
        first = second = splat(0, exponents)
        for index, weight in enumerate(weights):
            first += weight * _exponentiate(load(exponents, (index, k)), is_laplace)
            second += weight * _exponentiate(load(exponents, (index, k + 1)), is_laplace)
        store(out, k, load(out, k) + first)
        store(out, k + 1, load(out, k + 1) + second)


@inlined
def _accumulate_multi_output(
    exponents: Floats, is_laplace: bool, weights: OutputWeights, starts: Indices, out: Floats
) -> None:
    for index in range(len(starts) - 1):
        for k in range(0, TILE_BLOCKS, 2):
            first = _exponentiate(load(exponents, (index, k)), is_laplace)
            second = _exponentiate(load(exponents, (index, k + 1)), is_laplace)
            for entry in range(np.uint64(starts[index]), np.uint64(starts[index + 1])):
                output, weight = weights.outputs[entry], splat(weights.values[entry], out)
                store(out, (output, k), load(out, (output, k)) + weight * first)
                store(out, (output, k + 1), load(out, (output, k + 1)) + weight * second)


@compiled
def multiply_rows(
    left: GramFactor,
    rows: Indices,
    packed: GramFactor,
    is_laplace: bool,
    weights: OutputWeights,
    exponents: Floats,
    out: Floats,
) -> None:
    """Add the weighted sums of the kernel's `rows` to `out`.

    With one output, `weights.values` is dense: it has an entry for every row.
    """
    for chunk_start in range(0, len(rows), _CHUNK_ROWS):
        for tile in range(len(out)):
            for start in range(chunk_start, min(chunk_start + _CHUNK_ROWS, len(rows)), BATCH_SIZE):
                stop = start + BATCH_SIZE
                _compute_exponents(left, rows[start:stop], packed, tile, exponents, 0)
                if out.shape[1] == 1:
                    row_weights = weights.values[start:stop]
                    _accumulate_single_output(exponents, is_laplace, row_weights, out[tile])
                else:
                    starts = weights.starts[start : stop + 1]
                    _accumulate_multi_output(exponents, is_laplace, weights, starts, out[tile])
