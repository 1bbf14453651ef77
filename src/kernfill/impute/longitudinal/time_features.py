"""Kriging regressors from time: trend, seasonality, cross-section means and interpolation."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from kernfill.backend.arrays import (
    Float32Array,
    Floats,
    Indices,
    Mask,
    Minimum,
    NonNegative,
    Shape,
    Vector,
)
from kernfill.backend.jit import compiled
from kernfill.impute.longitudinal.group_means import sum_by_group
from kernfill.impute.longitudinal.timeline import Timeline

_SECONDS_PER_DAY = 86400.0
# Daily, weekly and annual seasonality. Not tuned.
_SEASONAL_PERIODS = _SECONDS_PER_DAY, 7 * _SECONDS_PER_DAY, 365.2425 * _SECONDS_PER_DAY
_HARMONIC_COUNT = 3
_MIN_CYCLES = 0.95
_MIN_GROUPS_PER_TIME = 2  # on average, for a cross-section to be used


@dataclass(frozen=True)
class TimeBasis:
    """An intercept, a linear trend, and Fourier terms for the seasons that the dates resolve."""

    midpoint: float
    duration: NonNegative
    periods: Annotated[Vector, Minimum(1e-9)]

    @classmethod
    def fit(cls, timeline: Timeline, has_dates: bool) -> "TimeBasis":
        times = timeline.times[~np.isnan(timeline.times)]
        duration = float(np.ptp(times)) if len(times) else 0.0
        if not duration:
            return cls(0.0, 0.0, np.zeros(0))
        seasons = [p for p in _SEASONAL_PERIODS if has_dates and duration > _MIN_CYCLES * p]
        periods = [p / harmonic for p in seasons for harmonic in range(1, _HARMONIC_COUNT + 1)]
        periods = [period for period in periods if period > 1.9 * timeline.time_step]
        return cls(float(times.min() + duration / 2), duration, np.array(periods, float))

    @property
    def term_count(self) -> int:
        return 1 + bool(self.duration) + 2 * len(self.periods)

    @property
    def variances(self) -> Floats:
        """The variance of each term over all times."""
        return np.repeat([0, 1 / 12, 1 / 2], [1, bool(self.duration), 2 * len(self.periods)])

    def build_features(self, times: Floats) -> Floats:
        """Return shape (rows, term_count). For a NaN time, all terms but the intercept are 0."""
        elapsed = (times - self.midpoint)[:, None]
        angles = (2 * np.pi * (elapsed / self.periods % 1)).astype(np.float32)
        trend = [elapsed / self.duration] if self.duration else []
        terms = [np.ones_like(elapsed), *trend, np.sin(angles), np.cos(angles)]
        return np.asarray(np.nan_to_num(np.hstack(terms, dtype=np.float32), copy=False))


@dataclass(frozen=True)
class CrossSection:
    """Per time, the sum and count of the groups' deviations from their own means."""

    # Unique and ascending; empty if the groups seldom share a time.
    times: Annotated[Floats, Shape("times")]
    sums: Annotated[Float32Array, Shape("times coordinates")]
    counts: Annotated[Float32Array, Shape("times coordinates")]

    @classmethod
    def from_deviations(cls, times: Floats, deviations: Floats) -> "CrossSection":
        has_time = ~np.isnan(times)
        unique_times, time_indices = np.unique(times[has_time], return_inverse=True)
        sums, counts = sum_by_group(time_indices, deviations[has_time], len(unique_times))
        return cls(unique_times, sums, counts)

    @staticmethod
    def is_useful(timeline: Timeline) -> bool:
        has_time = ~np.isnan(timeline.times)
        occasion_count = np.count_nonzero(has_time & (timeline.steps != 0))
        time_count = len(np.unique(timeline.times[has_time]))
        return bool(occasion_count >= _MIN_GROUPS_PER_TIME * time_count > 0)

    def __add__(self, other: "CrossSection") -> "CrossSection":
        times, time_indices = np.unique(np.append(self.times, other.times), return_inverse=True)
        sums, _ = sum_by_group(time_indices, np.vstack([self.sums, other.sums]), len(times))
        counts, _ = sum_by_group(time_indices, np.vstack([self.counts, other.counts]), len(times))
        return CrossSection(times, sums, counts)

    def __neg__(self) -> "CrossSection":
        return CrossSection(self.times, -self.sums, -self.counts)

    def compute_other_group_means(self, timeline: Timeline, deviations: Floats) -> Floats:
        """Return for each row the other groups' mean deviation at its time, or at adjacent times.

        `deviations` is the contribution of these rows to the cross-section, which is subtracted.
        """
        time_indices = np.minimum(np.searchsorted(self.times, timeline.times), len(self.times) - 1)
        is_time_matched = self.times[time_indices] == timeline.times
        occasion_ids = np.cumsum(timeline.steps != 0) - 1
        group_sums, group_counts = sum_by_group(occasion_ids, deviations, occasion_ids[-1] + 1)
        means = np.zeros(deviations.shape, np.float32, order="F")
        for k, (sums, counts) in enumerate(zip(self.sums.T, self.counts.T, strict=True)):
            observed_mask = counts > 0
            if not observed_mask.any():
                continue
            other_sums = sums[time_indices] - group_sums[occasion_ids, k]
            other_counts = (counts[time_indices] - group_counts[occasion_ids, k]) * is_time_matched
            means[:, k] = other_sums / np.maximum(other_counts, 1)
            rows = np.flatnonzero(other_counts < 0.5)
            time_means = sums[observed_mask] / counts[observed_mask]
            means[rows, k] = _average_adjacent_times(
                self.times[observed_mask], time_means, timeline.times[rows]
            )
        return means


def _average_adjacent_times(times: Floats, means: Floats, query_times: Floats) -> Floats:
    """Average `means` just before and after each query time, which may hold the row's own value."""
    before = np.maximum(np.searchsorted(times, query_times) - 1, 0)
    after = np.minimum(np.searchsorted(times, query_times, "right"), len(times) - 1)
    return np.where(np.isnan(query_times), 0, (means[before] + means[after]) / 2)


def interpolate_neighbours(timeline: Timeline, Z: Floats, row_mask: Mask) -> Floats:
    """Interpolate each cell linearly between its group's previous and next observed values.

    Only rows in `row_mask` are sources. The result is NaN where neither value exists.
    """
    interpolated = np.zeros(Z.shape, np.float32, order="F")
    for values, output in zip(Z.T, interpolated.T, strict=True):
        source_values = np.where(row_mask, values, np.float32(np.nan))
        weights = np.zeros(len(Z))
        _interpolate_column(timeline.groups, timeline.times, source_values, weights, output)
        output[weights == 0] = np.nan
    return interpolated


@compiled
def _interpolate_column(
    groups: Indices, times: Floats, values: Floats, weights: Floats, output: Floats
) -> None:
    for direction in (1, -1):
        # Observed rows: the latest, and the latest at an earlier time.
        last_observed = neighbour = -1
        for i in range(len(values)):
            row = i if direction == 1 else len(values) - 1 - i
            if last_observed >= 0 and times[last_observed] != times[row]:
                neighbour = last_observed
            if neighbour >= 0 and groups[neighbour] == groups[row]:
                distance = abs(times[row] - times[neighbour])
                if distance > 0:  # Not if either time is unknown.
                    weights[row] += 1 / distance
                    output[row] += (values[neighbour] - output[row]) / (distance * weights[row])
            if not np.isnan(values[row]):
                last_observed = row
