"""Detection of the time steps at which a regular series has no row."""

from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.diagnostics.panel_index import PanelIndex
from kernfill.tabular.name_heuristics import ColumnName

_MIN_REGULAR_FRACTION = 0.7  # of the steps must equal the median step
_MIN_ON_GRID_FRACTION = 0.98  # of the positive steps must be multiples of the median step
_MAX_ABSENT_RATIO = 10  # absent rows per present row; more suggests several separate series
_SECONDS_PER_DAY = 86_400
_MIN_CYCLES = 3  # to show that an hour or a weekday is never recorded


class AbsentTimes(NamedTuple):
    previous_rows: Indices  # for each absent row, the last earlier row of its group
    times: Floats


def find_absent_rows(panel_index: PanelIndex) -> AbsentTimes:
    """Find the time steps that are skipped within each group's time range.

    Hours of the day and weekdays that occur in no row are not counted as absent.
    """
    empty_result = AbsentTimes(np.empty(0, np.intp), np.empty(0))
    if not (panel_index.is_datetime or ColumnName.from_name(panel_index.time_name).has_time_word):
        return empty_result
    order = panel_index.sort_order
    times = panel_index.times[order]
    all_steps = np.diff(times)
    is_within_group = ~panel_index.is_group_start[1:] & (panel_index.group_ids[order[1:]] >= 0)
    is_within_group &= ~np.isnan(all_steps)
    step_starts = np.flatnonzero(is_within_group & (all_steps > 0))
    if not step_starts.size:
        return empty_result
    steps = all_steps[step_starts]
    median_step = np.sort(steps)[len(steps) // 2]
    multiples = np.rint(steps / median_step).astype(np.intp)
    is_on_grid = np.abs(steps / median_step - multiples) < 1e-3
    absent_counts = np.maximum(multiples - 1, 0) * is_on_grid
    if (
        np.sum(is_on_grid & (multiples == 1)) < _MIN_REGULAR_FRACTION * is_within_group.sum()
        or is_on_grid.mean() < _MIN_ON_GRID_FRACTION
        or absent_counts.sum() > _MAX_ABSENT_RATIO * len(order)
    ):
        return empty_result
    previous_indices = np.repeat(step_starts, absent_counts)
    gap_starts = np.repeat(np.cumsum(absent_counts) - absent_counts, absent_counts)
    offsets = 1 + np.arange(len(previous_indices)) - gap_starts
    spacings = np.repeat(steps / np.maximum(multiples, 1), absent_counts)
    absent_times = times[previous_indices] + offsets * spacings
    is_expected = np.ones(len(absent_times), bool)
    if panel_index.is_datetime:
        present_times = times[~np.isnan(times)]
        for cycle, unit in ((_SECONDS_PER_DAY, 3600), (7 * _SECONDS_PER_DAY, _SECONDS_PER_DAY)):
            if median_step < cycle and np.ptp(present_times) >= _MIN_CYCLES * cycle:
                is_expected &= np.isin(absent_times % cycle // unit, present_times % cycle // unit)
    return AbsentTimes(order[previous_indices[is_expected]], absent_times[is_expected])
