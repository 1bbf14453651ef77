"""The fitted density of a block of columns, and its cross-fitted training features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from kernfill.backend.arrays import Float32Array, Floats, Indices, Mask, Minimum, Shape
from kernfill.backend.jit import compiled
from kernfill.density.ensemble import HeldOutMoments, MixtureEnsemble
from kernfill.impute.conditional.features import CellFeatures, CompletedRows, EncodedRows

# Times a column's mean variance: an imputed value matches less well than an observed one. Measured.
VARIANCE_PENALTY_FACTOR = 0.3


@dataclass(frozen=True)
class BlockDensity:
    """Two models of the joint distribution of a block of columns."""

    mixtures: MixtureEnsemble
    gaussians: MixtureEnsemble  # single Gaussians, which capture exact linear relations
    # For each column, the amount that a missing value adds to a squared distance.
    variance_penalties: Annotated[Float32Array, Shape("columns"), Minimum(0)]

    def complete_rows(
        self, rows: EncodedRows, prediction_mask: Mask, copy_count: int
    ) -> CompletedRows:
        """Impute conditional means. Variances are guaranteed only within `prediction_mask`."""
        mixture = self.mixtures.impute_rows(rows.X, prediction_mask, copy_count)
        linear = self.gaussians.impute_rows(rows.X_linear, prediction_mask, copy_count)
        return CompletedRows.from_moments(rows, mixture, linear, self.variance_penalties)

    def complete_out_of_fold(
        self, rows: EncodedRows, folds: Indices, prediction_mask: Mask
    ) -> CompletedRows:
        """Like `complete_rows`, but with the models that were fitted without each row's fold."""
        mixture = self.mixtures.impute_out_of_fold(rows.X, folds, prediction_mask)
        linear = self.gaussians.impute_out_of_fold(rows.X_linear, folds, prediction_mask)
        return CompletedRows.from_moments(rows, mixture, linear, self.variance_penalties)

    def compute_masked_features(
        self, encoded: EncodedRows, folds: Indices, column: int, rows: Indices, hidden_mask: Mask
    ) -> CellFeatures:
        """Compute out-of-fold features of training `rows`, masking `column` and `hidden_mask`."""
        target_mask = np.broadcast_to(np.arange(hidden_mask.shape[1]) == column, hidden_mask.shape)
        masked_rows = encoded.mask_cells(rows, hidden_mask | target_mask)
        completed = self.complete_out_of_fold(masked_rows, folds[rows], target_mask)
        return completed.get_features(column, np.arange(len(rows)))


@dataclass(frozen=True)
class BlockTrainingData:
    """A block's training rows, with each observed cell predicted as if only it were masked."""

    density: BlockDensity
    rows: EncodedRows
    folds: Indices
    batches: Indices | None  # IDs of dependent rows that must be held out together
    points: Floats
    mixture_moments: HeldOutMoments
    linear_moments: HeldOutMoments

    @cached_property
    def relevance(self) -> Floats:
        """The relevance of each column for predicting each other column."""
        return self.density.mixtures.compute_relevance()

    def compute_features(
        self, column: int, rows: Indices, hidden_mask: Mask | None = None
    ) -> CellFeatures:
        """Return features of `rows` that observe `column`. `hidden_mask` forces a density pass."""
        if hidden_mask is not None:
            return self.density.compute_masked_features(
                self.rows, self.folds, column, rows, hidden_mask
            )
        points = self.points.take(rows, axis=0)
        moments = self.mixture_moments
        _scatter_missing_means(
            self.rows.X, rows, moments.missing_means[column], moments.missing_offsets, points
        )
        coordinate_slice = slice(*self.rows.starts[column : column + 2])
        points[:, coordinate_slice] = moments.mean[:, coordinate_slice].take(rows, axis=0)
        return self.rows.gather_features(
            column, rows, points, moments.variance, self.linear_moments
        )


@compiled
def _scatter_missing_means(
    X: Floats, rows: Indices, missing_means: Floats, row_offsets: Indices, points: Floats
) -> None:
    for i, row in enumerate(rows):
        offset = row_offsets[row]
        for d in range(X.shape[1]):
            if np.isnan(X[row, d]):
                points[i, d] = missing_means[offset]
                offset += 1
