"""Predictive distributions of missing values, each from the rest of its own row."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.backend.threads import parallel_map
from kernfill.impute.conditional.block_model import ColumnPrediction
from kernfill.impute.conditional.calibration.base import ColumnCalibration, DrawParameters
from kernfill.impute.conditional.calibration.numeric import NumericDistribution
from kernfill.impute.conditional.features import CompletedRows
from kernfill.impute.conditional.independent_model import DistributionKey, IndependentModel
from kernfill.impute.conditional.kriging_prediction import KrigingPredictions
from kernfill.impute.conditional.prediction import StackedPrediction
from kernfill.impute.conditional.tuning import TUNING
from kernfill.impute.distributions.batch import (
    CellIndex,
    DistributionBatch,
    Predictor,
    SamplingStep,
    index_cells,
)
from kernfill.impute.distributions.column import ColumnDistribution


class TrainingCache(NamedTuple):
    """The density's completion of the whole training table, by block, with rows in `order`."""

    order: Indices
    completed: Sequence[CompletedRows]


@dataclass(frozen=True, kw_only=True)
class CalibratedDistribution(ColumnDistribution):
    """A stacked prediction, with the distribution calibrated on its model's held-out cells."""

    predictor: "IndependentPredictor"
    key: DistributionKey
    prediction: StackedPrediction
    draw_indices: Indices  # the draw to which each cell belongs
    is_serial: bool = False  # whether consecutive rows' draws must form a smooth path

    def compute_untruncated_interval(self, level: float) -> tuple[Floats, Floats]:
        return self._numeric_calibration.predict_interval(self.prediction, level)

    def compute_untruncated_probabilities(self, level_values: Floats) -> Floats:
        if self.predictor.seed is None:
            return self._calibration.predict_probabilities(self.prediction, level_values)
        return self._calibration.compute_draw_probabilities(*self._draw_inputs, level_values)

    def draw_untruncated(self, uniforms: Floats) -> Floats:
        if self.uniforms is None:
            return self._calibration.sample_values(*self._draw_inputs, uniforms)
        return self._calibration.compute_quantiles(*self._draw_inputs, uniforms, self.is_serial)

    @property
    def is_integer_valued(self) -> bool:
        return self._numeric_calibration.support.is_integer

    def snap_values(self, values: Floats) -> Floats:
        return self._numeric_calibration.support.snap_values(values)

    @cached_property
    def _calibration(self) -> ColumnCalibration:
        return self.predictor.model.get_distribution(self.key)

    @property
    def _numeric_calibration(self) -> NumericDistribution:
        assert isinstance(self._calibration, NumericDistribution)
        return self._calibration

    @cached_property
    def _draw_inputs(self) -> tuple[StackedPrediction, DrawParameters, Indices]:
        """Arguments for sampling. `key` seeds the parameters, so a column's chunks share them."""
        rng = np.random.default_rng([self.predictor.seed or 0, *self.key])
        parameters = self._calibration.sample_parameters(self.predictor.draw_count, rng)
        return self.prediction, parameters, self.draw_indices


