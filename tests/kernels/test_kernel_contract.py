"""Properties that every kernel must satisfy."""

import numpy as np
import pytest
from conftest import generate_mixed_table, mask_at_random
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import laplacian_kernel, polynomial_kernel, rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import kernfill as kf
from kernfill.kernels import (
    ConditionalRBF,
    ExtendedKernel,
    ExtendedPolynomial,
    ExtendedRBF,
    KernelFeatures,
)

CASES = [
    (ExtendedRBF(0.2), lambda X: rbf_kernel(X, gamma=0.2)),
    (ExtendedRBF(0.2, bump="epanechnikov", bandwidth="sj"), lambda X: rbf_kernel(X, gamma=0.2)),
    (ExtendedRBF(0.2, normalize=True), lambda X: rbf_kernel(X, gamma=0.2)),
    (ConditionalRBF(0.2, gap_weight=0.5), lambda X: rbf_kernel(X, gamma=0.2)),
    (
        ConditionalRBF(0.2, shape="laplace"),
        lambda X: np.exp(-np.sqrt(-np.log(rbf_kernel(X, gamma=0.2)))),
    ),
    (ExtendedPolynomial(3), lambda X: polynomial_kernel(X, gamma=1)),
    (ExtendedPolynomial(3, variant="mean"), lambda X: polynomial_kernel(X, gamma=1)),
    (ExtendedKernel("laplace", gamma=0.2, draws=4), lambda X: laplacian_kernel(X, gamma=0.2)),
    (ExtendedKernel(lambda A, B: A @ B.T, draws=4), lambda X: X @ X.T),
]
COMPLETE = generate_mixed_table(70)


@pytest.fixture(params=[kernel for kernel, _ in CASES], ids=lambda kernel: type(kernel).__name__)
def kernel(request):
    return clone(request.param)


@pytest.mark.parametrize("train_missing_rate, test_missing_rate", [(0.3, 0.3), (0, 0.4), (0.2, 1)])
def test_gram_matrix_is_symmetric_semidefinite_and_consistent(
    kernel, train_missing_rate, test_missing_rate
):
    kernel.fit(mask_at_random(COMPLETE, train_missing_rate).assign(empty=np.nan))
    table = mask_at_random(generate_mixed_table(40, seed=3), test_missing_rate).assign(empty=1.0)
    table.iloc[0] = None
    K = kernel(table)
    atol = 1e-7 * np.abs(K).max()
    np.testing.assert_allclose(K, K.T, atol=atol)
    np.testing.assert_allclose(K, kernel(table, table.copy()), atol=atol)
    np.testing.assert_allclose(K[5:6], kernel(table[5:6], table), atol=atol)
    np.testing.assert_allclose(K.diagonal(), kernel.diag(table), atol=atol)
    assert np.linalg.eigvalsh(K).min() > -atol


@pytest.mark.parametrize("kernel, reference_kernel", CASES)
def test_complete_rows_match_reference_kernel(kernel, reference_kernel):
    numbers = scale(COMPLETE[["a", "b", "skewed"]])
    X = np.hstack([numbers, COMPLETE["level"].str.get_dummies()])
    K = clone(kernel).fit_transform(COMPLETE[["a", "b", "skewed", "level"]])
    np.testing.assert_allclose(K, reference_kernel(X), rtol=1e-5, atol=1e-5)


def test_outliers_and_unseen_levels_give_finite_values(kernel):
    kernel.fit(mask_at_random(COMPLETE))
    with pytest.warns(kf.DataWarning, match="novel"):
        assert np.isfinite(
            kernel.transform(mask_at_random(COMPLETE)[:9].assign(a=1e12, level="novel"))
        ).all()


def test_kernel_works_in_precomputed_pipelines(kernel):
    X = mask_at_random(COMPLETE.drop(columns="flag"), 0.1)
    svc = make_pipeline(kernel, SVC(kernel="precomputed"))
    assert cross_val_score(svc, X, COMPLETE["flag"].astype(bool), cv=2).mean() > 0.72
    ridge = make_pipeline(kernel, KernelRidge(kernel="precomputed")).fit(X, COMPLETE["a"])
    assert ridge.score(X, COMPLETE["a"]) > 0.7
    pca = make_pipeline(kernel, KernelPCA(2, kernel="precomputed"))
    assert pca.fit_transform(X).shape == (70, 2)


def test_nystroem_features_reproduce_gram_matrix(kernel):
    X = mask_at_random(COMPLETE)
    features = KernelFeatures(kernel, n_components=70).fit(X)
    F = features.transform(X)
    rows = features.function_.embed_rows(features._read_table(X)[2])
    K = features.function_.build_gram(rows, rows).to_matrix()
    np.testing.assert_allclose(F @ F.T, K, atol=1e-5 * K.max())
    assert KernelFeatures(kernel, n_components=9).fit_transform(X).shape == (70, 9)


def test_conditional_rbf_conditions_missing_values_on_observed_ones():
    x = np.random.default_rng(0).normal(size=200)
    X, rows = np.column_stack([x, x]), np.array([[1.5, np.nan], [1.5, 1.5]])
    assert ConditionalRBF(1.0).fit(X)(rows)[0, 1] > 0.99 > 0.3 > ExtendedRBF(1.0).fit(X)(rows)[0, 1]


@parametrize_with_checks(
    [ExtendedRBF(), ConditionalRBF(), ExtendedPolynomial(), ExtendedKernel(), KernelFeatures()]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
