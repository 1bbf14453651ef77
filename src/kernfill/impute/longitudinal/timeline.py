"""The order of rows by group and time, and their partition into runs for held-out masking."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.solvers.kalman import NEW_GROUP

MIN_GROUPS = 8  # With fewer, a categorical column does as well. Not tuned.
_BLOCK_LENGTH = 250  # consecutive rows per sampled block, to preserve dependence. Not tuned.
_RANDOM_RUN_FRACTION = 0.15  # of masked rows, whose run lengths are log-uniform. Not tuned.
# Trailing minus leading missing values must exceed this fraction of all plus a count. Not tuned.
_DROPOUT_FRACTION, _DROPOUT_MARGIN = 0.4, 5
_MAX_RUN_FRACTION = 0.02  # of the rows; longer runs would be too few to estimate errors


def factorise_groups(groups: Floats) -> Indices:
    """Encode groups as integers in order of appearance. Each NaN is a group of its own."""
    _, first_indices, inverse = np.unique(
        groups, return_index=True, return_inverse=True, equal_nan=False
    )
    return np.asarray(np.argsort(np.argsort(first_indices))[inverse])


@dataclass(frozen=True)
class Timeline:
    groups: Indices  # ascending
    times: Floats  # ascending within each group, with NaN last
    time_step: float  # the median interval between consecutive times

    @classmethod
    def from_unsorted(
        cls, groups: Indices, times: Floats, time_step: float = 0
    ) -> tuple["Timeline", Indices]:
        """Return the timeline and the sort order. A `time_step` of 0 is estimated from `times`."""
        order = np.lexsort((times, groups))
        groups, times = groups[order], times[order]
        if not time_step:
            steps = np.diff(times)[groups[1:] == groups[:-1]]
            time_step = float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0
        return cls(groups, times, time_step), order

    def __len__(self) -> int:
        return len(self.groups)

    def take(self, rows: Indices) -> "Timeline":
        return Timeline(self.groups[rows], self.times[rows], self.time_step)

    @cached_property
    def is_group_start(self) -> Mask:
        """True at the first row of each group."""
        return np.diff(self.groups, prepend=-1) != 0

    @cached_property
    def steps(self) -> Floats:
        """Time since the previous row, in units of `time_step`; infinite for an unknown time."""
        steps = np.diff(self.times, prepend=0) / self.time_step
        return np.where(self.is_group_start, NEW_GROUP, np.where(np.isnan(steps), np.inf, steps))

    def is_dropout(self, missing: Mask) -> bool:
        """Return whether `missing` is concentrated at the ends of series, not at their starts."""
        group_starts = np.flatnonzero(self.is_group_start)
        ranks = np.cumsum(~missing)
        observed_before: Indices = ranks - (ranks - ~missing)[group_starts][self.groups]
        observed_after = np.maximum.reduceat(ranks, group_starts)[self.groups] - ranks
        excess = np.sum((observed_after == 0)[missing]) - np.sum((observed_before == 0)[missing])
        min_excess = _DROPOUT_FRACTION * missing.sum() + _DROPOUT_MARGIN
        return bool(len(group_starts) >= MIN_GROUPS and excess > min_excess)

    def sample_run_ids(self, missing_masks: Sequence[Mask], rng: np.random.Generator) -> Indices:
        """Assign run IDs to rows, with run lengths resampled from those in `missing_masks`.

        Some lengths are log-uniform instead. A group stays unsplit with a probability equal to the
        fraction of missing values that lie in entirely missing groups.
        """
        group_sizes = np.bincount(self.groups)
        lengths = [np.zeros(0, np.intp)]
        whole_group_cells = 0
        for missing in missing_masks:
            is_empty_group = (np.bincount(self.groups, missing) == group_sizes) & (group_sizes > 1)
            is_group_missing = is_empty_group[self.groups]
            is_run_start = missing & (self.is_group_start | ~np.roll(missing, 1))
            run_lengths = np.bincount(np.cumsum(is_run_start)[missing & ~is_group_missing])
            lengths.append(run_lengths[run_lengths > 0])
            whole_group_cells += is_group_missing.sum()
        real_lengths = np.concatenate(lengths)
        unsplit_probability = whole_group_cells / max(1, whole_group_cells + real_lengths.sum())
        is_unsplit = rng.random(len(group_sizes)) < unsplit_probability
        real_lengths = real_lengths if len(real_lengths) else np.ones(1, np.intp)
        resampled_lengths = rng.choice(real_lengths, int(2 * len(self) / real_lengths.mean()) + 8)
        max_length = max(1, min(group_sizes.max(), _MAX_RUN_FRACTION * len(self)))
        random_lengths = np.rint(max_length ** rng.random(len(resampled_lengths))).astype(np.intp)
        length_ratio = min(1, real_lengths.mean() / random_lengths.mean())
        is_random = rng.random(len(resampled_lengths)) < _RANDOM_RUN_FRACTION * length_ratio
        run_stops = np.cumsum(np.where(is_random, random_lengths, resampled_lengths))
        is_boundary = np.zeros(len(self), bool)
        is_boundary[run_stops[run_stops < len(self)]] = True
        return np.cumsum(self.is_group_start | (is_boundary & ~is_unsplit[self.groups])) - 1


def sample_contiguous_blocks(rows: Indices, max_count: int) -> Indices:
    """Select at most `max_count` of `rows`, in evenly spaced contiguous blocks."""
    if len(rows) <= max_count:
        return rows
    starts = np.linspace(0, len(rows) - _BLOCK_LENGTH, max_count // _BLOCK_LENGTH).astype(np.intp)
    return rows[(starts[:, None] + np.arange(_BLOCK_LENGTH)).ravel()]
