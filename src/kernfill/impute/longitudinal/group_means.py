"""Per-group sums and means of a matrix's observed values."""

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.impute.conditional.tuning import TUNING


def sum_by_group(groups: Indices, Z: Floats, group_count: int) -> tuple[Floats, Floats]:
    """Return the sums and counts of the observed values of `Z`, in shape (group_count, columns)."""
    sums, counts = np.zeros((2, group_count, Z.shape[1]), np.float32)
    for k, values in enumerate(Z.T):
        observed_mask = ~np.isnan(values)
        sums[:, k] = np.bincount(groups, np.where(observed_mask, values, 0), group_count)
        counts[:, k] = np.bincount(groups, observed_mask, group_count)
    return sums, counts


def subtract_group_means(groups: Indices, Z: Floats, row_mask: Mask | None = None) -> Floats:
    """Subtract each group's mean. Rows outside `row_mask` are excluded and become NaN."""
    if row_mask is not None:
        Z = np.where(row_mask[:, None], Z, np.float32(np.nan))
    sums, counts = sum_by_group(groups, Z, groups[-1] + 1)
    return np.asarray(Z - (sums / np.where(counts > 1, counts, np.nan))[groups])


def compute_group_means(groups: Indices, Z: Floats, row_mask: Mask) -> Floats:
    """Return for each row its group's means over the rows in `row_mask`, shrunk towards 0."""
    sums, counts = sum_by_group(groups[row_mask], Z[row_mask], groups[-1] + 1)
    return np.asfortranarray((sums / (counts + TUNING.group_mean_prior_rows))[groups])
