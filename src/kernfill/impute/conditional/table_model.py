"""The imputation model of an encoded table: one `BlockModel` per block of related columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.backend.threads import parallel_map, split_range
from kernfill.density.column_blocks import ColumnBlock, split_into_blocks
from kernfill.impute.conditional.block_model import (
    MAX_CHUNK_COORDINATES,
    BlockModel,
    BoundsByColumn,
    ColumnPrediction,
)
from kernfill.impute.conditional.extrapolation import compute_input_variances
from kernfill.impute.conditional.features import CompletedRows, EncodedRows
from kernfill.impute.conditional.kriging_prediction import (
    KrigingPredictions,
    select_kriging_columns,
    take_kriging_rows,
)
from kernfill.impute.conditional.shuffled_rows import ShuffledRows
from kernfill.impute.distributions.batch import CellIndex
from kernfill.impute.report import HeldOutPredictions
from kernfill.tabular.encoding import TableEncoder

_BLOCK_SELECTION_ROW_COUNT = 2000  # rows used to partition the columns into blocks


@dataclass(frozen=True)
class TableModel:
    encoder: TableEncoder
    blocks: tuple[BlockModel, ...]
    rows: ShuffledRows

    @classmethod
    def fit(
        cls,
        encoder: TableEncoder,
        rows: ShuffledRows,
        bounds: BoundsByColumn,
        supports: BoundsByColumn,
        rng: np.random.Generator,
    ) -> tuple["TableModel", dict[int, HeldOutPredictions], Sequence[CompletedRows]]:
        """Fit a model for each column in `bounds`. Only constrained columns are in `supports`.

        Also return the held-out predictions by column, and each block's completion of `rows`.
        """
        encoded = encoder.encode(rows.values[:_BLOCK_SELECTION_ROW_COUNT])
        column_blocks = split_into_blocks(encoded, encoder.offsets)

        def fit_block(
            job: tuple[ColumnBlock, np.random.Generator],
        ) -> tuple[BlockModel, CompletedRows, dict[int, HeldOutPredictions]]:
            block, block_rng = job
            block_encoder = encoder.select_encoders(block.columns.tolist())
            target_positions = block_encoder.column_indices[: block.target_count]
            block_bounds = {j: bounds[j] for j in target_positions if j in bounds}
            return BlockModel.fit(block_encoder, rows, block_bounds, supports, block_rng)

        jobs = list(zip(column_blocks, rng.spawn(len(column_blocks)), strict=True))
        blocks, completed, held_out = [], [], {}
        for block, block_rows, block_held_out in parallel_map(fit_block, jobs, "Fitting columns"):
            blocks.append(block)
            completed.append(block_rows)
            held_out.update(block_held_out)
        return cls(encoder, tuple(blocks), rows), dict(sorted(held_out.items())), completed

    @cached_property
    def block_indices(self) -> dict[int, int]:
        """The index of the block that predicts each modelled column."""
        return {j: index for index, block in enumerate(self.blocks) for j in block.models}

    def get_block(self, column: int) -> BlockModel:
        return self.blocks[self.block_indices[column]]

    def group_cells(self, cells: CellIndex) -> dict[int, CellIndex]:
        """Group `cells` by block index, omitting columns that have no model."""
        grouped: dict[int, CellIndex] = {}
        for j in sorted(cells.keys() & self.block_indices.keys()):
            grouped.setdefault(self.block_indices[j], {})[j] = cells[j]
        return grouped

    def predict(
        self,
        values: Floats,
        cells: CellIndex,
        kriging_predictions: KrigingPredictions,
        original_values: Floats,
    ) -> list[ColumnPrediction]:
        """Predict `cells` in each copy of `original_values` that is stacked in `values`."""
        row_count = len(original_values)
        copy_indices = np.arange(len(values) // row_count)[:, None]

        def predict_chunk(job: tuple[BlockModel, Indices, CellIndex]) -> list[ColumnPrediction]:
            block, rows, block_cells = job
            positions = block.encoder.column_indices
            stacked_rows = (row_count * copy_indices + rows).ravel()
            prediction_mask = np.zeros((len(stacked_rows), len(positions)), bool)
            indices = {}
            for j, column_rows in block_cells.items():
                if column_rows[0] < rows[0] or column_rows[-1] > rows[-1]:
                    start, stop = column_rows.searchsorted([rows[0], rows[-1] + 1])
                    column_rows = column_rows[start:stop]
                indices[j] = (len(rows) * copy_indices + rows.searchsorted(column_rows)).ravel()
                prediction_mask[indices[j], block.models[j][0].column] = True
            block_kriging = select_kriging_columns(kriging_predictions, positions)
            block_values = values[stacked_rows[:, None], positions]
            encoded = EncodedRows.from_values(
                block.local_encoder, block_values, take_kriging_rows(block_kriging, stacked_rows)
            )
            completed = block.density.complete_rows(encoded, prediction_mask, len(copy_indices))
            input_variances = compute_input_variances(block.encoder, encoded)
            if input_variances is not None:  # Sampled values do not count as extrapolation.
                original_cells = original_values[stacked_rows[:, None] % row_count, positions]
                input_variances *= ~np.isnan(original_cells)
            return block.predict(completed, indices, stacked_rows, input_variances)

        jobs = []
        for index, block_cells in self.group_cells(cells).items():
            block = self.blocks[index]
            rows = np.flatnonzero(np.bincount(np.concatenate(list(block_cells.values()))))
            chunk_size = MAX_CHUNK_COORDINATES // block.encoder.offsets[-1] // len(copy_indices)
            for chunk in split_range(len(rows), chunk_size):
                jobs.append((block, rows[chunk], block_cells))
        return list(chain.from_iterable(parallel_map(predict_chunk, jobs, "Imputing")))

    def predict_held_out(
        self, rows: Indices, values: Floats, cells: CellIndex
    ) -> list[ColumnPrediction]:
        """Predict `cells` of the training `rows` out of fold, with `values` as their inputs."""
        leading_rows = self.rows.take_first(rows.max() + 1)
        folds = leading_rows.folds[rows]
        kriging_predictions = take_kriging_rows(leading_rows.kriging_predictions, rows)
        predictions = []
        for index, block_cells in self.group_cells(cells).items():
            block = self.blocks[index]
            encoded = EncodedRows.from_values(block.encoder, values, kriging_predictions)
            completed = block.density.complete_out_of_fold(encoded, folds, encoded.missing)
            observed_masks = {j: ~np.isnan(leading_rows.values[:, j]) for j in block_cells}
            example_indices = {
                j: (mask.cumsum() * mask - 1)[rows] for j, mask in observed_masks.items()
            }
            predictions += block.predict(
                completed, block_cells, np.arange(len(rows)), None, example_indices
            )
        return predictions
