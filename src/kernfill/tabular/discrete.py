"""Detection of numeric columns with a discrete support: binary columns and sparse integers."""

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.tabular.column_types import MAX_EXACT_INTEGER

_MIN_BINARY_CELLS = 5  # Fewer cells may have two values by chance, unless those are like 0 and 1.
_MIN_CELLS_PER_VALUE, _MIN_FREQUENT_CELLS = 2, 8
_MAX_SINGLETON_FRACTION = 0.15  # the Good-Turing estimate of the probability of an unseen value
_CENTRAL_QUANTILES = 0.1, 0.9  # The tail of a count is sparse too, so only the centre is tested.
_MAX_OCCUPANCY = 0.5
_MAX_VALUES, _MAX_SHORT_LIST_LENGTH = 2000, 12
_HEAD_CELL_COUNT = 256  # leading cells, which exclude a continuous column without sorting it


def find_allowed_values(observed: Floats) -> tuple[float, ...]:
    """Return the sorted distinct values if there are two or they are sparse integers; else ()."""
    head = observed[:_HEAD_CELL_COUNT]
    if (head % 1).any() and np.count_nonzero((head > head.min()) & (head < head.max())):
        return ()
    distinct, counts = np.unique(observed, return_counts=True)
    is_integral = not (distinct % 1).any()
    if len(distinct) == 2:
        is_adjacent = is_integral and distinct[1] - distinct[0] == 1
        is_allowed = is_adjacent or len(observed) >= _MIN_BINARY_CELLS
    else:
        is_candidate = is_integral and 2 < len(distinct) <= _MAX_VALUES
        is_allowed = is_candidate and _is_sparse(distinct, counts)
    return tuple(distinct.tolist()) if is_allowed else ()


def _is_sparse(distinct: Floats, counts: Indices) -> bool:
    """Test whether the values repeat, although most integers between them never occur."""
    cell_count, singleton_count = counts.sum(), np.count_nonzero(counts == 1)
    if (
        cell_count < _MIN_CELLS_PER_VALUE * len(distinct)
        or singleton_count > _MAX_SINGLETON_FRACTION * cell_count
    ):
        return False
    if len(distinct) > _MAX_SHORT_LIST_LENGTH and distinct[-1] - distinct[0] < MAX_EXACT_INTEGER:
        # Many multiples of one unit are a rounded measurement, such as a speed in steps of 5.
        distinct = distinct / np.gcd.reduce(np.diff(distinct).astype(np.int64))
    # Codes such as 11, 12, 21, 22 have an empty interval between two frequent values. A short list
    # such as 1, 2, 7, 9 has one next to a frequent value, where a count's frequencies would decay.
    is_frequent = counts >= max(_MIN_FREQUENT_CELLS, cell_count / (4 * len(distinct)))
    is_short = len(distinct) <= _MAX_SHORT_LIST_LENGTH and 2 * singleton_count <= len(distinct)
    combine = np.logical_or if is_short else np.logical_and
    is_empty_interval = combine(is_frequent[1:], is_frequent[:-1]) & (np.diff(distinct) > 2)
    return bool(is_empty_interval.any() or has_sparse_centre(distinct, counts))


def has_sparse_centre(distinct: Floats, counts: Indices) -> bool:
    """Test whether at most half of the integers in the central 80% of the cells occur."""
    first, last = np.searchsorted(np.cumsum(counts), np.multiply(_CENTRAL_QUANTILES, counts.sum()))
    return bool(last - first + 1 <= _MAX_OCCUPANCY * (distinct[last] - distinct[first] + 1))


def snap_to_allowed(
    allowed: Floats, values: Floats, low: Floats | float, high: Floats | float
) -> Floats:
    """Return the nearest of the sorted `allowed` values in [low, high], or NaN if there is none.

    A value that lies beyond `allowed` by more than its range also gives NaN: only a constraint or
    a time series produces such a value, and that is evidence that it is new.
    """
    first, last = np.searchsorted(allowed, low), np.searchsorted(allowed, high, "right") - 1
    nearest = np.searchsorted(allowed[1:] / 2 + allowed[:-1] / 2, values)
    indices = np.minimum(np.maximum(nearest, first), last)
    allowed_range = allowed[-1] - allowed[0]
    values = np.minimum(np.maximum(values, low), high)
    is_near = (values >= allowed[0] - allowed_range) & (values <= allowed[-1] + allowed_range)
    return np.where((first <= last) & is_near, allowed[indices], np.nan)
