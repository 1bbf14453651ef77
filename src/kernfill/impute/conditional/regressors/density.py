"""The base regressor that returns the density's conditional means."""

from dataclasses import dataclass
from typing import Self

from kernfill.backend.arrays import Floats, Indices
from kernfill.impute.conditional.features import CellFeatures
from kernfill.impute.conditional.regressors.base import BasePrediction, TrainingExamples
from kernfill.tabular.encoding import CategoricalEncoder, ColumnEncoder


@dataclass(frozen=True)
class DensityRegressor:
    """Reads the conditional means from the features, where they are already out of fold."""

    coder: ColumnEncoder
    coordinate_range: tuple[int, int]

    @classmethod
    def fit(cls, examples: TrainingExamples) -> Self:
        return cls(examples.coder, examples.coordinate_range)

    def get_mixture_mean(self, features: CellFeatures) -> Floats:
        """Return the mixtures' prediction as z-scores or class probabilities."""
        return self.coder.decode(features.points[:, slice(*self.coordinate_range)])

    def predict(
        self, features: CellFeatures, example_indices: Indices | None
    ) -> dict[str, BasePrediction]:
        linear_mean = features.linear_mean
        if isinstance(self.coder, CategoricalEncoder):
            linear_mean = self.coder.decode(linear_mean)
        return {
            "mixture": BasePrediction(self.get_mixture_mean(features), features.variance),
            "linear": BasePrediction(linear_mean, features.linear_variance),
        }
