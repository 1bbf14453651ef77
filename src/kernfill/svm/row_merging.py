"""Merging of duplicate training rows, in a shuffled order that depends only on their values.

Duplicates are merged into one row with their total weight. Thus the input order does not matter, a
weight of 2 is equivalent to a repeated row, and no row is validated against its own duplicate,
unless `expand_independent_cases` finds that equal rows are independent observations.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.svm.problems import TrainingTask
from kernfill.svm.training import DualSolution
from kernfill.tabular.columns import Column

# No measurement of these values is on record.
_MIN_CONFLICT_FRACTION = 0.25  # of the rows, whose inputs recur with a different target
_MAX_CASES = 100_000  # rows that the sample weights are expanded to
_MAX_REPEATED_ROWS = 100_000  # Integer weights expand to this many rows, or to 4 × the table.

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class MergedRows(NamedTuple):
    """Groups of duplicate input rows. Each group is one merged row."""

    first_indices: Indices  # the first row of each group of duplicates, in the shuffled order
    group_indices: Indices  # the group of each input row

    def merge_task(self, task: TrainingTask) -> TrainingTask:
        """Return the task of the merged rows, each with the total weight of its group."""
        weights = np.bincount(self.group_indices, task.weights).astype(float)
        return replace(task.take(self.first_indices), weights=weights)

    def repeat_by_weight(self, sample_weights: Floats) -> Indices:
        """Repeat `first_indices` by the groups' weights if they are integers, or else by size."""
        counts = np.bincount(self.group_indices, sample_weights)
        if (counts % 1).any() or counts.sum() > max(_MAX_REPEATED_ROWS, 4 * len(sample_weights)):
            counts = np.bincount(self.group_indices)
        return np.repeat(self.first_indices, counts.astype(np.intp))

    def split_coefficients(
        self, solution: DualSolution, weights: Floats
    ) -> tuple[Indices, Indices, Floats]:
        """Split each merged row's coefficients among its input rows, in proportion to `weights`.

        Returns the input row index, the pair index and the value of each coefficient.
        """
        order = np.argsort(self.group_indices, kind="stable")
        group_sizes = np.bincount(self.group_indices)
        group_starts = np.cumsum(group_sizes) - group_sizes
        group_weights = np.bincount(self.group_indices, weights)
        entry_groups = solution.support[solution.vector_indices]
        entries = np.repeat(np.arange(len(entry_groups)), group_sizes[entry_groups])
        groups = entry_groups[entries]
        ranks_in_group = np.arange(len(entries)) - np.searchsorted(entries, entries)
        row_indices = order[group_starts[groups] + ranks_in_group]
        beta = solution.beta[entries] * weights[row_indices] / group_weights[groups]
        return row_indices, solution.pair_indices[entries], beta


def merge_rows(
    columns: Sequence[Column], values: Floats, targets: Floats, rng: np.random.Generator
) -> MergedRows:
    """Group the rows with equal used values and targets, in the order of a salted hash."""
    used_columns = [j for j, column in enumerate(columns) if column.is_used]
    normalised_columns = [_normalise_column(columns[j], values[:, j]) for j in used_columns]
    hashes = np.full(len(values), rng.integers(2**63), np.uint64)
    for normalised in [*normalised_columns, _scale_min_max(targets)]:
        quantised = np.nan_to_num(normalised * 2**24 + 1.3).astype(np.uint64)
        hashes = (hashes ^ quantised) * _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
    order = np.argsort(hashes, kind="stable")
    equal_hash_indices = np.flatnonzero(np.diff(hashes[order]) == 0)
    a, b = (
        np.column_stack([values[rows][:, used_columns], targets[rows]])
        for rows in (order[equal_hash_indices], order[equal_hash_indices + 1])
    )
    is_first = np.ones(len(order), bool)
    is_first[equal_hash_indices + 1] = ~((a == b) | (np.isnan(a) & np.isnan(b))).all(axis=1)
    group_indices = np.empty_like(order)
    group_indices[order] = np.cumsum(is_first) - 1
    return MergedRows(order[is_first], group_indices)


def expand_independent_cases(
    values: Floats, merged: MergedRows, sample_weights: Floats, rng: np.random.Generator
) -> Indices | None:
    """Return shuffled indices of the unmerged rows, repeated by weight, or None if not needed.

    In a table of a few discrete columns, many rows have equal inputs but different targets. They
    are independent observations, and new rows will repeat them too. If a merged row were held out
    with all its duplicates, the only equal rows left to predict it would have other targets.
    `values` holds the used columns of the merged rows.
    """
    if len(values) == len(sample_weights) and sample_weights.max() < 2:
        return None
    comparable_values = np.ascontiguousarray(np.nan_to_num(values, nan=np.inf))
    row_bytes = comparable_values.view(f"V{comparable_values[0].nbytes}")[:, 0]
    input_indices = np.unique(row_bytes, return_inverse=True)[1]
    has_conflict = np.bincount(input_indices)[input_indices] > 1
    conflict_fraction = np.average(has_conflict[merged.group_indices], weights=sample_weights)
    if conflict_fraction < _MIN_CONFLICT_FRACTION:
        return None
    scale = min(1, _MAX_CASES / sample_weights.sum())
    repeat_counts = np.maximum(sample_weights * scale, 1).astype(np.intp)
    order = np.argsort(merged.group_indices, kind="stable")
    return rng.permutation(np.repeat(order, repeat_counts[order]))


def _scale_min_max(values: Floats) -> Floats:
    low, high = np.nanmin(values) / 2, np.nanmax(values) / 2
    return np.asarray((values / 2 - low) / (high - low or 1))


def _normalise_column(column: Column, values: Floats) -> Floats:
    """Map `values` to [0, 1], independently of the column's units and level frequencies."""
    if not column.levels:
        return _scale_min_max(values)
    level_count = len(column.levels)
    ranks = np.arange(level_count)
    if column.column_type != "code":  # Codes are salted hashes, whose order depends on the salt.
        ranks = np.argsort(np.argsort([str(level) for level in column.levels]))
    return np.append(ranks / level_count, np.nan)[np.nan_to_num(values, nan=-1).astype(np.intp)]
