"""Find numeric columns that are always 0 at some levels, or in some range, of another column."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.impute.constraints.search.formatting import round_significant
from kernfill.impute.constraints.search.significance import (
    MIN_EVIDENCE,
    SearchSample,
    add_edge,
    compute_autocorrelation,
    compute_effective_fraction,
)
from kernfill.impute.constraints.zeros import NUMERIC_TYPES, TEMPORAL_TYPES, compute_hours
from kernfill.tabular.columns import Column
from kernfill.tabular.name_heuristics import ColumnName

_MIN_ROWS = 10  # of zeros in each level or range, and of other values in the column
_MIN_REGION_EVIDENCE = math.log(100)  # of each level or range, since short ones occur by chance
_MAX_SOURCES, _MAX_LEVELS = 2, 200  # per target; per source
_SCREENED_ROWS = 64  # in each tail of a source


class _Region(NamedTuple):
    """A level or a range of a source column."""

    operator: str
    operands: list[float]
    row_mask: Mask


def find_zero_rules(
    columns: Mapping[int, Column],
    sample: SearchSample,
    values: Floats,
    order: Indices,
    groups: Floats | None,
    related: Mask,
) -> list[str]:
    """Find the rules that no row of `values` violates, between columns that are not `related`.

    `order` sorts the rows by group and time.
    """
    texts = []
    reachable = np.eye(len(related), dtype=bool)
    min_evidence = MIN_EVIDENCE + 2 * math.log(max(len(columns), 1))
    for target, sources in _screen_sources(columns, sample.values):
        rows = order[~np.isnan(values[order, target])]
        sources = [j for j in sources if not (related[target, j] or reachable[target, j])]
        for _ in range(_MAX_SOURCES):  # A further source must explain further zeros.
            is_zero = values[rows, target] == 0
            evidence, regions = {}, {}
            for j in sources:
                evidence[j], regions[j] = _test_source(columns[j], values[rows, j], is_zero)
            sources = [j for j in sources if evidence[j] > min_evidence]
            sources = [j for j in sources if not _identifies_groups(values[:, j], groups)]
            if not sources:
                break
            best = max(sources, key=lambda j: evidence[j])
            sources.remove(best)
            for condition in _format_conditions(columns[best], sample.names[best], regions[best]):
                texts.append(f"{sample.names[target]} = 0 if {condition}")
            add_edge(reachable, best, target)
            rows = rows[~np.any([region.row_mask for region in regions[best]], axis=0)]
    return texts


def _screen_sources(
    columns: Mapping[int, Column], cells: Floats
) -> Iterator[tuple[int, list[int]]]:
    """Yield each column with many zeros, and those with a large level or tail where it is 0."""
    numeric = [j for j, c in columns.items() if _is_linear(c)]
    targets = [j for j in numeric if columns[j].low <= 0 <= columns[j].high]
    targets = [j for j in targets if not (columns[j].is_binary and columns[j].high == 1)]
    targets = [j for j in targets if np.count_nonzero(cells[:, j] == 0) >= _MIN_ROWS]
    if not targets:
        return
    factors = [j for j, c in columns.items() if _may_hold_hours(c) or _has_public_levels(c)]
    levels = cells[:, factors]
    is_time = [columns[j].column_type in TEMPORAL_TYPES for j in factors]
    levels[:, is_time] = compute_hours(levels[:, is_time])
    stride = _MAX_LEVELS + 1  # The last code of each factor stands for missing values.
    codes = np.where(levels >= 0, levels, _MAX_LEVELS).astype(np.intp)
    codes += np.arange(len(factors)) * stride
    level_counts = np.bincount(codes.ravel(), minlength=len(factors) * stride)
    tails = np.vstack([cells.T[numeric], -cells.T[numeric]])  # The extreme rows are the lowest.
    tails[np.isnan(tails)] = np.inf
    extremes = np.argpartition(tails, min(_SCREENED_ROWS, len(cells) - 1))[:, :_SCREENED_ROWS]
    extremes = np.take_along_axis(extremes, np.take_along_axis(tails, extremes, 1).argsort(), 1)
    for target in targets:
        is_nonzero = np.abs(cells[:, target]) > 0
        nonzero = np.flatnonzero(is_nonzero)
        zero_count = np.count_nonzero(cells[:, target] == 0)
        # Two levels or tails of this size could together be significant.
        min_size = max(MIN_EVIDENCE / 2 / math.log1p(max(len(nonzero), 1) / zero_count), _MIN_ROWS)
        if len(nonzero) < _MIN_ROWS or min_size > zero_count:
            continue
        zero_tails = np.flatnonzero(~is_nonzero[extremes[:, : int(min_size)]].any(axis=1))
        limits = tails[np.ix_(zero_tails, nonzero)].min(axis=1, keepdims=True)
        zero_tails = zero_tails[(tails[zero_tails] < limits).sum(axis=1) >= min_size]
        zero_level_counts = level_counts.copy()
        zero_level_counts[codes[nonzero]] = 0
        is_large = zero_level_counts.reshape(-1, stride)[:, :-1].sum(axis=1) >= min_size
        sources = {factors[k] for k in np.flatnonzero(is_large)}
        sources |= {numeric[k % len(numeric)] for k in zero_tails}
        if sources := sources - {target}:
            yield target, sorted(sources)


def _is_linear(column: Column) -> bool:
    return column.column_type in NUMERIC_TYPES and not column.period


def _may_hold_hours(column: Column) -> bool:
    """Return whether `column` holds times of day, or numbers that could be hours."""
    if column.column_type in TEMPORAL_TYPES:
        return column.step < 86400
    return _is_linear(column) and column.low in (0, 1) and column.high in (23, 24)


def _has_public_levels(column: Column) -> bool:
    if not 0 < len(column.levels) <= _MAX_LEVELS or column.column_type == "code":
        return False
    is_finite = {math.inf, -math.inf}.isdisjoint(column.levels)
    return is_finite and not ColumnName.from_name(column.name).is_identifier


def _identifies_groups(cells: Floats, groups: Floats | None) -> bool:
    """Return whether `cells` label the `groups` one to one. Such labels are private."""
    if groups is None or not (observed_mask := ~np.isnan(cells + groups)).any():
        return False
    pairs = np.unique(cells[observed_mask] + 1j * groups[observed_mask])
    return len(pairs) == len(np.unique(pairs.real)) == len(np.unique(pairs.imag))


def _test_source(source: Column, cells: Floats, is_zero: Mask) -> tuple[float, list[_Region]]:
    """Return the evidence, in nats, and the levels or ranges of `source` with only zeros."""
    cells = compute_hours(cells) if source.column_type in TEMPORAL_TYPES else cells
    observed_mask = cells >= 0 if source.levels else ~np.isnan(cells)
    if np.count_nonzero(observed_mask & ~is_zero) < _MIN_ROWS:
        return 0.0, []
    candidates = _list_regions(source, cells, observed_mask, is_zero)
    regions = [region for region in candidates if region.row_mask.sum() >= _MIN_ROWS]
    if not regions:
        return 0.0, []
    matches = np.any([region.row_mask for region in regions], axis=0)
    is_outside = observed_mask & ~matches
    # A table sorted by levels has runs of zeros because of the rule, so those rows are left out.
    series = is_zero[is_outside if source.levels else observed_mask]
    autocorrelation = compute_autocorrelation(series)
    autocorrelation *= compute_autocorrelation(matches[observed_mask])
    # If zeros cluster by source value outside the regions, those inside are weaker evidence.
    rows = np.random.default_rng(0).permutation(np.flatnonzero(is_outside))
    by_source = is_zero[rows[np.argsort(cells[rows], kind="stable")]]
    autocorrelation = max(autocorrelation, compute_autocorrelation(by_source))
    effective_fraction = compute_effective_fraction(autocorrelation)
    evidence = 0.0
    significant_regions = []
    for region in regions:
        size = int(region.row_mask.sum())
        null_rate = is_zero[observed_mask].mean()
        if region.operator != "in":  # The thin tail of a gradual trend is not a boundary.
            nearest_first = by_source if region.operator == "<=" else by_source[::-1]
            null_rate = max(null_rate, nearest_first[:size].mean())
        nats = -math.log(null_rate) * size * effective_fraction - math.log(len(source.levels) or 2)
        if nats > _MIN_REGION_EVIDENCE:
            evidence += nats
            significant_regions.append(region)
    return evidence, significant_regions


def _list_regions(
    source: Column, cells: Floats, observed_mask: Mask, is_zero: Mask
) -> Iterator[_Region]:
    distinct = np.unique(cells[observed_mask])
    is_always_zero = ~np.isin(distinct, cells[observed_mask & ~is_zero])
    if source.levels:
        for level in distinct[is_always_zero].tolist():
            yield _Region("in", [level], cells == level)
        return
    nonzero_indices = np.flatnonzero(~is_always_zero)
    first, last = nonzero_indices[[0, -1]]
    if first > 0:
        threshold = _round_threshold(distinct[first - 1], distinct[first])
        yield _Region("<=", [threshold], cells <= threshold)
    if last < len(distinct) - 1:
        threshold = _round_threshold(distinct[last + 1], distinct[last])
        yield _Region(">=", [threshold], cells >= threshold)
    if _may_hold_hours(source) and len(distinct) <= 25:  # Night may be anywhere in UTC.
        for k in np.flatnonzero(np.diff(nonzero_indices) > 1):
            hours = distinct[nonzero_indices[k] + 1 : nonzero_indices[k + 1]].tolist()
            yield _Region("in", hours, np.isin(cells, hours))


def _round_threshold(inside: float, outside: float) -> float:
    """Return the shortest rounding of `inside` that still separates it from `outside`."""
    candidates = (round_significant(inside, digits) for digits in range(1, 18))
    return next(x for x in candidates if inside <= x < outside or outside < x <= inside)


def _format_conditions(source: Column, name: str, regions: list[_Region]) -> list[str]:
    name = f"hour({name})" if source.column_type in TEMPORAL_TYPES else name
    conditions, members = [], []
    for operator, operands, _ in regions:
        labels = source.get_labels(np.array(operands))
        if operator == "in":
            members += labels
        else:
            conditions.append(f"{name} {operator} {labels[0]}")
    if members:
        conditions.append(f"{name} in {members}")
    return conditions
