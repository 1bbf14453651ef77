"""Random number generators, and the sample of rows that a model is fitted on."""

from typing import Any

import numpy as np

from kernfill.backend.arrays import Indices, Mask

MAX_TRAINING_ROWS = 100_000  # bounds the fit time and the model size
_MIN_OBSERVED_CELLS = 2000  # observed cells per column that a row sample keeps, to learn the column


def create_rng(random_state: Any) -> np.random.Generator:
    """Create a generator from any seed that scikit-learn or NumPy accepts. None is unseeded."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31 - 1)
    return np.random.default_rng(random_state)


def sample_training_rows(
    missing_mask: Mask, rng: np.random.Generator, max_rows: int = MAX_TRAINING_ROWS
) -> Indices:
    """Return shuffled row indices: up to `max_rows`, plus extra rows for sparse columns."""
    permutation = rng.permutation(len(missing_mask))
    if len(permutation) <= max_rows:
        return permutation
    is_selected = np.arange(len(permutation)) < max_rows
    observed_counts = (~missing_mask[permutation[:max_rows]]).sum(axis=0)
    for j in np.flatnonzero(observed_counts < _MIN_OBSERVED_CELLS):
        observed_rows = np.flatnonzero(~missing_mask[permutation, j])
        is_selected[observed_rows[:_MIN_OBSERVED_CELLS]] = True
    return rng.permutation(permutation[is_selected])
