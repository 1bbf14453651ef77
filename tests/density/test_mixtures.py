"""The compiled mixture routines against textbook formulas for conditional Gaussians."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

from kernfill.backend.layouts import MIXTURE_COUNT
from kernfill.density.column_blocks import split_into_blocks
from kernfill.density.ensemble import FOLD_COUNT
from kernfill.density.mixtures import fit_ensembles

STARTS = np.array([0, 1, 3, 4, 5])


@pytest.fixture(scope="module")
def fitted_ensemble():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 5)) @ rng.normal(size=(5, 5)) / 2 + rng.integers(2, size=(200, 1))
    X[np.repeat(rng.random((200, 4)) < 0.3, np.diff(STARTS), axis=1)] = np.nan
    X = X.astype("f4")
    return X, fit_ensembles(X, None, STARTS, rng)[0]


def compute_reference_moments(components, x):
    """Return the row's conditional mean and second moment, averaged over one fold's mixtures."""
    is_observed = ~np.isnan(x)
    log_weights, means, squares = [], [], []
    for block, lane in np.ndindex(components.log_scale.shape):
        precision = components.precision[block, :, :, lane].astype(float)
        mu, cov = components.mean[block, :, lane], np.linalg.inv(precision)
        weight = components.log_scale[block, lane] - np.linalg.slogdet(precision)[1] / 2
        observed_cov = cov[np.ix_(is_observed, is_observed)]
        if is_observed.any():
            weight += multivariate_normal(mu[is_observed], observed_cov).logpdf(x[is_observed])
        gain = cov[:, is_observed] @ np.linalg.inv(observed_cov)
        log_weights.append(weight)
        means.append(mu + gain @ (x - mu)[is_observed])
        squares.append(means[-1] ** 2 + np.diag(cov - gain @ cov[is_observed]))
    tempered = components.inverse_temperature * np.reshape(log_weights, (-1, MIXTURE_COUNT))
    responsibilities = softmax(tempered, axis=0).ravel()
    return np.array([responsibilities @ means, responsibilities @ squares]) / MIXTURE_COUNT


def test_imputation_returns_conditional_means_and_variances(fitted_ensemble):
    X, ensemble = fitted_ensemble
    for x, mean, variance in zip(X[:12], *ensemble.impute_rows(X[:12]), strict=True):
        fold_moments = [
            compute_reference_moments(components, x) for components in ensemble.fold_mixtures
        ]
        expected_mean, expected_square = np.mean(fold_moments, axis=0)
        expected_variance = np.add.reduceat(expected_square - expected_mean**2, STARTS[:-1])
        np.testing.assert_allclose(mean, expected_mean, atol=2e-3)
        np.testing.assert_allclose(variance, expected_variance, atol=2e-3)


@pytest.mark.parametrize("has_same_pattern", [True, False])
def test_batched_copies_match_separate_imputation(fitted_ensemble, has_same_pattern):
    X, ensemble = fitted_ensemble
    rng = np.random.default_rng(0)
    copies = X + rng.normal(size=(6, *X.shape)).astype("f4") * (rng.random(X.shape) < 0.4)
    if not has_same_pattern:
        copies[3, 5, 0] = 1 if np.isnan(X[5, 0]) else np.nan
    stacked = np.vstack(copies)
    batched, separate = ensemble.impute_rows(stacked, copy_count=6), ensemble.impute_rows(stacked)
    for actual, expected in zip(batched, separate, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_single_gaussian_matches_the_sample_covariance():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(6000, 5)) @ (np.eye(5) + 0.3)).astype("f4")
    for fold, gaussian in enumerate(fit_ensembles(X, X, STARTS, rng)[1].fold_mixtures):
        X_train = X[np.arange(len(X)) % FOLD_COUNT != fold]
        covariance = np.linalg.inv(gaussian.precision[0, :, :, 0])
        np.testing.assert_allclose(covariance, np.cov(X_train.T), atol=4e-3)


def test_relevance_finds_the_factors_of_a_product():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 7)).astype("f4")
    X[:, 0] = X[:, 2] * X[:, 5] + X[:, 0] / 10
    relevance = fit_ensembles(X, None, np.arange(8), rng)[0].compute_relevance()[0]
    assert relevance[[2, 5]].min() > 5 * relevance[[1, 3, 4, 6]].max()


def test_held_out_prediction_equals_masking_the_cell(fitted_ensemble):
    X, ensemble = fitted_ensemble
    held_out = ensemble.predict_held_out_cells(X, np.arange(len(X)) % 3)
    for row, column in np.argwhere(~np.isnan(X[:9, STARTS[:-1]])):
        span, x = slice(STARTS[column], STARTS[column + 1]), X[row].copy()
        x[span] = np.nan
        expected_mean, expected_square = compute_reference_moments(
            ensemble.fold_mixtures[row % FOLD_COUNT], x
        )
        start, stop = held_out.missing_offsets[row : row + 2]
        missing_means = held_out.missing_means[column, start:stop]
        np.testing.assert_allclose(held_out.mean[row, span], expected_mean[span], atol=2e-3)
        np.testing.assert_allclose(missing_means, expected_mean[np.isnan(X[row])], atol=2e-3)
        expected_variance = (expected_square - expected_mean**2)[span].sum()
        assert held_out.variance[row, column] == pytest.approx(expected_variance, abs=2e-3)


def test_fold_mixtures_are_independent_of_their_held_out_rows(fitted_ensemble):
    X = fitted_ensemble[0]
    X_shifted = X.copy()
    X_shifted[::FOLD_COUNT] += 5
    before, after = (fit_ensembles(A, A, STARTS, np.random.default_rng(1)) for A in (X, X_shifted))
    for left, right in zip(before, after, strict=True):
        np.testing.assert_array_equal(
            left.fold_mixtures[0].precision, right.fold_mixtures[0].precision
        )
        assert not np.array_equal(left.fold_mixtures[1].mean, right.fold_mixtures[1].mean)


def test_blocks_partition_the_targets_and_include_correlated_columns():
    rng = np.random.default_rng(0)
    X = (np.tile(rng.normal(size=(300, 150)), 2) + 0.3 * rng.normal(size=(300, 300))).astype("f4")
    column_blocks = split_into_blocks(X, np.arange(301))
    targets = [c for block in column_blocks for c in block.columns[: block.target_count]]
    assert sorted(targets) == list(range(300))
    for block in column_blocks:
        assert set((block.columns[: block.target_count] + 150) % 300) <= set(block.columns)


@pytest.mark.parametrize("is_collinear", [False, True])
def test_sparse_and_dense_algorithms_agree(is_collinear, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4)) @ rng.normal(size=(4, 24)) / 2
    noise_scale = 0 if is_collinear else 0.5
    X = (X + noise_scale * rng.normal(size=X.shape)).astype("f4")
    ensembles = fit_ensembles(X, X, np.arange(25), rng)
    X[rng.random(X.shape) < rng.uniform(0.4, 1, (600, 1))] = np.nan
    sparse_moments = [ensemble.impute_rows(X) for ensemble in ensembles]
    monkeypatch.setattr("kernfill.backend.sparse_rows._MIN_MISSING_COUNT", 99)
    for ensemble, (mean, variance) in zip(ensembles, sparse_moments, strict=True):
        expected = ensemble.impute_rows(X)
        assert not np.array_equal(mean, expected.mean)
        np.testing.assert_allclose(mean, expected.mean, atol=0.01)
        np.testing.assert_allclose(variance, expected.variance, atol=0.01)
