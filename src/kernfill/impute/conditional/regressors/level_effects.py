"""Random effects of high-cardinality columns, whose rare levels the coordinates merge."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from kernfill.backend.arrays import Float32Array, Floats, Indices, Shape
from kernfill.impute.conditional.features import CellFeatures
from kernfill.impute.conditional.regressors.base import BasePrediction, TrainingExamples
from kernfill.impute.conditional.regressors.density import DensityRegressor

_MAX_INTRACLASS_CORRELATION = 0.99  # keeps shrinkage even if a level determines the target


@dataclass(frozen=True)
class LevelEffects:
    """Each level's mean residual, shrunk as a random effect, fitted column by column."""

    # Each has shape (levels + 1, outputs). The last row, for unknown levels, is 0.
    tables: tuple[Annotated[Floats, Shape("_ outputs")], ...]

    @classmethod
    def fit(cls, level_codes: Indices, residuals: Floats) -> tuple["LevelEffects", Floats]:
        """Fit the effects, and also return each row's leave-one-out prediction."""
        tables = []
        loo_predictions = np.zeros(residuals.shape)
        for column_codes in level_codes.T:
            observed_mask = column_codes >= 0
            partial_residuals = (residuals - loo_predictions) * observed_mask[:, None]
            level_indices = np.where(observed_mask, column_codes, column_codes.max() + 1)
            counts = np.bincount(level_indices, minlength=column_codes.max() + 2)
            sums = np.column_stack(
                [np.bincount(level_indices, output, len(counts)) for output in partial_residuals.T]
            )
            pair_count = max(1, int(counts[:-1] @ (counts[:-1] - 1)))
            sum_of_squares = np.square(partial_residuals).sum() + 1e-30
            # The intraclass correlation, less its standard error under independence.
            cross_product_ratio = np.square(sums).sum() / sum_of_squares - 1
            correlation = cross_product_ratio * observed_mask.sum() / pair_count
            correlation -= np.sqrt(2 / pair_count)
            correlation = min(float(correlation), _MAX_INTRACLASS_CORRELATION)
            prior_count = (1 - correlation) / correlation if correlation > 0 else np.inf
            tables.append(sums / (counts + prior_count)[:, None])
            loo_counts = counts[level_indices] - 1 + prior_count
            loo_predictions += (sums[level_indices] - partial_residuals) / loo_counts[:, None]
        return cls(tuple(tables)), loo_predictions

    def predict(self, level_codes: Indices) -> Floats:
        """Return the sum of the effects over the columns of `level_codes`."""
        effects = [
            table[np.minimum(column_codes, len(table) - 1)]
            for table, column_codes in zip(self.tables, level_codes.T, strict=True)
        ]
        return np.asarray(np.sum(effects, axis=0))


@dataclass(frozen=True)
class LevelEffectRegressor:
    """The mixtures' prediction plus the `LevelEffects` of its residuals."""

    density_regressor: DensityRegressor
    effects: LevelEffects
    # The contribution of each held-out example to its own prediction.
    self_influence: Annotated[Float32Array, Shape("_ _")]

    @classmethod
    def fit(cls, examples: TrainingExamples) -> Self | None:
        features = examples.features
        # Leave-one-out predictions are too optimistic if rows are dependent.
        if not features.level_codes.size or examples.batches is not None:
            return None
        density_regressor = DensityRegressor.fit(examples)
        residuals = examples.targets - density_regressor.get_mixture_mean(features)
        effects, loo_predictions = LevelEffects.fit(features.level_codes, residuals)
        influence = effects.predict(features.level_codes) - loo_predictions
        self_influence = influence[: examples.held_out_count].astype(np.float32)
        return cls(density_regressor, effects, self_influence)

    def predict(
        self, features: CellFeatures, example_indices: Indices | None
    ) -> dict[str, BasePrediction]:
        mixture_mean = self.density_regressor.get_mixture_mean(features)
        mean = mixture_mean + self.effects.predict(features.level_codes)
        if example_indices is not None:
            mean = mean - self.self_influence[example_indices] * (example_indices >= 0)[:, None]
        return {"level effects": BasePrediction(mean)}
