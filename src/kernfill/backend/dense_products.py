"""Dense primitives: cross products and Laplace kernel matrices."""

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.backend.dispatch import primitive
from kernfill.backend.jit import compiled
from kernfill.backend.simd import LANES, load, splat, store
from kernfill.backend.simd_math import exp, sqrt

TILE_BLOCKS = 4  # blocks of centres processed at once, which fills the AVX2 registers


@primitive
def compute_cross_product(A: Floats) -> Floats:
    """Return Aᵀ A."""
    return A.T @ A


@primitive
def compute_laplace_kernel(X: Floats, centres: Floats) -> Floats:
    """Return exp(−‖x − c‖) in float32, for `centres` packed in a multiple of four blocks."""
    out = np.empty((len(X), len(centres), LANES), np.float32)
    _compute_laplace_kernel(X, centres, out)
    return out.reshape(len(X), -1)


@compiled
def _compute_laplace_kernel(X: Floats, centres: Floats, out: Floats) -> None:
    # Uses differences: the square root would amplify a matrix product's cancellation near zero.
    for row in range(len(X)):
        for block in range(0, len(centres), 4):
            s0 = s1 = s2 = s3 = splat(0, X)
            for d in range(X.shape[1]):
                x = X[row, d]
                r0, r1 = x - load(centres, (block, d)), x - load(centres, (block + 1, d))
                r2, r3 = x - load(centres, (block + 2, d)), x - load(centres, (block + 3, d))
                s0, s1, s2, s3 = s0 + r0 * r0, s1 + r1 * r1, s2 + r2 * r2, s3 + r3 * r3
            for offset, square in enumerate((s0, s1, s2, s3)):
                store(out, (row, block + offset), exp(0 - sqrt(square)))
