"""The kriging mean and variance of each cell of a column, given the other rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from kernfill.backend.arrays import Float32Array, Floats, IndexVector, Indices, Minimum, Shape


@dataclass(frozen=True)
class KrigingPrediction:
    """One column's prediction from other rows. It replaces the single Gaussian's prediction."""

    mean: Annotated[Float32Array, Shape("rows coordinates")]
    variance: Annotated[Float32Array, Shape("rows"), Minimum(1e-13)]
    # Only for training rows: the run in which each held-out cell was masked.
    run_ids: IndexVector = field(default_factory=lambda: np.zeros(0, np.intp))

    @classmethod
    def from_moments(cls, mean: Floats, variance: Floats) -> "KrigingPrediction":
        return cls(mean.astype(np.float32), np.clip(variance, 1e-12, 1e6).astype(np.float32))

    @classmethod
    def create_placeholder(cls, row_count: int, width: int) -> "KrigingPrediction":
        return cls.from_moments(np.zeros((row_count, width)), np.ones(row_count))

    @classmethod
    def concatenate(cls, predictions: Sequence["KrigingPrediction"]) -> "KrigingPrediction":
        return cls(
            np.vstack([prediction.mean for prediction in predictions]),
            np.concatenate([prediction.variance for prediction in predictions]),
        )

    def assign_rows(self, rows: Indices, source: "KrigingPrediction") -> None:
        """Overwrite the mean and variance of `rows` with those of `source`."""
        self.mean[rows] = source.mean
        self.variance[rows] = source.variance


KrigingPredictions = Mapping[int, KrigingPrediction]


def select_kriging_columns(
    kriging_predictions: KrigingPredictions, positions: Sequence[int]
) -> dict[int, KrigingPrediction]:
    """Select the table columns at `positions`, and key them by their index in `positions`."""
    return {c: kriging_predictions[j] for c, j in enumerate(positions) if j in kriging_predictions}


def take_kriging_rows(
    kriging_predictions: KrigingPredictions, rows: Indices | slice
) -> dict[int, KrigingPrediction]:
    return {
        column: KrigingPrediction(prediction.mean[rows], prediction.variance[rows])
        for column, prediction in kriging_predictions.items()
    }
