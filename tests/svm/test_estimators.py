"""`SVC` and `SVR`: agreement with scikit-learn, the search, and input validation."""

import numpy as np
import pandas as pd
import pytest
from conftest import generate_mixed_table, load_benchmark_table, mask_at_random
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import kernfill as kf
from kernfill.kernels import ConditionalRBF, ExtendedKernel, ExtendedPolynomial, ExtendedRBF
from kernfill.svm import base
from kernfill.svm.search import SearchFolds

COMPLETE = generate_mixed_table(400)
X = mask_at_random(COMPLETE.drop(columns=["level", "curve"]), 0.1)
LABELS, TARGETS = COMPLETE["level"].to_numpy(str), COMPLETE["curve"].to_numpy()


@parametrize_with_checks([kf.SVC(), kf.SVR(), kf.SVC("rbf", C=1.0)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def make_noisy_data(row_count, seed=0):
    """Return features and noisy targets. A fifth of the rows duplicate other rows' features."""
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(row_count, 4))
    A[: row_count // 5] = A[-(row_count // 5) :]
    return A, np.sin(2 * A[:, 0]) + A[:, 1] + 0.4 * rng.normal(size=row_count)


def compute_objective(model, K, y, epsilon=0):
    beta, support = model.dual_coef_[0], model.support_
    quadratic_term = beta @ K[np.ix_(support, support)] @ beta / 2
    return quadratic_term - beta @ y[support] + epsilon * np.abs(beta).sum()


@pytest.mark.parametrize(
    "row_count, C", [*((80, C) for C in (1e-3, 1, 100, 1e6)), (2600, 1), (2600, 30)]
)
def test_dual_objectives_match_libsvm(row_count, C):
    A, y = make_noisy_data(row_count)
    K, signs = rbf_kernel(A, gamma=0.5), np.sign(y)
    for name, target, epsilon in [("SVC", signs, 0), ("SVR", y, 0.1)]:
        model = getattr(kf, name)(kernel="precomputed", C=C).fit(K, target)
        reference = getattr(svm, name)(kernel="precomputed", C=C).fit(K, target)
        expected = compute_objective(reference, K, target, epsilon)
        assert compute_objective(model, K, target, epsilon) == pytest.approx(expected, rel=1e-4)
        assert abs(model.dual_coef_.sum()) < 1e-6 * C
        assert np.abs(model.dual_coef_).max() <= C * (1 + 1e-12)


@pytest.mark.parametrize("row_count", [300, 5000])
@pytest.mark.parametrize("kernel", ["rbf", "conditional"])
def test_predictions_match_scikit_learn_on_complete_tables(kernel, row_count):
    A, y = make_noisy_data(row_count)
    model = kf.SVC(kernel, C=3, gamma=0.3).fit(A, y > 0)
    reference = svm.SVC(C=3, gamma=0.3).fit(scale(A), y > 0)
    expected = reference.decision_function(scale(A))
    np.testing.assert_allclose(model.decision_function(A), expected, atol=0.01)
    model = kf.SVR(kernel, C=3, gamma=0.3).fit(A, y)
    reference = svm.SVR(C=3, gamma=0.3).fit(scale(A), scale(y))
    expected = y.mean() + y.std() * reference.predict(scale(A))
    np.testing.assert_allclose(model.predict(A), expected, atol=0.01)


def test_multiclass_attributes_match_scikit_learn():
    A, y = make_noisy_data(150)
    A, y = A[30:], y[30:]
    labels = np.digitize(y, [-1, 0.5, y.max()])  # The last class has one row.
    K = rbf_kernel(A)
    model = kf.SVC(kernel="precomputed", C=2, tol=1e-7).fit(K, labels)
    reference = svm.SVC(kernel="precomputed", C=2, tol=1e-7).fit(K, labels)
    for name in ("support_", "n_support_", "dual_coef_", "intercept_"):
        np.testing.assert_allclose(getattr(model, name), getattr(reference, name), atol=1e-4)
    assert np.mean(model.predict(K) == reference.predict(K)) > 0.95


@pytest.mark.parametrize("kernel", ["conditional", "rbf", "poly"])
def test_weights_match_repeated_rows(kernel):
    weights = np.random.default_rng(0).integers(0, 4, 400)
    indices = np.repeat(np.arange(400), weights)[::-1]
    for estimator_class, y, method in [
        (kf.SVC, LABELS, "predict_proba"),
        (kf.SVR, TARGETS, "predict"),
    ]:
        weighted = estimator_class(kernel, C=0.5).fit(X, y, sample_weight=weights)
        repeated = estimator_class(kernel, C=0.5).fit(X.iloc[indices], y[indices])
        expected = getattr(repeated, method)(X)
        np.testing.assert_allclose(getattr(weighted, method)(X), expected, atol=1e-3)


def test_balanced_class_weights_raise_minority_recall():
    A, y = make_noisy_data(600)
    is_rare = y > 1.6
    recalls = {}
    for class_weight in (None, "balanced"):
        model = kf.SVC(class_weight=class_weight).fit(A[:400], is_rare[:400])
        recalls[class_weight] = model.predict(A[400:])[is_rare[400:]].mean()
    assert recalls["balanced"] > recalls[None] + 0.15


@pytest.mark.parametrize("row_count", [600, 3000])
@pytest.mark.parametrize("class_fractions", [[0.5, 0.5], [0.9, 0.1], [0.5, 0.3, 0.2]])
def test_probabilities_are_calibrated_and_agree_with_predictions(row_count, class_fractions):
    A, y = make_classification(
        row_count + 3000,
        8,
        n_informative=5,
        n_classes=len(class_fractions),
        weights=class_fractions,
        flip_y=0.08,
        random_state=0,
    )
    A = scale(A)
    model = kf.SVC(C=1, gamma=0.125).fit(A[:row_count], y[:row_count])
    reference = CalibratedClassifierCV(svm.SVC(gamma=0.125), ensemble=False)
    reference.fit(A[:row_count], y[:row_count])
    A, y = A[row_count:], y[row_count:]
    probabilities, decision = model.predict_proba(A), model.decision_function(A)
    assert log_loss(y, probabilities) < 1.05 * log_loss(y, reference.predict_proba(A))
    np.testing.assert_array_equal(probabilities.argmax(axis=1), model.predict(A))
    expected = decision > 0 if decision.ndim == 1 else decision.argmax(axis=1)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), expected)


