"""The predictive distributions of some cells of one column, truncated to their limits."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.impute.distributions.location_scale import LocationScale
from kernfill.impute.distributions.shifts import shift_numbers, tilt_levels
from kernfill.tabular.columns import Column

_MIN_EXCLUDED_MASS = 1e-4  # Limits that exclude less probability clip instead of truncating.


@dataclass(frozen=True, kw_only=True)
class ColumnDistribution:
    """Point `estimates`, with a `smooth_distribution` if the column is numeric and constrained.

    The `compute_` and `draw_` methods apply the limits. A model with a more accurate distribution
    than `smooth_distribution` overrides the methods with `untruncated` in their names.
    """

    column: int
    rows: Indices  # ascending
    estimates: Floats  # numbers, or level indices
    smooth_distribution: LocationScale | None = None
    support: tuple[float, float] = (-np.inf, np.inf)  # bounds that the model already satisfies
    probabilities: Floats | None = None  # (cells, levels), uncalibrated
    tie_indices: Indices | None = None  # for each cell, the cell whose value it must equal
    uniforms: Floats | None = None  # the quantile levels to draw, if the model sets them
    lower: Any = -np.inf
    upper: Any = np.inf

    def truncate(self, lower: Floats, upper: Floats) -> Self:
        """Return a copy with these limits. Tied cells get the intersection of their limits."""
        if (tie_indices := self.tie_indices) is not None:
            lower, upper = lower.copy(), upper.copy()
            np.maximum.at(lower, tie_indices, lower.copy())
            np.minimum.at(upper, tie_indices, upper.copy())
            lower, upper = lower[tie_indices], np.maximum(lower, upper)[tie_indices]
        return replace(self, lower=lower, upper=upper)

    def compute_means(self) -> Floats:
        """Shift the estimates by the effect of truncation on the smooth distribution's mean."""
        means = np.clip(self.estimates, self.lower, self.upper)
        if self._truncation and self.smooth_distribution:
            cells, truncated, retained_mass = self._truncation
            offsets = self.estimates[cells] - self.smooth_distribution.take(cells).compute_means()
            shifted_means = truncated.compute_means() + retained_mass * offsets
            means[cells] = np.clip(shifted_means, self.lower[cells], self.upper[cells])
        return np.asarray(means)

    def compute_variances(self) -> Floats:
        """Compute variances for weighting cells. Near-zero ones hold tied cells fixed."""
        variances: Floats = np.ones(len(self.rows))
        if self.smooth_distribution:
            variances = self.smooth_distribution.compute_rms_errors() ** 2
        if self.tie_indices is not None:
            variances[np.bincount(self.tie_indices)[self.tie_indices] > 1] *= 1e-12
        return variances

    def compute_interval(self, level: float, has_attained_limits: bool) -> tuple[Floats, Floats]:
        """Compute prediction intervals with coverage `level`, within the limits.

        The model's interval is interpolated towards the truncated quantiles as the limits exclude
        more probability. With `has_attained_limits`, values often equal a limit, as under
        `a <= b`, so a limit that lies inside the untruncated smooth interval becomes the endpoint.
        """
        endpoints = np.array(self.compute_untruncated_interval(level), float)
        tail_mass = (1 - level) / 2
        if self._truncation:
            cells, truncated, retained_mass = self._truncation
            weights = np.clip(1 - (1 - retained_mass) / (1 - level), 0, 1)
            quantiles = truncated.compute_quantiles(np.array([[tail_mass], [1 - tail_mass]]))
            lower, upper = weights * endpoints[:, cells] + (1 - weights) * quantiles
            if has_attained_limits:
                is_near = truncated.compute_cdf(truncated.lower) > tail_mass
                lower = np.where(is_near, truncated.lower, lower)
                is_near = truncated.compute_cdf(truncated.upper) < 1 - tail_mass
                upper = np.where(is_near, truncated.upper, upper)
            endpoints[:, cells] = self._snap_within_limits(np.array([lower, upper]), cells)
        return endpoints[0], endpoints[1]

    def draw_values(self, column: Column, uniforms: Floats, shifts: Floats | None) -> Floats:
        """Sample a value for each cell, from its three `uniforms` and its row of `shifts`."""
        uniforms = np.array(uniforms, float)
        draws = self._draw_truncated(uniforms)
        if shifts is not None and shifts.any():
            draws = self._shift_draws(column, draws, uniforms, shifts)
        return draws if self.tie_indices is None else draws[self.tie_indices]

    def compute_untruncated_interval(self, level: float) -> tuple[Floats, Floats]:
        assert self.smooth_distribution
        probabilities = np.array([[1 - level], [1 + level]]) / 2
        lower, upper = self.smooth_distribution.compute_quantiles(probabilities)
        return lower, upper

    def draw_untruncated(self, uniforms: Floats) -> Floats:
        assert self.smooth_distribution
        return self.smooth_distribution.compute_quantiles(uniforms[:, 0])

    def compute_untruncated_probabilities(self, level_values: Floats) -> Floats:
        """Compute the probability of each of `level_values`, of shape (cells, levels)."""
        raise ValueError("delta must be a number for a censored column, not log odds of a level.")

    @property
    def is_integer_valued(self) -> bool:
        """Whether draws are integers, although the column holds floats."""
        return False

    def snap_values(self, values: Floats) -> Floats:
        """Round `values` to the nearest values that the model can draw."""
        return values

    @cached_property
    def _truncation(self) -> tuple[Indices, LocationScale, Floats] | None:
        """The truncated cells' indices, distribution and retained mass, or None without any."""
        distribution = self.smooth_distribution
        if not distribution or np.ndim(self.lower) == 0:
            return None
        support_lower, support_upper = self.support
        has_lower = (self.lower > support_lower) | (self.upper <= support_lower)
        has_upper = (self.upper < support_upper) | (self.lower >= support_upper)
        lower = np.where(has_lower, self.lower, distribution.lower)
        upper = np.where(has_upper, self.upper, distribution.upper)
        cdf = distribution.compute_cdf
        total_mass = cdf(distribution.upper) - cdf(distribution.lower)
        retained_mass = (cdf(upper) - cdf(lower)) / np.maximum(total_mass, 1e-12)
        cells = np.flatnonzero(retained_mass < 1 - _MIN_EXCLUDED_MASS)
        if not len(cells):
            return None
        truncated = distribution.take(cells).truncate(lower[cells], upper[cells])
        return cells, truncated, retained_mass[cells]

    def _draw_truncated(self, uniforms: Floats) -> Floats:
        """Sample from the model, and replace draws outside the limits by truncated quantiles."""
        if self.uniforms is None:  # Use low-order digits, on which the first draw hardly depends.
            probabilities: Floats = uniforms[:, 0] * 4096 % 1 + uniforms[:, 1] / 4096
        else:
            uniforms[:, 0] = probabilities = self.uniforms
        if not self._truncation:
            return np.asarray(np.clip(self.draw_untruncated(uniforms), self.lower, self.upper))
        cells, truncated, _ = self._truncation
        if self.uniforms is not None:  # The result must be monotone in the given quantile level.
            lower_cdf, upper_cdf = map(truncated.compute_cdf, (truncated.lower, truncated.upper))
            uniforms[cells, 0] = lower_cdf + probabilities[cells] * (upper_cdf - lower_cdf)
        draws = self.draw_untruncated(uniforms)
        is_inside = ((self.lower <= draws) & (draws <= self.upper))[cells]
        quantiles = truncated.compute_quantiles(probabilities[cells])
        draws[cells] = np.where(is_inside, draws[cells], self._snap_within_limits(quantiles, cells))
        return np.asarray(np.clip(draws, self.lower, self.upper))

    def _shift_draws(
        self, column: Column, draws: Floats, uniforms: Floats, shifts: Floats
    ) -> Floats:
        """Apply `shifts`: log odds of the levels, or one amount. Tied cells share their mean."""
        if self.tie_indices is not None:
            sums = np.zeros_like(shifts)
            np.add.at(sums, self.tie_indices, shifts)
            shifts = sums[self.tie_indices] / np.bincount(self.tie_indices)[self.tie_indices, None]
        if shifts.shape[1] > 1:
            level_values = np.linspace(column.low, column.high, shifts.shape[1])
            probabilities = self.compute_untruncated_probabilities(level_values)
            shifted: Floats = level_values[tilt_levels(probabilities, shifts, uniforms[:, 0])]
        else:  # Clip at the limits: resampling could move a cell against its shift.
            shifted = shift_numbers(
                column, self.is_integer_valued, draws, shifts[:, 0], uniforms[:, 2]
            )
            lower, upper = self.support
            shifted = np.clip(shifted, np.minimum(lower, draws), np.maximum(upper, draws))
            shifted = column.round_to_valid(shifted, *np.broadcast_arrays(self.lower, self.upper))
        return np.where(shifts.any(axis=1), shifted, draws)

    def _snap_within_limits(self, values: Floats, cells: Indices) -> Floats:
        lower, upper = self.lower[cells], self.upper[cells]
        values = np.clip(np.clip(values, *self.support), lower, upper)
        snapped = self.snap_values(values)
        return np.where((lower <= snapped) & (snapped <= upper), snapped, values)
