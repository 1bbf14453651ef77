"""Detection of disguised missing values: sentinels such as -999 or "unknown"."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.tabular.columns import Column
from kernfill.tabular.cross_column_checks import is_value_predicted
from kernfill.tabular.sentinels import MISSING_WORDS

_SENTINEL_PATTERN = re.compile(r"0|-[1-9]0*|-?(9+[789]?|88+|77+)(\.9+)?")
_SENTINEL_DATES = {
    np.datetime64(day, "s").astype(float): day
    for day in ("1899-12-30", "1900-01-01", "1970-01-01", "9999-12-31")
}
_MAX_SENTINELS = 3  # at one extreme of a column, as in 97, 98 and 99
_NEIGHBOUR_COUNT = 10  # adjacent distinct values, which give the typical spacing
_MIN_SEPARATION = 4.0  # distance of a sentinel from its neighbours, in units of their spacing
_MIN_NEIGHBOURS = 8  # to suspect a zero or the only negative value, which are often valid
_SINGLE_CELL_THRESHOLD = 900  # A sentinel of larger magnitude is suspected even if it occurs once.
_MAX_ZERO_FRACTION = 0.5  # Above this fraction, zero is the column's typical value.
_SCALE_SENTINELS = (7, 8, 9)  # may follow a short rating scale
_MIN_SCALE_END_FRACTION = 0.02  # of cells at the top of a scale; the tail of a count has less
_NA_LEVEL_LIMIT = 10  # From this many categories, "NA" may be an abbreviation.
_MAX_GROUPING_RANGE = 20  # An integer column with at most this range is treated as categorical.
_MIN_GROUP_ROWS = 5  # A smaller group may be all zeros by chance.
# Zeros are structural if groups with this purity contain this fraction of all zeros.
_MIN_ZERO_PURITY, _MIN_ZERO_COVERAGE = 0.9, 0.25
_MAX_SAMPLE_ROWS = 20_000  # bounds the run time of the search for structural zeros
_MAX_LISTED_VALUES = 8  # in a message


class SentinelCount(NamedTuple):
    """A sentinel `value` in `column`, and the number of `cells` that hold it."""

    column: Any
    value: Any
    cells: int

    def __str__(self) -> str:
        cells = "1 cell" if self.cells == 1 else f"{self.cells:,} cells"
        return f"{self.value!r} in {self.column} ({cells})"


def find_suspected_sentinels(columns: Sequence[Column], values: Floats) -> list[SentinelCount]:
    """Find categories that denote a missing value, and outlying sentinels such as -999."""
    suspects = []
    numeric_suspects = []
    for j, column in enumerate(columns):
        suspects += _find_sentinel_levels(column, values[:, j])
        for sentinel in _find_numeric_sentinels(column, values[:, j]):
            count = int((values[:, j] == sentinel).sum())
            is_structural = sentinel == 0 and _has_structural_zeros(j, columns, values)
            if (count > 1 or abs(sentinel) > _SINGLE_CELL_THRESHOLD) and not is_structural:
                suspects.append(_build_sentinel_count(column, sentinel, count))
                numeric_suspects.append((j, sentinel, suspects[-1]))
    cleaned_values = values.copy() if numeric_suspects else values
    for j, sentinel, _ in numeric_suspects:
        cleaned_values[values[:, j] == sentinel, j] = np.nan
    false_positives = [
        suspect
        for j, sentinel, suspect in numeric_suspects
        if is_value_predicted(columns, cleaned_values, j, sentinel, values[:, j] == sentinel)
    ]
    return [suspect for suspect in suspects if suspect not in false_positives]


def get_known_sentinels(columns: Sequence[Column]) -> list[SentinelCount]:
    """Return the sentinels that the schema already treats as missing values."""
    return [
        _build_sentinel_count(column, sentinel, count)
        for column in columns
        for sentinel, count in column.sentinels
    ]


def _build_sentinel_count(column: Column, sentinel: float, count: int) -> SentinelCount:
    # Seven digits remove the rounding error of a sentinel that was stored as float32.
    rounded = float(f"{sentinel:.7g}") if sentinel % 1 else int(sentinel)
    return SentinelCount(column.name, _to_sentinel_literal(column, sentinel) or rounded, count)


def _find_sentinel_levels(column: Column, cells: Floats) -> list[SentinelCount]:
    return [
        SentinelCount(column.name, level, int((cells == level_index).sum()))
        for level_index, level in enumerate(column.levels)
        if isinstance(level, str)
        and level.strip().lower() in MISSING_WORDS
        and (level != "NA" or len(column.levels) < _NA_LEVEL_LIMIT)
    ]


def _find_numeric_sentinels(column: Column, cells: Floats) -> list[float]:
    """Find candidate sentinels at both extremes of a numeric column."""
    if not column.is_used or column.levels:
        return []
    if all(_to_sentinel_literal(column, limit) is None for limit in (column.low, column.high)):
        return []
    distinct, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    lower = _find_extreme_sentinels(column, distinct)
    upper = _find_scale_sentinels(distinct, counts)
    return lower + (upper or _find_extreme_sentinels(column, distinct[::-1]))


def _has_structural_zeros(column_index: int, columns: Sequence[Column], values: Floats) -> bool:
    """Return whether zero is the column's typical value, or another column explains the zeros.

    For example, the second-floor area is zero in every house of one storey.
    """
    values = values[:: math.ceil(len(values) / _MAX_SAMPLE_ROWS)]
    values = values[~np.isnan(values[:, column_index])]
    is_zero = values[:, column_index] == 0
    if is_zero.sum() > _MAX_ZERO_FRACTION * len(is_zero):
        return True
    for other_index, (column, cells) in enumerate(zip(columns, values.T, strict=True)):
        if other_index == column_index or not column.is_used:
            continue
        is_discrete = column.levels or (
            column.step == 1 and column.high - column.low <= _MAX_GROUPING_RANGE
        )
        labels = 1 + (cells - column.low if is_discrete else 0)
        group_ids = np.where(np.isnan(cells), 0, labels).astype(np.intp)
        group_sizes = np.bincount(group_ids)
        zero_counts = np.bincount(group_ids, is_zero)
        is_pure = (group_sizes >= _MIN_GROUP_ROWS) & (zero_counts >= _MIN_ZERO_PURITY * group_sizes)
        if zero_counts[is_pure].sum() > _MIN_ZERO_COVERAGE * is_zero.sum():
            return True
    return False


def _find_scale_sentinels(distinct: Floats, counts: Indices) -> list[float]:
    """Find sentinels such as 9 after a scale from 1 to 6, which are too close to be outliers."""
    scale_length = int(np.argmax(np.diff(distinct) != 1)) + 1 if len(distinct) > 1 else 0
    candidates = distinct[scale_length:].tolist()
    is_scale = (
        scale_length > 1
        and distinct[0] in (0, 1)
        and counts[scale_length - 1] >= _MIN_SCALE_END_FRACTION * sum(counts)
    )
    return candidates[::-1] if is_scale and set(candidates) <= set(_SCALE_SENTINELS) else []


def _to_sentinel_literal(column: Column, value: float) -> Any:
    """Return `value` as a number or date string, or None if it is not a common sentinel."""
    if column.column_type == "date":
        return _SENTINEL_DATES.get(value)
    text = f"{value + 0.0:.12g}"  # Adding 0.0 converts -0.0 to 0.0.
    if not _SENTINEL_PATTERN.fullmatch(text):
        return None
    return float(text) if "." in text else int(text)


def _find_extreme_sentinels(column: Column, sorted_values: Floats) -> list[float]:
    """Find outlying sentinels at the start of `sorted_values`, which may be in either order."""
    for count in range(1, _MAX_SENTINELS + 1):
        candidates = sorted_values[:count].tolist()
        neighbours = sorted_values[count : count + _NEIGHBOUR_COUNT]
        min_neighbours = _MIN_NEIGHBOURS if 0 in candidates else 2
        if len(neighbours) < min_neighbours or _to_sentinel_literal(column, candidates[-1]) is None:
            break
        if candidates[-1] < 0 <= neighbours[0] and len(neighbours) >= _MIN_NEIGHBOURS:
            return list(candidates)  # They are the column's only negative values.
        spacing = np.abs(np.diff(neighbours)).mean()
        if abs(neighbours[0] - candidates[-1]) >= _MIN_SEPARATION * spacing:
            return list(candidates)
    return []


def format_sentinels(suspects: Sequence[SentinelCount]) -> str:
    """Format the first `_MAX_LISTED_VALUES` values with their columns and counts."""
    text = ", ".join(map(str, suspects[:_MAX_LISTED_VALUES]))
    excess_count = len(suspects) - _MAX_LISTED_VALUES
    return f"{text} and {excess_count} more" if excess_count > 0 else text


def format_sentinel_hint(suspects: Sequence[SentinelCount]) -> str:
    """Return a sentence that lists `suspects`, or "" if there are none."""
    if not suspects:
        return ""
    return f"These may be sentinels for missing values: {format_sentinels(suspects)}."
