"""Stacking weights that combine the base predictions of one column."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from kernfill.backend.arrays import Floats, Minimum, Shape, Vector
from kernfill.impute.conditional.features import CellFeatures
from kernfill.solvers.stacking import fit_stacking_weights

_PRECISION_POWER = 0.75  # row weight = variance ** -this. Measured.
_VARIANCE_FLOOR = 0.25  # times the median variance, added so that no row dominates. Not tuned.
# The fraction and minimum count of held-out cells above each out-of-distribution (OOD) threshold.
_OOD_TAIL_FRACTION, _MIN_OOD_TAIL_COUNT = 0.01, 8

_MAX_RELATIVE_LOSS_INCREASE = 0.01  # in MSE, which is 0.5% in RMSE

# For OOD rows: the density can condition on any missingness pattern. Not tuned.
_OOD_WEIGHTS = {"mixture": 0.7, "linear": 0.3}


@dataclass(frozen=True)
class StackingWeights:
    """Weights that minimise the held-out error, with a fallback for out-of-distribution rows.

    Rows with more missing inputs than the held-out rows move towards the density's predictions.
    """

    names: tuple[str, ...]
    weights: Annotated[Floats, Shape("2 _")]  # of `names`, for in-distribution and OOD rows
    relevance: Annotated[Vector, Minimum(0)]  # feature weight of each column
    # Upper quantiles over held-out cells of missing relevance, mixture and linear variance.
    ood_thresholds: Annotated[Floats, Shape("3"), Minimum(1e-30)]

    @classmethod
    def fit(
        cls, means: Mapping[str, Floats], targets: Floats, features: CellFeatures, relevance: Floats
    ) -> "StackingWeights":
        errors = np.stack(list(means.values())) - targets
        fitted_weights = fit_stacking_weights(errors, _compute_row_weights(features))
        weights = np.array([fitted_weights, [_OOD_WEIGHTS.get(name, 0) for name in means]])
        ood_statistics = features.missing @ relevance, features.variance, features.linear_variance
        sorted_statistics = np.sort(ood_statistics, axis=1)
        tail_count = max(int(_OOD_TAIL_FRACTION * len(targets)), _MIN_OOD_TAIL_COUNT)
        tail_count = min(tail_count, len(targets) // 4)
        return cls(tuple(means), weights, relevance, sorted_statistics[:, -1 - tail_count] + 1e-4)

    def drop_if_redundant(
        self,
        names: Collection[str],
        means: Mapping[str, Floats],
        targets: Floats,
        features: CellFeatures,
        relevance: Floats,
    ) -> "StackingWeights":
        """Return a refit without `names` if its loss is nearly as low, or else `self`."""
        remaining_means = {name: mean for name, mean in means.items() if name not in names}
        reduced = StackingWeights.fit(remaining_means, targets, features, relevance)
        # Compare both unweighted and precision-weighted loss, or the largest errors would dominate.
        row_weights = np.array([np.ones(len(targets)), _compute_row_weights(features)])

        def compute_losses(stacking: StackingWeights) -> Floats:
            errors = stacking.combine_predictions(means, features, np.zeros(len(targets))) - targets
            return np.asarray(row_weights @ np.square(errors).sum(axis=1))

        max_losses = (1 + _MAX_RELATIVE_LOSS_INCREASE) * compute_losses(self)
        return reduced if (compute_losses(reduced) <= max_losses).all() else self

    @property
    def shrinkage(self) -> float:
        """The fraction of a prediction whose shrinkage draws must undo."""
        return 1.0

    def compute_error_variance(self, features: CellFeatures) -> Floats:
        """Return a variance to which the squared error is approximately proportional."""
        return features.variance + 1e-4

    def get_extrapolation_variance(self, features: CellFeatures) -> Floats:
        """Return the model-based variance that is assumed for out-of-distribution rows."""
        return np.minimum(features.variance, features.linear_variance)

    def compute_ood_scores(self, features: CellFeatures) -> Floats:
        """Return the fraction of each row's variance due to missingness beyond `ood_thresholds`."""
        ood_scores = np.zeros(len(features.variance))
        rows = np.flatnonzero(features.missing @ self.relevance > self.ood_thresholds[0])
        if len(rows):
            variances = np.array([features.variance[rows], features.linear_variance[rows]])
            thresholds = self.ood_thresholds[1:, None]
            ood_scores[rows] = 1 - (thresholds / np.maximum(variances, thresholds)).min(axis=0)
        return ood_scores

    def combine_predictions(
        self, means: Mapping[str, Floats], features: CellFeatures, ood_scores: Floats
    ) -> Floats:
        base_means = np.array([means[name] for name in self.names])
        combined = self.weights @ base_means.reshape(len(base_means), -1)
        in_distribution, out_of_distribution = combined.reshape(2, *base_means.shape[1:])
        ood_weights = np.square(ood_scores)[:, None]
        return np.asarray(in_distribution + ood_weights * (out_of_distribution - in_distribution))


def compute_precision_weights(variance: Floats, min_variance: float) -> Floats:
    """Return the loss weight of each held-out cell, which decreases with its `variance`."""
    median = np.partition(variance, len(variance) // 2)[len(variance) // 2]
    return np.asarray((variance + (_VARIANCE_FLOOR * median + min_variance)) ** -_PRECISION_POWER)


def _compute_row_weights(features: CellFeatures) -> Floats:
    return compute_precision_weights(np.minimum(features.variance, features.linear_variance), 1e-4)
