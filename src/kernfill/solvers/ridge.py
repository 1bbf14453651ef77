"""Laplace kernel features on a few landmarks, and ridge regression on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.linalg import lapack

from kernfill.backend import aligned_arrays, dense_products
from kernfill.backend.arrays import Float32Array, Floats, Indices, Shape
from kernfill.backend.threads import split_range

# No measurement of these values is on record.
_GRADIENT_ROWS = 256  # over which gradients are averaged
_GRADIENT_OUTPUTS = 6  # More outputs are randomly projected to this many.
_PILOT_ROWS = 2048, 4096  # Relevance is fitted on a quarter of the rows, within these limits.
_PILOT_LANDMARKS = 128, 256  # below the upper limit of `_PILOT_ROWS`, and at it
_PILOT_PENALTY = 0.1
_MAX_DUPLICATE_FRACTION = 0.005  # If a larger fraction of row pairs are equal, sums use float64.


@dataclass(frozen=True)
class LaplaceFeatures:
    """exp(−‖scales ∘ (x − landmark)‖), for each landmark."""

    scales: Annotated[Float32Array, Shape("width")]
    landmarks: Annotated[Float32Array, Shape("_ width")]  # scaled

    @classmethod
    def fit(cls, X: Floats, weights: Floats, landmark_count: int) -> "LaplaceFeatures":
        """Use the first `landmark_count` rows of `X` as landmarks.

        The length scale is twice the typical distance between rows under `weights`.
        """
        typical_distance = np.sqrt(2 * X[:256].var(axis=0) @ np.square(weights)) + 1e-6
        scales = (weights / (2 * typical_distance)).astype(np.float32)
        return cls(scales, X[:landmark_count] * scales)

    def __call__(self, X: Floats) -> Floats:
        padded = dense_products.compute_laplace_kernel(X * self.scales, self._packed_landmarks)
        return padded[:, : len(self.landmarks)]

    @cached_property
    def _packed_landmarks(self) -> Floats:
        return aligned_arrays.pack_rows(self.landmarks, multiple=dense_products.TILE_BLOCKS)


@dataclass(frozen=True)
class LaplaceRidge:
    """Kernel ridge regression on `LaplaceFeatures`: least squares with an RKHS norm penalty."""

    kernel: LaplaceFeatures
    coefficients: Floats  # The intercept is fitted, but not stored.

    @classmethod
    def fit(cls, X: Floats, Y: Floats, max_landmarks: int, penalty: float) -> "LaplaceRidge":
        """Fit on rows in random order."""
        kernel = LaplaceFeatures.fit(X, np.ones(X.shape[1], np.float32), max_landmarks)
        features = kernel(X)
        landmark_count = len(kernel.landmarks)
        system = penalty * features[:landmark_count]
        duplicate_count = np.count_nonzero(features[:landmark_count] > 0.999) - landmark_count
        # Centring fits the intercept, and keeps the system well enough conditioned for float32.
        feature_means = np.full(len(X), 1 / len(X), np.float32) @ features
        target_means = Y.mean(axis=0)
        features -= feature_means
        if duplicate_count > _MAX_DUPLICATE_FRACTION * landmark_count**2:
            system += _compute_float64_cross_product(features)
        else:
            system += dense_products.compute_cross_product(features)
        system.flat[:: landmark_count + 1] += 1e-6 * system.trace() + 1e-4
        inverse_factor = _compute_inverse_cholesky(system)
        coefficients = inverse_factor.T @ (inverse_factor @ (features.T @ (Y - target_means)))
        return cls(kernel, coefficients)

    def compute_sensitivity(self, X: Floats) -> Floats:
        """Return the mean squared gradient per coordinate, over the last `_GRADIENT_ROWS` rows."""
        X = X[-_GRADIENT_ROWS:]
        features, scaled = self.kernel(X), X * self.kernel.scales
        centres = self.kernel.landmarks
        norms = -np.log(features + 1e-30)
        gradient_weights = features * norms / (np.square(norms) + 1e-5)
        coefficients = self.coefficients.astype(np.float32)
        if coefficients.shape[1] > _GRADIENT_OUTPUTS:
            rng = np.random.default_rng(0)
            projection = rng.normal(size=(coefficients.shape[1], _GRADIENT_OUTPUTS))
            coefficients = coefficients @ projection.astype(np.float32)
        squared_gradients = np.zeros(X.shape[1], np.float32)
        for column in coefficients.T:
            weighted_centres = gradient_weights @ (column[:, None] * centres)
            gradient = (gradient_weights @ column)[:, None] * scaled - weighted_centres
            squared_gradients += np.einsum("ij,ij->j", gradient, gradient)
        return squared_gradients * np.square(self.kernel.scales)


def compute_column_relevance(X: Floats, Y: Floats, starts: Indices) -> Floats:
    """Return each column's mean squared gradient in a pilot fit, relative to the columns' mean.

    Column c spans `starts[c] : starts[c + 1]`. Rows are float32, in random order.
    """
    row_count = int(np.clip(len(X) // 4, *_PILOT_ROWS))
    X = X[:row_count]
    Y = Y[:row_count]
    landmark_count = _PILOT_LANDMARKS[1] if row_count == _PILOT_ROWS[1] else _PILOT_LANDMARKS[0]
    pilot = LaplaceRidge.fit(X, Y, landmark_count, _PILOT_PENALTY)
    gradients = np.add.reduceat(pilot.compute_sensitivity(X), starts[:-1]) / np.diff(starts) + 1e-20
    return np.asarray(gradients / gradients.mean() + 1e-6, np.float32)


def _compute_float64_cross_product(features: Floats) -> Floats:
    """Return the cross product in float64, for data with duplicate rows.

    In float32 their equal terms round alike, and the accumulated error exceeds the jitter.
    """
    chunks = (features[chunk].astype(float) for chunk in split_range(len(features), 4096))
    return np.asarray(sum(map(dense_products.compute_cross_product, chunks)))


def _compute_inverse_cholesky(matrix: Floats) -> Floats:
    """Return the lower triangular R with Rᵀ R = matrix⁻¹."""
    factor, info = lapack.spotrf(matrix, lower=True)
    if info:
        raise np.linalg.LinAlgError("The ridge system is not positive definite.")
    return np.asarray(lapack.strtri(factor, lower=True, overwrite_c=True)[0])
