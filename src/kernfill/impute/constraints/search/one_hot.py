"""Find groups of 0/1 columns of which exactly one, or at most one, is 1 in each row."""

import math
from collections.abc import Mapping

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.impute.constraints.search.significance import (
    SearchSample,
    compute_run_effective_fraction,
    is_significant,
)
from kernfill.tabular.columns import Column

_MAX_OVERLAP = 0.1  # of mutually exclusive columns, relative to that of independent ones


def find_one_hot_groups(
    columns: Mapping[int, Column], sample: SearchSample
) -> dict[str, list[int]]:
    """Map each group's rule text to the indices of its columns."""
    values, row_order, names = sample
    candidates = {j: _to_indicator(column, values[:, j]) for j, column in columns.items()}
    indicators = {j: cells for j, cells in candidates.items() if cells is not None}
    if len(indicators) < 2:
        return {}
    indices, cells = np.array(list(indicators)), np.array(list(indicators.values()), np.float32)
    ones, observed = (cells == 1).astype(np.float32), (~np.isnan(cells)).astype(np.float32)
    means, pair_counts = ones.sum(axis=1) / observed.sum(axis=1), observed @ observed.T
    max_overlaps = _MAX_OVERLAP * np.outer(means, means) * pair_counts
    is_exclusive = (ones @ ones.T <= max_overlaps) & (pair_counts > 0)
    rules = {}
    is_unassigned = means > 0
    for first in np.flatnonzero(is_exclusive.any(axis=1)).tolist():
        members = [first]
        is_eligible = is_exclusive[first] & is_unassigned & (np.arange(len(is_unassigned)) > first)
        while is_unassigned[first] and is_eligible.any():
            members.append(int(is_eligible.argmax()))
            is_eligible &= is_exclusive[members[-1]]
        if len(members) < 2:
            continue
        if relation := _find_relation(cells[members][:, row_order], means[members], len(indices)):
            is_unassigned[members] = False
            group = indices[members].tolist()
            rules[f"{' + '.join(names[j] for j in group)} {relation} 1"] = group
    return rules


def _to_indicator(column: Column, cells: Floats) -> Floats | None:
    if column.levels:
        if set(column.levels) != {0, 1}:
            return None
        return cells if column.levels[1] else 1 - cells
    is_binary = column.column_type in ("number", "integer") and (column.low, column.high) == (0, 1)
    return cells if is_binary and not (cells % 1 > 0).any() else None


def _find_relation(cells: Floats, means: Floats, column_count: int) -> str:
    """Return the relation of the sum to 1 that is significant: "=", "<=", or "" for neither."""
    observed_mask = ~np.isnan(cells)
    is_complete = observed_mask.all(axis=0)
    counts = (cells == 1).sum(axis=0)
    # Each row's probabilities of no 1 and of one 1, if the columns were independent.
    complements = np.maximum(1 - means, 1e-6)
    p_none = np.exp(np.log(complements) @ observed_mask)
    p_one = p_none * ((means / complements) @ observed_mask)
    labels = np.where(counts, (cells == 1).argmax(axis=0), np.where(is_complete, -1, np.nan))
    corrections = 2 * math.log(column_count), compute_run_effective_fraction(labels)
    complete_count = int(is_complete.sum())
    violation_count = int((counts[is_complete] != 1).sum())
    if complete_count:
        null_rate = float(p_one[is_complete].mean())
        if is_significant(complete_count, violation_count, null_rate, *corrections):
            return "="
    null_rate = float(np.mean(p_none + p_one))
    if not is_significant(len(counts), int((counts > 1).sum()), null_rate, *corrections):
        return ""
    # A long group has few complete rows, but its means still add up to 1.
    variance = (means / observed_mask.sum(axis=1)).sum() * (1 - observed_mask.mean())
    is_sum_one = abs(means.sum() - 1) < 3 * math.sqrt(variance)
    return "=" if is_sum_one and not violation_count and complete_count >= 3 else "<="
