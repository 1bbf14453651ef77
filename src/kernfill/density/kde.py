"""The expected RBF kernel between a value and a draw from a column's kernel density estimate."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.backend.jit import compiled
from kernfill.backend.threads import split_range
from kernfill.density.smoothing_kernels import Bump, compute_log_smoothed_rbf, compute_rbf_extent

_MAX_DIRECT_VALUES = 128  # up to this many distinct values, sums are computed without the grid
_STEPS_PER_WIDTH = 64  # grid nodes in one width of the smoothed RBF
_CUTOFF_WIDTHS = 10  # terms beyond this many widths are negligible, and are omitted
_STENCIL = np.arange(-2, 4)
_LAGRANGE = np.linalg.inv(np.vander(_STENCIL, increasing=True))  # node values to coefficients


class _KdeGrid(NamedTuple):
    """Probability masses at integer multiples of `step`, and the smoothed RBF at each lag."""

    step: float
    nodes: Floats
    masses: Floats
    taps: Floats

    def convolve_at(self, targets: Floats) -> Floats:
        convolution = np.empty(len(targets))
        _convolve(self.nodes, self.masses, self.taps, targets, convolution)
        return convolution


@dataclass(frozen=True)
class SmoothedRBF:
    """The RBF averaged over a kernel density estimate.

    `values` and `bandwidth` are in units of σ, so that the RBF is exp(−t²/2).

    Columns with many distinct values avoid the sum over all pairs. Their values are binned onto a
    fine grid by quintic interpolation, convolved there, and interpolated back, which is accurate to
    about 1e-9. Only occupied nodes are stored, so outliers add no cost. Points far from all values
    are summed directly.
    """

    values: Floats  # distinct, ascending
    probabilities: Floats
    bandwidth: float
    bump: Bump

    @cached_property
    def log_both_missing(self) -> float:
        """log B = log E k(X, X′), for independent draws."""
        grid = self._build_grid(2)
        if grid is None:
            return float(np.log(self.probabilities @ np.exp(self._sum_directly(self.values, 2))))
        return float(np.log(grid.masses @ grid.convolve_at(grid.nodes)))

    def _build_grid(self, convolution_count: int) -> _KdeGrid | None:
        """Bin the values onto a grid, or return None if they are to be summed directly."""
        plateau_width, width = compute_rbf_extent(self.bandwidth, self.bump, convolution_count)
        step = width / _STEPS_PER_WIDTH
        max_magnitude = np.abs(self.values[[0, -1]]).max()
        if len(self.values) <= _MAX_DIRECT_VALUES or max_magnitude > 1e12 * step:
            return None
        lags = np.arange(int((plateau_width + _CUTOFF_WIDTHS * width) / step) + 1)
        log_taps = compute_log_smoothed_rbf(
            lags * step, self.bandwidth, self.bump, convolution_count
        )
        cells, fractions = _split_positions(self.values / step)
        first_indices = np.flatnonzero(np.diff(cells, prepend=-np.inf))
        powers = _compute_powers(self.probabilities, fractions)
        moments = [np.add.reduceat(power, first_indices) for power in powers]
        nodes, inverse = np.unique(cells[first_indices, None] + _STENCIL, return_inverse=True)
        masses: Any = np.bincount(inverse.ravel(), (np.transpose(moments) @ _LAGRANGE).ravel())
        return _KdeGrid(step, nodes, masses, np.exp(log_taps))

    @cached_property
    def _single_grid(self) -> _KdeGrid | None:
        return self._build_grid(1)

    def compute_log_one_missing(self, y: Floats) -> Floats:
        """Return log A(y) = log E k(X, y)."""
        grid = self._single_grid
        if grid is None:
            return self._sum_directly(y, 1)
        cells, fractions = _split_positions(np.clip(y / grid.step, -1e14, 1e14))
        cells, cell_indices = np.unique(cells, return_inverse=True)
        targets, inverse = np.unique(cells[:, None] + _STENCIL, return_inverse=True)
        convolution = grid.convolve_at(targets)
        polynomials = _LAGRANGE @ convolution[inverse.reshape(-1, len(_STENCIL))].T
        sums = np.zeros(len(y))
        for coefficients in polynomials[::-1]:  # Horner's scheme
            sums = sums * fractions + coefficients[cell_indices]

        is_distant = sums < 1e-4 * grid.taps[0] * self.probabilities.min()
        log_sums = np.log(np.where(is_distant, 1, sums))
        log_sums[is_distant] = self._sum_directly(y[is_distant], 1)
        return np.asarray(log_sums)

    def _sum_directly(self, y: Floats, convolution_count: int) -> Floats:
        distinct, inverse = np.unique(y, return_inverse=True)
        log_sums = np.empty(len(distinct))
        for chunk in split_range(len(distinct), 2**15 // len(self.values)):
            lags = distinct[chunk, None] - self.values
            terms = compute_log_smoothed_rbf(lags, self.bandwidth, self.bump, convolution_count)
            max_term = terms.max(axis=1)
            sums = np.exp(terms - max_term[:, None]) @ self.probabilities
            log_sums[chunk] = max_term + np.log(sums)
        return log_sums[inverse]


def _split_positions(positions: Floats) -> tuple[Floats, Floats]:
    cells = np.floor(positions)
    return cells, positions - cells


def _compute_powers(initial: Floats, factor: Floats) -> list[Floats]:
    powers = [initial]
    for _ in _STENCIL[1:]:
        powers.append(powers[-1] * factor)
    return powers


@compiled
def _convolve(
    nodes: Floats, masses: Floats, taps: Floats, targets: Floats, convolution: Floats
) -> None:
    start = 0
    for index, target in enumerate(targets):
        while start < len(nodes) and target - nodes[start] >= len(taps):
            start += 1
        total = 0.0
        node = start
        while node < len(nodes) and nodes[node] - target < len(taps):
            total += masses[node] * taps[int(abs(nodes[node] - target))]
            node += 1
        convolution[index] = total