@pytest.mark.parametrize(
    "labels",
    [["b", "a"], [True, False], [7, -1], [2.0, 1.0], pd.to_datetime(["2021", "2020"])],
    ids=str,
)
def test_any_label_type_is_accepted(labels):
    y = pd.Series(labels).iloc[(COMPLETE["a"] > 0) * 1]
    model = kf.SVC(C=1, gamma=0.2).fit(X, y)
    assert list(model.classes_) == sorted(y.unique()) and np.mean(model.predict(X) == y) > 0.9


def test_search_is_reported_reproducible_and_skipped_for_fixed_hyperparameters():
    model = kf.SVC().fit(X, LABELS)
    assert model.gamma_ in model.search_["gamma"] and model.C_ in model.search_["C"]
    refitted = kf.SVC(model.kernel_, C=model.C_).fit(X, LABELS)
    assert refitted.search_ is None
    np.testing.assert_allclose(refitted.decision_function(X), model.decision_function(X), atol=0.3)
    np.testing.assert_array_equal(refitted.solution_.beta, model.solution_.beta)
    assert kf.SVC(ExtendedRBF(0.3)).fit(X, LABELS).search_.columns == ["C", "loss"]


def test_predictions_are_invariant_to_units_row_order_batch_size_and_threads():
    model = kf.SVR(n_jobs=1).fit(X, TARGETS)
    X_rescaled = X.assign(a=X["a"] * 1e9)
    rescaled = kf.SVR(n_jobs=3).fit(X_rescaled[::-1], 1e4 * TARGETS[::-1])
    np.testing.assert_allclose(rescaled.predict(X_rescaled) / 1e4, model.predict(X), atol=5e-3)
    np.testing.assert_allclose(model.predict(X[7:8]), model.predict(X)[7], rtol=1e-12)


@pytest.mark.parametrize(
    "kernel", ["linear", ExtendedPolynomial(3), ExtendedKernel(draws=2), ExtendedRBF()], ids=str
)
def test_every_kernel_is_accurate_on_held_out_rows(kernel):
    assert kf.SVC(kernel).fit(X[:250], LABELS[:250]).score(X[250:], LABELS[250:]) > 0.75


@pytest.mark.parametrize("kernel", ["conditional", ConditionalRBF(0.1)], ids=str)
def test_grid_search_sets_nested_kernel_parameters(kernel):
    search = GridSearchCV(kf.SVC(kernel, C=1), {"kernel__gamma": [1e3, 0.1]}, cv=2).fit(X, LABELS)
    assert search.best_estimator_.gamma_ == 0.1


