"""Structured masks: blocks of related columns, runs, and copies of the table's own patterns."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.stats import rankdata

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.diagnostics.panel_index import PanelIndex

_COLUMNS_PER_BLOCK = 3
_MIN_BLOCKS = 3  # With fewer, masking one block would remove most of a row.
_MAX_CORRELATION_ROWS = 5000
_SERIES_TO_RUN_RATIO = 20  # series length over mean run length
_MEAN_RUN_LENGTH_RANGE = (3, 24)  # in rows
_MIN_SERIES = 10  # With fewer, masks at the series boundaries would hardly vary.
_MIN_BOUNDARY_FRACTION = 0.75  # of the missing values must be leading or trailing


def cluster_columns(values: Floats) -> Indices:
    """Return each column's block ID, by complete linkage of rank correlations."""
    column_count = values.shape[1]
    if column_count < 2:
        return np.zeros(column_count, np.intp)
    sample = values[:: math.ceil(len(values) / _MAX_CORRELATION_ROWS)]
    ranks = rankdata(sample, axis=0, nan_policy="omit")
    mean_ranks = (np.count_nonzero(~np.isnan(ranks), axis=0) + 1) / 2
    centred = np.nan_to_num(ranks - mean_ranks)
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-12)
    distances = np.maximum(1 - np.abs(centred.T @ centred), 0)
    tree = linkage(distances[np.triu_indices(column_count, 1)], "complete")
    block_count = min(max(_MIN_BLOCKS, column_count // _COLUMNS_PER_BLOCK), column_count - 1)
    return fcluster(tree, block_count, "maxclust") - 1


def _compute_mean_run_length(panel_index: PanelIndex) -> float:
    """Return the mean length, in rows, of a simulated missing run."""
    series_length = len(panel_index.sort_order) / panel_index.is_group_start.sum()
    return float(np.clip(series_length / _SERIES_TO_RUN_RATIO, *_MEAN_RUN_LENGTH_RANGE))


def sample_run_propensity(panel_index: PanelIndex, rate: float, rng: np.random.Generator) -> Floats:
    """Return a score per row that is piecewise constant in time, so its top values form runs."""
    row_count = len(panel_index.sort_order)
    # Adjacent hidden segments merge into one run, which is longer by 1 / (1 - rate).
    run_length = _compute_mean_run_length(panel_index)
    is_segment_start = rng.random(row_count) * run_length * (1 - rate) < 1
    segment_ids = np.cumsum(is_segment_start | panel_index.is_group_start) - 1
    propensity = np.empty(row_count)
    # The small slope breaks ties, so that a partly hidden segment is still contiguous.
    propensity[panel_index.sort_order] = rng.permutation(segment_ids[-1] + 1)[segment_ids]
    propensity[panel_index.sort_order] += np.arange(row_count) / row_count
    return propensity


def sample_pattern_matched_mask(
    observed_mask: Mask,
    maskable_columns: Sequence[int],
    rate: float,
    panel_index: PanelIndex,
    rng: np.random.Generator,
) -> Mask:
    """Copy the table's missingness mask with row shifts, which preserves its patterns and runs.

    Copying stops once `rate` of any column's observed cells are hidden.
    """
    incomplete_columns = np.array(
        [j for j in maskable_columns if 0 < observed_mask[:, j].sum() < len(observed_mask)]
    )
    if not len(incomplete_columns):
        raise ValueError(
            "The mechanism 'own' copies the missingness patterns of the columns to mask, but none "
            "has both missing and observed values. Choose another, such as 'mcar'."
        )
    order = panel_index.sort_order
    sorted_observed = observed_mask[np.ix_(order, incomplete_columns)]
    copied_mask = _sample_shifted_masks(sorted_observed, rate, rng)
    # Interior gaps are much easier to impute than leading, trailing or whole-group gaps.
    group_ids = np.cumsum(panel_index.is_group_start) - 1
    group_count = group_ids[-1] + 1
    has_many_series = panel_index.time_name is not None and group_count >= _MIN_SERIES
    uniforms = rng.random((2, group_count))  # Shared, so that columns stay co-missing.
    hidden_mask = np.zeros(observed_mask.shape, bool)
    for j, copied, observed in zip(
        incomplete_columns, copied_mask.T, sorted_observed.T, strict=True
    ):
        if has_many_series:
            copied = _move_to_series_boundaries(copied, observed, group_ids, uniforms[0])
        hidden_mask[order, j] = _mask_entire_groups(copied, observed, group_ids, uniforms[1])
    return hidden_mask


def _move_to_series_boundaries(
    copied_mask: Mask, observed_mask: Mask, group_ids: Indices, uniforms: Floats
) -> Mask:
    """Move a column's hidden cells to the series boundaries if most missing values lie there."""
    observed_counts = np.bincount(group_ids, observed_mask)
    group_offsets = np.cumsum(observed_counts) - observed_counts
    # The numbers of observed cells before and after each row, within its group.
    count_before = np.cumsum(observed_mask) - observed_mask - group_offsets[group_ids]
    count_after = observed_counts[group_ids] - count_before - observed_mask
    missing_mask = ~observed_mask & (observed_counts[group_ids] > 0)
    leading_count = np.count_nonzero(missing_mask & (count_before == 0))
    trailing_count = np.count_nonzero(missing_mask & (count_after == 0))
    if leading_count + trailing_count <= _MIN_BOUNDARY_FRACTION * missing_mask.sum():
        return copied_mask
    is_trailing = uniforms[group_ids] < trailing_count / (leading_count + trailing_count)
    boundary_distance = np.where(is_trailing, count_after, count_before)
    return observed_mask & (boundary_distance < np.bincount(group_ids, copied_mask)[group_ids])


def _mask_entire_groups(
    copied_mask: Mask, observed_mask: Mask, group_ids: Indices, uniforms: Floats
) -> Mask:
    """Hide entire groups, for the same fraction of `copied_mask` as of the real missing values."""
    observed_counts = np.bincount(group_ids, observed_mask)
    fraction = np.count_nonzero(observed_counts[group_ids] == 0) / np.count_nonzero(~observed_mask)
    observed_groups = np.flatnonzero(observed_counts)
    hidden_group_fraction = fraction * copied_mask.sum() / observed_mask.sum()
    shuffled_groups = observed_groups[np.argsort(uniforms[observed_groups])]
    hidden_groups = shuffled_groups[: math.ceil(hidden_group_fraction * len(observed_groups))]
    is_group_hidden = np.isin(group_ids, hidden_groups)
    return (observed_mask & is_group_hidden) | (copied_mask & (uniforms[group_ids] >= fraction))


def _sample_shifted_masks(observed_mask: Mask, rate: float, rng: np.random.Generator) -> Mask:
    """Overlay cyclic shifts of the missing mask until `rate` of any column is hidden."""
    rows, columns = np.nonzero(~observed_mask)
    row_count = len(observed_mask)
    max_missing_rate = (~observed_mask).mean(axis=0).max()
    # Copies overlap, so about -log(1 - rate) / max_missing_rate are needed; twice that is ample.
    copy_count = 3 + int(-2 * np.log1p(-min(rate, 0.999)) / max_missing_rate)
    # Each copy begins at a random row, since only a part of it may be needed.
    start_indices = np.searchsorted(rows, rng.integers(row_count, size=(copy_count, 1)))
    cell_indices = (start_indices + np.arange(len(rows))) % len(rows)
    shifts = rng.integers(1, row_count, size=(copy_count, 1))
    shifted_rows = (rows[cell_indices] + shifts) % row_count
    # The step at which each cell is hidden. The cells of one copied row share a step.
    steps = np.cumsum(np.diff(shifted_rows.ravel(), prepend=-1) != 0)
    unreached_step = steps[-1] + 1
    hiding_step = np.full(observed_mask.shape, unreached_step)
    np.minimum.at(hiding_step, (shifted_rows.ravel(), columns[cell_indices].ravel()), steps)
    hiding_step[~observed_mask] = unreached_step
    quotas = np.round(rate * observed_mask.sum(axis=0)).astype(int)
    quota_steps = [
        np.partition(column_steps, quota - 1)[quota - 1]
        for column_steps, quota in zip(hiding_step.T, quotas, strict=True)
        if quota
    ]
    if not quota_steps:
        return np.zeros(observed_mask.shape, bool)
    return hiding_step <= min(*quota_steps, unreached_step - 1)
