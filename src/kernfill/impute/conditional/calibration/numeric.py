"""The predictive distribution of a numeric column, calibrated on held-out errors."""

from dataclasses import dataclass, replace

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask, NonNegative, Range
from kernfill.backend.jit import compiled
from kernfill.backend.scalar_access import item
from kernfill.impute.conditional.calibration.base import DrawParameters
from kernfill.impute.conditional.calibration.bootstrap import (
    WildBootstrap,
    multiply_by_draw,
    sample_categorical,
)
from kernfill.impute.conditional.calibration.exponential_tilt import ExponentialTilt
from kernfill.impute.conditional.calibration.held_out_errors import ErrorScale, HeldOutErrors
from kernfill.impute.conditional.calibration.support import (
    POINT_MASS_FRACTION,
    CompiledSupport,
    NumericSupport,
    snap_value,
)
from kernfill.impute.conditional.prediction import HeldOutPrediction, StackedPrediction
from kernfill.impute.conditional.tuning import TUNING
from kernfill.solvers.ridge import LaplaceFeatures
from kernfill.tabular.encoding import NumericEncoder


@dataclass(frozen=True)
class NumericDistribution:
    """A cell's error is its scale times the standardised error of a similar held-out cell."""

    coder: NumericEncoder
    support: NumericSupport
    prediction_range: Range  # of point estimates, in z-scores
    extrapolation_weight: NonNegative  # of the linear prediction beyond that range
    error_scale: ErrorScale
    held_out: HeldOutErrors
    bootstrap: WildBootstrap
    tilt: ExponentialTilt

    @classmethod
    def fit(
        cls,
        coder: NumericEncoder,
        kernel: LaplaceFeatures,
        held_out: HeldOutPrediction,
        observed_values: Floats,
        prediction_range: tuple[float, float],
        limits: tuple[float, float],
        interaction_features: Indices,
        shrinkage: float,
    ) -> "NumericDistribution":
        """Calibrate on `held_out`, with draws restricted to `limits`.

        `observed_values` holds all of the column's observed cells.
        """
        true_values, prediction = held_out
        z = coder.compute_z_scores(true_values)
        held_out_fraction = len(true_values) / len(observed_values)
        residuals = z - coder.compute_z_scores(prediction.point_estimates)
        linear_mean = prediction.base_predictions["linear"].mean[:, 0]
        error_ratio = np.mean(residuals**2) / (np.mean((linear_mean - z) ** 2) + 1e-12)
        extrapolation_weight = min(1.0, float(error_ratio))
        error_scale = ErrorScale.fit(prediction, np.abs(residuals))
        scales = error_scale(prediction)
        z_range = np.array([z.min(), z.max()])
        bootstrap_fit = WildBootstrap.fit(
            kernel, prediction.features, residuals[:, None], scales, held_out_fraction, z_range
        )
        bootstrap_fit = bootstrap_fit.scale_correction(shrinkage, residuals[:, None])
        unique_values, counts = np.unique(observed_values, return_counts=True)
        min_count = max(3, POINT_MASS_FRACTION * len(observed_values))
        loo_residuals = bootstrap_fit.loo_residuals[:, 0]
        held_out_errors = HeldOutErrors(
            true_values,
            prediction.point_estimates,
            scales,
            standardised_errors=residuals / scales,
            sampling_errors=bootstrap_fit.error_factor * loo_residuals / scales,
            is_point_mass=np.isin(true_values, unique_values[counts >= min_count]),
        )
        support = NumericSupport.from_values(observed_values, limits)
        uniform_tilt = ExponentialTilt.create_uniform(interaction_features)
        untilted = cls(
            coder,
            support,
            prediction_range,
            extrapolation_weight,
            error_scale,
            held_out_errors,
            bootstrap_fit.bootstrap,
            uniform_tilt,
        )
        shifts = residuals - loo_residuals
        uniforms = np.random.default_rng(1).random((len(z), 2))
        candidates = untilted._build_candidates(
            prediction, shifts, uniforms, bootstrap_fit.fit_deviations
        )
        points = prediction.features.points
        tilt = uniform_tilt.refit(points, z, coder.compute_z_scores(candidates), held_out_fraction)
        return replace(untilted, tilt=replace(tilt, coefficients=shrinkage * tilt.coefficients))

    def predict_interval(
        self, prediction: StackedPrediction, level: float
    ) -> tuple[Floats, Floats]:
        """Return a conformal interval from similar cells, widened to contain the point estimate."""
        estimates = prediction.point_estimates
        centres, scales = self._compute_location_scale(prediction)
        neighbour_count = max(TUNING.min_interval_cells, 8 / (1 - level))
        neighbours = self.held_out.find_nearest_cells(estimates, scales, neighbour_count)
        errors = np.sort(self.held_out.standardised_errors[neighbours], axis=1)
        scales = self.coder.scale * _widen_scales(scales, errors, prediction)
        tail_count = (errors.shape[1] + 1) * (1 - level) / 2
        if tail_count < 1:  # Too few cells for this level: scale up the largest error.
            errors = np.abs(errors).max(axis=1, keepdims=True) * [-1, 1] / np.sqrt(tail_count)
        rank = max(int(tail_count), 1)
        # The errors are relative to point estimates, so each limit also covers that origin.
        lower = self.support.snap_values(
            np.minimum(centres, estimates) + scales * errors[:, rank - 1]
        )
        upper = self.support.snap_values(np.maximum(centres, estimates) + scales * errors[:, -rank])
        return np.minimum(lower, estimates), np.maximum(upper, estimates)

    def predict_probabilities(self, prediction: StackedPrediction, level_values: Floats) -> Floats:
        """Return the probabilities of `level_values`: two binary values, or ordinal indices."""
        if len(level_values) == 2:  # The mean gives the probability.
            floor = TUNING.uniform_probability / 2
            upper_probability = np.interp(
                prediction.point_estimates, level_values, (floor, 1 - floor)
            )
            return np.column_stack([1 - upper_probability, upper_probability])
        parameters = self.sample_parameters(TUNING.averaged_replicates, np.random.default_rng(0))
        return self.compute_draw_probabilities(prediction, parameters, None, level_values)

    def compute_draw_probabilities(
        self,
        prediction: StackedPrediction,
        parameters: DrawParameters,
        draw_indices: Indices | None,
        level_values: Floats,
    ) -> Floats:
        """Return the probabilities of evenly spaced `level_values` under each row's draw.

        If `draw_indices` is None, average over the draws in `parameters`.
        """
        rng = np.random.default_rng(0)
        rows, level_indices = np.arange(len(prediction.values)), np.arange(len(level_values))
        floor = TUNING.uniform_probability / len(level_values)
        totals = np.full((len(rows), len(level_values)), floor)
        replicate_weight = (1 - TUNING.uniform_probability) / TUNING.averaged_replicates
        for replicate in range(TUNING.averaged_replicates):
            row_draws = np.full(len(rows), replicate) if draw_indices is None else draw_indices
            candidates, probabilities = self._build_weighted_candidates(
                prediction, parameters, row_draws, rng.random(2)
            )
            levels = np.rint(np.interp(candidates, level_values, level_indices)).astype(np.intp)
            np.add.at(totals, (rows[:, None], levels), replicate_weight * probabilities)
        return totals

    def sample_parameters(self, draw_count: int, rng: np.random.Generator) -> DrawParameters:
        bootstrap_coefficients = self.bootstrap.sample_coefficients(draw_count, rng)
        return DrawParameters(
            bootstrap_coefficients, self.tilt.sample_coefficients(draw_count, rng)
        )

    def sample_values(
        self,
        prediction: StackedPrediction,
        parameters: DrawParameters,
        draw_indices: Indices,
        uniforms: Floats,
    ) -> Floats:
        candidates, probabilities = self._build_weighted_candidates(
            prediction, parameters, draw_indices, uniforms[:, 1:]
        )
        indices = sample_categorical(probabilities, uniforms[:, 0])
        return candidates[np.arange(len(indices)), indices]

    def compute_quantiles(
        self,
        prediction: StackedPrediction,
        parameters: DrawParameters,
        draw_indices: Indices,
        uniforms: Floats,
        is_serial: bool,
    ) -> Floats:
        """Sample like `sample_values`, but monotonically in `uniforms[:, 0]`.

        If `is_serial`, the error comes from all held-out cells, since donors that change from row
        to row would put jumps into the path.
        """
        if is_serial and self.held_out.is_point_mass.mean() < POINT_MASS_FRACTION:
            shifts = self._compute_shifts(prediction, parameters, draw_indices)
            centres, scales = self._compute_location_scale(prediction)
            sorted_errors = np.sort(self.held_out.sampling_errors)
            quantiles = np.interp(
                uniforms[:, 0], np.linspace(0, 1, len(sorted_errors)), sorted_errors
            )
            errors = shifts + _widen_scales(scales, sorted_errors[None], prediction) * quantiles
            values = self.support.snap_values(centres + self.coder.scale * errors)
            return np.clip(values, *self.support.limits)
        candidates, probabilities = self._build_weighted_candidates(
            prediction, parameters, draw_indices, uniforms[:, 1:]
        )
        rows = np.arange(len(draw_indices))
        order = np.argsort(candidates, axis=1)
        ranks = sample_categorical(probabilities[rows[:, None], order], uniforms[:, 0])
        return candidates[rows, order[rows, ranks]]

    def _compute_shifts(
        self, prediction: StackedPrediction, parameters: DrawParameters, draw_indices: Indices
    ) -> Floats:
        """Return the bootstrap's correction of each row under its draw, in z-scores."""
        design = self.bootstrap.build_design_matrix(prediction.features)
        return multiply_by_draw(design, parameters.bootstrap, draw_indices)[:, 0]

    def _build_weighted_candidates(
        self,
        prediction: StackedPrediction,
        parameters: DrawParameters,
        draw_indices: Indices,
        uniforms: Floats,
    ) -> tuple[Floats, Floats]:
        """Return each row's candidate values and their probabilities."""
        shifts = self._compute_shifts(prediction, parameters, draw_indices)
        candidates = self._build_candidates(prediction, shifts, uniforms)
        z_scores = self.coder.compute_z_scores(candidates)
        probabilities = self.tilt.compute_probabilities(
            prediction.features.points, z_scores, parameters.tilt[draw_indices]
        )
        return candidates, probabilities

    def _build_candidates(
        self,
        prediction: StackedPrediction,
        shifts: Floats,
        uniforms: Floats,
        fit_deviations: Floats | None = None,
    ) -> Floats:
        """Return candidate values: the centres plus `shifts` plus the donors' errors.

        For the held-out cells themselves, `fit_deviations` gives the standard deviation of `shifts`
        across draws. The tilt is then fitted on candidates as noisy as a draw's, and corrects for
        that noise too.
        """
        held_out_errors = self.held_out
        centres, scales = self._compute_location_scale(prediction)
        shifts = self.coder.scale * shifts
        # A donated point mass is not shifted, so the shift acts through the choice of donor.
        query_centres = centres + held_out_errors.is_point_mass.mean() * shifts
        anchors = held_out_errors.sample_anchors(query_centres, scales, self.coder.scale, uniforms)
        donors = held_out_errors.donor_indices[anchors, 1:]
        if fit_deviations is not None:
            substitutes = held_out_errors.donor_indices[anchors, :1]
            donors = np.where(donors == np.arange(len(donors))[:, None], substitutes, donors)
        errors = held_out_errors.sampling_errors.take(donors)
        errors *= self.coder.scale * _widen_scales(scales, errors, prediction)[:, None]
        if fit_deviations is not None:
            noise = np.random.default_rng(0).standard_normal(donors.shape, np.float32)
            errors += self.coder.scale * fit_deviations * noise
        _convert_errors_to_values(
            centres + shifts,
            donors,
            held_out_errors.true_values,
            held_out_errors.is_point_mass.view(np.uint8),
            self.support.compiled_support,
            errors,
        )
        return errors

    def _compute_location_scale(self, prediction: StackedPrediction) -> tuple[Floats, Floats]:
        """Return the centres and scales of the distributions.

        Point estimates are clipped to `prediction_range`. The centres follow the linear prediction
        beyond it by `extrapolation_weight`, which measures its relative held-out accuracy.
        """
        linear_mean = prediction.features.linear_mean[:, 0].astype(float)
        excess = linear_mean - np.clip(linear_mean, *self.prediction_range)
        centres = prediction.point_estimates + self.coder.scale * self.extrapolation_weight * excess
        scale_factor = 1 + TUNING.extrapolation_scale - self.extrapolation_weight
        return centres, self.error_scale(prediction) + scale_factor * np.abs(excess) / 2


def _widen_scales(scales: Floats, errors: Floats, prediction: StackedPrediction) -> Floats:
    """Widen `scales` so that the donors' `errors` include the extrapolation variance."""
    if not prediction.extrapolation_variance.any():
        return scales
    return prediction.widen_scales(scales, np.mean(np.square(errors), axis=1))


@compiled
def _convert_errors_to_values(
    centres: Floats,
    donors: Indices,
    true_values: Floats,
    is_point_mass: Mask,
    support: CompiledSupport,
    errors: Floats,
) -> None:
    """Overwrite `errors` with values in `support`.

    The donor's true value is used if it is a point mass, or if centre plus error is out of bounds.
    """
    for row in range(len(errors)):
        for j in range(errors.shape[1]):
            value, donor = centres[row] + errors[row, j], donors[row, j]
            use_donor_value = (
                (item(is_point_mass, donor) > 0) | (value < support.lower) | (value > support.upper)
            )
            value = snap_value(support, item(true_values, donor) if use_donor_value else value)
            errors[row, j] = min(max(value, support.lower), support.upper)
