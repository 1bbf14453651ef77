"""Scoring of precomputed predictions with scikit-learn's named scorers."""

import difflib
import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

from kernfill.backend.arrays import Floats


class _PassthroughRegressor(RegressorMixin, BaseEstimator):
    """Returns its input as the predictions, so that a scorer can score precomputed ones."""

    def predict(self, predictions: Floats) -> Floats:
        return predictions[:, 0]


class _PassthroughClassifier(ClassifierMixin, BaseEstimator):
    def predict(self, probabilities: Floats) -> Any:
        return probabilities.argmax(axis=1)

    def predict_proba(self, probabilities: Floats) -> Floats:
        return probabilities


def compute_score(scoring: str, y_true: Any, predictions: Floats, is_classification: bool) -> float:
    """Score `predictions`: (rows, classes) probabilities, or (rows, 1) values for regression."""
    model: Any = _PassthroughClassifier() if is_classification else _PassthroughRegressor()
    if is_classification:
        model.classes_ = np.arange(predictions.shape[1])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Precision is undefined for classes never predicted.
        return float(get_scorer(scoring)(model, predictions, y_true))


def compute_baseline_score(scoring: str, y_true: Any, is_classification: bool) -> float:
    """Score a constant prediction. Raise ValueError if `scoring` is unknown or not applicable."""
    if scoring not in get_scorer_names():
        close_matches = difflib.get_close_matches(str(scoring), get_scorer_names(), cutoff=0.4)
        suggestions = " or ".join(map(repr, close_matches or ["roc_auc", "r2"]))
        raise ValueError(
            f"scoring is {scoring!r}. Give a scikit-learn scorer, such as {suggestions}."
        )
    baseline = np.bincount(y_true) / len(y_true) if is_classification else [y_true.mean()]
    try:
        predictions = np.tile(baseline, (len(y_true), 1))
        return compute_score(scoring, y_true, predictions, is_classification)
    except (ValueError, AttributeError) as error:
        target_description = f"{len(baseline)} classes" if is_classification else "numbers"
        raise ValueError(
            f"scoring {scoring!r} does not apply to this target of {target_description}. "
            "Choose another."
        ) from error


def convert_score_to_error(scoring: str, score: float) -> float:
    """Convert `score` to an error, for which lower is better."""
    return -score if scoring.startswith("neg_") else 1 - score


def get_error_name(scoring: str) -> str:
    """Return the display name of the result of `convert_score_to_error`."""
    return scoring.removeprefix("neg_") if scoring.startswith("neg_") else f"1 − {scoring}"
