"""Conditioning of an ensemble of Gaussian mixtures on rows with missing values.

Each training row belongs to one of `FOLD_COUNT` folds, and each fold has mixtures fitted without
it. Those predict the row's observed cells, so that models trained on these out-of-fold predictions
generalise to new rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernfill.backend import gaussians, simd, sparse_rows
from kernfill.backend.arrays import Floats, IndexVector, Indices, Mask, check_no_nan
from kernfill.backend.conditioning import ConditioningScratch
from kernfill.backend.devices import get_current_device
from kernfill.backend.layouts import MixtureComponents
from kernfill.backend.threads import parallel_map, split_range

FOLD_COUNT = 3
UNUSED_LOG_WEIGHT = -1e30  # the log weight of a padding lane

# Chunk sizes for parallel work
_CHUNK_COST = 4e6  # vector operations: a few milliseconds
_BLOCK_OVERHEAD = 200  # vector operations per row and block of components
_COPIES_PER_ROW = 4  # This many copies of a row cost about as much as another row.
_MIN_CHUNK_ROWS = 256
_DEVICE_CHUNK_FACTOR = 256  # Chunks on a GPU are this many times as large. Not measured.


class ConditionalMoments(NamedTuple):
    """Rows with each missing value replaced by its conditional mean, and their variances."""

    mean: Floats
    variance: Floats  # per column, summed over its coordinates; 0 where observed


class HeldOutMoments(NamedTuple):
    """The conditional moments of each observed cell when that cell is masked."""

    mean: Floats
    variance: Floats  # per column
    # [c, missing_offsets[row] :]: the means of the row's missing values when column c is masked
    missing_means: Floats
    missing_offsets: Indices


@dataclass(frozen=True)
class MixtureEnsemble:
    """For each fold, `MIXTURE_COUNT` Gaussian mixtures fitted on the other folds."""

    fold_mixtures: tuple[MixtureComponents, ...]
    starts: IndexVector  # column c spans the coordinates starts[c] : starts[c + 1]
    # Single Gaussians can be packed into the lanes of one vector, so one pass averages them.
    packed_gaussians: MixtureComponents | None = None

    def impute_rows(
        self, X: Floats, variance_mask: Mask | None = None, copy_count: int = 1
    ) -> ConditionalMoments:
        """Average the conditional moments of all mixtures. Rows are processed independently.

        `variance_mask` has shape (rows, columns); variances outside it may be left at 0. `X` may
        stack `copy_count` versions of the same rows, with the same `variance_mask`. That saves
        time if they also have the same missingness pattern.
        """
        fold_count = len(self.fold_mixtures)
        # In `all_mixtures`, `packed_gaussians` has the index `fold_count`.
        folds = [fold_count] if self.packed_gaussians else range(fold_count)
        return self._impute_with_folds(X, variance_mask, folds, copy_count)

    def impute_out_of_fold(
        self, X: Floats, folds: Indices, variance_mask: Mask
    ) -> ConditionalMoments:
        """Impute training rows in `folds`, each with the mixtures fitted without its fold."""
        mean = np.empty_like(X)
        variance = np.empty((len(X), len(self.starts) - 1), np.float32)
        for fold in range(len(self.fold_mixtures)):
            in_fold = folds == fold
            mean[in_fold], variance[in_fold] = self._impute_with_folds(
                X[in_fold], variance_mask[in_fold], [fold]
            )
        return ConditionalMoments(mean, variance)

    def _impute_with_folds(
        self, X: Floats, variance_mask: Mask | None, folds: Sequence[int], copy_count: int = 1
    ) -> ConditionalMoments:
        missing_mask = np.isnan(X)
        if np.ptp(missing_mask.reshape(copy_count, -1).view(np.uint8), axis=0).any():
            copy_count = 1  # The copies differ in their missingness patterns.
        row_count = len(X) // copy_count
        first_copy_mask = missing_mask[:row_count]
        rows = np.flatnonzero(first_copy_mask.any(axis=1))
        if variance_mask is None:
            coordinate_mask = first_copy_mask
        else:
            coordinate_mask = np.repeat(variance_mask[:row_count], np.diff(self.starts), axis=1)
        is_sparse = sparse_rows.find_sparse_rows(first_copy_mask, coordinate_mask, copy_count)
        is_sparse &= get_current_device() is None
        mean, second_moment = np.zeros_like(X), np.zeros_like(X)
        X_copies, *moments = (
            A.reshape(copy_count, row_count, X.shape[1]) for A in (X, mean, second_moment)
        )

        def impute_chunk(chunk: slice) -> None:
            scratch = ConditioningScratch.from_components(self.fold_mixtures[0])
            chunk_rows = rows[chunk]
            dense_indices = chunk_rows[~is_sparse[chunk_rows]]
            sparse_indices = chunk_rows[is_sparse[chunk_rows]]
            for fold in folds:
                gaussians.add_conditional_moments(
                    X_copies, dense_indices, self.all_mixtures[fold], scratch, *moments
                )
                if not len(sparse_indices):
                    continue
                components = self._covariances[fold]
                for X_copy, *sums in zip(X_copies, *moments, strict=True):
                    sparse_rows.add_conditional_moments(
                        X_copy, sparse_indices, coordinate_mask, components, scratch, *sums
                    )

        cost_factor = FOLD_COUNT * (1 + copy_count // _COPIES_PER_ROW)
        chunk_size = compute_chunk_size(self.fold_mixtures[0]) // cost_factor
        parallel_map(impute_chunk, split_range(len(rows), chunk_size))
        mean /= len(folds)
        second_moment /= len(folds)
        variance = np.add.reduceat(second_moment - mean * mean, self.starts[:-1], axis=1)
        np.copyto(mean, X, where=~missing_mask)
        return ConditionalMoments(mean, _validate_variance(variance))

    def compute_relevance(self) -> Floats:
        """Return [c, k]: the components' mean squared slope of column c on column k.

        Each row of the result is divided by its mean. Column c itself counts as an average column.
        """
        squared_slopes: Floats = np.zeros(self.fold_mixtures[0].precision.shape[1:3], np.float32)
        for _, precision, log_scale, _ in self.fold_mixtures:
            diagonal = np.einsum("bddl->bdl", precision)
            is_used = log_scale[:, None] > UNUSED_LOG_WEIGHT / 2
            squared_slopes += np.einsum("bdel,bdl->de", np.square(precision), is_used / diagonal**2)
        for axis in (0, 1):
            squared_slopes = np.add.reduceat(squared_slopes, self.starts[:-1], axis=axis)
        squared_slopes /= np.diff(self.starts)
        squared_slopes += 1e-20
        np.fill_diagonal(squared_slopes, 1e-20)
        np.fill_diagonal(squared_slopes, squared_slopes.mean(axis=1))
        return np.asarray(squared_slopes / squared_slopes.mean(axis=1, keepdims=True) + 1e-6)

    @cached_property
    def _covariances(self) -> list[sparse_rows.CovarianceComponents]:
        return list(map(sparse_rows.CovarianceComponents.from_components, self.all_mixtures))

    @property
    def all_mixtures(self) -> tuple[MixtureComponents, ...]:
        """`fold_mixtures`, followed by `packed_gaussians` if it is set."""
        if self.packed_gaussians:
            return (*self.fold_mixtures, self.packed_gaussians)
        return self.fold_mixtures

    def predict_held_out_cells(self, X: Floats, folds: Indices) -> HeldOutMoments:
        """Predict each observed training cell with the mixtures fitted without its row's fold.

        Rows beyond `len(folds)` are left at 0.
        """
        missing_offsets = np.concatenate([[0], np.cumsum(np.isnan(X).sum(axis=1))])
        column_count = len(self.starts) - 1
        mean, second_moment = np.zeros_like(X), np.zeros((len(X), column_count), np.float32)
        missing_means = np.zeros((column_count, missing_offsets[-1]), np.float32)

        def predict_chunk(chunk: tuple[int, Indices]) -> None:
            fold, rows = chunk
            components = self.fold_mixtures[fold]
            scratch = ConditioningScratch.from_components(components)
            gaussians.predict_masked_columns(
                X,
                rows,
                components,
                scratch,
                self.starts,
                missing_offsets,
                mean,
                second_moment,
                missing_means,
            )

        fold_rows = [np.flatnonzero(folds == fold) for fold in range(FOLD_COUNT)]
        chunk_size = compute_chunk_size(self.fold_mixtures[0]) // 2
        chunks = [
            (fold, rows[chunk])
            for fold, rows in enumerate(fold_rows)
            for chunk in split_range(len(rows), chunk_size)
        ]
        parallel_map(predict_chunk, chunks)
        variance = second_moment - np.add.reduceat(mean * mean, self.starts[:-1], axis=1)
        return HeldOutMoments(mean, _validate_variance(variance), missing_means, missing_offsets)


def _validate_variance(variance: Floats) -> Floats:
    """Raise on NaN, and clip at 0. A NaN in any weight or mean propagates to the variances."""
    return np.maximum(check_no_nan(variance, "the density of the missing values"), 0)


def compute_chunk_size(components: MixtureComponents) -> int:
    """Return the number of rows per chunk of parallel work that conditions `components`."""
    cost_per_row = components.precision.size / simd.LANES + _BLOCK_OVERHEAD * len(components.mean)
    row_count = max(_MIN_CHUNK_ROWS, int(_CHUNK_COST / cost_per_row))
    return row_count * (_DEVICE_CHUNK_FACTOR if get_current_device() else 1)
