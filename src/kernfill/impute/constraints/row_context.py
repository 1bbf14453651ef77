"""The per-row inputs of the constraints that the matrix of values does not hold."""

from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.impute.distributions.batch import DetectionLimits


class RowContext(NamedTuple):
    """The per-row inputs of the constraints, other than the values."""

    missing: Mask
    inapplicable: Mask  # the cells that a marker column declares not applicable
    label_matches: Mask  # (rows, conditions): met by a label that the values do not encode
    limits: DetectionLimits

    def take(self, rows: Indices | slice) -> "RowContext":
        limits = {j: limits[:, rows] for j, limits in self.limits.items()}
        label_matches = self.label_matches[rows]
        return RowContext(self.missing[rows], self.inapplicable[rows], label_matches, limits)

    def get_missing_mask(self, column: int, rows: Indices) -> Mask:
        """Return which cells are missing. `rows` may index several stacked copies of the table."""
        return self.missing[rows % len(self.missing), column]

    def get_limits(
        self, column: int, rows: Indices, lower: float, upper: float
    ) -> tuple[Floats, Floats]:
        """Return the detection limits of censored cells, and `lower` and `upper` for the others."""
        if column not in self.limits:
            return np.full(len(rows), lower), np.full(len(rows), upper)
        low, high = self.limits[column][:, rows % len(self.missing)]
        return np.where(np.isnan(low), lower, low), np.where(np.isnan(high), upper, high)
