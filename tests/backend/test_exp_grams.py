"""The fused kernel loops against the dense NumPy formula."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from kernfill.backend.exp_grams import build_exp_gram


@pytest.mark.parametrize("is_laplace", [False, True])
@pytest.mark.parametrize("tolerance, atol", [(0, 1e-12), (1, 2e-5)])
@pytest.mark.parametrize("row_count, width", [(1, 1), (70, 5), (700, 64), (300, 150)])
def test_blocks_and_products_match_for_any_sparsity_pattern(
    row_count, width, tolerance, atol, is_laplace
):
    rng = np.random.default_rng(0)
    shape = 2, row_count, width
    left, right = rng.random(shape) * (rng.random(shape) < rng.random(width))
    order = rng.permutation(width)
    exponents = left @ right[:, order].T
    K = np.exp(-np.sqrt(exponents) if is_laplace else -exponents)
    gram = build_exp_gram(-left, right, order, is_laplace).try_float32(tolerance)
    np.testing.assert_allclose(gram.to_matrix(), K, atol=atol)

    rows, columns = (rng.permutation(row_count)[: row_count // 2 + 1] for _ in range(2))
    row_cache = gram.select_square(rows).build_row_cache(lazy=False)
    square = row_cache.K.reshape(len(rows), -1)[:, : len(rows)]
    np.testing.assert_allclose(square, K[np.ix_(rows, rows)], atol=atol)
    np.testing.assert_allclose(row_cache.diagonal, K.diagonal()[rows], atol=atol)

    weights = rng.normal(size=(len(rows), 3)) * (rng.random((len(rows), 3)) < 0.5)
    for coefficients in (csr_array(weights), csr_array(weights[:, :1]), weights[:, 0].copy()):
        np.testing.assert_allclose(
            gram.multiply_rows(rows, coefficients), coefficients.T @ K[rows], atol=atol
        )
        product = gram.select_submatrix(rows, columns).multiply_rows(
            np.arange(len(rows)), coefficients
        )
        np.testing.assert_allclose(product, coefficients.T @ K[np.ix_(rows, columns)], atol=atol)
