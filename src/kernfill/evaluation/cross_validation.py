"""Cross-validation folds, and held-out predictions and scores."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.utils.validation import has_fit_parameter

from kernfill.backend.arrays import Floats, Indices
from kernfill.evaluation.scoring import compute_baseline_score, compute_score
from kernfill.svm.targets import read_labels, read_numeric_target
from kernfill.tabular.data_warnings import DataWarning
from kernfill.tabular.formatting import format_items
from kernfill.tabular.frames import Frame, open_frame
from kernfill.tabular.results import ResultTable

Split = tuple[Indices, Indices]
_FOLD_COUNT = 5
_MAX_STRATIFIED_GROUPS = 2000  # bounds the run time of StratifiedGroupKFold
_MIN_SCORED_ROWS = 2000  # The remaining folds are skipped once this many rows are scored.


def make_folds(
    targets: Any, is_classification: bool, fold_count: int, groups: Indices | None, seed: int
) -> list[Split]:
    """Return shuffled folds that never split a group, stratified by class where possible."""
    unit_count = len(targets) if groups is None else len(np.unique(groups))
    if unit_count < 2:
        raise ValueError("Cross-validation needs at least two rows, from two groups if any.")
    fold_count = min(fold_count, unit_count)
    is_stratified = is_classification and np.bincount(targets.astype(np.intp)).max() >= fold_count
    if groups is None:
        splitter_class = StratifiedKFold if is_stratified else KFold
    else:
        is_stratified = is_stratified and unit_count <= _MAX_STRATIFIED_GROUPS
        splitter_class = StratifiedGroupKFold if is_stratified else GroupKFold
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A class may have fewer rows than there are folds.
        splitter = splitter_class(fold_count, shuffle=True, random_state=seed)
        splits = splitter.split(targets, targets, groups)
        return [(train, test) for train, test in splits if len(test)]


def split_table(frame: Frame, split: Split) -> list[Any]:
    """Return the tables of the training rows and of the test rows."""
    return [frame.select_subset(rows, range(len(frame.names))) for rows in split]


def fit_fold(model: Any, table: Any, targets: Any, groups: Indices | None, rows: Indices) -> Any:
    """Fit `model` to `table`, which holds `rows`. Pass their groups if `fit` accepts `groups`."""
    if groups is not None and has_fit_parameter(model, "groups"):
        return model.fit(table, targets[rows], groups=groups[rows])
    return model.fit(table, targets[rows])


class EvaluationPredictions(NamedTuple):
    """Predictions for held-out rows. For classification, `y_true` holds indices into `classes`."""

    classes: Any
    y_true: Any
    predictions: Floats  # (rows, classes) probabilities, or (rows, 1) for regression
    baseline: Floats  # the constant prediction: the mode or the mean


def predict_out_of_fold(
    model: Any, X: Any, y: Any, groups: Indices | None, seed: int
) -> EvaluationPredictions:
    """Predict each fold with a clone of `model` that is fitted to the other folds."""
    frame = open_frame(X)
    is_classification = is_classifier(model)
    classes: Any
    classes, targets = read_labels(y) if is_classification else ([], read_numeric_target(y))
    if isinstance(weights := getattr(model, "class_weight", None), dict):
        weights_by_index = {k: weights[label] for k, label in enumerate(classes.tolist())}
        model = clone(model).set_params(class_weight=weights_by_index)
    predictions = np.zeros((len(targets), max(1, len(classes))))
    baseline = np.zeros(len(targets))
    is_scored = np.zeros(len(targets), bool)
    for train, test in make_folds(targets, is_classification, _FOLD_COUNT, groups, seed):
        y_train = targets[train]
        baseline[test] = np.bincount(y_train).argmax() if is_classification else y_train.mean()
        is_scored[test] = True
        if is_classification and np.ptp(y_train) == 0:
            predictions[test, y_train[0]] = 1
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)
            train_table, test_table = split_table(frame, (train, test))
            fitted_model = fit_fold(clone(model), train_table, targets, groups, train)
            if is_classification:
                probabilities = fitted_model.predict_proba(test_table)
                predictions[np.ix_(test, fitted_model.classes_)] = probabilities
            else:
                predictions[test, 0] = fitted_model.predict(test_table)
        if is_scored.sum() >= _MIN_SCORED_ROWS:
            break
    return EvaluationPredictions(
        classes, targets[is_scored], predictions[is_scored], baseline[is_scored]
    )


def predict_test_set(model: Any, X: Any, y: Any) -> EvaluationPredictions:
    """Predict the new rows `X`, whose targets are `y`, with a fitted model."""
    if not is_classifier(model):
        y_true = read_numeric_target(y)
        mean = np.full(len(y_true), y_true.mean())
        return EvaluationPredictions([], y_true, model.predict(X)[:, None], mean)
    labels, label_indices = read_labels(y)
    labels = labels.tolist()
    class_indices = {str(label).casefold(): k for k, label in enumerate(model.classes_.tolist())}
    if unknown_labels := [label for label in labels if str(label).casefold() not in class_indices]:
        raise ValueError(
            f"The target holds {format_items(unknown_labels)}, but the model's classes are "
            f"{format_items(model.classes_.tolist())}. Name the column that it was trained on."
        )
    y_true = np.array([class_indices[str(label).casefold()] for label in labels])[label_indices]
    mode = np.full(len(y_true), np.bincount(y_true).argmax(), float)
    return EvaluationPredictions(model.classes_, y_true, model.predict_proba(X), mode)


def build_score_table(held_out: EvaluationPredictions, scoring: str | None = None) -> ResultTable:
    """Tabulate the scores of the model and of the constant baseline."""
    classes, y_true, predictions, baseline = held_out
    if is_classification := bool(len(classes)):
        scores = _compute_classification_scores(classes, y_true, predictions, baseline)
    else:
        errors = np.array([predictions[:, 0], baseline]) - y_true
        mse = np.mean(errors**2, axis=1)
        scores = [
            ("RMSE", *np.sqrt(mse)),
            ("mean absolute error", *np.abs(errors).mean(axis=1)),
            ("R²", *(1 - mse / (y_true.var() or np.nan))),
        ]
    if scoring:
        baseline_score = compute_baseline_score(scoring, y_true, is_classification)
        model_score = compute_score(scoring, y_true, predictions, is_classification)
        scores.insert(0, (scoring, model_score, baseline_score))
    return ResultTable.from_rows(["score", "model", "trivial"], scores)


def _compute_classification_scores(
    classes: Any, y_true: Any, probabilities: Floats, baseline: Floats
) -> list[tuple[Any, ...]]:
    is_correct = np.array([probabilities.argmax(axis=1), baseline]) == y_true
    present_classes = np.unique(y_true)
    auc = np.nan
    if len(present_classes) > 1:
        auc = np.mean([roc_auc_score(y_true == k, probabilities[:, k]) for k in present_classes])
    recalls = [
        (f"recall of {classes[k]}", *is_correct[:, y_true == k].mean(axis=1))
        for k in present_classes
    ]
    return [("accuracy", *is_correct.mean(axis=1)), ("AUC", auc, 0.5), *recalls]
