"""The joint density of one block of columns, and the models of the columns that it imputes."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from kernfill.backend.arrays import Float32Array, Floats, Indices, Mask, Shape
from kernfill.backend.threads import parallel_map, split_range
from kernfill.density.mixtures import fit_ensembles
from kernfill.impute.conditional.block_density import (
    VARIANCE_PENALTY_FACTOR,
    BlockDensity,
    BlockTrainingData,
)
from kernfill.impute.conditional.column_model import ColumnModel, select_held_out_rows
from kernfill.impute.conditional.expected_error import (
    ErrorContribution,
    combine_contributions,
    reweight_held_out,
)
from kernfill.impute.conditional.extrapolation import compute_extrapolation_variance
from kernfill.impute.conditional.features import CompletedRows
from kernfill.impute.conditional.masking import build_masking_plans
from kernfill.impute.conditional.prediction import StackedPrediction
from kernfill.impute.conditional.shuffled_rows import ShuffledRows
from kernfill.impute.distributions.batch import CellIndex
from kernfill.impute.report import HeldOutPredictions
from kernfill.tabular.encoding import CategoricalEncoder, TableEncoder

BoundsByColumn = Mapping[int, tuple[float, float]]

MAX_CHUNK_COORDINATES = 2**22  # rows × coordinates; bounds the memory per chunk
_MIN_CHUNK_CELLS, _MAX_CHUNK_CELLS, _CHUNK_COUNT = 2048, 16384, 16


class ColumnPrediction(NamedTuple):
    """A prediction for `rows` of the table's `column`, by that column's model `model_index`."""

    column: int
    model_index: int
    rows: Indices
    prediction: StackedPrediction


@dataclass(frozen=True)
class BlockModel:
    encoder: TableEncoder  # for the block's columns
    density: BlockDensity
    points: Annotated[Float32Array, Shape("_ _")]  # the completed training rows
    # By table column: the unmasked model and, given co-missing columns, one trained with masking.
    models: dict[int, tuple[ColumnModel, ...]]

    @classmethod
    def fit(
        cls,
        encoder: TableEncoder,
        rows: ShuffledRows,
        bounds: BoundsByColumn,
        supports: BoundsByColumn,
        rng: np.random.Generator,
    ) -> tuple["BlockModel", CompletedRows, dict[int, HeldOutPredictions]]:
        """Fit the columns in `bounds`. Also return the completed rows and held-out predictions."""
        training, completed = _fit_density(encoder, rows, rng)
        missing = training.rows.missing
        masking_plans = build_masking_plans(missing, rng)

        def fit_column(job: tuple[int, bool]) -> tuple[ColumnModel, ErrorContribution]:
            column, is_masked = job
            position = encoder.column_indices[column]
            masking_plan = masking_plans.get(column)
            model, held_out = ColumnModel.fit(
                training,
                column,
                encoder.column_encoders[column],
                rows.values[:, position],
                bounds[position],
                supports.get(position),
                masking_plan if is_masked else None,
            )
            missing_rows = np.flatnonzero(missing[:, column])
            if masking_plan:
                is_matched = masking_plan.match_rows(missing[missing_rows])
                missing_rows = missing_rows[is_matched == is_masked]
            return model, reweight_held_out(model, held_out, completed, missing_rows)

        jobs = []
        for column in np.argsort(-np.diff(encoder.offsets), kind="stable").tolist():  # widest first
            if encoder.column_indices[column] in bounds:
                jobs.append((column, False))
                if column in masking_plans:
                    jobs.append((column, True))
        models: dict[int, tuple[ColumnModel, ...]] = {}
        contributions: dict[int, list[ErrorContribution]] = {}
        for model, contribution in parallel_map(fit_column, jobs, "Fitting columns"):
            position = encoder.column_indices[model.column]
            models[position] = (*models.get(position, ()), model)
            contributions.setdefault(position, []).append(contribution)
        held_out = {}
        for j in models:
            is_categorical = isinstance(models[j][0].coder, CategoricalEncoder)
            held_out[j] = combine_contributions(contributions[j], is_categorical)
        return cls(encoder, training.density, completed.points, models), completed, held_out

    @cached_property
    def local_encoder(self) -> TableEncoder:
        """The encoder for a matrix that holds only the block's columns."""
        column_encoders = self.encoder.column_encoders
        return TableEncoder(tuple(range(len(column_encoders))), column_encoders)

    def build_training_data(self, leading_rows: ShuffledRows) -> BlockTrainingData:
        """Recompute the training data for `leading_rows`, since it is too large to store."""
        rows = leading_rows.encode(self.encoder)
        folds = leading_rows.folds
        density = self.density
        mixture_moments = density.mixtures.predict_held_out_cells(rows.X, folds)
        linear_moments = density.gaussians.predict_held_out_cells(rows.X_linear, folds)
        return BlockTrainingData(
            density, rows, folds, leading_rows.batches, self.points, mixture_moments, linear_moments
        )

    def predict(
        self,
        completed: CompletedRows,
        cells: CellIndex,
        rows: Indices,
        input_variances: Floats | None = None,
        example_indices: CellIndex | None = None,
    ) -> list[ColumnPrediction]:
        """Predict `cells` of the `completed` rows, whose indices in the result are `rows`.

        `input_variances` are those of any cells outside the training range. For training rows,
        `example_indices` gives their indices among each column's training examples.
        """

        def predict_chunk(chunk: tuple[int, int, Indices]) -> ColumnPrediction:
            position, model_index, indices = chunk
            model = self.models[position][model_index]
            chunk_examples = example_indices[position][indices] if example_indices else None
            features = completed.get_features(model.column, indices)
            prediction = model.predict(features, chunk_examples)
            if input_variances is not None:
                variance = prediction.extrapolation_variance + compute_extrapolation_variance(
                    input_variances[indices], model.stacking.relevance, model.column, features
                )
                prediction = prediction._replace(extrapolation_variance=variance)
            return ColumnPrediction(position, model_index, rows[indices], prediction)

        chunks = list(self._split_cells(completed.rows.missing, cells))
        return parallel_map(predict_chunk, chunks, "Imputing")

    def _split_cells(self, missing: Mask, cells: CellIndex) -> Iterator[tuple[int, int, Indices]]:
        chunk_size = sum(map(len, cells.values())) // _CHUNK_COUNT
        chunk_size = min(max(chunk_size, _MIN_CHUNK_CELLS), _MAX_CHUNK_CELLS)
        for position, indices in cells.items():
            rows_by_model = [indices]
            if masking_plan := self.models[position][-1].masking_plan:
                is_matched = masking_plan.match_rows(missing[indices])
                rows_by_model = [indices[~is_matched], indices[is_matched]]
            for model_index, model_rows in enumerate(rows_by_model):
                for chunk in split_range(len(model_rows), chunk_size):
                    yield position, model_index, model_rows[chunk]