def test_informative_missingness_is_used():
    y = np.arange(400) % 2 == 0
    table = COMPLETE.assign(a=COMPLETE["a"].mask(y))
    model = kf.SVC().fit(table[:300], y[:300])
    assert model.kernel_.gap_weight > 0 and model.score(table[300:], y[300:]) > 0.95


def test_groups_prevent_leakage_in_the_search():
    rng = np.random.default_rng(0)
    groups = np.arange(300) // 6
    A = rng.normal(size=(50, 6))[groups] + rng.normal(size=(300, 6)) / 50
    y = rng.random(50)[groups] < 0.5
    ungrouped, grouped = (kf.SVC().fit(A, y, groups=g) for g in (None, groups))
    assert min(ungrouped.search_["loss"]) < 0.1 < 0.35 < min(grouped.search_["loss"])


def test_accuracy_on_a_real_table_with_text_and_missing_values():
    table = load_benchmark_table("titanic").sample(frac=1, random_state=0)
    y = table.pop("survived")
    assert kf.SVC().fit(table[:900], y[:900]).score(table[900:], y[900:]) > 0.77


def test_iteration_limit_emits_a_convergence_warning(monkeypatch):
    monkeypatch.setattr("kernfill.svm.training._MAX_ITERATIONS", 0)
    A, y = make_noisy_data(300)
    with pytest.warns(ConvergenceWarning, match="did not converge to tol"):
        assert kf.SVC("linear", C=1e7).fit(A, y > 0).fit_status_ == 1


@pytest.mark.parametrize(
    "model, y, message",
    [
        (kf.SVC(), ["a", None, "b"], "missing .* row 1"),
        (kf.SVR(), [1, 2, np.nan], "missing .* row 2"),
        (kf.SVC(), ["a"] * 3, "only one class"),
        (kf.SVR(), list("abc"), "use SVC"),
        (kf.SVC(), [1, 2], "3 rows but y has 2"),
        (kf.SVC(C=-1), [1, 2, 1], "C is -1"),
        (kf.SVC("gauss"), [1, 2, 1], "kernel is 'gauss'"),
        (kf.SVC("poly", gamma=1), [1, 2, 1], "has no gamma"),
    ],
)
def test_invalid_input_raises_value_error(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(COMPLETE[:3], y)


def test_class_limit_error_counts_only_classes_with_positive_weight():
    y = np.arange(600)
    with pytest.raises(ValueError, match="has 501 classes, over the limit of 500"):
        kf.SVC().fit(y[:, None], y, sample_weight=y <= 500)


@pytest.mark.parametrize("sizes", [[1200] * 5, [5000, 600, 400], [6] * 1000, [4000] + [2] * 1000])
@pytest.mark.parametrize("options", [{}, {"C": 1, "gamma": 0.5, "kernel": "rbf"}])
def test_groups_are_disjoint_across_search_folds_and_the_holdout_set(sizes, options, monkeypatch):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    A = rng.normal(size=(len(groups), 2))
    splits = []
    run_trial, train_svm = SearchFolds.run_trial, base.train_svm

    def record_search_folds(folds, *arguments):
        splits.append(np.split(folds.task.groups, folds.fold_boundaries[1:-1]))
        return run_trial(folds, *arguments)

    def record_holdout(gram, task, C, tolerance, held_out_mask):
        if held_out_mask is not None:
            splits.append([task.groups[held_out_mask], task.groups[~held_out_mask]])
        return train_svm(gram, task, C, tolerance, held_out_mask)

    monkeypatch.setattr(SearchFolds, "run_trial", record_search_folds)
    monkeypatch.setattr(base, "train_svm", record_holdout)
    true_probabilities = 1 / (1 + np.exp(-3 * A[:, 0]))
    model = kf.SVC(**options).fit(A, rng.random(len(A)) < true_probabilities, groups=groups)
    assert np.abs(model.predict_proba(A)[:, 1] - true_probabilities).mean() < 0.08
    assert splits
    for folds in splits:
        assert len(folds) > 1 and min(map(len, folds)) > 100
        assert sum(len(set(fold)) for fold in folds) == len(set(np.concatenate(folds)))


def test_search_on_a_subset_of_classes_generalises_to_all(monkeypatch):
    monkeypatch.setattr("kernfill.svm.search._MAX_CLASSES", 4)
    rng = np.random.default_rng(0)
    y = np.arange(480) % 12
    X = 4 * rng.normal(size=(12, 5))[y] + rng.normal(size=(480, 5))
    model = kf.SVC().fit(X[:240], y[:240])
    assert model.score(X[240:], y[240:]) > 0.95
    assert model.predict_proba(X[240:])[np.arange(240), y[240:]].mean() > 0.7
