"""Cross-fitted gradient boosting (Friedman, 2001): one ensemble per fold, grown in lockstep."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from kernfill.backend.arrays import Floats, Indices, Mask, Vector
from kernfill.backend.threads import parallel_map
from kernfill.solvers.trees import (
    MAX_BINS,
    BinnedTable,
    RegressionTrees,
    TreeWorkspace,
    add_leaf_values,
    grow_tree,
)

# None of these is tuned.
_LEARNING_RATE = 0.08
_ROUNDS_PER_STAGE, _MAX_STAGES = 15, 20  # The held-out loss is evaluated after each stage.
_MIN_IMPROVEMENT = 0.001  # relative decrease in that loss that a stage must achieve
_ROW_FRACTION, _COLUMN_FRACTION = 0.7, 0.5  # subsampled for each tree
_MIN_COLUMNS, _MAX_COLUMNS = 4, 32
_RIDGE, _LOGISTIC_RIDGE = 8.0, 1.0  # added to a leaf's Hessian sum
_MIN_SPLIT_GAIN = 2.0  # in units of the noise variance


@dataclass(frozen=True)
class BoostedForest:
    """The mean of the folds' ensembles. Output k is `base_score[k]` plus `trees[k]`'s leaves."""

    bin_edges: tuple[Vector, ...]  # one array per column
    base_score: Vector
    trees: tuple[RegressionTrees, ...]

    def predict_scores(self, X: Floats) -> Floats:
        """Return the raw scores, of shape (outputs, rows)."""
        bins = _assign_bins(X, self.bin_edges)
        scores = np.repeat(self.base_score[:, None], len(X), axis=1)
        for trees, output in zip(self.trees, scores, strict=True):
            add_leaf_values(bins, *trees, output)
        return scores


class BoostingResult(NamedTuple):
    forest: BoostedForest
    held_out_scores: Floats  # (outputs, rows), each from the ensemble trained without the row
    gains: Floats  # total split gain per column


def fit_boosted_forest(
    get_inputs: Callable[[int], Floats],
    nominal_mask: Mask,
    Y: Floats,
    weights: Floats,
    is_logistic: bool,
    folds: Indices,
    rng: np.random.Generator,
) -> BoostingResult:
    """Fit to `Y` (outputs, rows): a numeric target, a binary indicator, or one-hot classes.

    `get_inputs(fold)` returns the feature matrix for the ensemble that holds out `fold`. `weights`
    must have mean 1.
    """
    bin_edges = tuple(_compute_bin_edges(column_values) for column_values in get_inputs(0).T)
    bin_counts = np.array([len(column_edges) + 2 for column_edges in bin_edges])
    base_score = Y @ weights / weights.sum()
    if is_logistic:
        base_score = np.log(base_score / (1 - base_score) if len(Y) == 1 else base_score)
    boosters = [
        _FoldBooster(
            BinnedTable(_assign_bins(get_inputs(fold), bin_edges), bin_counts, nominal_mask),
            folds != fold,
            base_score,
            fold_rng,
        )
        for fold, fold_rng in enumerate(rng.spawn(folds.max() + 1))
    ]
    best_loss, best_stage, best_scores = np.inf, 0, np.zeros_like(Y)
    for stage in range(1, _MAX_STAGES + 1):
        parallel_map(lambda booster: booster.fit_stage(Y, weights, is_logistic), boosters)
        held_out_scores = np.choose(folds, [booster.scores for booster in boosters])
        errors = Y - _apply_inverse_link(held_out_scores, is_logistic)
        loss = float(np.square(errors).sum(axis=0) @ weights)
        should_stop = loss > best_loss * (1 - _MIN_IMPROVEMENT)
        if loss < best_loss:
            best_loss, best_stage, best_scores = loss, stage, held_out_scores
        if should_stop:
            break
    trees = []
    for output in range(len(Y)):
        stages = [stage[output] for booster in boosters for stage in booster.stages[:best_stage]]
        splits, leaves = map(np.concatenate, zip(*stages, strict=True))
        trees.append(RegressionTrees(splits, leaves / len(boosters)))
    gains = np.sum([booster.gains for booster in boosters], axis=0)
    return BoostingResult(BoostedForest(bin_edges, base_score, tuple(trees)), best_scores, gains)


class _FoldBooster:
    """The trees of one fold, and their scores for all rows."""

    def __init__(
        self,
        binned_table: BinnedTable,
        training_mask: Mask,
        base_score: Floats,
        rng: np.random.Generator,
    ) -> None:
        self.binned_table = binned_table
        self.training_rows = np.flatnonzero(training_mask)
        self.rng = rng
        self.scores = np.repeat(base_score[:, None], len(training_mask), axis=1)
        self.gains = np.zeros(len(binned_table.bin_counts))
        self.stages: list[list[RegressionTrees]] = []

    def fit_stage(self, Y: Floats, weights: Floats, is_logistic: bool) -> None:
        table, width = self.binned_table, len(self.gains)
        max_sampled_count = int(np.clip(_COLUMN_FRACTION * width, _MIN_COLUMNS, _MAX_COLUMNS))
        sampled_count = min(width, max_sampled_count)
        workspace = TreeWorkspace.from_shape(sampled_count, len(self.training_rows))
        ridge = _LOGISTIC_RIDGE if is_logistic else _RIDGE
        self.stages.append([RegressionTrees.empty(_ROUNDS_PER_STAGE) for _ in Y])
        for step in range(_ROUNDS_PER_STAGE):
            is_sampled = self.rng.random(len(self.training_rows)) < _ROW_FRACTION
            rows = self.training_rows.compress(is_sampled)
            predictions = _apply_inverse_link(self.scores.take(rows, axis=1), is_logistic)
            w = weights[rows]
            for k, (splits, leaves) in enumerate(self.stages[-1]):
                gradients = w * (Y[k][rows] - predictions[k])
                hessians = w * predictions[k] * (1 - predictions[k]) if is_logistic else w
                square_sum = gradients @ gradients
                min_gain = _MIN_SPLIT_GAIN * square_sum / (hessians.sum() + ridge) + 1e-12
                columns = self.rng.permutation(width)[:sampled_count]
                tree_inputs = table, rows, columns, gradients, hessians
                grow_tree(
                    *tree_inputs, ridge, min_gain, workspace, splits[step], leaves[step], self.gains
                )
                leaves[step] *= _LEARNING_RATE
                new_tree = slice(step, step + 1)
                add_leaf_values(table.bins, splits[new_tree], leaves[new_tree], self.scores[k])


def _apply_inverse_link(scores: Floats, is_logistic: bool) -> Floats:
    if not is_logistic:
        return scores
    return np.asarray(expit(scores) if len(scores) == 1 else softmax(scores, axis=0))


def _compute_bin_edges(column_values: Floats) -> Floats:
    """Return midpoints between distinct values: all if fewer than `MAX_BINS`, else at quantiles."""
    values, counts = np.unique(column_values[~np.isnan(column_values)], return_counts=True)
    lower_indices = np.arange(len(values) - 1)
    if len(values) >= MAX_BINS:
        ranks = np.linspace(0, counts.sum(), MAX_BINS)[1:-1]
        lower_indices = np.unique(np.searchsorted(np.cumsum(counts)[:-2], ranks))
    return np.asarray(values[lower_indices] / 2 + values[lower_indices + 1] / 2)


def _assign_bins(X: Floats, bin_edges: tuple[Floats, ...]) -> Indices:
    bins: np.ndarray = np.empty(X.shape[::-1], np.uint8)
    for column, column_edges in enumerate(bin_edges):
        bins[column] = column_edges.searchsorted(X[:, column])
    bins += 1
    bins[np.isnan(X.T)] = 0
    return bins
