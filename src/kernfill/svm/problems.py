"""Training targets, their splits, and their dual problems: one, or one per pair of classes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.solvers.smo import BoxConstraints

_MIN_HELD_OUT_GROUPS = 10  # not measured
TREE_SCORE_SLOPE = 0.7  # fixed while the dual is solved


class DualProblem(NamedTuple):
    row_indices: Indices
    y: Floats
    box: BoxConstraints  # for C = 1


@dataclass(frozen=True)
class TrainingTask:
    """Targets and weights of the training rows. If `class_count` > 0, targets are class indices."""

    targets: Floats
    weights: Floats
    class_count: int = 0
    epsilon: float = 0.0
    groups: Indices | None = None
    tree_scores: Floats | None = None  # (rows, pairs), cross-fitted; see `boosting_offset`

    def take(self, rows: Indices) -> "TrainingTask":
        groups = None if self.groups is None else self.groups[rows]
        tree_scores = None if self.tree_scores is None else self.tree_scores[rows]
        targets, weights = self.targets[rows], self.weights[rows]
        return replace(
            self, targets=targets, weights=weights, groups=groups, tree_scores=tree_scores
        )

    @property
    def pair_count(self) -> int:
        """The number of dual problems."""
        return max(1, self.class_count * (self.class_count - 1) // 2)

    @property
    def needs_held_out_scores(self) -> bool:
        """Whether the fit ends with a step on held-out scores."""
        return bool(self.class_count) or self.tree_scores is not None

    def take_first_classes(self, max_classes: int) -> tuple[Indices, "TrainingTask"]:
        """Return the row indices and the task of the first `max_classes` classes to occur.

        The rows are already shuffled, so this is a random subset of the classes.
        """
        if self.class_count <= max_classes:
            return np.arange(len(self.targets)), self
        first_indices = np.sort(np.unique(self.targets, return_index=True)[1])
        selected_classes = np.sort(self.targets[first_indices[:max_classes]])
        rows = np.flatnonzero(np.isin(self.targets, selected_classes))
        targets = np.searchsorted(selected_classes, self.targets[rows]).astype(float)
        return rows, replace(self.take(rows), targets=targets, class_count=max_classes)

    def encode_targets(self) -> Floats:
        """Return the targets as a matrix: one-hot for classification, one column for regression."""
        column = self.targets[:, None]
        if not self.class_count:
            return column
        return np.asarray(column == np.arange(self.class_count), np.float32)

    def iterate_problems(self) -> Iterator[DualProblem]:
        """Yield the problems in LIBSVM's order. For classes a < b, a positive score means a."""
        for pair, (row_indices, y, box) in enumerate(self._iterate_base_problems()):
            if self.tree_scores is not None:
                y = y - TREE_SCORE_SLOPE * self.tree_scores[row_indices, pair]
            yield DualProblem(row_indices, y, box)

    def _iterate_base_problems(self) -> Iterator[DualProblem]:
        if not self.class_count:
            box = BoxConstraints(-self.weights, self.weights, self.epsilon)
            yield DualProblem(np.arange(len(self.targets)), self.targets, box)
        rows_by_class = [np.flatnonzero(self.targets == label) for label in range(self.class_count)]
        for a, b in combinations(range(self.class_count), 2):
            row_indices = np.sort(np.concatenate([rows_by_class[a], rows_by_class[b]]))
            y = np.where(self.targets[row_indices] == a, 1.0, -1.0)
            signed_weights = y * self.weights[row_indices]
            box = BoxConstraints(np.minimum(signed_weights, 0), np.maximum(signed_weights, 0), 0.0)
            yield DualProblem(row_indices, y, box)

    @property
    def is_grouped(self) -> bool:
        return self.groups is not None and bool(np.ptp(self.groups))

    def _rank_groups(self) -> Indices:
        """Return, for each row, the rank of its group in order of first occurrence."""
        assert self.groups is not None
        _, first_indices, inverse = np.unique(self.groups, return_index=True, return_inverse=True)
        return np.asarray(np.argsort(np.argsort(first_indices))[inverse])

    def select_held_out(self, size: int) -> Mask | None:
        """Mask about `size` rows in whole groups, or return None if that is too few groups."""
        if not self.is_grouped:
            return np.isin(np.arange(len(self.targets)), self.sample_rows(size))
        ranks = self._rank_groups()
        group_count = np.searchsorted(np.cumsum(np.bincount(ranks)), size, "right")
        return ranks < group_count if group_count >= _MIN_HELD_OUT_GROUPS else None

    def sample_rows(self, size: int) -> Indices:
        """Return the indices of about `size` of the shuffled rows, by group or stratified by class.

        Large groups contribute only some of their rows, so that every fold gets several groups.
        """
        if self.is_grouped:
            ranks = self._rank_groups()
            chunk_indices = _rank_within_groups(ranks) // max(1, size // (3 * _MIN_HELD_OUT_GROUPS))
            return np.sort(np.lexsort([ranks, chunk_indices])[:size])
        if not self.class_count:
            return np.arange(len(self.targets))[:size]
        class_indices = self.targets.astype(np.intp)
        class_sizes = np.bincount(class_indices)[class_indices]
        quantiles = (_rank_within_groups(class_indices) + 0.5) / class_sizes
        return np.lexsort([class_indices, quantiles])[:size]

    def assign_folds(self, fold_count: int) -> Indices:
        """Return each row's fold index. Folds keep groups whole, or else are stratified."""
        if self.groups is not None and self.is_grouped:
            return np.unique(self.groups, return_inverse=True)[1] % fold_count
        strata = self.targets if self.class_count else np.zeros(len(self.targets))
        return np.argsort(np.argsort(strata, kind="stable")) % fold_count


def _rank_within_groups(group_indices: Indices) -> Indices:
    """Count, for each row, the earlier rows with the same group index."""
    counts = np.bincount(group_indices)
    group_starts = np.cumsum(counts) - counts
    ranks = np.argsort(np.argsort(group_indices, kind="stable"))
    return np.asarray(ranks - group_starts[group_indices])