@dataclass(frozen=True)
class IndependentPredictor(Predictor):
    model: IndependentModel
    original_values: Floats
    cache: TrainingCache | None = None
    draw_count: int = 1
    seed: int | None = None  # of the parameter draws

    @property
    def values(self) -> Floats:
        return self.original_values

    def predict_distribution(self, values: Floats, cells: CellIndex) -> DistributionBatch:
        return DistributionBatch(self.predict_columns(values, cells))

    def predict_columns(
        self,
        values: Floats,
        cells: CellIndex,
        kriging_predictions: KrigingPredictions | None = None,
    ) -> list[CalibratedDistribution]:
        if self.cache and self.is_cached(values):
            predictions = self._predict_cached(self.cache, cells)
        else:
            predictions = self.model.table_model.predict(
                values, cells, kriging_predictions or {}, self.original_values
            )
        if len(values) < self.draw_count * len(self.original_values):
            predictions = [self._repeat_prediction(prediction) for prediction in predictions]
        return self.build_distributions(predictions)

    def is_cached(self, values: Floats) -> bool:
        """Return whether `values` equals the training rows, whose completion is in `cache`."""
        if self.cache is None:
            return False
        training_values = self.model.table_model.rows.values
        return np.array_equal(values[self.cache.order], training_values, equal_nan=True)

    def calibrate(self, columns: Iterable[int]) -> None:
        self.model.calibrate(columns)

    def start_draws(self, count: int, rng: np.random.Generator) -> "IndependentPredictor":
        return replace(self, cache=None, draw_count=count, seed=int(rng.integers(2**63)))

    def order_columns(self, leading_columns: Iterable[int]) -> list[int]:
        """Return `leading_columns`, followed by the others in ascending order of missing count.

        A filter column then precedes its dependent columns, and a visit the later visits.
        """
        missing_counts = np.isnan(self.model.table_model.rows.values).sum(axis=0)
        sorted_columns = np.argsort(missing_counts, kind="stable").tolist()
        return list(dict.fromkeys([*leading_columns, *sorted_columns]))

    def plan_steps(self, mask: Mask, leading: CellIndex) -> list[SamplingStep]:
        """Sample each row's first cell, whose prediction all draws share, then column by column."""
        cells = index_cells(mask)
        first_cells: CellIndex = {}
        steps = [first_cells]
        is_started = np.zeros(len(mask), bool)
        no_rows = np.zeros(0, np.intp)
        remaining = [
            (j, np.setdiff1d(cells[j], leading[j]) if j in leading else cells[j])
            for j in self.order_columns([])
            if j in cells
        ]
        for j, rows in [*leading.items(), *remaining]:
            first_cells[j] = np.union1d(first_cells.get(j, no_rows), rows[~is_started[rows]])
            steps.append({j: rows[is_started[rows]]})
            is_started[rows] = True
        nonempty = ({j: rows for j, rows in step.items() if len(rows)} for step in steps)
        return [SamplingStep(step) for step in nonempty if step]

    def build_distributions(
        self, predictions: Iterable[ColumnPrediction]
    ) -> list[CalibratedDistribution]:
        return list(chain.from_iterable(map(self._split_by_ood_score, predictions)))

    def build_distribution(
        self, key: DistributionKey, rows: Indices, prediction: StackedPrediction
    ) -> CalibratedDistribution:
        column, model_index, _ = key
        block = self.model.table_model.get_block(column)
        error_model = block.models[column][model_index].error_model
        return CalibratedDistribution(
            column=column,
            rows=rows,
            estimates=prediction.point_estimates,
            smooth_distribution=error_model.build_distribution(prediction) if error_model else None,
            support=self.model.supports[column],
            probabilities=prediction.values if prediction.values.shape[1] > 1 else None,
            predictor=self,
            key=key,
            prediction=prediction,
            draw_indices=rows // len(self.original_values),
        )

    def _split_by_ood_score(
        self, column_prediction: ColumnPrediction
    ) -> Iterator[CalibratedDistribution]:
        """Yield separate distributions for in-distribution and out-of-distribution rows."""
        column, model_index, rows, prediction = column_prediction
        ood_mask = prediction.ood_scores > TUNING.out_of_distribution_threshold
        ood_mask &= column not in self.model.table_model.rows.kriging_predictions
        for is_ood in (False, True):
            if len(indices := np.flatnonzero(ood_mask == is_ood)):
                selected = prediction if len(indices) == len(rows) else prediction.take(indices)
                key = column, model_index, is_ood
                yield self.build_distribution(key, rows[indices], selected)

    def _repeat_prediction(self, column_prediction: ColumnPrediction) -> ColumnPrediction:
        column, model_index, rows, prediction = column_prediction
        draw_indices, indices = np.indices((self.draw_count, len(rows))).reshape(2, -1)
        stacked_rows = draw_indices * len(self.original_values) + rows[indices]
        return ColumnPrediction(column, model_index, stacked_rows, prediction.take(indices))

    def _predict_cached(self, cache: TrainingCache, cells: CellIndex) -> list[ColumnPrediction]:
        model = self.model.table_model
        inverse_order = np.argsort(cache.order)

        def predict_block(job: tuple[int, CellIndex]) -> list[ColumnPrediction]:
            index, block_cells = job
            shuffled_cells = {j: inverse_order[rows] for j, rows in block_cells.items()}
            return model.blocks[index].predict(cache.completed[index], shuffled_cells, cache.order)

        by_block = parallel_map(predict_block, list(model.group_cells(cells).items()))
        return list(chain.from_iterable(by_block))


def predict_held_out(
    model: IndependentModel, rows: Indices, values: Floats, cells: CellIndex
) -> DistributionBatch:
    """Predict `cells` of the training `rows` out of fold, with `values` as their inputs."""
    predictions = model.table_model.predict_held_out(rows, values, cells)
    return DistributionBatch(IndependentPredictor(model, values).build_distributions(predictions))
