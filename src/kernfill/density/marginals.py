"""Estimates of each column's marginal distribution."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Minimum, NonNegative, Positive, Vector
from kernfill.backend.threads import parallel_map
from kernfill.density.bandwidths import compute_nrd0_bandwidth, compute_sj_bandwidth
from kernfill.density.smoothing_kernels import BUMPS, Bump
from kernfill.tabular.columns import Column
from kernfill.tabular.parameter_checks import (
    broadcast_to_columns,
    check_choice,
    check_positive_number,
)

_BANDWIDTH_SELECTORS = {"nrd0": compute_nrd0_bandwidth, "sj": compute_sj_bandwidth}
MAX_MAGNITUDE = 1e100  # Values are clipped to this, so that their squares stay finite.


@dataclass(frozen=True)
class Marginal:
    """A kernel density estimate on `values` or, if that is empty, the category probabilities.

    `values` and `bandwidth` are in the kernel's units: (raw − centre) / scale.
    """

    column_index: int
    values: Vector
    probabilities: Annotated[Vector, Minimum(0)]
    centre: float = 0.0
    scale: Positive = 1.0
    bandwidth: NonNegative = 0.0
    bump: Bump = "gaussian"

    @property
    def is_categorical(self) -> bool:
        return not len(self.values)

    def scale_column(self, values: Floats) -> Floats:
        """Return this column of the matrix `values`, in the kernel's units."""
        with np.errstate(over="ignore"):
            scaled = (values[:, self.column_index] - self.centre) / self.scale
        return np.clip(scaled, -MAX_MAGNITUDE, MAX_MAGNITUDE)

    def to_level_indices(self, cells: Floats) -> Indices:
        """Return level indices. With k levels, unseen ones map to k and NaN to k + 1."""
        unseen_index = len(self.probabilities)
        indices = np.where(cells < 0, unseen_index, cells)
        return np.where(np.isnan(cells), unseen_index + 1, indices).astype(np.intp)

    def encode_cells(self, cells: Floats, fill_value: Any) -> Floats:
        """Keep numbers and one-hot encode categories, with `fill_value` for missing values."""
        if not self.is_categorical:
            return np.where(np.isnan(cells), fill_value, cells)[:, None]
        indicators = self.to_level_indices(cells)[:, None] == np.arange(len(self.probabilities) + 1)
        return np.where(np.isnan(cells)[:, None], fill_value, indicators * 1.0)

    @property
    def mean(self) -> Any:
        """The mean of the coordinates that `encode_cells` returns."""
        if self.is_categorical:
            return np.append(self.probabilities, 0)
        return self.probabilities @ self.values


def fit_marginals(
    columns: Sequence[Column], values: Floats, bandwidth: Any, bump: Bump, standardize: bool
) -> tuple[Marginal, ...]:
    """Fit a `Marginal` to each used column."""
    check_choice("bump", bump, BUMPS)
    bandwidths = broadcast_to_columns("bandwidth", bandwidth, columns, "nrd0")
    selectors = list(_BANDWIDTH_SELECTORS)
    for value in bandwidths:
        check_positive_number("bandwidth", value, allow_zero=True, allowed_strings=selectors)

    def fit_column(j: int) -> Marginal | None:
        observed = values[:, j].compress(~np.isnan(values[:, j]))
        if not (columns[j].is_used and len(observed)):
            return None
        if columns[j].levels:
            counts = np.bincount(observed.astype(np.intp), minlength=len(columns[j].levels))
            return Marginal(j, np.empty(0), counts / len(observed))
        centre, scale = 0.0, 1.0
        if standardize:
            max_magnitude = np.abs(observed).max() or 1.0
            centre = float(max_magnitude * np.mean(observed / max_magnitude))
            if observed.max() > observed.min():
                scale = float(max_magnitude * np.std(observed / max_magnitude))
        scaled = np.sort((observed - centre) / scale)  # Sorting also speeds up the quantiles.
        first_indices = np.flatnonzero(np.diff(scaled, prepend=-np.inf))
        probabilities = np.diff(first_indices, append=len(scaled)) / len(scaled)
        if isinstance(bandwidths[j], str):
            h = _BANDWIDTH_SELECTORS[bandwidths[j]](scaled)
        else:
            h = float(bandwidths[j])
        return Marginal(j, scaled[first_indices], probabilities, centre, scale, h, bump)

    return tuple(filter(None, parallel_map(fit_column, range(len(columns)))))


def encode_with_mean_imputation(marginals: Sequence[Marginal], values: Floats) -> Floats:
    """Encode all columns, with each missing value replaced by its column's mean."""
    encoded_columns = [
        marginal.encode_cells(marginal.scale_column(values), marginal.mean)
        for marginal in marginals
    ]
    return np.hstack([np.empty((len(values), 0)), *encoded_columns])
