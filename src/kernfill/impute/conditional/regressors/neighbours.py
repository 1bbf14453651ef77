"""The k-NN base regressor: kernel-weighted means over nearby rows that observe the column."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from kernfill.backend.arrays import Float32Array, Indices, Shape
from kernfill.impute.conditional.features import CellFeatures
from kernfill.impute.conditional.regressors.base import BasePrediction, TrainingExamples
from kernfill.kernels.local_averages import KERNEL_PROFILES, compute_local_moments
from kernfill.kernels.metric_learning import refine_column_weights
from kernfill.kernels.neighbours import Donors, NeighbourSearch
from kernfill.tabular.encoding import CategoricalEncoder

# Both measured on the benchmark tables.
_MIXTURE_MEAN_WEIGHT = 0.7  # below 1, since that mean is a function of the other columns
_MIN_TUNING_ROWS = 768


@dataclass(frozen=True)
class NeighbourRegressor:
    points: Annotated[Float32Array, Shape("_ _")]  # the training rows, shared by a block's columns
    search: NeighbourSearch
    output_count: int

    @classmethod
    def fit(cls, examples: TrainingExamples) -> Self:
        column, coder, rows = examples.column, examples.coder, examples.rows
        if isinstance(coder, CategoricalEncoder):
            output_count = len(coder.level_frequencies)
            output_indices = examples.values.astype(np.intp)
            output_values = np.ones(len(rows), np.float32)
        else:
            output_count = 1
            output_indices = np.zeros_like(rows)
            output_values = coder.standardise(examples.values)[:, 0].astype(np.float32)
        donors = Donors(
            column, examples.starts, rows, examples.mixture_means, output_indices, output_values
        )
        weights = examples.feature_weights.copy()
        weights[column] *= _MIXTURE_MEAN_WEIGHT
        points = examples.points
        queries = examples.features.points
        search = NeighbourSearch.fit(points, donors, weights, examples.batches)
        # Tune the weights on the last rows, which overlap least with the held-out prefix.
        tuning_rows = np.arange(len(queries))[-max(_MIN_TUNING_ROWS, len(queries) // 8) :]
        weights = refine_column_weights(
            search, points, queries[tuning_rows], tuning_rows, output_count > 1
        )
        return cls(points, replace(search, weights=weights), output_count)

    def predict(
        self, features: CellFeatures, example_indices: Indices | None
    ) -> dict[str, BasePrediction]:
        neighbours = self.search.find_neighbours(self.points, features.points, example_indices)
        means, mean_squares = compute_local_moments(
            neighbours, self.search.donors, self.output_count
        )
        variances = mean_squares - np.square(means[:, :, 0])
        # The narrow kernel averages one or two rows, too few to estimate a variance.
        return {
            name: BasePrediction(means[:, k], None if name == "narrow" else variances[:, k])
            for k, name in enumerate(KERNEL_PROFILES)
        }
