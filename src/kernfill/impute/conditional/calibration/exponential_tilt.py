"""Exponential tilting of candidate values, so that draws preserve higher-order moments.

A smooth prediction plus a resampled error attenuates interactions and curvature. The tilt corrects
that. Its statistics are the products, up to degree four, of the target and its three most relevant
coordinates: the moments on which a regression with squares and interactions depends.
"""

from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement
from typing import Annotated

import numpy as np

from kernfill.backend import simd
from kernfill.backend.arrays import Floats, IndexVector, Indices, Shape
from kernfill.backend.jit import compiled
from kernfill.backend.simd import LANES, load, maximum, reduce_sum, splat, store, where_greater
from kernfill.backend.simd_math import exp

INTERACTION_FEATURE_COUNT = 3
DEGREE = 4
MAX_Z_SCORE = 4.0  # Candidates beyond it are not tilted, since too few cells lie there.
# Both were measured on pooled analyses, and on the energy score of the benchmark tables.
_RIDGE_PENALTY = 0.15
_DEVIATION_FACTOR = 0.25  # on the standard errors; the bootstrap of the mean covers the rest
_TOLERANCE = 0.5  # Newton's method stops at a smaller gain in log likelihood.
_MAX_NEWTON_STEPS = 8


@dataclass(frozen=True)
class ExponentialTilt:
    """log weight = Σ coefficient · candidateᵃ / a! · (product of up to 2 interaction features)."""

    interaction_features: IndexVector  # coordinate indices
    coefficients: Annotated[Floats, Shape("terms")]
    covariance_factor: Annotated[Floats, Shape("terms rank")]  # covariance = F @ F.T

    @classmethod
    def create_uniform(cls, interaction_features: Indices) -> "ExponentialTilt":
        """Create a tilt that weights all candidates equally."""
        term_count = len(_list_terms(len(interaction_features))[0])
        return cls(interaction_features, np.zeros(term_count), np.zeros((term_count, 0)))

    def refit(
        self, points: Floats, true_values: Floats, candidates: Floats, held_out_fraction: float
    ) -> "ExponentialTilt":
        """Fit a conditional logit that discriminates `true_values` from their `candidates`.

        Both are z-scores of held-out cells, which are `held_out_fraction` of the observed cells.
        """
        is_in_range = np.abs(true_values) <= MAX_Z_SCORE
        products = _compute_feature_products(points[:, self.interaction_features][is_in_range])
        z_scores = _pad_to_lanes(np.column_stack([true_values, candidates])[is_in_range])
        powers, product_indices = _list_terms(len(self.interaction_features))
        design = products[:, product_indices]
        true_statistics = design * _compute_scaled_powers(true_values[is_in_range])[:, powers]
        ridge = _RIDGE_PENALTY * np.eye(len(powers))
        coefficients = self.coefficients
        step = np.zeros(len(powers))
        best_objective = -np.inf
        for _ in range(_MAX_NEWTON_STEPS):
            trial_coefficients = coefficients + step
            polynomials = _compute_polynomial_coefficients(design, powers, trial_coefficients)
            weights, log_normalisers = _compute_softmax(z_scores, polynomials)
            objective = (
                true_statistics.sum(axis=0) @ trial_coefficients
                - log_normalisers.sum()
                - _RIDGE_PENALTY / 2 * trial_coefficients @ trial_coefficients
            )
            if objective < best_objective:
                step /= 4
                continue
            coefficients = trial_coefficients
            gain = objective - best_objective
            best_objective = objective
            means, covariances = _compute_moments(z_scores, weights)
            scores = true_statistics - design * means[:, powers]
            hessian = ridge + _compute_hessian(design, powers, covariances)
            step = np.linalg.solve(hessian, scores.sum(axis=0) - _RIDGE_PENALTY * coefficients)
            if gain < _TOLERANCE:
                break
        sandwich_factor = np.linalg.solve(hessian, np.asarray(np.linalg.qr(scores, "r")).T)
        covariance_factor = sandwich_factor * _DEVIATION_FACTOR * np.sqrt(held_out_fraction)
        return ExponentialTilt(self.interaction_features, coefficients, covariance_factor)

    def sample_coefficients(self, draw_count: int, rng: np.random.Generator) -> Floats:
        """Sample coefficients of shape (draw_count, terms)."""
        normals = rng.standard_normal((draw_count, self.covariance_factor.shape[1]))
        return self.coefficients + normals @ self.covariance_factor.T

    def compute_probabilities(
        self, points: Floats, candidates: Floats, coefficients: Floats
    ) -> Floats:
        """Return each candidate z-score's probability. `coefficients` are shared or per row."""
        powers, product_indices = _list_terms(len(self.interaction_features))
        design = _compute_feature_products(points[:, self.interaction_features])[:, product_indices]
        polynomials = _compute_polynomial_coefficients(design, powers, coefficients)
        weights, _ = _compute_softmax(_pad_to_lanes(candidates), polynomials)
        candidate_count = candidates.shape[1]
        probabilities = weights[:, :candidate_count]
        is_out_of_range = np.abs(candidates) > MAX_Z_SCORE
        if not is_out_of_range.any():
            return probabilities
        in_range_fractions = 1 - is_out_of_range.mean(axis=1, keepdims=True)
        return np.where(is_out_of_range, 1 / candidate_count, probabilities * in_range_fractions)


