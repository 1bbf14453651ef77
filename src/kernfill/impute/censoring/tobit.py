"""Normal linear regression with interval-censored responses (Tobin 1958)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr

from kernfill.backend.arrays import Floats, Positive, Shape
from kernfill.impute.censoring.covariates import TobitCovariates
from kernfill.impute.distributions.location_scale import STANDARD_NORMAL, LocationScale
from kernfill.tabular.columns import Column

_MAX_TERMS = 24
_OBSERVATIONS_PER_TERM = 8  # uncensored
_PRIOR_SCALES = 10.0, 1.0, 2.0  # of the intercept, a slope and log σ, all in z-scores
_MAX_Z_SCORE = 1e4  # replaces an infinite bound
_LOG_SQRT_2PI = np.log(2 * np.pi) / 2


@dataclass(frozen=True)
class Tobit:
    """A Tobit model of a response that is standardised by `centre` and `scale`.

    `parameters` holds the intercept, the slopes and log σ. `covariance_factor` is a square root
    of their posterior covariance.
    """

    is_logarithmic: bool
    centre: float
    scale: Positive
    covariates: TobitCovariates
    parameters: Annotated[Floats, Shape("size")]
    covariance_factor: Annotated[Floats, Shape("size size")]

    @classmethod
    def fit(
        cls,
        columns: Sequence[Column],
        values: Floats,
        target_column: int,
        lower: Floats,
        upper: Floats,
    ) -> "Tobit":
        """Fit on the linear or the log scale, whichever has the higher posterior density.

        Each response lies in [`lower`, `upper`], which are equal for an uncensored one.
        """
        log_options = [False, True] if (upper > 0).all() else [False]
        candidates = [
            cls._fit_on_scale(columns, values, target_column, lower, upper, is_logarithmic)
            for is_logarithmic in log_options
        ]
        return min(candidates, key=lambda candidate: candidate[1])[0]

    @classmethod
    def _fit_on_scale(
        cls,
        columns: Sequence[Column],
        values: Floats,
        target_column: int,
        lower: Floats,
        upper: Floats,
        is_logarithmic: bool,
    ) -> tuple["Tobit", float]:
        transformed_lower = _transform_response(lower, is_logarithmic)
        transformed_upper = _transform_response(upper, is_logarithmic)
        is_uncensored = lower == upper
        finite_lower = np.where(np.isfinite(transformed_lower), transformed_lower, 0)
        initial_response = np.where(np.isfinite(transformed_upper), transformed_upper, finite_lower)
        max_terms = min(_MAX_TERMS, int(is_uncensored.sum()) // _OBSERVATIONS_PER_TERM)
        covariates = TobitCovariates.from_values(
            columns, values, target_column, initial_response, max_terms
        )
        design, missing = covariates.build_design_matrix(values)
        centre, scale = float(initial_response.mean()), float(initial_response.std()) or 1.0
        parameters = np.zeros(design.shape[1] + 1)
        model = cls(is_logarithmic, centre, scale, covariates, parameters, np.eye(len(parameters)))
        z_lower, z_upper = model._standardise_response(lower), model._standardise_response(upper)
        bounds = [(None, None)] * design.shape[1] + [(-7, 7)]
        for _ in range(3 if missing.any() else 1):  # `missing_variance` depends on the slopes.
            missing_variance = covariates.compute_missing_variance(missing, parameters[1:-1])
            loss = partial(_compute_loss, design, missing_variance, z_lower, z_upper)
            result = minimize(loss, parameters, jac=True, method="L-BFGS-B", bounds=bounds)
            parameters = result.x
        steps = 1e-5 * np.eye(len(parameters))
        differences = [loss(parameters + step)[1] - loss(parameters - step)[1] for step in steps]
        hessian = np.array(differences) / 2e-5
        eigenvalues, eigenvectors = np.linalg.eigh(hessian / 2 + hessian.T / 2)
        covariance_factor = eigenvectors / np.sqrt(np.maximum(eigenvalues, _PRIOR_SCALES[0] ** -2))
        log_jacobian = is_uncensored.sum() * np.log(scale)
        if is_logarithmic:
            log_jacobian += transformed_upper[is_uncensored].sum()
        model = replace(model, parameters=parameters, covariance_factor=covariance_factor)
        return model, result.fun + log_jacobian

    def draw_parameters(self, rng: np.random.Generator) -> "Tobit":
        """Return a copy with parameters sampled from their posterior, and zero covariance."""
        normals = rng.standard_normal(len(self.parameters))
        parameters = self.parameters + self.covariance_factor @ normals
        return replace(self, parameters=parameters, covariance_factor=0 * self.covariance_factor)

    def predict(self, values: Floats) -> LocationScale:
        """Predict the distribution of each row's response, before any truncation."""
        design, missing = self.covariates.build_design_matrix(values)
        centres = self.centre + self.scale * design @ self.parameters[:-1]
        variances = (
            np.exp(2 * self.parameters[-1])
            + self.covariates.compute_missing_variance(missing, self.parameters[1:-1])
            + np.square(design @ self.covariance_factor[:-1]).sum(axis=1)
        )
        scales = self.scale * np.sqrt(variances)
        return LocationScale(centres, scales, STANDARD_NORMAL, self.is_logarithmic)

    def _standardise_response(self, values: Floats) -> Floats:
        z = (_transform_response(values, self.is_logarithmic) - self.centre) / self.scale
        return np.clip(z, -_MAX_Z_SCORE, _MAX_Z_SCORE)


def _transform_response(values: Floats, is_logarithmic: bool) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(values, 0)) if is_logarithmic else values


def _compute_log_mass(a: Floats, b: Floats) -> Floats:
    """Compute log P(a < Z < b) for a standard normal Z, from the numerically stable tail."""
    log_lower, log_upper = log_ndtr(np.where(a + b > 0, [-b, -a], [a, b]))
    return np.asarray(log_upper + np.log(-np.expm1(np.minimum(log_lower - log_upper, -1e-300))))


def _compute_hazard(z: Floats, log_mass: Floats) -> Floats:
    return np.asarray(np.exp(np.minimum(-(z**2) / 2 - _LOG_SQRT_2PI - log_mass, 50)))


def _compute_loss(
    design: Floats, missing_variance: Floats, lower: Floats, upper: Floats, parameters: Floats
) -> tuple[float, Floats]:
    """Compute the negative log posterior and its gradient."""
    noise_variance = np.exp(2 * parameters[-1])
    means = design @ parameters[:-1]
    sigmas = np.sqrt(noise_variance + missing_variance)
    is_censored = lower < upper
    z = (lower - means) / sigmas
    losses = z**2 / 2 + np.log(sigmas) + _LOG_SQRT_2PI
    mean_gradient, sigma_gradient = -z, 1 - z**2
    a, b = z[is_censored], ((upper - means) / sigmas)[is_censored]
    log_mass = _compute_log_mass(a, b)
    hazard_a, hazard_b = _compute_hazard(a, log_mass), _compute_hazard(b, log_mass)
    losses[is_censored] = -log_mass
    mean_gradient[is_censored] = hazard_b - hazard_a
    sigma_gradient[is_censored] = b * hazard_b - a * hazard_a
    prior_precision = np.repeat(_PRIOR_SCALES, [1, len(parameters) - 2, 1]) ** -2
    gradient = np.append(
        mean_gradient / sigmas @ design, sigma_gradient @ (noise_variance / sigmas**2)
    )
    loss = losses.sum() + prior_precision @ parameters**2 / 2
    return loss, gradient + prior_precision * parameters
