"""A wild bootstrap of a column's parameter uncertainty, as proper multiple imputation requires."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Shape, Vector
from kernfill.backend.jit import compiled
from kernfill.impute.conditional.features import CellFeatures
from kernfill.impute.conditional.tuning import TUNING
from kernfill.solvers.ridge import LaplaceFeatures

# The first three were measured on pooled analyses.
KERNEL_FEATURE_COUNT = 64
_KERNEL_PENALTY = 0.075
_WIDTH_PENALTY = 20  # ridge penalty on the inputs, times input_count² / held-out cells
_VARIANCE_FLOOR = 0.25  # added to each row's relative variance, so none dominates. Not tuned.
_MIN_ERROR_VARIANCE_FRACTION = 0.3  # that draws always retain. Not tuned.
# Quantiles of the linear prediction at which the slope may change: lower, upper, lower, upper.
# No cell lies beyond the last two, so each draw samples that change from a prior.
_TAIL_QUANTILES = 0.2, 0.8, 0, 1
_TAIL_DIRECTIONS = np.array([-1, 1, -1, 1])
# The prior's standard deviation, relative to the residuals', is interpolated over the z-score of
# the tail's last cell. These, the quantiles and the penalty were measured on a skewed predictor.
_TAIL_Z_SCORES, _TAIL_DEVIATIONS = (3, 4.5), (0.1, 1.4)
_TAIL_PENALTY = 0.1
_REPLICATE_COUNT = 48  # A draw mixes them with normal weights, preserving their covariance.


class BootstrapFit(NamedTuple):
    bootstrap: "WildBootstrap"
    loo_residuals: Floats  # leave-one-out, since a missing cell is not in the fit either
    error_factor: float  # shrinks sampled errors to offset the fit's own variance
    fit_deviations: Floats  # (rows, 1), numeric only: standard deviation of the fit across draws

    def scale_correction(self, fraction: float, residuals: Floats) -> "BootstrapFit":
        """Return the fit with only `fraction` of its correction to the original `residuals`."""
        original = self.bootstrap
        replicates = original.replicates.copy()
        # Only the correction uses the kernel features, so their variance is scaled with it.
        kernel_terms = slice(len(original.kernel.scales) + 2, -len(original.knots))
        replicates[:, kernel_terms] *= np.sqrt(max(fraction, 0))
        coefficients = fraction * original.coefficients
        bootstrap = replace(original, coefficients=coefficients, replicates=replicates)
        remaining_residuals = self.loo_residuals + (1 - fraction) * (residuals - self.loo_residuals)
        error_factor = 1 - fraction * (1 - self.error_factor)
        return BootstrapFit(bootstrap, remaining_residuals, error_factor, self.fit_deviations)


@dataclass(frozen=True)
class WildBootstrap:
    """A ridge regression of the held-out residuals on their inputs and a few kernel features.

    It undoes the shrinkage that helps a point estimate but would bias an analysis. Refitting it
    to residuals with random multipliers gives each draw its own coefficients.
    """

    kernel: LaplaceFeatures
    knots: Vector  # values of the linear prediction beyond which a tail has its own slope
    centre: Annotated[Floats, Shape("terms")]
    coefficients: Annotated[Floats, Shape("terms outputs")]
    replicates: Annotated[Floats, Shape("_ terms outputs")]  # deviations from `coefficients`

    @classmethod
    def fit(
        cls,
        kernel: LaplaceFeatures,
        features: CellFeatures,
        residuals: Floats,
        scales: Floats,
        held_out_fraction: float,
        z_range: Floats | None = None,
    ) -> BootstrapFit:
        """Fit to `residuals`, which come from `held_out_fraction` of the column's observed cells.

        For a numeric column, `z_range` holds the minimum and maximum z-score.
        """
        quantiles = () if z_range is None else _TAIL_QUANTILES
        knots = np.quantile(features.linear_mean[:, 0].astype(float), quantiles)
        design = _build_design_matrix(kernel, knots, features)
        centre = np.append(0, design[:, 1:].mean(axis=0, dtype=float))
        design = design - centre
        input_count = len(kernel.scales)
        linear_term_count = 1 + input_count + features.linear_mean.shape[1]
        penalty = np.full(design.shape[1], _KERNEL_PENALTY)
        penalty[:linear_term_count] = 1 + _WIDTH_PENALTY * input_count**2 / len(design)
        penalty[0] = 1e-3  # the intercept
        penalty[len(penalty) - len(knots) :] = _TAIL_PENALTY
        weighted_design = design.T / (np.square(scales / scales.mean()) + _VARIANCE_FLOOR)
        projection = np.linalg.inv(weighted_design @ design + np.diag(penalty)) @ weighted_design
        coefficients = projection @ residuals
        leverage = np.einsum("rf,fr->r", design, projection)[:, None]
        loo_residuals = (residuals - design @ coefficients) / (1 - leverage)
        multiplier_scale = np.float32(np.sqrt(held_out_fraction / _REPLICATE_COUNT))
        multipliers = _generate_multipliers(len(design)) * multiplier_scale
        perturbed_residuals = multipliers[:, :, None] * loo_residuals.astype(np.float32)[:, None]
        replicates = np.tensordot(projection.astype(np.float32), perturbed_residuals, 1)
        replicates = replicates.swapaxes(0, 1).copy()
        fit_deviations = np.zeros(0)
        if z_range is not None:
            relative_deviations = np.interp(np.abs(z_range), _TAIL_Z_SCORES, _TAIL_DEVIATIONS)
            prior_deviations = relative_deviations[:, None] * loo_residuals.std()
            prior_samples = np.random.default_rng(1).standard_normal((_REPLICATE_COUNT, 2, 1))
            replicates[:, -2:] = prior_samples * prior_deviations / np.sqrt(_REPLICATE_COUNT)
            fit_deviations = np.linalg.norm(design @ replicates[:, :, 0].T, axis=1, keepdims=True)
        # The fit's noise enters three times: in these residuals, in the fit, and in the bootstrap.
        # Sampled errors are shrunk to offset it, or draws would vary more than the column does.
        noise_fraction = np.sum(design.T @ design * (projection @ projection.T)) / len(design)
        error_factor = float(np.sqrt(max(_MIN_ERROR_VARIANCE_FRACTION, 1 - 3 * noise_fraction)))
        bootstrap = cls(kernel, knots, centre, coefficients, replicates)
        return BootstrapFit(bootstrap, loo_residuals, error_factor, fit_deviations)

    def sample_coefficients(self, draw_count: int, rng: np.random.Generator) -> Floats:
        """Sample coefficients of shape (draw_count, terms, outputs)."""
        mixing_weights = rng.standard_normal((draw_count, len(self.replicates)), np.float32)
        return np.asarray(self.coefficients + np.tensordot(mixing_weights, self.replicates, 1))

    def build_design_matrix(self, features: CellFeatures) -> Floats:
        design = _build_design_matrix(self.kernel, self.knots, features)
        return design - self.centre.astype(np.float32)


@lru_cache(8)
def _generate_multipliers(row_count: int) -> Floats:
    return np.random.default_rng(0).standard_normal((row_count, _REPLICATE_COUNT), np.float32)


def multiply_by_draw(design: Floats, coefficients: Floats, draw_indices: Indices) -> Floats:
    """Multiply each row of `design` by its draw's `coefficients`. `draw_indices` must be sorted."""
    products = np.empty((len(draw_indices), coefficients.shape[2]))
    offsets = np.searchsorted(draw_indices, np.arange(len(coefficients) + 1))
    coefficients = coefficients.astype(np.float32)
    for draw in range(draw_indices[0], draw_indices[-1] + 1):
        rows = slice(offsets[draw], offsets[draw + 1])
        products[rows] = design[rows] @ coefficients[draw]
    return products


def sample_categorical(probabilities: Floats, uniforms: Floats) -> Indices:
    """Sample one column index per row of `probabilities`, by inverting the CDF at `uniforms`."""
    indices = np.zeros(len(probabilities), np.intp)
    _invert_cdf(np.ascontiguousarray(probabilities, float), uniforms.astype(float), indices)
    return indices


@compiled
def _invert_cdf(probabilities: Floats, uniforms: Floats, indices: Indices) -> None:
    for row in range(len(probabilities)):
        cumulative, count = 0.0, 0
        for j in range(probabilities.shape[1] - 1):
            cumulative += probabilities[row, j]
            count += cumulative < uniforms[row]
        indices[row] = count


def _build_design_matrix(kernel: LaplaceFeatures, knots: Floats, features: CellFeatures) -> Floats:
    X = features.points[:, : len(kernel.scales)]
    excess = (features.linear_mean[:, :1] - knots) * _TAIL_DIRECTIONS[: len(knots)]
    linear_terms = TUNING.linear_gain * features.linear_mean
    terms = [np.ones((len(X), 1)), X, linear_terms, kernel(X), np.maximum(excess, 0)]
    return np.hstack(terms, dtype=np.float32)
