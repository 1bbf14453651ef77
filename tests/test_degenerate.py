"""Tables whose covariance is singular, or is dominated by a few rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import mask_at_random
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import kernfill as kf
from kernfill.backend.devices import use_device
from kernfill.density.mixtures import fit_ensembles
from kernfill.impute.distributions.column import ColumnDistribution


def make_correlated(rng, row_count, width, noise_scale):
    return rng.normal(size=(row_count, 1)) + noise_scale * rng.normal(size=(row_count, width))


def make_one_hot(rng, row_count=400):
    """One-hot encode six questions, with a "no answer" level that occurs in all or none."""
    is_unanswered = rng.random((row_count, 1)) < 0.25
    answers = np.where(is_unanswered, 2, rng.integers(2, size=(row_count, 6)))
    return np.eye(3)[answers].reshape(row_count, -1)


GENERATORS = {
    "collinear": lambda rng: rng.normal(size=(400, 3)) @ rng.normal(size=(3, 14)),
    "duplicated": lambda rng: rng.normal(size=(400, 2))[:, [0] * 8 + [1]],
    "compositional": lambda rng: rng.dirichlet(np.ones(5), 400),
    "one-hot": make_one_hot,
    "heavy-tailed": lambda rng: np.exp(3 * make_correlated(rng, 400, 20, 0.05)),
    "mostly zero": lambda rng: (
        np.exp(make_correlated(rng, 400, 10, 0.02)) * (rng.random((400, 1)) < 0.03)
    ),
    "near-constant": lambda rng: 1e6 + 1e-8 * rng.random((400, 8)) + (np.arange(400) < 2)[:, None],
    "wide": lambda rng: make_correlated(rng, 15, 60, 0.01),
}
MISSING_RATES = [0.01, 0.3]


def make_table(table_name):
    return pd.DataFrame(GENERATORS[table_name](np.random.default_rng(0))).add_prefix("x")


def fit_density(table_name, missing_rate):
    complete = make_table(table_name)
    X = np.ascontiguousarray(
        mask_at_random((complete - complete.mean()) / complete.std(), missing_rate), np.float32
    )
    return X, fit_ensembles(X, X, np.arange(X.shape[1] + 1), np.random.default_rng(0))


@pytest.mark.parametrize("table_name", GENERATORS)
@pytest.mark.parametrize("missing_rate", MISSING_RATES)
def test_precision_matrices_are_well_conditioned_for_float32(table_name, missing_rate):
    X, ensembles = fit_density(table_name, missing_rate)
    for components in (fold for ensemble in ensembles for fold in ensemble.fold_mixtures):
        precision = np.moveaxis(components.precision, -1, 1).reshape(-1, *X.shape[1:] * 2)
        scale = np.sqrt(precision.diagonal(axis1=1, axis2=2), dtype=float)
        assert np.linalg.eigvalsh(precision / scale[:, None] / scale[:, :, None]).min() > 1.5e-6


@pytest.mark.parametrize("table_name", GENERATORS)
def test_held_out_moments_match_float64_when_correlated_columns_are_missing(table_name):
    X, (_, gaussians) = fit_density(table_name, 0.01)
    X = X[:15].copy()
    X[:, 1:] = np.where(np.random.default_rng(0).random(X[:, 1:].shape) < 0.6, np.nan, X[:, 1:])
    held_out = gaussians.predict_held_out_cells(X, np.arange(len(X)) % 3)
    for row in np.flatnonzero(~np.isnan(X[:, 0])):
        components = gaussians.fold_mixtures[row % 3]
        mean = components.mean[0, :, 0].astype(float)
        precision = components.precision[0, :, :, 0].astype(float)
        is_missing = np.append(True, np.isnan(X[row, 1:]))
        covariance = np.linalg.inv(precision[np.ix_(is_missing, is_missing)])
        residual = (X[row] - mean)[~is_missing]
        expected = mean[0] - covariance[0] @ precision[np.ix_(is_missing, ~is_missing)] @ residual
        assert held_out.mean[row, 0] == pytest.approx(
            expected, abs=0.02 * np.sqrt(covariance[0, 0])
        )
        assert held_out.variance[row, 0] == pytest.approx(covariance[0, 0], rel=0.03)


@pytest.mark.parametrize("table_name", ["duplicated", "one-hot", "heavy-tailed"])
def test_pytorch_backend_matches_numba(table_name):
    pytest.importorskip("torch")
    X, expected = fit_density(table_name, 0.05)
    with use_device("torch:cpu"):
        imputed_tables = [
            ensemble.impute_rows(X).mean for ensemble in fit_density(table_name, 0.05)[1]
        ]
    for actual, ensemble in zip(imputed_tables, expected, strict=True):
        np.testing.assert_allclose(actual, ensemble.impute_rows(X).mean, rtol=0.01, atol=0.01)


@pytest.mark.parametrize("table_name", GENERATORS)
@pytest.mark.parametrize("missing_rate", MISSING_RATES)
def test_outputs_are_finite_and_preserve_observed_values(table_name, missing_rate):
    X = mask_at_random(make_table(table_name), missing_rate)
    imputer = kf.KernelImputer(numeric=list(X)).fit(X)
    outputs = [imputer.transform(X), *imputer.sample(X, 1, random_state=0), *imputer.intervals(X)]
    for output in outputs:
        assert np.isfinite(output.to_numpy()).all()
        pd.testing.assert_frame_equal(output.where(X.notna()), X)


@pytest.mark.parametrize("table_name", ["collinear", "duplicated", "compositional", "one-hot"])
def test_exact_linear_relations_are_recovered(table_name):
    complete = make_table(table_name)
    X = complete.assign(x0=mask_at_random(complete["x0"]))
    imputed = kf.KernelImputer(bounds={"x0": (None, None)}).fit_transform(X)
    errors = (imputed - complete)["x0"][X["x0"].isna()]
    assert np.sqrt(np.mean(errors**2)) < 0.01 * complete["x0"].std()


@pytest.mark.parametrize("table_name", ["collinear", "duplicated", "one-hot", "heavy-tailed"])
def test_classifier_log_loss_is_close_to_the_oracle(table_name):
    complete = make_table(table_name)
    signal = complete[["x0"]].rank(pct=True)
    y = signal["x0"] + 0.15 * np.random.default_rng(1).normal(size=400) > 0.5
    X = mask_at_random(complete, 0.01)
    actual = kf.SVC().fit(X[:250], y[:250]).predict_proba(X[250:])
    oracle = LogisticRegression(C=100).fit(signal[:250], y[:250]).predict_proba(signal[250:])
    assert log_loss(y[250:], actual) < log_loss(y[250:], oracle) + 0.12


def test_probabilities_match_the_base_rate_on_duplicate_rows():
    X = pd.DataFrame({"arm": np.resize(["control", "treated"], 1000)})
    y = np.arange(1000) < 70
    assert kf.SVC().fit(X, y).predict_proba(X)[:, 1].mean() == pytest.approx(0.07, abs=0.01)


@pytest.mark.parametrize("table_name", GENERATORS)
def test_littles_test_is_computed(table_name):
    assert 0 <= kf.profile(mask_at_random(make_table(table_name), 0.1)).little.p_value <= 1


def test_littles_test_ignores_linearly_dependent_columns():
    rng = np.random.default_rng(0)
    summands = pd.DataFrame(rng.normal(size=(300, 3)), columns=list("abc"))
    X = summands.assign(d=mask_at_random(pd.Series(rng.normal(size=300))))
    expected = kf.profile(X).little
    actual = kf.profile(X.assign(e=X.a, f=summands.sum(axis=1))).little
    assert actual == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("values", [[1.5, None, 2.5], [1.5, None, 2.5, 0.5] * 5])
def test_profile_reports_when_littles_test_is_undefined(values):
    profile = kf.profile(pd.DataFrame({"a": values}))
    assert profile.little is None
    assert "Little's test is not possible" in str(profile)


def test_nan_in_the_density_raises():
    X, (ensemble, _) = fit_density("compositional", 0.3)
    ensemble.fold_mixtures[1].precision[0, 2, 2, 5] = np.nan
    with pytest.raises(FloatingPointError, match="density"):
        ensemble.impute_rows(X)
    with pytest.raises(FloatingPointError, match="density"):
        ensemble.predict_held_out_cells(X, np.arange(len(X)) % 3)


def test_nan_in_a_score_raises():
    X = make_table("compositional")
    model = kf.SVC(C=1, gamma=1).fit(X, X["x0"] > 0.2)
    model.solution_ = replace(model.solution_, intercepts=np.array([np.nan]))
    with pytest.raises(FloatingPointError, match="scores"):
        model.predict(X)


def test_nan_in_an_imputed_value_raises(imputer, incomplete_table, monkeypatch):
    def compute_means(distribution):
        return np.where(distribution.column == 5, np.nan, distribution.estimates)

    monkeypatch.setattr(ColumnDistribution, "compute_means", compute_means)
    with pytest.raises(FloatingPointError, match="imputed 'level'"):
        imputer.transform(incomplete_table)


@pytest.mark.parametrize("seed", range(4))
def test_zero_inflated_heavy_tailed_columns_are_imputed_accurately(seed):
    rng = np.random.default_rng(seed)
    complete = pd.DataFrame(
        np.exp(2 * make_correlated(rng, 600, 10, 0.1)) * (rng.random((600, 1)) < 0.15)
    )
    X = complete.copy()
    X.iloc[:3, 0] = np.nan
    np.testing.assert_allclose(kf.KernelImputer().fit_transform(X), complete, rtol=0.3, atol=0.5)
