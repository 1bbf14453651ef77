"""Scores of imputed values against the true values of hidden cells.

Errors in a numeric column are divided by its entry in `scales`.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Mask
from kernfill.tabular.columns import Column
from kernfill.tabular.schema import Schema


class ColumnScores(NamedTuple):
    rmse: float = np.nan
    correlation: float = np.nan
    error_rate: float = np.nan


class _ColumnLoss(NamedTuple):
    """Sums of squared errors, or counts of misclassified cells."""

    method: float
    baseline: float  # of the mean or mode
    cell_count: int


def score_imputations(
    schema: Schema,
    scales: Floats,
    imputed_values: Floats,
    true_values: Floats,
    hidden_mask: Mask,
    train_values: Floats,
) -> tuple[dict[str, float], dict[int, ColumnScores]]:
    """Return the overall scores by name, and the scores of each column by index.

    "error" is the mean, weighted by column count, of the numeric columns' RMSE and the categorical
    columns' error rate, each relative to that of the mean or mode of `train_values`.
    """
    column_scores = {}
    losses: dict[str, list[_ColumnLoss]] = {"rmse": [], "wrong": []}
    is_scored = hidden_mask.any(axis=0) & ~np.isnan(train_values).all(axis=0)
    for j in np.flatnonzero(is_scored).tolist():
        column = schema.columns[j]
        y_train = train_values[~np.isnan(train_values[:, j]), j]
        y_true = true_values[hidden_mask[:, j], j]
        y_pred = imputed_values[hidden_mask[:, j], j]
        if not np.isfinite(y_pred).all():
            raise ValueError(f"the method left missing values in {column.name!r}")
        if column.is_categorical:
            column_scores[j], loss = _score_categorical(y_pred, y_true, y_train, column)
        else:
            column_scores[j], loss = _score_numeric(y_pred, y_true, y_train, scales[j])
        losses["wrong" if column.is_categorical else "rmse"].append(loss)
    if not column_scores:
        raise ValueError("no cell could be scored; hide more cells")

    scores = {"error": 0.0}
    for metric, exponent in (("rmse", 0.5), ("wrong", 1)):
        if losses[metric]:
            method_loss, baseline_loss, cell_count = np.sum(losses[metric], axis=0)
            scores[metric] = float((method_loss / cell_count) ** exponent)
            relative_loss = method_loss / baseline_loss if baseline_loss else 1 + method_loss
            weight = len(losses[metric]) / len(column_scores)
            scores["error"] += float(weight * relative_loss**exponent)
    correlations = [s.correlation for s in column_scores.values() if not np.isnan(s.correlation)]
    scores["correlation"] = float(np.mean(correlations or np.nan))
    return scores, column_scores


def _score_categorical(
    y_pred: Floats, y_true: Floats, y_train: Floats, column: Column
) -> tuple[ColumnScores, _ColumnLoss]:
    distinct, counts = np.unique(y_train, return_counts=True)
    mode = distinct[counts.argmax()]
    if column.is_binary:  # Round a fractional prediction to the nearer value.
        y_pred = column.round_to_valid(y_pred, column.low, column.high)
    loss = _ColumnLoss(np.sum(y_pred != y_true), np.sum(mode != y_true), len(y_true))
    return ColumnScores(error_rate=float(loss.method / loss.cell_count)), loss


def _score_numeric(
    y_pred: Floats, y_true: Floats, y_train: Floats, scale: float
) -> tuple[ColumnScores, _ColumnLoss]:
    method_loss = np.square((y_pred - y_true) / scale).sum()
    baseline_loss = np.square((y_train.mean() - y_true) / scale).sum()
    has_variance = np.ptp(y_true) > 0 and np.ptp(y_pred) > 1e-9 * scale
    correlation = np.corrcoef(y_true, y_pred)[0, 1] if has_variance else np.nan
    scores = ColumnScores(np.sqrt(method_loss / len(y_true)), correlation)
    return scores, _ColumnLoss(method_loss, baseline_loss, len(y_true))


def compute_energy_score(
    schema: Schema, scales: Floats, draws: list[Floats], true_values: Floats, hidden_mask: Mask
) -> float:
    """Return the energy score of the hidden cells, as z-scores and one-hot, averaged by row."""
    used_columns = schema.used_indices
    is_categorical = np.array([bool(schema.columns[j].levels) for j in used_columns])
    has_hidden_cells = hidden_mask.any(axis=1)

    def compute_distance(a: Floats, b: Floats) -> float:
        differences = np.where(hidden_mask, a - b, 0)[has_hidden_cells][:, used_columns]
        differences = differences / scales[used_columns]
        squares = np.where(is_categorical, 2.0 * (differences != 0), differences**2)
        return float(np.sqrt(squares.sum(axis=1)).mean())

    true_distance = np.mean([compute_distance(draw, true_values) for draw in draws])
    pairwise_distance = np.mean([compute_distance(*pair) for pair in combinations(draws, 2)] or 0)
    return float(true_distance - pairwise_distance / 2)
