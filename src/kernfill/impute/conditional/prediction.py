"""Stacked predictions for cells of one column, from which predictive distributions are built."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.impute.conditional.features import CellFeatures
from kernfill.impute.conditional.regressors import BasePrediction

_MIN_MEAN_SQUARE = 1e-3  # avoids division by a mean squared error near 0


class StackedPrediction(NamedTuple):
    """The stacked prediction for cells of one column, with its base predictions and features."""

    values: Floats  # (rows, 1) for a numeric column, or (rows, levels) of probabilities
    base_predictions: Mapping[str, BasePrediction]  # clipped to the column's limits
    features: CellFeatures
    # Out-of-distribution (OOD) scores in [0, 1]: how much less informative than any held-out row.
    ood_scores: Floats
    extrapolation_variance: Floats  # z-score variance that held-out errors do not cover

    @property
    def point_estimates(self) -> Floats:
        """The predicted value, or the index of the most probable level."""
        values = self.values
        return values[:, 0] if values.shape[1] == 1 else values.argmax(axis=1).astype(float)

    def take(self, rows: Indices) -> "StackedPrediction":
        base_predictions = {
            name: BasePrediction(mean[rows], None if variance is None else variance[rows])
            for name, (mean, variance) in self.base_predictions.items()
        }
        return StackedPrediction(
            self.values[rows],
            base_predictions,
            self.features.take(rows),
            self.ood_scores[rows],
            self.extrapolation_variance[rows],
        )

    def widen_scales(self, scales: Floats, mean_squares: Floats | float) -> Floats:
        """Widen `scales` so that errors with `mean_squares` include `extrapolation_variance`."""
        added_variance = self.extrapolation_variance / (mean_squares + _MIN_MEAN_SQUARE)
        variance = (1 - self.ood_scores) * np.square(scales) + added_variance
        return np.maximum(scales, np.sqrt(variance))


class HeldOutPrediction(NamedTuple):
    """Observed values and their predictions, each made as if the value were missing."""

    true_values: Floats
    prediction: StackedPrediction
