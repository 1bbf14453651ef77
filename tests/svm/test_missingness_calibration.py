"""Predictions for rows with far more missing values than the training rows."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

import kernfill as kf

TEST_ROW_COUNT = 1500


def make_split(row_count, intercepts, seed=0):
    """Return a train/test split whose rare classes lie far from the centre, unlike imputed rows."""
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(row_count + TEST_ROW_COUNT, 10))
    logits = [0 * A[:, 0], 1.5 * A[:, 0] + A[:, 1] ** 2, 1.5 * A[:, 2] + A[:, 3] ** 2]
    probabilities = softmax(np.column_stack(logits[: len(intercepts)]) + intercepts, axis=1)
    y = (rng.random((len(A), 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    X = pd.DataFrame(A, columns=list("abcdefghij")).assign(j=np.where(A[:, 9] > 0, "yes", "no"))
    return X[:row_count], y[:row_count], X[row_count:], y[row_count:]


def mask_cells(X, missing_rate):
    return X.mask(np.random.default_rng(1).random(X.shape) < missing_rate)


def copy_without_correction(model):
    model = copy.copy(model)
    model.tempering_ = None
    return model


@pytest.mark.parametrize("intercepts", [(0, -3), (0, -2.5, -3)], ids=["two", "three"])
@pytest.mark.parametrize(("row_count", "training_missing_rate"), [(500, 0), (500, 0.2), (2200, 0)])
def test_log_loss_is_no_worse_than_the_prior_at_any_missing_rate(
    row_count, training_missing_rate, intercepts
):
    X, y, X_test, y_test = make_split(row_count, intercepts)
    model = kf.SVC().fit(mask_cells(X, training_missing_rate), y)
    frequencies = np.bincount(y) / len(y)
    baseline_loss = -np.log(frequencies)[y_test].mean()
    for missing_rate in (0.1, 0.5, 0.75, 0.9, 0.97):
        incomplete = mask_cells(X_test, missing_rate)
        probabilities = model.predict_proba(incomplete)
        decision = model.decision_function(incomplete)
        assert log_loss(y_test, probabilities) < 1.005 * baseline_loss
        np.testing.assert_allclose(probabilities.mean(axis=0), frequencies, atol=0.05)
        predicted = decision > 0 if decision.ndim == 1 else decision.argmax(axis=1)
        np.testing.assert_array_equal(probabilities.argmax(axis=1), predicted)
        np.testing.assert_allclose(
            model.predict_proba(incomplete[:7]), probabilities[:7], atol=1e-4
        )
    np.testing.assert_allclose(model.predict_proba({}), [frequencies])
    two_observed = X_test[["a", "b"]].reindex(columns=X.columns)
    assert log_loss(y_test, model.predict_proba(two_observed)) < 0.95 * baseline_loss
    for method in ("predict_proba", "decision_function"):
        expected = getattr(copy_without_correction(model), method)(X_test)
        np.testing.assert_array_equal(getattr(model, method)(X_test), expected)


@pytest.mark.parametrize("kernel", ["conditional", "rbf", "linear"])
def test_empty_record_gets_the_weighted_class_frequencies(kernel):
    X, y, _, _ = make_split(200, (0, -3))
    model = kf.SVC(kernel, class_weight={1: 9}).fit(X, y)
    totals = np.bincount(y) * [1, 9]
    np.testing.assert_allclose(model.predict_proba({}), [totals / totals.sum()])
    assert model.predict({}) == 1
    with pytest.warns(kf.DataWarning):
        np.testing.assert_array_equal(model.predict_proba({"j": "maybe"}), model.predict_proba({}))


@pytest.mark.parametrize("observed_columns", [[], ["a"]])
def test_correction_preserves_informative_missingness(observed_columns):
    X, y, _, _ = make_split(800, (0, -3.5))
    X, y = X.copy(), y.copy()
    X.loc[:29, X.columns.difference(observed_columns)] = np.nan
    y[:30] = 1
    model = kf.SVC().fit(X, y)
    record = dict.fromkeys(observed_columns, 0.0)
    uncorrected = copy_without_correction(model).predict_proba(record)[0, 1]
    assert model.predict_proba(record)[0, 1] > 0.9 * uncorrected > 0.5


def test_correction_is_saved_with_the_model(tmp_path):
    X, y, X_test, _ = make_split(200, (0, -3))
    model = kf.SVC().fit(X, y)
    kf.save(model, tmp_path / "model.kf")
    loaded = kf.load(tmp_path / "model.kf")
    incomplete = mask_cells(X_test, 0.7)
    np.testing.assert_array_equal(loaded.predict_proba(incomplete), model.predict_proba(incomplete))


def test_classes_outside_the_search_sample_are_corrected(monkeypatch):
    monkeypatch.setattr("kernfill.svm.search._MAX_CLASSES", 5)
    rng = np.random.default_rng(0)
    y = np.arange(1800) % 12
    X = pd.DataFrame(rng.normal(size=(12, 8))[y] + rng.normal(size=(len(y), 8)))
    model = kf.SVC().fit(X[:480], y[:480])
    for missing_rate in (0.5, 0.9, 1):
        probabilities = model.predict_proba(mask_cells(X[480:], missing_rate))
        assert log_loss(y[480:], probabilities) < 1.001 * np.log(12)


@pytest.mark.parametrize("missing_rate", [0, 0.3, 0.6, 0.9])
def test_interval_coverage_holds_at_every_missing_rate(missing_rate):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3200, 3)) @ rng.normal(size=(3, 8)) + rng.normal(size=(3200, 8)) / 5
    y = X[:, 0] + np.sin(X[:, 1]) + rng.normal(size=3200) / 5
    incomplete = np.where(rng.random((2000, 8)) < missing_rate, np.nan, X[1200:])
    lower, upper = kf.SVR().fit(X[:1200], y[:1200]).predict_interval(incomplete)
    assert 0.865 < np.mean((lower <= y[1200:]) & (y[1200:] <= upper)) < 0.96
