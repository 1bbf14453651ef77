"""The predictive distribution of a categorical column."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Positive
from kernfill.impute.conditional.calibration.base import DrawParameters
from kernfill.impute.conditional.calibration.bootstrap import (
    WildBootstrap,
    multiply_by_draw,
    sample_categorical,
)
from kernfill.impute.conditional.prediction import HeldOutPrediction, StackedPrediction
from kernfill.impute.conditional.tuning import TUNING
from kernfill.solvers.ridge import LaplaceFeatures
from kernfill.tabular.encoding import CategoricalEncoder, merge_rare_categories

_POWERS = 1, 0.85, 1.2, 1.5, 2
_FLOORS = 0.1, 0.03, 0.01, 0.003, 0.001
_POWER_PENALTY = 8  # on log(power)², so that small samples keep the power near 1. Not tuned.
_MIN_TUNING_CELLS = 200
_MAX_TUNING_PROBABILITIES = 200_000  # cells × levels; bounds the grid search's time


@dataclass(frozen=True)
class CategoricalDistribution:
    """Predicted probabilities, with the `floor` and `power` that minimise held-out log loss."""

    class_count: int
    power: Positive
    floor: Positive
    min_probability: Positive
    bootstrap: WildBootstrap

    @classmethod
    def fit(
        cls,
        coder: CategoricalEncoder,
        kernel: LaplaceFeatures,
        held_out: HeldOutPrediction,
        observed_values: Floats,
    ) -> "CategoricalDistribution":
        """Calibrate on `held_out`. `observed_values` holds all of the column's observed cells."""
        true_levels = held_out.true_values.astype(np.intp)
        probabilities = held_out.prediction.values
        max_tuning_cells = max(
            _MIN_TUNING_CELLS, _MAX_TUNING_PROBABILITIES // probabilities.shape[1]
        )
        tuning_rows = np.arange(min(len(true_levels), max_tuning_cells))
        min_probability = 1 / (len(coder.level_frequencies) * (len(true_levels) + 2))
        class_count = coder.class_count

        def compute_loss(candidate: tuple[float, float]) -> float:
            calibrated = _calibrate_probabilities(
                probabilities[tuning_rows], *candidate, min_probability
            )
            log_likelihood = np.log(calibrated[tuning_rows, true_levels[tuning_rows]]).sum()
            return float(-log_likelihood + _POWER_PENALTY * np.log(candidate[0]) ** 2)

        power, floor = min(product(_POWERS, _FLOORS), key=compute_loss)
        one_hot = np.minimum(true_levels, class_count - 1)[:, None] == np.arange(class_count)
        calibrated = _calibrate_probabilities(probabilities, power, floor, min_probability)
        residuals = one_hot - merge_rare_categories(calibrated, class_count)
        held_out_fraction = len(true_levels) / len(observed_values)
        bootstrap_fit = WildBootstrap.fit(
            kernel,
            held_out.prediction.features,
            residuals,
            np.ones(len(residuals)),
            held_out_fraction,
        )
        return cls(class_count, power, floor, min_probability, bootstrap_fit.bootstrap)

    def predict_probabilities(self, prediction: StackedPrediction, level_values: Floats) -> Floats:
        """Return the probabilities averaged over draws. Their mode is the point estimate."""
        design = self.bootstrap.build_design_matrix(prediction.features)
        return self._compute_mean_probabilities(prediction, design)

    def sample_parameters(self, draw_count: int, rng: np.random.Generator) -> DrawParameters:
        """Sample each draw's deviation from the bootstrap's mean coefficients."""
        coefficients = self.bootstrap.sample_coefficients(draw_count, rng)
        return DrawParameters(coefficients - self.bootstrap.coefficients, np.empty((draw_count, 0)))

    def compute_draw_probabilities(
        self,
        prediction: StackedPrediction,
        parameters: DrawParameters,
        draw_indices: Indices,
        level_values: Floats | None = None,
    ) -> Floats:
        design = self.bootstrap.build_design_matrix(prediction.features)
        probabilities = self._compute_mean_probabilities(prediction, design)
        shifts = multiply_by_draw(design, parameters.bootstrap, draw_indices)
        return self._shift_probabilities(probabilities, shifts)

    def sample_values(
        self,
        prediction: StackedPrediction,
        parameters: DrawParameters,
        draw_indices: Indices,
        uniforms: Floats,
    ) -> Floats:
        probabilities = self.compute_draw_probabilities(prediction, parameters, draw_indices)
        return sample_categorical(probabilities, uniforms[:, 0]).astype(float)

    def compute_quantiles(
        self,
        prediction: StackedPrediction,
        parameters: DrawParameters,
        draw_indices: Indices,
        uniforms: Floats,
        is_serial: bool,
    ) -> Floats:
        """Delegate to `sample_values`, which is already monotone in `uniforms[:, 0]`."""
        return self.sample_values(prediction, parameters, draw_indices, uniforms)

    def _compute_mean_probabilities(self, prediction: StackedPrediction, design: Floats) -> Floats:
        probabilities = _calibrate_probabilities(
            prediction.values, self.power, self.floor, self.min_probability
        )
        shifts = design @ self.bootstrap.coefficients
        probabilities = self._shift_probabilities(probabilities, shifts)
        # Cap levels that the shift made more probable than the point estimate, just below it.
        mode_index = np.arange(len(probabilities)), prediction.values.argmax(axis=1)
        is_tied = probabilities >= probabilities[mode_index][:, None]
        tie_probability = (probabilities * is_tied).sum(axis=1) / is_tied.sum(axis=1)
        probabilities = np.where(is_tied, np.inf, probabilities)
        probabilities = np.minimum(probabilities, tie_probability[:, None])
        probabilities[mode_index] *= 1 + 1e-6
        return _normalise_rows(probabilities)

    def _shift_probabilities(self, probabilities: Floats, shifts: Floats) -> Floats:
        """Apply `shifts`, at most doubling a probability, so that near-certain levels stay so."""
        relative_shifts = shifts / merge_rare_categories(probabilities, self.class_count)
        max_shift = TUNING.max_probability_shift
        factors = 1 + np.clip(relative_shifts, -max_shift, max_shift)
        level_classes = np.minimum(np.arange(probabilities.shape[1]), self.class_count - 1)
        return _normalise_rows(probabilities * factors[:, level_classes])


def _calibrate_probabilities(
    probabilities: Floats, power: float, floor: float, min_probability: float
) -> Floats:
    weights = (probabilities + floor / probabilities.shape[1]) ** power + min_probability
    return _normalise_rows(weights)


def _normalise_rows(weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
