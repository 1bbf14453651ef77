"""The boosted trees against scikit-learn's decision trees and histogram gradient boosting."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.tree import DecisionTreeRegressor

from kernfill.solvers import boosting
from kernfill.solvers.trees import (
    DEPTH,
    BinnedTable,
    RegressionTrees,
    TreeWorkspace,
    add_leaf_values,
    grow_tree,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def no_randomization(monkeypatch):
    """Turn off what scikit-learn lacks: row subsampling and the minimum gain of a split."""
    monkeypatch.setattr(boosting, "_ROW_FRACTION", 1.0)
    monkeypatch.setattr(boosting, "_MIN_SPLIT_GAIN", 0.0)
    monkeypatch.setattr(boosting, "_MAX_STAGES", 2)


def fit_forest(X, Y, folds, is_logistic=False, nominal_columns=()):
    is_nominal, weights = np.isin(range(X.shape[1]), nominal_columns), np.ones(len(X))
    rng = np.random.default_rng(1)
    return boosting.fit_boosted_forest(lambda _: X, is_nominal, Y, weights, is_logistic, folds, rng)


def fit_on_duplicates(X, Y, is_logistic):
    """With two identical folds, each ensemble is trained on exactly `X`."""
    result = fit_forest(
        np.vstack([X, X]), np.hstack([Y, Y]), np.repeat([0, 1], len(X)), is_logistic
    )
    options = {"learning_rate": 0.08, "max_depth": DEPTH, "max_leaf_nodes": None}
    options |= {"max_iter": len(result.forest.trees[0].leaves) // 2, "early_stopping": False}
    return result, options


def encode_classes(labels):
    indicators = np.eye(labels.max() + 1)[:, labels]
    return indicators[1:] if len(indicators) == 2 else indicators


def compute_probabilities(scores):
    return expit(np.vstack([-scores, scores])).T if len(scores) == 1 else softmax(scores, axis=0).T


@pytest.mark.parametrize("is_weighted", [False, True])
def test_unregularized_tree_equals_decision_tree(rng, is_weighted):
    X = rng.integers(1, 40, (1001, 5))
    y = np.sin(X[:, 0] / 5) * X[:, 1] / 10 + (X[:, 2] > 25) + rng.normal(size=len(X))
    weights = rng.uniform(0.2, 1.8, len(X)) if is_weighted else np.ones(len(X))
    table = BinnedTable(np.ascontiguousarray(X.T, np.uint8), np.full(5, 40), np.zeros(5, bool))
    trees, scores, gains = RegressionTrees.empty(1), np.zeros(len(X)), np.zeros(5)
    tree_inputs = table, np.arange(len(X)), np.arange(5), weights * y, weights
    workspace = TreeWorkspace.from_shape(5, len(X))
    grow_tree(*tree_inputs, 1e-9, 1e-9, workspace, trees.splits[0], trees.leaves[0], gains)
    add_leaf_values(table.bins, *trees, scores)
    expected = DecisionTreeRegressor(max_depth=DEPTH, random_state=0).fit(X, y, weights).predict(X)
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    explained_sum_of_squares = weights @ np.square(expected - np.average(y, weights=weights))
    assert gains.sum() == pytest.approx(explained_sum_of_squares)


@pytest.mark.usefixtures("no_randomization")
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_regression_equals_histogram_gradient_boosting(rng, missing_fraction):
    X = rng.integers(0, 30, (1500, 4)).astype(float)
    y = np.sin(X[:, 0] / 4) * X[:, 1] / 10 + X[:, 2] / 10 + rng.normal(0, 0.5, len(X))
    X[rng.random(X.shape) < missing_fraction] = np.nan
    result, options = fit_on_duplicates(X, y[None], is_logistic=False)
    reference = HistGradientBoostingRegressor(l2_regularization=8, min_samples_leaf=4, **options)
    expected = reference.fit(X, y).predict(X)
    np.testing.assert_allclose(result.forest.predict_scores(X)[0], expected, atol=1e-5)
    np.testing.assert_allclose(result.held_out_scores[0], np.tile(expected, 2), atol=1e-5)


@pytest.mark.usefixtures("no_randomization")
@pytest.mark.parametrize("class_count", [2, 3])
def test_classification_equals_histogram_gradient_boosting(rng, class_count):
    X = rng.integers(0, 3, (3000, 3)).astype(float)  # Large cells, so no minimum leaf size binds.
    logits = (X - 1) @ rng.normal(0, 0.5, (3, class_count))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    result, options = fit_on_duplicates(X, encode_classes(labels), is_logistic=True)
    reference = HistGradientBoostingClassifier(l2_regularization=1, min_samples_leaf=1, **options)
    expected = reference.fit(X, labels).predict_proba(X)
    actual = compute_probabilities(result.forest.predict_scores(X))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def make_mixed_table(rng):
    """Return Friedman's first problem, with missing values and a nominal column at index 10."""
    X, y = make_friedman1(8000, noise=1.0, random_state=0)
    X = np.column_stack([X, rng.integers(0, 8, len(X))])
    y += rng.normal(0, 2, 8)[X[:, 10].astype(int)]
    return np.where(rng.random(X.shape) < 0.1, np.nan, X), y


def test_held_out_regression_error_matches_scikit_learn(rng):
    X, y = make_mixed_table(rng)
    result = fit_forest(X[:3000], y[None, :3000], np.arange(3000) % 5, nominal_columns=[10])
    reference = HistGradientBoostingRegressor(categorical_features=[10], random_state=0)
    expected = mean_squared_error(y[3000:], reference.fit(X[:3000], y[:3000]).predict(X[3000:]))
    error = mean_squared_error(y[3000:], result.forest.predict_scores(X[3000:])[0])
    assert error < 1.02 * expected
    # Cross-fitted scores come from one ensemble each, so they should not beat the folds' average.
    assert 0.97 * error < mean_squared_error(y[:3000], result.held_out_scores[0]) < 1.2 * error


@pytest.mark.parametrize("class_count", [2, 3])
def test_held_out_log_loss_matches_scikit_learn(rng, class_count):
    X, y = make_mixed_table(rng)
    labels = np.searchsorted(np.quantile(y, np.arange(1, class_count) / class_count), y)
    Y = encode_classes(labels[:3000])
    result = fit_forest(X[:3000], Y, np.arange(3000) % 5, is_logistic=True, nominal_columns=[10])
    reference = HistGradientBoostingClassifier(
        categorical_features=[10], early_stopping=True, random_state=0
    ).fit(X[:3000], labels[:3000])
    expected = log_loss(labels[3000:], reference.predict_proba(X[3000:]))
    loss = log_loss(labels[3000:], compute_probabilities(result.forest.predict_scores(X[3000:])))
    assert loss < 1.02 * expected
