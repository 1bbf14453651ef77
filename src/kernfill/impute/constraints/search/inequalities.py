"""Find pairs of comparable columns of which one never exceeds the other."""

import math
import re
from collections.abc import Mapping

import numpy as np

from kernfill.backend.arrays import Floats, Mask
from kernfill.backend.threads import split_range
from kernfill.impute.constraints.search.significance import (
    SearchSample,
    add_edge,
    compute_autocorrelation,
    compute_effective_fraction,
    is_significant,
)
from kernfill.tabular.columns import Column
from kernfill.tabular.name_heuristics import ColumnName

_SCREENED_ROWS, _CHUNK_CELLS = 128, 2**18
_PAIRS_PER_COLUMN = 3  # that are tested in full on each side, which bounds the time
_MAX_VIOLATION_RATE = 0.01
_BOUNDARY_WIDTH = 0.2  # Differences under this fraction of their median lie at the boundary,
_MIN_BOUNDARY_FRACTION = 0.04  # which is sharp if it has this fraction of the rows.
_QUANTILE = re.compile(r"(?<![a-z])([pq]|pct|(per)?centile|perc|qua[nr]tile|decile)(?![a-z])")
_LOWER_WORDS = {"min", "minimum", "low", "lower", "lowest", "lo"}
_LOWER_WORDS |= {"start", "begin", "first", "from", "open"}
_UPPER_WORDS = {"max", "maximum", "high", "upper", "highest", "hi"}
_UPPER_WORDS |= {"end", "stop", "last", "to", "close"}


def find_inequalities(
    columns: Mapping[int, Column], sample: SearchSample, related: Mask
) -> tuple[list[str], Mask]:
    """Return irredundant inequalities between columns not `related`, and their closure matrix."""
    indices = [j for j, c in columns.items() if not c.levels and c.high - c.low != 1]
    is_below = np.eye(len(related), dtype=bool)
    if len(indices) < 2:
        return [], is_below
    pairs = []
    for a, b in _screen_pairs(sample.values[:_SCREENED_ROWS, indices]):
        low, high = indices[a], indices[b]
        types = {columns[low].column_type, columns[high].column_type}
        is_numeric = types <= {"number", "integer"}
        is_covered = related[low, high] or is_below[low, high] or is_below[high, low]
        if is_covered or (len(types) > 1 and not is_numeric):
            continue
        is_comparable = not is_numeric or _have_paired_names(columns[low], columns[high])
        lows, highs = (sample.values[sample.row_order, j] for j in (low, high))
        if _is_binding(lows, highs, is_comparable, 2 * math.log(len(indices))):
            pairs.append((low, high))
            add_edge(is_below, low, high)
    reduced_pairs = [(a, b) for a, b in sorted(pairs) if (is_below[a] & is_below[:, b]).sum() == 2]
    return [f"{sample.names[a]} <= {sample.names[b]}" for a, b in reduced_pairs], is_below


def _screen_pairs(cells: Floats) -> list[list[int]]:
    """List pairs that are ordered far more often within rows than between rows, closest first."""
    cells, column_count = np.ascontiguousarray(cells), cells.shape[1]
    shifted = np.roll(cells, 1, axis=0)
    counts = np.zeros((2, column_count, column_count), np.uint8)
    for chunk in split_range(len(cells), _CHUNK_CELLS // column_count**2 + 1):
        for count, other in zip(counts, (cells, shifted), strict=True):
            exceeds = (cells[chunk, :, None] > other[chunk, None]).view(np.uint8)
            count += exceeds.sum(axis=0, dtype=np.uint8) if len(exceeds) > 1 else exceeds[0]
    within, between = counts
    np.fill_diagonal(between, 0)
    pairs = np.argwhere((within <= 3) & (between >= 3 + 4 * within))
    pairs = pairs[np.argsort(-between[tuple(pairs.T)].astype(int), kind="stable")]
    is_selected = np.zeros(len(pairs), bool)
    for side in pairs.T:
        order = np.argsort(side, kind="stable")
        ranks = np.arange(len(side)) - np.searchsorted(side[order], side[order])
        is_selected[order[ranks < _PAIRS_PER_COLUMN]] = True
    return list(pairs[is_selected].tolist())


def _have_paired_names(low: Column, high: Column) -> bool:
    """Return whether the names suggest an order, as start and end, tmin and tmax, p90 and p95."""
    names = [str(column.name).lower() for column in (low, high)]
    if _QUANTILE.search(names[0]) and len({re.sub(r"\d+", "0", name) for name in names}) == 1:
        return True
    first, second = (set(ColumnName.from_name(column.name).words) for column in (low, high))
    has_bound_word = first & _LOWER_WORDS or second & _UPPER_WORDS
    has_shared_word = any(len(word) > 2 for word in first & second)
    return bool(
        names[0].replace("min", "max") == names[1]
        or (has_bound_word and len((first ^ second) - _LOWER_WORDS - _UPPER_WORDS) <= 1)
        or (has_shared_word and 0 < len(first ^ second) < 3)
    )


def _is_binding(low: Floats, high: Floats, is_comparable: bool, log_candidate_count: float) -> bool:
    """Test that `low <= high` holds, that rows approach equality, and that it is significant."""
    row_mask = ~np.isnan(low + high) & ((low != 0) | (high != 0))  # Shared zeros are no evidence.
    low, high = low[row_mask], high[row_mask]
    differences, count = high - low, len(low)
    violation_count = int(np.count_nonzero(differences < 0))
    positive = differences[differences > 0]
    if not violation_count <= _MAX_VIOLATION_RATE * count < len(positive):
        return False
    if not (is_comparable and not violation_count and differences.min() <= differences.std()):
        # The thin tail of a difference between correlated columns is not a boundary.
        width = _BOUNDARY_WIDTH * np.median(positive)
        boundary_count = np.count_nonzero(differences <= width) - violation_count
        min_ratio = 10 if is_comparable else 50
        min_count = max(_MIN_BOUNDARY_FRACTION * count, 10, min_ratio * violation_count)
        if boundary_count < min_count or not (is_comparable or np.mean(low == 0) < 0.5):
            return False
    # Pairing adjacent rows preserves trends and groups, so each such violation is evidence.
    null_rate = 1 - min(np.mean(low[1:] > high[:-1]), np.mean(low[:-1] > high[1:]))
    if is_significant(count, violation_count, float(null_rate), log_candidate_count):
        return True
    null_rate = 1 - np.searchsorted(np.sort(high), low).mean() / count
    # A margin in proportion to the level has autocorrelated differences, but not relative ones.
    margins = differences, differences / (np.abs(low) + np.abs(high))
    ranks = (np.searchsorted(np.sort(margin), margin).astype(float) for margin in margins)
    effective_fraction = compute_effective_fraction(min(map(compute_autocorrelation, ranks)))
    return is_significant(
        count, violation_count, float(null_rate), log_candidate_count, effective_fraction
    )
