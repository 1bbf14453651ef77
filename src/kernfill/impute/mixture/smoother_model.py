"""The conditional model of `MixtureKernelImputer`, which gives point estimates only."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from scipy.sparse import csr_array

from kernfill.backend.arrays import Floats, Mask, Shape, Vector
from kernfill.backend.threads import parallel_map
from kernfill.impute.distributions.batch import (
    CellIndex,
    DetectionLimits,
    DistributionBatch,
    KeyedRows,
    Predictor,
)
from kernfill.impute.distributions.column import ColumnDistribution
from kernfill.impute.mixture.iteration import MAX_SWEEPS, StopReason, iterate_imputation
from kernfill.impute.mixture.smoother import KernelSmoother, list_kernel_parameters
from kernfill.impute.report import HeldOutPredictions
from kernfill.kernels.nadaraya_watson import DonorPool
from kernfill.tabular.schema import Schema


@dataclass(frozen=True)
class SmootherModel:
    """`points` holds the used columns, scaled and imputed. Integer keys index those columns."""

    schema: Schema
    points: Annotated[Floats, Shape("rows columns")]
    missing: Annotated[Mask, Shape("rows columns")]
    offsets: Annotated[Floats, Shape("columns")]
    scales: Annotated[Floats, Shape("columns")]
    tolerances: Annotated[Floats, Shape("columns")]
    smoothers: dict[int, KernelSmoother]
    kernel_parameters: dict[Any, dict[str, Any]]  # the selected values, by column name
    residuals: dict[int, Vector]
    # The targets of all rows, for a column whose imputed rows are donors too.
    donor_targets: dict[int, Annotated[Floats, Shape("rows _")]]
    max_sweeps: int
    iteration_count: int
    stop_reason: StopReason

    @classmethod
    def fit(
        cls,
        schema: Schema,
        sample: Floats,
        imputed_columns: Collection[int],
        options: Mapping[str, Any],
        build_grid: Callable[[str], Sequence[Any]],
    ) -> tuple["SmootherModel", dict[int, HeldOutPredictions]]:
        """Fit with the imputer's parameters in `options`. Also return leave-one-out predictions."""
        used_columns = schema.used_indices
        columns = [schema.columns[j] for j in used_columns]
        level_counts = tuple(len(column.levels) for column in columns)
        is_scaled = [options["scale"] and not c.levels and c.high > c.low for c in columns]
        offsets = np.where(is_scaled, [column.low for column in columns], 0.0)
        scales = np.where(is_scaled, [column.high - column.low for column in columns], 1.0)
        scaled = (sample[:, used_columns] - offsets) / scales
        missing = np.isnan(scaled)
        is_ordinal = tuple(column.column_type == "ordered" for column in columns)
        smoothers = {}
        for k, level_count in enumerate(level_counts):
            observed = scaled[~missing[:, k], k]
            fallback = observed.mean(keepdims=True)
            if level_count:
                counts = np.bincount(observed.astype(np.intp), minlength=level_count)
                fallback = counts / len(observed)
            parameters = {"n_neighbors": int(options["n_neighbors"])}
            smoothers[k] = KernelSmoother(
                k, level_counts, is_ordinal, options["kernel"], parameters, fallback
            )
        points = _impute_initial_values(smoothers, scaled)
        deviations = np.nanstd(scaled, axis=0) if used_columns else 0
        tolerances = np.where(level_counts, 0.5, options["tol"] * deviations)

        def tune_smoother(k: int) -> tuple[KernelSmoother, Floats]:
            has_discrete = any(level_counts[:k] + level_counts[k + 1 :])
            names = list_kernel_parameters(options["kernel"], has_discrete)
            grids = {name: build_grid(name) for name in names}
            return smoothers[k].tune_parameters(points[~missing[:, k]], grids)

        # A column that is never imputed needs estimates only if it has missing values.
        tuned_columns = tuple(
            k for k, j in enumerate(used_columns) if j in imputed_columns or missing[:, k].any()
        )
        held_out, residuals, kernel_parameters = {}, {}, {}
        for smoother, estimates in parallel_map(tune_smoother, tuned_columns, "Fitting columns"):
            k = smoother.column
            smoothers[k] = smoother
            kernel_parameters[columns[k].name] = {
                name: value for name, value in smoother.parameters.items() if name != "n_neighbors"
            }
            rows = np.flatnonzero(~missing[:, k])[: len(estimates)]
            if options["residuals"] and not level_counts[k]:
                residuals[k] = points[rows, k] - estimates
            j = used_columns[k]
            held_out[j] = HeldOutPredictions(sample[rows, j], offsets[k] + scales[k] * estimates)
        donor_targets, iteration_count, stop_reason = iterate_imputation(
            smoothers, points, missing, tolerances, options["method"], options["max_iter"]
        )
        max_sweeps = 1 if options["method"] == "single" else int(options["max_iter"] or MAX_SWEEPS)
        model = cls(
            schema,
            points,
            missing,
            offsets,
            scales,
            tolerances,
            smoothers,
            kernel_parameters,
            residuals,
            donor_targets,
            max_sweeps,
            iteration_count,
            stop_reason,
        )
        return model, held_out

    @property
    def training_values(self) -> Floats:
        values = np.full((len(self.points), len(self.schema.columns)), np.nan)
        scaled = np.where(self.missing, np.nan, self.points)
        values[:, self.schema.used_indices] = self.offsets + self.scales * scaled
        return values

    def bind(self, rows: KeyedRows, limits: DetectionLimits, cache: Any = None) -> Predictor:
        return SmootherPredictor(self, rows.values)

    def estimate_rows(self, values: Floats) -> Floats:
        """Return the used columns of `values`, with missing values iterated to a fixed point."""
        with np.errstate(over="ignore"):
            scaled = (values[:, self.schema.used_indices] - self.offsets) / self.scales
        missing = np.isnan(scaled)
        points = _impute_initial_values(self.smoothers, np.clip(scaled, -1e50, 1e50))
        is_active: Mask = np.ones(len(values), bool)
        for _ in range(self.max_sweeps):
            previous = points.copy()
            for k in np.flatnonzero(missing[is_active].any(axis=0)).tolist():
                rows = missing[:, k] & is_active
                averages = self.smoothers[k].average_targets(points[rows], *self._get_donors(k))
                points[rows, k] = self.smoothers[k].decode_estimates(averages)
            is_active = np.asarray((np.abs(points - previous) > self.tolerances).any(axis=1))
            is_active &= missing.sum(axis=1) > 1
        # The residual's index is a hash of the row's values, so it does not depend on the batch.
        for k, residuals in self.residuals.items():
            hashes = (np.abs(points.sum(axis=1)) % 1 * 1e6).astype(np.intp)
            points[:, k] += missing[:, k] * residuals[hashes % len(residuals)]
        return np.asarray(self.offsets + self.scales * points)

    def _get_donors(self, column: int) -> tuple[DonorPool, Floats | csr_array]:
        if column in self.donor_targets:
            return DonorPool.from_points(self.points), self.donor_targets[column]
        donors = self.points[~self.missing[:, column]]
        targets = self.smoothers[column].encode_targets(donors[:, column])
        return DonorPool.from_points(donors), targets


@dataclass(frozen=True)
class SmootherPredictor(Predictor):
    model: SmootherModel
    original_values: Floats

    @property
    def values(self) -> Floats:
        return self.original_values

    def predict_distribution(self, values: Floats, cells: CellIndex) -> DistributionBatch:
        rows = np.unique(np.concatenate(list(cells.values())))
        imputed = self.model.estimate_rows(values[rows])
        by_column = dict(zip(self.model.schema.used_indices, imputed.T, strict=True))
        distributions = []
        for j, column_rows in cells.items():
            estimates = by_column[j][rows.searchsorted(column_rows)]
            distributions.append(
                ColumnDistribution(column=j, rows=column_rows, estimates=estimates)
            )
        return DistributionBatch(distributions)


def _impute_initial_values(smoothers: Mapping[int, KernelSmoother], points: Floats) -> Floats:
    """Return `points` with each missing value replaced by its column's mean or mode."""
    initial_values = [s.decode_estimates(s.fallback[None])[0] for s in smoothers.values()]
    return np.ascontiguousarray(np.where(np.isnan(points), initial_values, points))
