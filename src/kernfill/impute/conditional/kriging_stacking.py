"""Stacking weights for a column that has a kriging prediction from other rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import expit

from kernfill.backend.arrays import Floats, Indices, Minimum, Shape, Vector
from kernfill.impute.conditional.features import CellFeatures
from kernfill.impute.conditional.stacking import compute_precision_weights
from kernfill.impute.conditional.tuning import TUNING
from kernfill.solvers.stacking import fit_stacking_weights

# These were measured on the benchmarks' series and simulations.
_CELLS_PER_KNOT, _MAX_KNOTS = 100, 4
_GLOBAL_WEIGHT = 0.1  # weight of all rows at each knot, added to that of nearby rows
# The loss reduction that stacking achieves by chance, in units of one run's squared error.
_NULL_GAIN = 2.0


@dataclass(frozen=True)
class KrigingStackingWeights:
    """Stacking weights interpolated over the log ratio of kriging variance to mixture variance.

    The ratio varies smoothly from the edge of a missing run to its middle. Errors within a run are
    correlated, so the sample size is counted in runs. With few runs, the weights shrink towards
    the kriging prediction, which is named "linear".
    """

    names: tuple[str, ...]
    weights: Annotated[Floats, Shape("knots names")]
    # Values of log(kriging variance / mixture variance).
    knots: Annotated[Floats, Shape("knots")]
    relevance: Annotated[Vector, Minimum(0)]
    run_log_variances: Vector  # log of each held-out run's maximum variance, ascending

    @classmethod
    def fit(
        cls,
        means: Mapping[str, Floats],
        targets: Floats,
        features: CellFeatures,
        relevance: Floats,
        run_ids: Indices,
    ) -> "KrigingStackingWeights":
        errors = np.stack(list(means.values())) - targets
        log_ratios = _compute_log_variance_ratio(features)
        precision = compute_precision_weights(cls.compute_error_variance(features), 0)
        kriging_only_weights = np.equal(list(means), "linear")
        knot_count = int(np.clip(len(log_ratios) // _CELLS_PER_KNOT, 1, _MAX_KNOTS))
        knots = np.unique(np.quantile(log_ratios, (np.arange(knot_count) + 0.5) / knot_count))
        weights = []
        for knot_weights in _build_hat_basis(log_ratios, knots).T:
            row_weights = precision * (knot_weights + _GLOBAL_WEIGHT / knot_count)
            optimal_weights = fit_stacking_weights(errors, row_weights)
            kriging_loss, stacked_loss = (
                row_weights @ np.square(np.tensordot(candidate, errors, 1)).sum(axis=1)
                for candidate in (kriging_only_weights, optimal_weights)
            )
            run_count = len(np.unique(run_ids[knot_weights > 0]))
            gain = run_count * (kriging_loss - stacked_loss) / (stacked_loss + 1e-30)
            shrinkage = _NULL_GAIN / max(gain, _NULL_GAIN)
            weights.append(optimal_weights + shrinkage * (kriging_only_weights - optimal_weights))
        max_variances = np.zeros(run_ids.max() + 1)
        np.maximum.at(max_variances, run_ids, features.linear_variance)
        run_log_variances = np.log(np.sort(max_variances[max_variances > 0]))
        return cls(tuple(means), np.array(weights), knots, relevance, run_log_variances)

    @property
    def shrinkage(self) -> float:
        """The fraction of a prediction whose shrinkage draws must undo: all but kriging's."""
        return float(1 - self.weights[:, self.names.index("linear")].mean())

    @staticmethod
    def compute_error_variance(features: CellFeatures) -> Floats:
        """Return a variance to which the squared error is approximately proportional."""
        return np.minimum(features.linear_variance, features.variance + 1e-4)

    def get_extrapolation_variance(self, features: CellFeatures) -> Floats:
        """Return the model-based variance that is assumed for out-of-distribution rows."""
        return features.linear_variance

    def compute_ood_scores(self, features: CellFeatures) -> Floats:
        """Return scores near 1 where few held-out runs reached half the row's kriging variance."""
        lower_counts = np.searchsorted(self.run_log_variances, np.log(features.linear_variance / 2))
        prior_count = TUNING.context_prior_runs
        return np.asarray(prior_count / (prior_count + len(self.run_log_variances) - lower_counts))

    def combine_predictions(
        self, means: Mapping[str, Floats], features: CellFeatures, ood_scores: Floats
    ) -> Floats:
        log_ratios = _compute_log_variance_ratio(features)
        kriging_mean = means["linear"]
        weights = _build_hat_basis(log_ratios, self.knots) @ self.weights
        # Out of distribution, the mixture gets weight only if its variance is much lower.
        density_weight = expit(2 * (log_ratios - TUNING.context_log_variance_ratio))
        fallback_shifts = density_weight[:, None] * (means["mixture"] - kriging_mean)
        base_means = [means[name] for name in self.names]
        shifts = np.einsum("re,ero->ro", weights, base_means) - kriging_mean
        shifts += ood_scores[:, None] * (fallback_shifts - shifts)
        # Clip numeric shifts: the other regressors cannot extrapolate in value or in time.
        if kriging_mean.shape[1] == 1:
            max_shift = TUNING.max_context_shift * np.sqrt(features.linear_variance)[:, None]
            shifts = np.clip(shifts, -max_shift, max_shift)
        return np.asarray(kriging_mean + shifts)


def _compute_log_variance_ratio(features: CellFeatures) -> Floats:
    return np.log(features.linear_variance / (features.variance + 1e-4), dtype=float)


def _build_hat_basis(values: Floats, knots: Floats) -> Floats:
    return np.column_stack([np.interp(values, knots, row) for row in np.eye(len(knots))])
