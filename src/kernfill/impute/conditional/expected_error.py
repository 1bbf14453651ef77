"""Estimate a column's imputation error by importance weighting of its held-out predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.impute.conditional.column_model import ColumnModel
from kernfill.impute.conditional.features import CompletedRows
from kernfill.impute.conditional.prediction import HeldOutPrediction
from kernfill.impute.report import HeldOutPredictions
from kernfill.tabular.encoding import CategoricalEncoder

# Held-out cells are binned by variance. Smaller bins make the estimate noisy. Not tuned.
_CELLS_PER_BIN = 60
_MAX_BINS = 10
_MAX_MISSING_CELLS = 16_384  # size of the sample; the rows are in random order


class ErrorContribution(NamedTuple):
    """The number of missing values that one model of a column imputes, and its held-out cells."""

    missing_count: int
    held_out: HeldOutPredictions


def reweight_held_out(
    model: ColumnModel, held_out: HeldOutPrediction, completed: CompletedRows, missing_rows: Indices
) -> ErrorContribution:
    """Weight each held-out cell by the fraction of `missing_rows` that it represents."""
    true_values, prediction = held_out
    if not len(missing_rows):
        return ErrorContribution(0, HeldOutPredictions(true_values, prediction.point_estimates))
    coder = model.coder
    features = completed.get_features(model.column, missing_rows[:_MAX_MISSING_CELLS])
    ood_scores = model.stacking.compute_ood_scores(features)
    weights = _compute_importance_weights(
        model.stacking.compute_error_variance(prediction.features),
        model.stacking.compute_error_variance(features) * (1 - ood_scores),
    )
    # No held-out cell represents an out-of-distribution row, so use the density's own loss there.
    if isinstance(coder, CategoricalEncoder):
        model_loss = 1 - np.clip(coder.decode(features.linear_mean).max(axis=1), 0, 1)
        extrapolation_error = np.mean(ood_scores * model_loss)
    else:
        model_loss = model.stacking.get_extrapolation_variance(features)
        extrapolation_error = coder.scale * np.sqrt(np.mean(ood_scores * model_loss), dtype=float)
    weighted = HeldOutPredictions(
        true_values, prediction.point_estimates, weights, float(extrapolation_error)
    )
    return ErrorContribution(len(missing_rows), weighted)


def combine_contributions(
    contributions: Sequence[ErrorContribution], is_categorical: bool
) -> HeldOutPredictions:
    """Pool the held-out cells of all models of a column, weighted by `missing_count`."""
    nonempty = [contribution for contribution in contributions if contribution.missing_count]
    if len(nonempty) < 2:
        return (nonempty or contributions)[0].held_out
    missing_counts, held_out = zip(*nonempty, strict=True)
    fractions = np.array(missing_counts) / sum(missing_counts)
    true_values, predictions, model_weights, extrapolation_errors = zip(*held_out, strict=True)
    weights = np.concatenate([f * w for f, w in zip(fractions, model_weights, strict=True)])
    if is_categorical:
        pooled_error = fractions @ extrapolation_errors
    else:
        pooled_error = np.hypot.reduce(np.sqrt(fractions) * extrapolation_errors)
    return HeldOutPredictions(
        np.concatenate(true_values), np.concatenate(predictions), weights, float(pooled_error)
    )


def _compute_importance_weights(held_out_variance: Floats, missing_variance: Floats) -> Floats:
    """Weight held-out cells to match the missing cells, whose variance is often higher.

    Each missing cell takes the mean loss of the held-out cells in its variance bin, scaled by its
    own variance. Each bin also includes one average held-out cell as a prior.
    """
    cell_count = len(held_out_variance)
    bin_count = min(max(cell_count // _CELLS_PER_BIN, 1), _MAX_BINS)
    edges = np.sort(held_out_variance)[np.arange(1, bin_count) * cell_count // bin_count]
    held_out_bins = np.searchsorted(edges, held_out_variance)
    missing_bins = np.searchsorted(edges, missing_variance)
    held_out_totals = np.bincount(held_out_bins, held_out_variance, bin_count)
    missing_totals = np.bincount(missing_bins, missing_variance, bin_count)
    ratios = missing_totals / (held_out_totals + held_out_variance.mean()) / len(missing_variance)
    return np.asarray(ratios[held_out_bins] + ratios.sum() / cell_count)
