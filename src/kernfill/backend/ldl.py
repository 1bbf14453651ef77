"""LDLᵀ factorisation of sixteen positive definite matrices at a time, for compiled loops.

Each routine works in place on the leading `size` rows of `matrices[block]`. Solving through the
factor is backward stable. Multiplying by an inverse is not: in a Schur complement its error grows
with the square of the condition number, which for collinear columns exceeds float32's precision.
"""

from typing import Any

from kernfill.backend.arrays import Floats
from kernfill.backend.jit import inlined
from kernfill.backend.simd import load, maximum, splat, store
from kernfill.backend.simd_math import log

MIN_PIVOT = 1e-6


@inlined
def factorise(matrices: Floats, block: int, size: int, vector: Floats) -> Any:
    """Overwrite a lower triangle with L, and L's unit diagonal with 1 / D. Return log det."""
    log_det, product = splat(0, matrices), splat(1, matrices)
    for k in range(size):
        pivot = load(matrices, (block, k, k))
        for i in range(k):
            solved = load(matrices, (block, k, i))
            for j in range(i):
                solved -= load(matrices, (block, i, j)) * load(vector, j)
            store(vector, i, solved)
            entry = solved * load(matrices, (block, i, i))
            store(matrices, (block, k, i), entry)
            pivot -= entry * solved
        pivot = maximum(MIN_PIVOT, pivot)  # This argument order propagates NaN.
        product *= pivot
        if k % 4 == 3 or k == size - 1:  # Four pivots stay within float32's range.
            log_det, product = log_det + log(product), splat(1, matrices)
        store(matrices, (block, k, k), 1 / pivot)
    return log_det


@inlined
def solve(factors: Floats, block: int, size: int, vector: Floats) -> Any:
    """Overwrite `vector` b with A⁻¹ b, given the factor of A. Return bᵀ A⁻¹ b."""
    quadratic_form = splat(0, factors)
    for i in range(size):
        solved = load(vector, i)
        for j in range(i):
            solved -= load(factors, (block, i, j)) * load(vector, j)
        store(vector, i, solved)
        quadratic_form += solved * solved * load(factors, (block, i, i))
    for i in range(size - 1, -1, -1):
        solved = load(vector, i) * load(factors, (block, i, i))
        for j in range(size - 1, i, -1):
            solved -= load(factors, (block, j, i)) * load(vector, j)
        store(vector, i, solved)
    return quadratic_form


@inlined
def solve_four_vectors(factors: Floats, block: int, size: int, vectors: Floats, start: int) -> None:
    """Apply `solve` to `vectors[block, start : start + 4]`, interleaved for pipelining."""
    a, b, c, d = start, start + 1, start + 2, start + 3
    for i in range(1, size):
        sa, sb = load(vectors, (block, a, i)), load(vectors, (block, b, i))
        sc, sd = load(vectors, (block, c, i)), load(vectors, (block, d, i))
        for j in range(i):
            entry = load(factors, (block, i, j))
            sa = sa - entry * load(vectors, (block, a, j))
            sb = sb - entry * load(vectors, (block, b, j))
            sc = sc - entry * load(vectors, (block, c, j))
            sd = sd - entry * load(vectors, (block, d, j))
        store_four_entries(vectors, block, start, i, (sa, sb, sc, sd))
    for i in range(size - 1, -1, -1):
        entry = load(factors, (block, i, i))
        sa, sb = entry * load(vectors, (block, a, i)), entry * load(vectors, (block, b, i))
        sc, sd = entry * load(vectors, (block, c, i)), entry * load(vectors, (block, d, i))
        for j in range(size - 1, i, -1):
            entry = load(factors, (block, j, i))
            sa = sa - entry * load(vectors, (block, a, j))
            sb = sb - entry * load(vectors, (block, b, j))
            sc = sc - entry * load(vectors, (block, c, j))
            sd = sd - entry * load(vectors, (block, d, j))
        store_four_entries(vectors, block, start, i, (sa, sb, sc, sd))


@inlined
def store_four_entries(vectors: Floats, block: int, start: int, i: int, values: Any) -> None:
    """Store `values` as entry `i` of four consecutive vectors."""
    store(vectors, (block, start, i), values[0])
    store(vectors, (block, start + 1, i), values[1])
    store(vectors, (block, start + 2, i), values[2])
    store(vectors, (block, start + 3, i), values[3])


@inlined
def invert(factors: Floats, block: int, size: int, vector: Floats) -> None:
    """Overwrite the factor of A with both triangles of A⁻¹, last row first (Takahashi, 1973)."""
    for k in range(size - 1, -1, -1):
        for i in range(k + 1, size):
            store(vector, i, load(factors, (block, i, k)))
        diagonal = load(factors, (block, k, k))
        for i in range(k + 1, size):
            entry = splat(0, factors)
            for j in range(k + 1, size):
                entry -= load(factors, (block, i, j)) * load(vector, j)
            store(factors, (block, i, k), entry)
            store(factors, (block, k, i), entry)
            diagonal -= entry * load(vector, i)
        store(factors, (block, k, k), diagonal)