def _fit_density(
    encoder: TableEncoder, training_rows: ShuffledRows, rng: np.random.Generator
) -> tuple[BlockTrainingData, CompletedRows]:
    rows = training_rows.encode(encoder)
    folds = training_rows.folds
    mixtures, gaussians = fit_ensembles(rows.X, rows.X_linear, rows.starts, rng, folds)
    # Only held-out cells need the single Gaussian's out-of-fold prediction.
    last_held_out_row = 0
    for missing_mask, coder in zip(rows.missing.T, encoder.column_encoders, strict=True):
        held_out_rows = select_held_out_rows(np.flatnonzero(~missing_mask), coder)
        last_held_out_row = held_out_rows.max(initial=last_held_out_row)
    tasks: list[Callable[[], Any]] = [
        partial(mixtures.predict_held_out_cells, rows.X, folds),
        partial(mixtures.impute_rows, rows.X),
        partial(gaussians.predict_held_out_cells, rows.X_linear, folds[: last_held_out_row + 1]),
        partial(gaussians.impute_rows, rows.X_linear),
    ]
    held_out, mixture_moments, linear_held_out, linear_moments = parallel_map(operator.call, tasks)
    mean_variances = held_out.variance.sum(axis=0) / (~rows.missing).sum(axis=0)
    penalties = (VARIANCE_PENALTY_FACTOR * mean_variances).astype(np.float32)
    density = BlockDensity(mixtures, gaussians, penalties)
    completed = CompletedRows.from_moments(rows, mixture_moments, linear_moments, penalties)
    training = BlockTrainingData(
        density, rows, folds, training_rows.batches, completed.points, held_out, linear_held_out
    )
    return training, completed
