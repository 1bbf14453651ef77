"""Selection of the class weights that maximise a classifier's cross-validated score."""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from kernfill.backend.arrays import Indices
from kernfill.evaluation.cross_validation import EvaluationPredictions, predict_out_of_fold
from kernfill.evaluation.scoring import compute_baseline_score, compute_score
from kernfill.evaluation.targets import encode_target

_WEIGHT_EXPONENTS = (0.0, 0.25, 0.5, 0.75, 1.0)  # applied to the balanced class weights
# Prefixes of the scorers of ranks or probabilities.
_PROBABILITY_SCORERS = ("neg_log", "neg_brier", "roc_auc", "average_precision", "top_k", "d2_")


def tune_class_weights(
    scoring: str | None, model: Any, X: Any, y: Any, groups: Indices | None, seed: int
) -> tuple[Any, EvaluationPredictions]:
    """Return the unfitted model and its out-of-fold predictions.

    The model gets class weights if it has none and they raise the score named by `scoring`.
    """
    is_classification = is_classifier(model)
    if scoring:  # Validate the scorer name before any fit.
        compute_baseline_score(scoring, encode_target(y, is_classification), is_classification)
    held_out = predict_out_of_fold(model, X, y, groups, seed)
    if not scoring or not is_classification or model.class_weight is not None:
        return model, held_out
    weights = _select_class_weights(held_out, scoring)
    if weights is None:
        return model, held_out
    model = clone(model).set_params(class_weight=weights)
    # Use new folds: those that selected the weights would give an optimistic score.
    return model, predict_out_of_fold(model, X, y, groups, seed + 1)


def _select_class_weights(held_out: EvaluationPredictions, scoring: str) -> dict[Any, float] | None:
    """Select class weights by reweighting the held-out probabilities of an unweighted model.

    Return None if weights do not raise the score, or if `scoring` scores ranks or probabilities.
    """
    if scoring.startswith(_PROBABILITY_SCORERS):
        return None
    classes, y_true, probabilities, _ = held_out
    counts = np.maximum(np.bincount(y_true, minlength=len(classes)), 1)
    candidates = [(counts.mean() / counts) ** exponent for exponent in _WEIGHT_EXPONENTS]
    scores = []
    for weights in candidates:
        weighted = probabilities * weights
        weighted /= weighted.sum(axis=1, keepdims=True)
        scores.append(compute_score(scoring, y_true, weighted, is_classification=True))
    best_index = int(np.argmax(scores))
    # A gain within the maximum standard error of a proportion may be noise.
    if scores[best_index] - scores[0] <= 0.5 / np.sqrt(len(y_true)):
        return None
    return dict(zip(classes.tolist(), candidates[best_index].tolist(), strict=True))
