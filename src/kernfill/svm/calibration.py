"""Calibrated class probabilities from one-against-one scores, consistent with `predict`."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.sparse import eye_array
from scipy.special import expit, log_expit, log_softmax

from kernfill.backend.arrays import Floats, Positive
from kernfill.backend.threads import split_range
from kernfill.svm.problems import TrainingTask

# No measurement of these values is on record.
_CANDIDATE_SLOPES = (1.0, 2.0, 4.0, 8.0)  # log odds per unit of score
_SCORE_NOISE = 0.01  # Held-out scores come from SVMs that are solved to a loose tolerance.
_SCORES_PER_CHUNK = 2**21  # coupled at once; bounds the memory
# From this many classes, each has one or two held-out rows: too few for per-class label smoothing.
_POOLED_SMOOTHING_CLASSES = 100


@functools.lru_cache(maxsize=4)
def _build_incidence_matrices(class_count: int) -> list[Any]:
    """Build sparse indicators, of shape (classes, pairs), of each pair's two classes."""
    return [
        eye_array(class_count, dtype=np.float32, format="csr")[side].T.tocsr()
        for side in np.triu_indices(class_count, 1)
    ]


def couple_scores(scores: Floats, class_count: int, slope: float) -> Floats:
    """Compute unnormalised class probabilities (classes, rows) from scores (pairs, rows).

    If pair (a, b) has odds exp(slope · score) = p_a / p_b, then 1 / p_a is 1 plus the sum of the
    odds against a (Price, Knerr, Personnaz and Dreyfus, 1994).
    """
    odds = np.exp(np.clip(slope * scores, -30, 30))
    first, second = _build_incidence_matrices(class_count)
    return np.asarray(1 / (1 + first @ (1 / odds) + second @ odds))


def compute_brier_loss(scores: Floats, task: TrainingTask) -> float:
    """Compute the weighted Brier score, minimised over three candidate slopes."""
    one_hot = task.encode_targets().T
    losses = []
    for slope in _CANDIDATE_SLOPES[:3] if task.class_count == 2 else _CANDIDATE_SLOPES[1:]:
        probabilities = couple_scores(scores, task.class_count, slope)
        errors = probabilities / probabilities.sum(axis=0) - one_hot
        losses.append(np.square(errors).sum(axis=0) @ task.weights)
    return float(min(losses) / task.weights.sum())


@dataclass(frozen=True)
class ProbabilityCalibrator:
    """Platt scaling for two classes, and pairwise coupling for more.

    A binary probability exceeds 0.5 exactly if the margin is positive. Multiclass probabilities
    are those of `couple_scores`, raised to the power `inverse_temperature` and normalised.
    """

    class_count: int
    slope: Positive
    offset: float = 0.0
    inverse_temperature: Positive = 1.0
    min_slope: Positive = 0.01  # logit per unit of score; keeps agreement with `predict`

    @classmethod
    def fit(cls, scores: Floats, task: TrainingTask) -> "ProbabilityCalibrator":
        """Fit to held-out `scores` of shape (pairs, rows)."""
        class_count = task.class_count
        one_hot = task.encode_targets().T
        weights = task.weights / task.weights.sum()
        # Platt's label smoothing gives separable classes finite odds.
        # Duplicate rows are merged, so a row's weight stands for their count.
        class_sizes = one_hot @ np.maximum(task.weights, 1)
        if class_count >= _POOLED_SMOOTHING_CLASSES:
            class_sizes = np.full_like(class_sizes, class_sizes.sum())
        smoothing = 1 / (class_sizes + 2) @ one_hot
        soft_targets = one_hot * (1 - smoothing) + (1 - one_hot) * smoothing / (class_count - 1)
        soft_targets = soft_targets * weights
        if class_count == 2:
            return cls(2, *_fit_platt_sigmoid(-scores[0].astype(float), soft_targets[1], weights))
        chunks = split_range(scores.shape[1], _SCORES_PER_CHUNK // len(scores))
        candidates = []
        for slope in _CANDIDATE_SLOPES / np.clip(np.abs(scores).mean(), 1e-6, 1):
            coupled = np.hstack([couple_scores(scores[:, c], class_count, slope) for c in chunks])
            loss, inverse_temperature = _fit_inverse_temperature(np.log(coupled), soft_targets)
            candidates.append((loss, float(slope), inverse_temperature))
        _, slope, inverse_temperature = min(candidates)
        return cls(class_count, slope, inverse_temperature=inverse_temperature)

    def compute_decision(self, scores: Floats) -> Floats:
        """Return the binary margin, positive for the second class, or else log probabilities."""
        if self.class_count == 2:
            return -scores[0]
        log_probabilities = np.log(couple_scores(scores, self.class_count, self.slope))
        return np.asarray(log_softmax(self.inverse_temperature * log_probabilities, axis=0).T)

    def compute_log_probabilities(self, decision: Floats) -> Floats:
        """Return log probabilities (rows, classes), which may contradict the margin's sign."""
        if self.class_count > 2:
            return decision
        return np.asarray(log_expit(np.outer(self.slope * decision + self.offset, [-1, 1])))

    def invert_log_probabilities(self, log_probabilities: Floats) -> Floats:
        """Invert `compute_log_probabilities`, with the margin's sign that of the log odds."""
        if self.class_count > 2:
            return log_probabilities
        logit = log_probabilities[:, 1] - log_probabilities[:, 0]
        return self._enforce_sign((logit - self.offset) / self.slope, logit)

    def compute_probabilities(self, decision: Floats) -> Floats:
        if self.class_count > 2:
            return np.exp(decision)
        logit = self._enforce_sign(self.slope * decision + self.offset, decision)
        return np.asarray(expit(np.column_stack([-logit, logit])))

    def _enforce_sign(self, values: Floats, reference: Floats) -> Floats:
        bound = self.min_slope * reference
        return np.where(reference > 0, np.maximum(values, bound), np.minimum(values, bound))


def _fit_inverse_temperature(
    log_probabilities: Floats, soft_targets: Floats
) -> tuple[float, float]:
    """Return the minimal cross-entropy, and the exponent of the probabilities that attains it."""

    def compute_loss(log_exponent: float) -> float:
        return -np.sum(soft_targets * log_softmax(np.exp(log_exponent) * log_probabilities, axis=0))

    result = minimize_scalar(compute_loss, bounds=(-3, 2), options={"xatol": 0.02})
    return result.fun, float(np.exp(result.x))


def _fit_platt_sigmoid(
    margins: Floats, soft_targets: Floats, weights: Floats
) -> tuple[float, float]:
    """Return the slope and offset of the log odds. `soft_targets` include the `weights`."""
    # Jitter keeps the slope from fitting differences that are only solver noise.
    margins = np.concatenate([margins - _SCORE_NOISE, margins + _SCORE_NOISE])
    soft_targets, weights = np.tile(soft_targets, 2) / 2, np.tile(weights, 2) / 2
    mean, std = margins.mean(), margins.std()
    design = np.array([(margins - mean) / std, np.ones(len(margins))])

    def compute_loss(coefficients: Floats) -> tuple[float, Floats]:
        logits = coefficients @ design
        value = weights @ np.logaddexp(0, logits) - soft_targets @ logits
        return float(value), design @ (weights * expit(logits) - soft_targets)

    bounds = [(1e-3, None), (None, None)]
    slope, offset = minimize(compute_loss, [1.0, 0.0], jac=True, bounds=bounds).x
    return float(slope / std), float(offset - slope * mean / std)
