"""Held-out scores, to which the probabilities and the boosting offset's weights are fitted.

A long table has a holdout set for this purpose, unless its duplicate rows are independent cases.
Other tables use the folds of the search.
"""

from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.backend.grams import Gram
from kernfill.backend.threads import split_range
from kernfill.svm.problems import TrainingTask
from kernfill.svm.training import DualSolution

# No measurement of these values is on record.
MAX_UNSAMPLED_ROWS = 2000  # Up to this many, the search uses all rows.
SCORES_PER_CHUNK = 2**22  # pairs × rows that are scored at once
_MAX_HOLDOUT_ROWS = 1500
_MAX_HOLDOUT_SCORES = 2**24  # pairs × rows; bounds memory for many classes


class HeldOutScores(NamedTuple):
    """The scores of training rows, each from a fit that excludes its row."""

    scores: Floats  # shape (pairs, rows)
    task: TrainingTask  # may hold only some of the classes, renumbered
    row_indices: Indices  # into the merged rows


def select_holdout(task: TrainingTask) -> Mask | None:
    """Return a mask of the rows to hold out, or None if the fit uses no holdout set."""
    row_count = len(task.targets)
    if not task.needs_held_out_scores or row_count <= MAX_UNSAMPLED_ROWS:
        return None
    size = min(_MAX_HOLDOUT_ROWS, row_count // 3, _MAX_HOLDOUT_SCORES // task.pair_count)
    return task.select_held_out(size)


def score_holdout(
    solution: DualSolution, gram: Gram, embedded: Floats, task: TrainingTask, held_out_mask: Mask
) -> HeldOutScores:
    """Score the rows in `held_out_mask`. `gram`, `embedded` and `task` cover all training rows."""
    row_indices = np.flatnonzero(held_out_mask)
    scores = np.empty((task.pair_count, len(row_indices)))
    for chunk in split_range(len(row_indices), SCORES_PER_CHUNK // task.pair_count):
        chunk_gram = gram.select_submatrix(solution.support, row_indices[chunk])
        scores[:, chunk] = solution.compute_scores(chunk_gram, embedded[row_indices[chunk]])
    return HeldOutScores(scores, task.take(row_indices), row_indices)
