"""SIMD elementary functions and the Laplace kernel against NumPy and SciPy."""

import numba
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kernfill.backend import aligned_arrays, dense_products, simd, simd_math


def apply_lanewise(function, values):
    @numba.njit
    def apply_in_place(array):
        for k in range(len(array)):
            simd.store(array, k, function(simd.load(array, k)))

    result = values.reshape(-1, simd.LANES).copy()
    apply_in_place(result)
    return result.ravel()


@pytest.mark.parametrize("dtype, lower, tolerance", [("f4", -39, 2e-6), ("f8", -690, 1e-14)])
def test_exp_matches_numpy_and_underflows_to_zero(dtype, lower, tolerance):
    x = np.linspace(lower, 20, 1600).astype(dtype)
    x[:2] = -1e30, -np.inf
    np.testing.assert_allclose(
        apply_lanewise(simd_math.exp, x), np.exp(x.astype(float)), rtol=tolerance
    )


def test_log_and_fourth_root_match_numpy():
    x = np.geomspace(1e-20, 1e20, 1600).astype("f4")
    np.testing.assert_allclose(apply_lanewise(simd_math.log, x), np.log(x), atol=1e-5)
    roots = apply_lanewise(simd_math.approximate_fourth_root, x) * simd_math.ROOT_SCALE
    np.testing.assert_allclose(roots, x**0.25, rtol=0.07)
    assert (np.diff(roots) > 0).all()


def test_laplace_kernel_matches_its_definition():
    X, C = np.random.default_rng(0).normal(size=(2, 37, 5)).astype("f4")
    centres = aligned_arrays.pack_rows(C, multiple=4)
    actual = dense_products.compute_laplace_kernel(X, centres)[:, :37]
    np.testing.assert_allclose(actual, np.exp(-cdist(X, C)), rtol=1e-5)
