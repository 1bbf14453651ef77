"""Lookups: functional dependencies of a target column on a key column."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from kernfill.backend.arrays import ALLOW_NAN, Floats, Minimum, Shape


@dataclass(frozen=True)
class Lookup:
    """For each of the sorted `keys`, its most frequent target and its count of training rows."""

    key_column: int
    target_column: int
    keys: Annotated[Floats, Shape("keys")]
    targets: Annotated[Floats, Shape("keys"), ALLOW_NAN]
    counts: Annotated[Floats, Shape("keys"), Minimum(1)]

    @classmethod
    def fit(cls, key_column: int, target_column: int, keys: Floats, targets: Floats) -> "Lookup":
        distinct, counts = np.unique(keys[~np.isnan(keys)], return_counts=True)
        is_complete = ~np.isnan(keys) & ~np.isnan(targets)
        pairs = keys[is_complete] + 1j * targets[is_complete]
        pairs, pair_counts = np.unique(pairs, return_counts=True)
        pairs = pairs[np.argsort(-pair_counts, kind="stable")]
        mapped_keys, first_indices = np.unique(pairs.real, return_index=True)
        modes = np.full(len(distinct), np.nan)
        modes[np.searchsorted(distinct, mapped_keys)] = pairs.imag[first_indices]
        return cls(key_column, target_column, distinct, modes, counts.astype(float))

    def map_keys(self, keys: Floats) -> Floats:
        """Return the target of each key, or NaN if no training row had one."""
        indices = np.searchsorted(self.keys, keys)
        is_match = np.append(self.keys, np.nan)[indices] == keys
        return np.where(is_match, np.append(self.targets, np.nan)[indices], np.nan)

    def count_violations(self, keys: Floats, targets: Floats) -> tuple[int, int]:
        """Count the rows that differ from their key's target, and the rows that could have."""
        is_complete = ~np.isnan(keys) & ~np.isnan(targets)
        violation_count = np.count_nonzero(self.map_keys(keys[is_complete]) != targets[is_complete])
        return int(violation_count), int(is_complete.sum()) - len(np.unique(keys[is_complete]))
