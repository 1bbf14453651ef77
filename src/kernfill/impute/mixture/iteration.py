"""The iteration of mixture-kernel imputation."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal

import numpy as np

from kernfill.backend.arrays import Floats, Mask
from kernfill.impute.mixture.smoother import KernelSmoother
from kernfill.kernels.nadaraya_watson import DonorPool

Smoothers = Mapping[int, KernelSmoother]
StopReason = Literal["single pass", "converged", "cycle", "max_iter"]

# Defaults of `max_iter`. A sweep over several columns costs more than an iteration on one.
_MAX_COLUMN_ITERATIONS, MAX_SWEEPS = 100, 10


def iterate_imputation(
    smoothers: Smoothers,
    points: Floats,
    missing: Mask,
    tolerances: Floats,
    method: str,
    max_iter: int | None,
) -> tuple[dict[int, Floats], int, StopReason]:
    """Impute `points` in place. Return the donor targets, iteration count and stop reason."""
    incomplete_columns = np.flatnonzero(missing.any(axis=0)).tolist()
    run_iteration: Callable[[], None] = partial(sweep_columns, smoothers, points, missing)
    if method == "single" or not incomplete_columns:
        run_iteration()
        return {}, 1, "single pass"
    donor_targets = {}
    max_iterations = max_iter or MAX_SWEEPS
    if len(incomplete_columns) == 1:
        k = incomplete_columns[0]
        iteration = ColumnIteration(smoothers[k], points, missing[:, k], method == "published")
        run_iteration = iteration.run_iteration
        max_iterations = max_iter or _MAX_COLUMN_ITERATIONS
        donor_targets = {k: iteration.targets}
    stopping_rule = StoppingRule(missing, tolerances, np.array(smoothers[0].level_counts) > 0)
    for iteration_count in range(1, max_iterations + 1):
        previous = points.copy()
        run_iteration()
        if reason := stopping_rule.get_stop_reason(previous, points):
            return donor_targets, iteration_count, reason
    return donor_targets, max_iterations, "max_iter"


class StoppingRule:
    """Stops when no numeric change exceeds its tolerance, and categories are stable or cycle."""

    def __init__(self, missing: Mask, tolerances: Floats, is_categorical: Mask) -> None:
        self.missing = missing
        self.tolerances = tolerances
        self.is_categorical = is_categorical
        self.state_hashes: set[int] = set()

    def get_stop_reason(self, previous: Floats, current: Floats) -> StopReason | None:
        has_changed = np.abs(current - previous) > self.tolerances
        if not has_changed.any():
            return "converged"
        self.state_hashes.add(hash(previous[self.missing & self.is_categorical].tobytes()))
        is_cycle = hash(current[self.missing & self.is_categorical].tobytes()) in self.state_hashes
        return "cycle" if is_cycle and not (has_changed & ~self.is_categorical).any() else None


def sweep_columns(smoothers: Smoothers, points: Floats, missing: Mask) -> None:
    """Impute each column in turn from the rows that observe it, modifying `points` in place."""
    for column in np.flatnonzero(missing.any(axis=0)).tolist():
        smoother = smoothers[column]
        missing_mask = missing[:, column]
        donors = points[~missing_mask]
        targets = smoother.encode_targets(donors[:, column])
        averages = smoother.average_targets(
            points[missing_mask], DonorPool.from_points(donors), targets
        )
        points[missing_mask, column] = smoother.decode_estimates(averages)


class ColumnIteration:
    """Iterates on the only incomplete column. Imputed rows are donors at their last estimate."""

    def __init__(
        self, smoother: KernelSmoother, points: Floats, missing_mask: Mask, is_published: bool
    ) -> None:
        self.smoother = smoother
        self.points = points
        self.is_published = is_published
        self.missing_rows = np.flatnonzero(missing_mask)
        self.pool = DonorPool.from_points(points)
        targets = smoother.encode_targets(points[:, smoother.column])
        self.targets = targets if isinstance(targets, np.ndarray) else targets.toarray()
        if not is_published:
            pool = DonorPool.from_points(points[~missing_mask])
            averages = smoother.average_targets(
                points[missing_mask], pool, self.targets[~missing_mask]
            )
            self._store_estimates(averages)

    def run_iteration(self) -> None:
        rows = self.missing_rows
        averages = self.smoother.average_targets(self.points[rows], self.pool, self.targets, rows)
        self._store_estimates(averages)

    def _store_estimates(self, averages: Floats) -> None:
        estimates = self.smoother.decode_estimates(averages)
        self.points[self.missing_rows, self.smoother.column] = estimates
        # The published method propagates hard labels, not probabilities.
        if self.is_published and averages.shape[1] > 1:
            averages = estimates[:, None] == np.arange(averages.shape[1])
        self.targets[self.missing_rows] = averages
