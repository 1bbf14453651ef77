"""A smooth distribution of a numeric column's errors, which is cheap enough to fit eagerly."""

from dataclasses import dataclass

import numpy as np

from kernfill.backend.arrays import NonNegative, Positive, Range
from kernfill.impute.conditional.calibration.held_out_errors import ErrorScale
from kernfill.impute.conditional.calibration.support import POINT_MASS_FRACTION
from kernfill.impute.conditional.prediction import HeldOutPrediction, StackedPrediction
from kernfill.impute.distributions.location_scale import LocationScale, QuantileTable
from kernfill.tabular.encoding import NumericEncoder


@dataclass(frozen=True)
class ErrorModel:
    """Each cell's error is its `error_scale` times a standardised error from `quantile_table`."""

    column_scale: Positive  # the size of one z-score unit
    error_scale: ErrorScale
    quantile_table: QuantileTable
    mean_square: NonNegative  # of the standardised errors
    limits: Range  # the support, but infinite at a limit that has a point mass

    @classmethod
    def fit(
        cls, coder: NumericEncoder, held_out: HeldOutPrediction, support: tuple[float, float]
    ) -> "ErrorModel":
        true_values, prediction = held_out
        z = coder.compute_z_scores(true_values)
        residuals = z - coder.compute_z_scores(prediction.point_estimates)
        error_scale = ErrorScale.fit(prediction, np.abs(residuals))
        errors = residuals / error_scale(prediction)
        has_point_mass = [np.mean(true_values == limit) >= POINT_MASS_FRACTION for limit in support]
        lower, upper = np.where(has_point_mass, (-np.inf, np.inf), support).tolist()
        quantile_table = QuantileTable.from_errors(errors)
        mean_square = float(np.mean(errors**2))
        return cls(coder.scale, error_scale, quantile_table, mean_square, (lower, upper))

    def build_distribution(self, prediction: StackedPrediction) -> LocationScale:
        z_scales = prediction.widen_scales(self.error_scale(prediction), self.mean_square)
        scales = self.column_scale * z_scales
        centres = prediction.point_estimates
        return LocationScale(centres, scales, self.quantile_table).truncate(*self.limits)