@cache
def _list_terms(feature_count: int) -> tuple[Indices, Indices]:
    """Return each term's candidate exponent minus 1, and its index among the feature products."""
    degrees = np.repeat([0, 1, 2], [1, feature_count, feature_count * (feature_count + 1) // 2])
    powers, product_indices = np.nonzero(np.arange(1, DEGREE + 1)[:, None] + degrees <= DEGREE)
    return powers, product_indices


def _compute_feature_products(features: Floats) -> Floats:
    columns = [np.ones(len(features)), *np.clip(features, -MAX_Z_SCORE, MAX_Z_SCORE, dtype=float).T]
    return np.column_stack([a * b for a, b in combinations_with_replacement(columns, 2)])


def _compute_scaled_powers(z_scores: Floats) -> Floats:
    return np.cumprod(z_scores[:, None] / np.arange(1, DEGREE + 1), axis=1)


def _compute_polynomial_coefficients(
    design: Floats, powers: Indices, coefficients: Floats
) -> Floats:
    """Return each row's coefficient of each power of the candidate, of shape (rows, DEGREE)."""
    return np.asarray(design * coefficients @ np.eye(DEGREE)[powers])


def _pad_to_lanes(z_scores: Floats) -> Floats:
    """Pad rows to a multiple of `LANES`, with values beyond `MAX_Z_SCORE` that get no weight."""
    width = -(-z_scores.shape[1] // LANES) * LANES
    padded = np.full((len(z_scores), width), 2 * MAX_Z_SCORE, np.float32)
    padded[:, : z_scores.shape[1]] = z_scores
    return padded


def _reshape_to_lanes(padded: Floats) -> Floats:
    return padded.reshape(len(padded), padded.shape[1] // LANES, LANES)


def _compute_softmax(z_scores: Floats, polynomials: Floats) -> tuple[Floats, Floats]:
    """Return each row's softmax weights within `MAX_Z_SCORE`, and its log normaliser."""
    weights, log_normalisers = np.empty_like(z_scores), np.empty(len(z_scores))
    _write_softmax(
        _reshape_to_lanes(z_scores), polynomials, _reshape_to_lanes(weights), log_normalisers
    )
    return weights, log_normalisers


@compiled
def _write_softmax(
    z_scores: Floats, polynomials: Floats, weights: Floats, log_normalisers: Floats
) -> None:
    for row in range(len(z_scores)):
        max_logit = splat(-1e30, z_scores)
        for vector in range(z_scores.shape[1]):
            z, logit = load(z_scores, (row, vector)), splat(0, z_scores)
            for power in range(DEGREE, 0, -1):
                logit = (logit + polynomials[row, power - 1]) * z * (1 / power)
            logit = where_greater(z * z, splat(MAX_Z_SCORE**2, z_scores), -1e9, logit)
            store(weights, (row, vector), logit)
            max_logit = maximum(max_logit, logit)
        max_logit = 0 - simd.reduce_min(0 - max_logit)
        weight_sum = splat(0, z_scores)
        for vector in range(z_scores.shape[1]):
            store(weights, (row, vector), exp(load(weights, (row, vector)) - max_logit))
            weight_sum += load(weights, (row, vector))
        total = reduce_sum(weight_sum)
        for vector in range(z_scores.shape[1]):
            store(weights, (row, vector), load(weights, (row, vector)) * (1 / total))
        log_normalisers[row] = simd.extract_lane(max_logit, 0) + np.log(float(total))


def _compute_moments(z_scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return each row's weighted means and covariances of the scaled powers of `z_scores`."""
    raw_moments = np.zeros((len(z_scores), 2 * DEGREE))
    _add_raw_moments(_reshape_to_lanes(z_scores), _reshape_to_lanes(weights), raw_moments)
    order = np.arange(DEGREE)
    factorials = np.cumprod(order + 1)
    means = raw_moments[:, :DEGREE]
    covariances = raw_moments[:, order[:, None] + order + 1] - means[:, :, None] * means[:, None]
    return means / factorials, covariances / np.outer(factorials, factorials)


@compiled
def _add_raw_moments(z_scores: Floats, weights: Floats, raw_moments: Floats) -> None:
    for row in range(len(z_scores)):
        for vector in range(z_scores.shape[1]):
            # In float64, since the covariances are small differences of these.
            term = load(weights, (row, vector)) + splat(0, raw_moments)
            for power in range(raw_moments.shape[1]):
                term *= load(z_scores, (row, vector))
                raw_moments[row, power] += reduce_sum(term)


def _compute_hessian(design: Floats, powers: Indices, covariances: Floats) -> Floats:
    blocks = [
        design[:, powers == k].T @ (design * covariances[:, k, powers]) for k in range(DEGREE)
    ]
    return np.vstack(blocks)
