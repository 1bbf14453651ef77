"""Ranking of columns and index levels as group or time keys, by their names and row layout.

These are only candidates: a key is used if it then reduces the imputation error.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.tabular.cells import (
    DATETIME_STORAGE_TYPES,
    LABEL_STORAGE_TYPES,
    NUMERIC_STORAGE_TYPES,
    Cells,
    Level,
)
from kernfill.tabular.column_types import HIGH_CARDINALITY, MAX_EXACT_INTEGER, YEAR_RANGE
from kernfill.tabular.frames import Frame
from kernfill.tabular.measurements import MeasurementEvidence
from kernfill.tabular.name_heuristics import ColumnName
from kernfill.tabular.schema import Schema
from kernfill.tabular.time_parsing import convert_to_times

MAX_GROUP_CANDIDATES, MAX_TIME_CANDIDATES = 4, 3
_HEAD_ROW_COUNT = 5000  # leading rows that are inspected for a column's layout
_MAX_DISTINCT_FRACTION = 0.9  # A group has at most this many distinct labels per cell.
_MAX_RUNS_PER_LABEL = 1.5  # Equal values are contiguous if they form at most this many runs.
_MIN_REGULAR_FRACTION = 0.8  # Steps are regular if this fraction of them has the same size.
_MIN_INCREASING_FRACTION = 0.45  # of the steps of a time that restarts in each group
_MIN_RELATIVE_SCORE = 0.35  # A time candidate needs this fraction of the best score.
_MAX_SINGLETON_FRACTION = 0.2  # With more, numbers are contiguous because they were sorted.
MIN_UNIQUE_FRACTION = 0.95  # In a panel, this fraction of the (group, time) pairs is distinct.
_MAX_MISSING_FRACTION = 0.5  # A mostly missing column describes an event, and is not a key.


@dataclass(frozen=True)
class KeyCandidate:
    """A column, or an index level if `column_index` is None, that may be a group or time key."""

    name: Hashable
    column_index: int | None
    cells: Cells
    ordered_levels: tuple[Level, ...] = ()

    @cached_property
    def parsed_name(self) -> ColumnName:
        return ColumnName.from_name(self.name)

    @cached_property
    def head(self) -> Floats:
        """The observed values of the first rows."""
        head = self.cells.values[:_HEAD_ROW_COUNT]
        return head[np.isfinite(head)]

    @cached_property
    def is_integral(self) -> bool:
        is_numeric = self.cells.storage in NUMERIC_STORAGE_TYPES
        return is_numeric and bool((self.head == np.rint(self.head)).all())


def iter_key_candidates(frame: Frame, schema: Schema, values: Floats) -> Iterator[KeyCandidate]:
    """Yield every index level and column that could be a key."""
    for level, name in enumerate(frame.index_names):
        cells = frame.read_index_cells(level)
        # An unnamed integer index only records the original row positions.
        if name not in frame.names and (name, cells.storage) != ("index", "integer"):
            yield KeyCandidate(name, None, cells)
    for j, column in enumerate(schema.columns):
        if np.isnan(values[:, j]).mean() > _MAX_MISSING_FRACTION:
            continue
        if column.column_type in ("identifier", "unsupported", "code"):
            yield KeyCandidate(column.name, j, frame.read_key_cells(j))
        elif column.levels and column.column_type not in ("boolean", "flag"):
            is_ordered = column.column_type == "ordered"
            cells = Cells("ordered" if is_ordered else "category", values[:, j], column.levels)
            yield KeyCandidate(column.name, j, cells, column.levels if is_ordered else ())
        elif column.is_used and not column.levels:
            storage = "datetime" if column.column_type == "date" else column.storage
            cells = Cells("float" if storage in LABEL_STORAGE_TYPES else storage, values[:, j])
            yield KeyCandidate(column.name, j, cells)


def rank_time_candidates(candidates: Sequence[KeyCandidate]) -> list[KeyCandidate]:
    scores = np.array([_score_time(candidate) for candidate in candidates])
    # If there is a date or a year, other increasing columns are measurements.
    scores[scores < _MIN_RELATIVE_SCORE * scores.max(initial=0)] = 0
    return _sort_by_score(candidates, scores)[:MAX_TIME_CANDIDATES]


def rank_group_candidates(
    candidates: Sequence[KeyCandidate], times: Sequence[KeyCandidate], evidence: MeasurementEvidence
) -> list[KeyCandidate]:
    scores = [_score_group(candidate, times, evidence) for candidate in candidates]
    selected: list[KeyCandidate] = []
    for candidate in _sort_by_score(candidates, scores):
        if len(selected) == MAX_GROUP_CANDIDATES:
            break
        if not any(_is_same_grouping(candidate, other) for other in selected):
            selected.append(candidate)
    return selected


def _sort_by_score(
    candidates: Sequence[KeyCandidate], scores: Sequence[float] | Floats
) -> list[KeyCandidate]:
    return [candidates[k] for k in np.argsort(np.negative(scores), kind="stable") if scores[k] > 0]


def _score_time(candidate: KeyCandidate) -> float:
    """Score `candidate` as a time key. A score of 0 excludes it."""
    name, cells = candidate.parsed_name, candidate.cells
    if (times := convert_to_times(cells)) is None:
        return 2.0 if cells.storage == "ordered" and name.has_time_word else 0.0
    is_date = times.storage in DATETIME_STORAGE_TYPES
    is_time_or_duration = times.storage in ("time", "duration")
    if not (is_date or name.has_time_word) and (
        cells.storage in LABEL_STORAGE_TYPES
        or name.is_group
        or (name.is_identifier and name.words != ("index",))
    ):
        return 0.0
    time_values = times.values[:_HEAD_ROW_COUNT]
    time_values = time_values[np.isfinite(time_values)]
    if not len(time_values):
        return 0.0
    if np.ptp(time_values) == 0 and np.nanmin(times.values) == np.nanmax(times.values):
        return 0.0
    allow_irregular = candidate.is_integral or is_date or is_time_or_duration or name.has_time_word
    step_score = _score_time_steps(time_values, allow_irregular)
    is_year = (
        candidate.is_integral
        and YEAR_RANGE[0] <= time_values.min()
        and time_values.max() <= YEAR_RANGE[1]
    )
    has_time_name = name.is_time_index and (
        candidate.is_integral or cells.storage in LABEL_STORAGE_TYPES or step_score > 0
    )
    score = (
        5 * is_date
        + is_time_or_duration
        + 2 * is_year
        + 2 * has_time_name
        + step_score * (1 + name.has_time_word)
    )
    if not score or np.isinf(times.values).any():
        return 0.0
    # Of a year and a month, or a date and a timestamp, prefer the one with more distinct values.
    distinct_fraction = len(np.unique(time_values)) / len(time_values)
    is_index_level = candidate.column_index is None
    return float(score + is_index_level + distinct_fraction)


def _score_time_steps(time_values: Floats, allow_irregular: bool) -> float:
    """Score the differences between consecutive `time_values`.

    Return 2 for regular steps in one direction, which may restart; 1 for other steps mostly in
    one direction, if they are regular or `allow_irregular`; and otherwise 0.
    """
    steps = np.diff(time_values)
    increments, decrements = steps[steps > 0], -steps[steps < 0]
    if len(decrements) > len(increments):
        increments, decrements = decrements, increments
    if len(increments) < 2:
        return 0.0
    is_directional = len(increments) >= 3 * len(decrements)
    min_surplus = (1 - 2 * _MIN_INCREASING_FRACTION) * len(steps)
    if not is_directional and len(increments) - len(decrements) < min_surplus:
        return 0.0
    median_step = np.partition(increments, len(increments) // 2)[len(increments) // 2]
    regular_count = np.count_nonzero(np.abs(increments - median_step) <= 0.1 * median_step)
    is_regular = regular_count >= _MIN_REGULAR_FRACTION * len(increments)
    if is_regular and len(increments) >= _MIN_INCREASING_FRACTION * len(steps):
        return 2.0
    return float(is_directional and (allow_irregular or is_regular))


def _score_group(
    candidate: KeyCandidate, times: Sequence[KeyCandidate], evidence: MeasurementEvidence
) -> float:
    """Score `candidate` as a group key. A score of 0 excludes it."""
    is_labelled = candidate.cells.storage in LABEL_STORAGE_TYPES
    is_index_level = candidate.column_index is None
    name = candidate.parsed_name
    if not (is_labelled or candidate.is_integral) or not len(candidate.head):
        return 0.0
    has_group_name = name.is_group or name.is_identifier
    run_count = 1 + np.count_nonzero(np.diff(candidate.head))
    head_labels = np.unique(candidate.head)
    is_contiguous = run_count <= min(
        _MAX_DISTINCT_FRACTION * len(candidate.head), _MAX_RUNS_PER_LABEL * len(head_labels)
    )
    if name.is_time_index:  # A month can be the group of its days.
        return float(is_contiguous and any(_is_panel_index(candidate, time) for time in times))
    has_group_hint = is_labelled or has_group_name or is_index_level
    if not has_group_hint and (name.is_measurement or not is_contiguous):
        return 0.0
    observed = candidate.cells.values[~candidate.cells.missing_mask]
    if np.abs(observed).max() >= MAX_EXACT_INTEGER:
        return 0.0
    counts = np.unique(observed, return_counts=True)[1]
    group_count = len(counts)
    if not has_group_hint and np.mean(counts == 1) > _MAX_SINGLETON_FRACTION:
        return 0.0
    if not 1 < group_count <= _MAX_DISTINCT_FRACTION * len(observed):
        return 0.0
    is_panel = any(_is_panel_index(candidate, time) for time in times)
    is_grouped = bool(is_contiguous or is_panel)
    # The kernel on column values already models amounts, and a few non-contiguous levels.
    min_group_count = 3 if has_group_name else HIGH_CARDINALITY
    if not (is_grouped or is_index_level or group_count >= min_group_count):
        return 0.0
    # Labels may follow a trend too, so rows that are laid out as groups need stricter evidence.
    index, values = candidate.column_index, candidate.cells.values
    if index is not None and not is_labelled and evidence.is_measurement(index, values, is_grouped):
        return 0.0
    observed_fraction = len(observed) / len(values)
    score = (
        2 * has_group_name
        + 2 * is_contiguous
        + 3 * is_panel
        + is_index_level
        + is_labelled
        + np.log10(group_count)
    )
    return float(score * observed_fraction)


def _is_panel_index(group: KeyCandidate, time: KeyCandidate) -> bool:
    """Test whether `time` has duplicates overall, but almost none within each `group`."""
    time_values = time.cells.values[:_HEAD_ROW_COUNT]
    min_distinct = MIN_UNIQUE_FRACTION * len(time_values)
    if _count_distinct_pairs(time, time) >= min_distinct:
        return False
    return _count_distinct_pairs(group, time) + np.isnan(time_values).sum() >= min_distinct


def _is_same_grouping(candidate: KeyCandidate, other: KeyCandidate) -> bool:
    """Test whether both partition the leading rows identically, like a school's ID and name."""
    group_count = _count_distinct_pairs(candidate, candidate)
    return (
        1 < group_count < _HEAD_ROW_COUNT
        and group_count == _count_distinct_pairs(other, other)
        and group_count == _count_distinct_pairs(candidate, other)
    )


def _count_distinct_pairs(left: KeyCandidate, right: KeyCandidate) -> int:
    """Count the distinct (`left`, `right`) value pairs in the leading rows."""
    left_values = left.cells.values[:_HEAD_ROW_COUNT]
    right_values = right.cells.values[:_HEAD_ROW_COUNT]
    return len(np.unique(left_values if left is right else left_values + 1j * right_values))
