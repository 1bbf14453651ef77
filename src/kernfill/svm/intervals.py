"""Conformal prediction intervals that widen with a row's missing values.

Held-out rows are scored unchanged, and again with random cells masked. The squared change in the
scores gives each missingness pattern a *cost*, which is a variance. A half-width is
√(base² + rate × cost). `base` is the conformal quantile of the complete rows, and `rate` that of
the rows in the same bin of costs, so coverage holds for each bin. If few rows are complete, costs
are measured from the median cost.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.optimize import nnls

from kernfill.backend.arrays import Floats, Indices, Mask, Minimum, Shape, Vector
from kernfill.kernels.base import KernelFunction
from kernfill.svm.boosting_offset import ScoreCombiner
from kernfill.svm.problems import TrainingTask
from kernfill.svm.training import train_svm

_TARGET_HELD_OUT_ROWS = 1200  # With this many, 90% coverage varies by under one percentage point.
_MAX_TRAINING_ROWS = 12_000  # per fold; on longer tables the intervals are conservative
_TOLERANCE = 0.02  # of a fold's solver, in standard deviations of the target
_MAX_COST_COLUMNS = 100  # In wider tables all columns have the same cost.
_MASKING_RATES = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 0.9)
_MIN_COMPLETE_ROWS = 50  # With fewer, the half of the rows with the lowest costs is used instead.
_MIN_MISSES_PER_BIN, _MAX_BINS = 8, 4  # A miss is a target outside its interval.
_MAX_MASKED_WEIGHT = 300  # of all masked rows, in rows, if real missing values occur too
_MIN_COST, _MIN_RATE = 1e-3, 0.05  # so that every missing value widens the interval


@dataclass(frozen=True)
class ConformalCalibrator:
    """Absolute held-out errors in the units of the scores. The rows' values are not stored."""

    coefficients: Annotated[Vector, Minimum(0)]  # of `_build_missingness_features`
    errors: Annotated[Floats, Shape("rows"), Minimum(0)]
    costs: Annotated[Floats, Shape("rows"), Minimum(0)]
    weights: Annotated[Floats, Shape("rows"), Minimum(0)]
    is_unmasked: Annotated[Mask, Shape("rows")]  # True if no cell of the row was masked

    @classmethod
    def fit(
        cls,
        function: KernelFunction,
        C: float,
        task: TrainingTask,
        embedded: Floats,
        values: Floats | None,
        used_columns: Sequence[int],
        rng: np.random.Generator,
        combiner: ScoreCombiner | None,
    ) -> "ConformalCalibrator":
        """Calibrate on `embedded`, the embedding of `values`, which is None if precomputed."""
        fold_results = []
        for train_indices, test_indices in _iterate_folds(task):
            sample = embedded[train_indices]
            gram = function.build_gram(sample, sample)
            solution = train_svm(gram, task.take(train_indices), C, _TOLERANCE, None).solution
            if combiner:
                solution = combiner.apply_to_solution(solution)
            support = sample[solution.support]
            scores = solution.score_rows(function, support, embedded[test_indices])[0]
            errors = scores - task.targets[test_indices]
            missing_before = missing_after = np.zeros((len(test_indices), 0), bool)
            score_changes = np.zeros(len(test_indices))
            if values is not None:
                stacked = _stack_with_masked_copy(values[test_indices], used_columns, rng)
                missing_before, missing_after = np.split(np.isnan(stacked[:, used_columns]), 2)
                # A training row embedded as a new row may leak its own target, so only the
                # difference of these scores is used.
                scores = solution.score_rows(function, support, function.embed_rows(stacked))[0]
                score_changes = scores[len(test_indices) :] - scores[: len(test_indices)]
            weights = task.weights[test_indices]
            fold_results.append((errors, score_changes, missing_before, missing_after, weights))
        if not fold_results:
            return cls(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0, bool))
        return cls._from_errors(*map(np.concatenate, zip(*fold_results, strict=True)))

    @classmethod
    def _from_errors(
        cls,
        errors: Floats,
        score_changes: Floats,
        missing_before: Mask,
        missing_after: Mask,
        weights: Floats,
    ) -> "ConformalCalibrator":
        """Fit the costs to the `score_changes` that masking causes, and add the masked rows."""
        features_before = _build_missingness_features(missing_before)
        features_after = _build_missingness_features(missing_after)
        design = features_after - features_before
        coefficients = nnls(design, score_changes**2, maxiter=100 * design.shape[1])[0]
        coefficients[0] += _MIN_COST * np.mean(errors**2) + 1e-12
        is_changed = (missing_after != missing_before).any(axis=1)
        weights = weights / weights.mean()
        masked_weight = 1.0
        if missing_before.any():
            masked_weight = min(1, _MAX_MASKED_WEIGHT / max(1, is_changed.sum()))
        return cls(
            coefficients,
            np.abs(np.append(errors, (errors + score_changes)[is_changed])),
            np.vstack([features_before, features_after[is_changed]]) @ coefficients,
            np.append(weights, masked_weight * weights[is_changed]),
            np.arange(len(errors) + is_changed.sum()) < len(errors),
        )

    def compute_half_widths(self, missing: Mask, level: float) -> Floats:
        """Compute half-widths at coverage `level`. `missing` has shape (rows, used columns)."""
        costs = self.costs[self.is_unmasked]
        min_row_count = int(np.ceil(level / (1 - level) - 1e-9))
        if len(costs) < min_row_count:
            raise ValueError(
                f"level={level} needs {min_row_count} held-out rows, but the model has "
                f"{len(costs)}. Lower level, or fit on more rows."
            )
        base_row_count = max(_MIN_COMPLETE_ROWS, min_row_count)
        if np.count_nonzero(costs == 0) < base_row_count:
            base_row_count = max(base_row_count, len(costs) // 2)
        base_cost = np.sort(costs)[:base_row_count][-1]  # the cost that `base` already covers
        is_base = self.is_unmasked & (self.costs <= base_cost)
        base = _compute_conformal_quantile(self.errors[is_base], self.weights[is_base], level)
        row_costs = _build_missingness_features(missing) @ self.coefficients
        added_variance = _MIN_RATE * row_costs
        if (self.costs > base_cost).any():
            bin_costs, bin_variances = self._fit_cost_bins(base, base_cost, level, min_row_count)
            excess_costs = row_costs - base_cost
            variances = np.interp(excess_costs, bin_costs, bin_variances)
            # Beyond the last bin, its rate applies.
            variances *= np.maximum(excess_costs / bin_costs[-1], 1)
            added_variance = np.maximum(added_variance, variances)
        return np.asarray(np.sqrt(base**2 + added_variance))

    def _fit_cost_bins(
        self, base: float, base_cost: float, level: float, min_row_count: int
    ) -> tuple[Floats, Floats]:
        """Return each bin's median cost above `base_cost` and its added variance, from (0, 0)."""
        is_above_base = self.costs > base_cost
        rows = np.flatnonzero(is_above_base)[np.argsort(self.costs[is_above_base], kind="stable")]
        bin_count = np.clip(len(rows) // (_MIN_MISSES_PER_BIN * min_row_count), 1, _MAX_BINS)
        bins = np.array_split(rows, bin_count)
        row_rates = (self.errors**2 - base**2) / np.where(is_above_base, self.costs - base_cost, 1)
        rates = [_compute_conformal_quantile(row_rates[b], self.weights[b], level) for b in bins]
        costs = np.array([np.median(self.costs[b]) for b in bins]) - base_cost
        # The width never decreases with the cost.
        return np.append(0, costs), np.maximum.accumulate(np.append(0, rates * costs))


def _stack_with_masked_copy(
    values: Floats, used_columns: Sequence[int], rng: np.random.Generator
) -> Floats:
    """Stack `values` on a copy in which each row has a random fraction of its used cells masked."""
    row_count = len(values)
    masking_rates = np.resize(_MASKING_RATES, row_count)
    hidden_mask = rng.random((row_count, len(used_columns))) < masking_rates[:, None]
    stacked = np.asfortranarray(np.vstack([values, values]))
    stacked[row_count:, used_columns] = np.where(hidden_mask, np.nan, values[:, used_columns])
    return stacked


def _iterate_folds(task: TrainingTask) -> Iterator[tuple[Indices, Indices]]:
    """Yield (train, test) row indices until `_TARGET_HELD_OUT_ROWS` rows have been tested."""
    folds = task.assign_folds(max(5, len(task.targets) // _TARGET_HELD_OUT_ROWS))
    if not folds.any():
        return
    tested_count = 0
    for fold in np.unique(folds):
        test_indices = np.flatnonzero(folds == fold)[: 2 * _TARGET_HELD_OUT_ROWS]
        yield np.flatnonzero(folds != fold)[:_MAX_TRAINING_ROWS], test_indices
        tested_count += len(test_indices)
        if tested_count >= _TARGET_HELD_OUT_ROWS:
            return


def _build_missingness_features(missing: Mask) -> Floats:
    """Stack powers of the missing fraction, as costs are superadditive, and column indicators."""
    fraction = missing.sum(axis=1) / max(1, missing.shape[1])
    indicators = missing if missing.shape[1] <= _MAX_COST_COLUMNS else missing[:, :0]
    return np.column_stack([fraction, fraction**2, fraction**4, indicators])


def _compute_conformal_quantile(scores: Floats, weights: Floats, level: float) -> float:
    """Compute the weighted quantile, with the finite-sample correction of one extra row."""
    order = np.argsort(scores)
    cumulative_weights = np.cumsum(weights[order]) / (weights.sum() + weights.mean())
    rank = min(int(np.searchsorted(cumulative_weights, level - 1e-9)), len(order) - 1)
    return float(scores[order[rank]])
