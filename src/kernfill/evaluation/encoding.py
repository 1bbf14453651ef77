"""Numeric encoding of mixed tables for scikit-learn's estimators."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.density.marginals import Marginal, fit_marginals
from kernfill.tabular.columns import Column

_MAX_ONE_HOT_COLUMNS = 30  # per categorical column; bounds the matrix width


@dataclass(frozen=True)
class SklearnEncoder:
    """Encodes a table for scikit-learn as z-scores and one-hot columns, with NaN where missing."""

    marginals: tuple[Marginal, ...]

    @classmethod
    def fit(cls, columns: tuple[Column, ...], values: Floats) -> "SklearnEncoder":
        return cls(fit_marginals(columns, values, 0, "gaussian", standardize=True))

    def encode(self, values: Floats) -> Floats:
        blocks = []
        for marginal in self.marginals:
            block = marginal.encode_cells(marginal.scale_column(values), np.nan)
            blocks.append(block[:, : _get_encoded_width(marginal)])
        return np.hstack(blocks)

    def decode(self, matrix: Any, template: Floats) -> Floats:
        """Invert `encode`, into an array like `template`. Unused columns are NaN."""
        matrix = np.asarray(matrix, float)
        values = np.full_like(template, np.nan)
        start = 0
        for marginal in self.marginals:
            block = matrix[:, start : start + _get_encoded_width(marginal)]
            start += _get_encoded_width(marginal)
            if marginal.is_categorical:
                cells = np.where(np.isfinite(block[:, 0]), block.argmax(axis=1), np.nan)
            else:
                cells = marginal.centre + marginal.scale * block[:, 0]
            values[:, marginal.column_index] = cells
        return values


def _get_encoded_width(marginal: Marginal) -> int:
    return min(len(marginal.probabilities), _MAX_ONE_HOT_COLUMNS) if marginal.is_categorical else 1
