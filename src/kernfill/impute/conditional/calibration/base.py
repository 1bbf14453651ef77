"""The protocol that the calibrated numeric and categorical distributions share."""

from typing import NamedTuple, Protocol

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.impute.conditional.prediction import StackedPrediction


class DrawParameters(NamedTuple):
    """A distribution's sampled coefficients. The first axis is the draw."""

    bootstrap: Floats
    tilt: Floats  # empty for a categorical column


class ColumnCalibration(Protocol):
    """Converts a column's stacked predictions to probabilities and draws.

    Row i uses draw `draw_indices[i]` of `parameters`, and the three numbers in `uniforms[i]`.
    Only a numeric column needs `level_values` and `is_serial`.
    """

    def predict_probabilities(self, prediction: StackedPrediction, level_values: Floats) -> Floats:
        """Return probabilities of shape (rows, levels), averaged over draws."""

    def sample_parameters(self, draw_count: int, rng: np.random.Generator) -> DrawParameters:
        """Sample the coefficients of `draw_count` draws."""

    def compute_draw_probabilities(
        self,
        prediction: StackedPrediction,
        parameters: DrawParameters,
        draw_indices: Indices,
        level_values: Floats,
    ) -> Floats:
        """Return probabilities of shape (rows, levels), under each row's draw."""

    def sample_values(
        self,
        prediction: StackedPrediction,
        parameters: DrawParameters,
        draw_indices: Indices,
        uniforms: Floats,
    ) -> Floats:
        """Sample a number or a level index for each row."""

    def compute_quantiles(
        self,
        prediction: StackedPrediction,
        parameters: DrawParameters,
        draw_indices: Indices,
        uniforms: Floats,
        is_serial: bool,
    ) -> Floats:
        """Sample like `sample_values`, but monotonically in `uniforms[:, 0]`."""
