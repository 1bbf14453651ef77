"""The base regressors that a `ColumnModel` stacks. Register new ones in `REGRESSOR_CLASSES`."""

from kernfill.impute.conditional.regressors.base import (
    BasePrediction,
    ColumnRegressor,
    TrainingExamples,
)
from kernfill.impute.conditional.regressors.density import DensityRegressor
from kernfill.impute.conditional.regressors.level_effects import LevelEffectRegressor
from kernfill.impute.conditional.regressors.neighbours import NeighbourRegressor

__all__ = ["REGRESSOR_CLASSES", "BasePrediction", "ColumnRegressor", "TrainingExamples"]

REGRESSOR_CLASSES: tuple[type[ColumnRegressor], ...] = (
    DensityRegressor,
    LevelEffectRegressor,
    NeighbourRegressor,
)
