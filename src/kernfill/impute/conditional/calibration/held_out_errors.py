"""Held-out errors of a numeric column: their scale model, and the search for donor cells."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.optimize import nnls

from kernfill.backend.arrays import Floats, Indices, Mask, Minimum, NonNegative, Shape
from kernfill.impute.conditional.prediction import StackedPrediction
from kernfill.impute.conditional.tuning import TUNING
from kernfill.solvers.planar_neighbours import find_planar_neighbours

_DAMPING = 0.1  # keeps every weight, and so every scale, above 0. Not tuned.


@dataclass(frozen=True)
class ErrorScale:
    """The expected absolute error, as a z-score: a weighted sum of uncertainty features.

    The features are the base predictions' standard deviations, their disagreement, and a constant.
    """

    weights: Mapping[str, NonNegative]

    @classmethod
    def fit(cls, prediction: StackedPrediction, absolute_errors: Floats) -> "ErrorScale":
        """Fit the weights to the held-out `absolute_errors` by non-negative least squares."""
        scale_features = _compute_scale_features(prediction)
        A = np.column_stack(list(scale_features.values()))
        weights = np.full(A.shape[1], (absolute_errors.mean() + 1e-9) / A.mean(axis=0).sum())
        for _ in range(2):  # Errors are multiplicative, so each counts relative to its scale.
            scales = A @ weights + _DAMPING * absolute_errors.mean() + 1e-9
            solution, _ = nnls(A / scales[:, None], absolute_errors / scales)
            weights += (1 - _DAMPING) * (solution - weights)
        return cls(dict(zip(scale_features, weights.tolist(), strict=True)))

    def __call__(self, prediction: StackedPrediction) -> Floats:
        features = _compute_scale_features(prediction)
        return np.asarray(sum(weight * features[name] for name, weight in self.weights.items()))


def _compute_scale_features(prediction: StackedPrediction) -> dict[str, Floats]:
    means = [base.mean[:, 0] for base in prediction.base_predictions.values()]
    average = sum(means) / len(means)
    disagreement = sum(np.square(mean - average) for mean in means) / len(means)
    variances = {"constant": np.ones(len(means[0])), "disagreement": disagreement}
    for name, base in prediction.base_predictions.items():
        if base.variance is not None:
            variances[name] = base.variance
    return {
        name: np.sqrt(np.maximum(variance, 1e-8), dtype=float)
        for name, variance in variances.items()
    }


@dataclass(frozen=True)
class HeldOutErrors:
    """One entry per held-out cell. Distances are between the ranks of (prediction, scale)."""

    true_values: Annotated[Floats, Shape("cells")]
    predictions: Annotated[Floats, Shape("cells")]
    scales: Annotated[Floats, Shape("cells"), Minimum(0)]
    standardised_errors: Annotated[Floats, Shape("cells")]  # divided by `scales`
    # The same, after subtracting the bootstrap's regression.
    sampling_errors: Annotated[Floats, Shape("cells")]
    # True where many cells share the true value, which is then donated unchanged.
    is_point_mass: Annotated[Mask, Shape("cells")]

    def find_nearest_cells(
        self, predictions: Floats, scales: Floats, neighbour_count: float
    ) -> Indices:
        """Return the indices of the `neighbour_count` held-out cells nearest to each prediction."""
        points = np.column_stack([predictions, scales])
        return self._find_nearest_by_rank(self._compute_ranks(points, points, 0.5), neighbour_count)

    def sample_anchors(
        self, predictions: Floats, scales: Floats, unit: float, uniforms: Floats
    ) -> Indices:
        """Sample a held-out cell near each prediction, as a row index into `donor_indices`.

        Held-out cells whose predictions differ by much less than the error scale are equivalent.
        Choosing among them by two `uniforms` per row keeps equal rows from sharing a few donors.
        """
        points = np.column_stack([predictions, scales])
        tolerances = np.outer(scales, TUNING.donor_tolerances) * [unit, 1]
        ranks = self._compute_ranks(points - tolerances, points + tolerances, uniforms)
        return self._find_nearest_by_rank(ranks, 1)[:, 0]

    @cached_property
    def donor_indices(self) -> Indices:
        """For each held-out cell: a substitute donor in column 0, then its nearest donors."""
        neighbour_count = np.clip(2 * np.sqrt(len(self.true_values)), *TUNING.donor_count_range) + 1
        neighbours = self._find_nearest_by_rank(self._cell_ranks, neighbour_count)
        return neighbours if neighbours.shape[1] > 1 else np.repeat(neighbours, 2, axis=1)

    @cached_property
    def _sorted_coordinates(self) -> Floats:
        return np.sort([self.predictions, self.scales])

    @cached_property
    def _axis_scales(self) -> Floats:
        return np.array([1, 1 - TUNING.spike_scale_discount * self.is_point_mass.mean()])

    @cached_property
    def _cell_ranks(self) -> Floats:
        order = np.argsort([self.predictions, self.scales], kind="stable")
        return np.ascontiguousarray((np.argsort(order).T + 0.5) * self._axis_scales)

    @cached_property
    def _search_index(self) -> tuple[Indices, Floats]:
        """The cell indices sorted by prediction, and the ranks of their scales."""
        cells = np.argsort(self._cell_ranks[:, 0])
        return cells, self._cell_ranks[cells, 1]

    def _compute_ranks(self, lower: Floats, upper: Floats, fraction: Floats | float) -> Floats:
        axes = self._sorted_coordinates
        starts = np.column_stack([axes[k].searchsorted(lower[:, k]) for k in (0, 1)])
        stops = np.column_stack([axes[k].searchsorted(upper[:, k], "right") for k in (0, 1)])
        return np.asarray((starts + fraction * (stops - starts)) * self._axis_scales)

    def _find_nearest_by_rank(self, ranks: Floats, neighbour_count: float) -> Indices:
        cells, scale_ranks = self._search_index
        count = int(min(max(neighbour_count, 1), len(cells)))
        return cells[find_planar_neighbours(scale_ranks, ranks, count)]
