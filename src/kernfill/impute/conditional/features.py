"""The features from which a cell is predicted, computed from the rest of its row.

For a missing cell they come from the density. For an observed cell they come from the out-of-fold
mixtures, with that cell masked, so that training rows are distributed like the rows to impute.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.density.ensemble import ConditionalMoments, HeldOutMoments
from kernfill.impute.conditional.kriging_prediction import (
    KrigingPrediction,
    KrigingPredictions,
    select_kriging_columns,
    take_kriging_rows,
)
from kernfill.impute.conditional.tuning import TUNING
from kernfill.tabular.encoding import CategoricalEncoder, TableEncoder


class CellFeatures(NamedTuple):
    """The inputs for predicting one target column, with one entry per row."""

    # Coordinates, with the mixture mean for the target; then a variance penalty per column.
    points: Floats
    variance: Floats  # the mixtures' conditional variance of the target
    linear_mean: Floats  # from the single Gaussian, or from kriging
    linear_variance: Floats
    level_codes: Indices  # of the other high-cardinality columns; -1 where missing
    missing: Mask  # (rows, columns); False for the target column

    def take(self, rows: Indices | slice | Mask) -> "CellFeatures":
        return CellFeatures._make(array[rows] for array in self)


@dataclass(frozen=True)
class EncodedRows:
    """Rows of one block of columns, in the encodings that its model reads."""

    starts: Indices  # column c spans the coordinates starts[c] : starts[c + 1]
    X: Floats
    X_linear: Floats  # with numeric columns as z-scores
    missing: Mask  # (rows, columns)
    level_codes: dict[int, Indices]  # of the columns whose rare levels are merged in `X`
    kriging_predictions: KrigingPredictions  # by block column

    @classmethod
    def from_values(
        cls, encoder: TableEncoder, values: Floats, kriging_predictions: KrigingPredictions
    ) -> "EncodedRows":
        """Encode `values`. `kriging_predictions` is keyed by table column."""
        level_codes = {
            column: np.nan_to_num(values[:, encoder.column_indices[column]], nan=-1).astype(np.intp)
            for column, coder in enumerate(encoder.column_encoders)
            if isinstance(coder, CategoricalEncoder) and coder.has_merged_levels
        }
        starts = encoder.offsets
        X = encoder.encode(values)
        X_linear = encoder.encode(values, linear=True)
        block_kriging = select_kriging_columns(kriging_predictions, encoder.column_indices)
        return cls(starts, X, X_linear, np.isnan(X[:, starts[:-1]]), level_codes, block_kriging)

    def mask_cells(self, rows: Indices, hidden_mask: Mask) -> "EncodedRows":
        """Select `rows`, and set the cells where `hidden_mask` is True to missing."""
        missing = self.missing[rows] | hidden_mask
        missing_coordinates = np.repeat(missing, np.diff(self.starts), axis=1)
        X = np.where(missing_coordinates, np.float32(np.nan), self.X[rows])
        X_linear = np.where(missing_coordinates, np.float32(np.nan), self.X_linear[rows])
        level_codes = {
            c: np.where(missing[:, c], -1, codes[rows]) for c, codes in self.level_codes.items()
        }
        kriging_predictions = take_kriging_rows(self.kriging_predictions, rows)
        return EncodedRows(self.starts, X, X_linear, missing, level_codes, kriging_predictions)

    def gather_features(
        self,
        column: int,
        rows: Indices,
        points: Floats,
        variance: Floats,
        linear_moments: ConditionalMoments | HeldOutMoments,
    ) -> CellFeatures:
        """Gather the features of `rows`. `points` holds only those rows, and is modified."""
        points[:, self.starts[-1] + column] = TUNING.prediction_variance_penalty
        other_codes = [codes[rows] for other, codes in self.level_codes.items() if other != column]
        missing = self.missing.take(rows, axis=0)
        missing[:, column] = False
        coordinate_slice = slice(*self.starts[column : column + 2])
        linear_prediction = self.kriging_predictions.get(column) or KrigingPrediction(
            linear_moments.mean[:, coordinate_slice], linear_moments.variance[:, column]
        )
        return CellFeatures(
            points,
            variance[:, column][rows],
            linear_prediction.mean[rows],
            linear_prediction.variance[rows],
            np.array(other_codes, np.intp).reshape(len(other_codes), len(rows)).T,
            missing,
        )


@dataclass(frozen=True)
class CompletedRows:
    """Encoded rows whose missing values are replaced by their conditional means."""

    rows: EncodedRows
    points: Floats  # the coordinates, then each column's variance penalty for distances
    variance: Floats
    linear_moments: ConditionalMoments

    @classmethod
    def from_moments(
        cls,
        rows: EncodedRows,
        mixture_moments: ConditionalMoments,
        linear_moments: ConditionalMoments,
        variance_penalties: Floats,
    ) -> "CompletedRows":
        points = np.hstack([mixture_moments.mean, rows.missing * variance_penalties])
        return cls(rows, points, mixture_moments.variance, linear_moments)

    def get_features(self, column: int, rows: Indices) -> CellFeatures:
        """Return the features of `rows`, in which `column` is missing."""
        points = self.points.take(rows, axis=0)
        return self.rows.gather_features(column, rows, points, self.variance, self.linear_moments)
