"""Detect structurally missing values: the attributes of an event that did not occur.

An event is a non-blank cell of a flag column, or the only levels of a column at which some date is
observed. A column observed only with the event, such as a cause of death, does not apply elsewhere.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from kernfill.backend.arrays import Floats, Mask
from kernfill.tabular.columns import Column
from kernfill.tabular.data_warnings import AdviceWarning, warn_at_caller
from kernfill.tabular.flags import is_checked_label, is_flag
from kernfill.tabular.formatting import format_items
from kernfill.tabular.frames import Frame
from kernfill.tabular.schema import Schema

_MAX_FILTER_LEVELS = 10
_MAX_LISTED = 20  # columns in a warning
_MIN_EXCESS_MISSING = 0.3  # of an event date's missing fraction over the lowest of any column
# A few observed cells may lie outside the event's rows, where the flag was omitted by mistake.
_MIN_INSIDE_FRACTION, _MAX_RATE_RATIO = 0.75, 0.05
# A false positive leaves cells missing, and a false negative imputes inapplicable ones. If event
# rows are the minority, those would be most of the column, so less evidence is required.
_MAX_P_VALUE_MINORITY, _MAX_P_VALUE_MAJORITY = 0.05, 1e-3


class EventIndicator(NamedTuple):
    """The rows in which the column at index `filter_column` has one of `labels`."""

    filter_column: int
    labels: list[Any]
    event_mask: Mask
    observed_mask: Mask  # True where it is known whether the event occurred

    @classmethod
    def from_mask(cls, filter_column: int, labels: Sequence[Any], mask: Mask) -> "EventIndicator":
        """Build an indicator that is observed in every row."""
        return cls(filter_column, list(labels), mask, np.ones(len(mask), bool))

    @property
    def no_event_mask(self) -> Mask:
        return self.observed_mask & ~self.event_mask


class StructuralMissingness(NamedTuple):
    """The columns that describe an event, by their indices."""

    events: dict[int, EventIndicator]  # Each column is imputed only in its event's rows.
    unimputable_columns: list[int]  # They have no usable event indicator.


def find_structural_missingness(
    frame: Frame,
    schema: Schema,
    values: Floats,
    candidates: Collection[int],
    declared_columns: Collection[int],
    time_index: int | None,
) -> StructuralMissingness:
    """Classify the `candidates`. The `declared_columns` are never found unimputable."""
    columns = schema.columns
    incomplete = np.flatnonzero(np.isnan(values).any(axis=0)).tolist()
    ignored_flags = [
        j
        for j in incomplete
        if columns[j].column_type == "ignored" and is_flag(frame.read_cells(j), is_category=False)
    ]
    incomplete = [j for j in incomplete if j in candidates]
    events = _find_event_indicators(columns, values, incomplete, time_index)
    undecided = [j for j in incomplete if j not in events and j not in declared_columns]
    unimputable = _find_unimputable_columns(columns, values, undecided, ignored_flags, time_index)
    return StructuralMissingness(events, unimputable)


def _find_event_indicators(
    columns: Sequence[Column], values: Floats, candidates: Sequence[int], time_index: int | None
) -> dict[int, EventIndicator]:
    """Map each of the `candidates` that applies only to an event to that event."""
    events = [
        EventIndicator.from_mask(j, c.levels[:-1], values[:, j] < c.high)
        for j, c in enumerate(columns)
        if c.column_type == "flag"
    ]
    missing = np.isnan(values)
    dates = [j for j in candidates if columns[j].column_type == "date"]
    for j in dates:
        proposed = _propose_date_events(columns, values, missing, j)
        events += [event for event in proposed if _test_containment(~missing[:, [j]], event)[0]]
    by_column = find_event_columns(columns, missing, events, candidates, time_index)
    # An indicator whose rows mostly lack the date is only a correlate, as smoking is of death.
    mostly_missing = [j for j, e in by_column.items() if missing[e.event_mask, j].mean() > 0.5]
    spurious_filters = {by_column[j].filter_column for j in mostly_missing if j in dates}
    return {
        j: event
        for j, event in by_column.items()
        if not (j in mostly_missing and event.filter_column in spurious_filters)
    }


def _find_unimputable_columns(
    columns: Sequence[Column],
    values: Floats,
    candidates: Sequence[int],
    ignored_flags: Sequence[int],
    time_index: int | None,
) -> list[int]:
    """List the `candidates` that describe an event for which new rows have no usable indicator.

    Those are mostly missing dates, and the columns that are observed only together with one of
    them or with one of the `ignored_flags`.
    """
    if not candidates:
        return []
    missing = np.isnan(values)
    fractions = missing.mean(axis=0)
    baseline_fraction = min(fractions[j] for j, column in enumerate(columns) if column.is_used)
    min_fraction = max(0.5, baseline_fraction + _MIN_EXCESS_MISSING)
    dates = [
        j
        for j in candidates
        if columns[j].column_type == "date" and j != time_index and fractions[j] > min_fraction
    ]
    events = [EventIndicator.from_mask(j, [], ~missing[:, j]) for j in (*dates, *ignored_flags)]
    return sorted({*dates, *find_event_columns(columns, missing, events, candidates, time_index)})


def _propose_date_events(
    columns: Sequence[Column], values: Floats, missing: Mask, index: int
) -> Iterator[EventIndicator]:
    """Yield, for each categorical column, the levels at which the date at `index` is observed."""
    for j, column in enumerate(columns):
        level_count = len(column.levels or column.allowed_values)
        if column.is_imputable and column.is_categorical and 1 < level_count <= _MAX_FILTER_LEVELS:
            codes = np.unique(values[~missing[:, index] & ~missing[:, j], j])
            if 0 < len(codes) < level_count:
                event_mask = np.isin(values[:, j], codes)
                yield EventIndicator(j, column.get_labels(codes), event_mask, ~missing[:, j])


def find_constant_events(columns: Sequence[Column], missing: Mask) -> list[EventIndicator]:
    """List the incomplete single-level columns as events, as in a file that stacks two forms."""
    return [
        EventIndicator.from_mask(j, column.levels, ~missing[:, j])
        for j, column in enumerate(columns)
        if column.column_type == "category" and len(column.levels) == 1 and missing[:, j].any()
    ]


def find_event_columns(
    columns: Sequence[Column],
    missing: Mask,
    events: Sequence[EventIndicator],
    candidates: Sequence[int],
    time_index: int | None,
) -> dict[int, EventIndicator]:
    """Map each of the `candidates` that is observed only with an event to the rarest such event.

    Rows without the event that hold nothing but keys are a gap in recording and no evidence, if
    they are the minority or the indicator is a label such as a unit.
    """
    events_by_column: dict[int, EventIndicator] = {}
    observed = ~missing[:, candidates] if events else missing[:, :0]
    for event in sorted(events, key=lambda event: event.event_mask.sum()):
        contained = np.compress(_test_containment(observed, event), candidates).tolist()
        indicator = columns[event.filter_column]
        is_label = indicator.column_type == "flag" and not is_checked_label(indicator.levels[0])
        if contained and (is_label or event.no_event_mask.sum() < event.event_mask.sum()):
            excluded = {*contained, event.filter_column, time_index}
            others = [
                j
                for j, column in enumerate(columns)
                if column.is_imputable and column.column_type != "date" and j not in excluded
            ]
            if missing[event.no_event_mask][:, others].all(axis=1).mean() > 0.5:
                continue
        for j in contained:
            if j != event.filter_column and event.filter_column not in events_by_column:
                events_by_column.setdefault(j, event)
    return events_by_column


def _test_containment(observed: Mask, event: EventIndicator) -> Mask:
    """Test which columns of `observed` lie within the event's rows, by a hypergeometric test."""
    event_count, no_event_count = int(event.event_mask.sum()), int(event.no_event_mask.sum())
    inside_counts = observed[event.event_mask].sum(axis=0)
    outside_counts = observed[event.no_event_mask].sum(axis=0)
    log_p_values = (
        _log_binomial(event_count, inside_counts)
        + _log_binomial(no_event_count, outside_counts)
        - _log_binomial(event_count + no_event_count, inside_counts + outside_counts)
    )
    max_p_value = _MAX_P_VALUE_MINORITY if event_count < no_event_count else _MAX_P_VALUE_MAJORITY
    return np.asarray(
        (inside_counts >= _MIN_INSIDE_FRACTION * (inside_counts + outside_counts))
        & (outside_counts * event_count <= _MAX_RATE_RATIO * inside_counts * no_event_count)
        & (log_p_values < np.log(max_p_value))
    )


def _log_binomial(total: int, chosen: Floats) -> Floats:
    return np.asarray(gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1))


def warn_of_structural_missingness(
    columns: Sequence[Column], structure: StructuralMissingness, leave_columns: Collection[int]
) -> None:
    """Warn once of the flags not in `leave_columns`, and once of each field of `structure`."""
    flags = [c for j, c in enumerate(columns) if c.column_type == "flag" and j not in leave_columns]
    if flags:
        _warn_with_type_options(
            flags,
            "Blanks in {} are not imputed: a checkbox, a single value or a rare annotation is no "
            "evidence about them. Whether a cell is blank is used as a predictor. If each blank "
            "stands for a value that was observed, impute it with",
        )
    if structure.unimputable_columns:
        _warn_with_type_options(
            [columns[j] for j in structure.unimputable_columns],
            "Missing values in {} are not imputed: they seem to describe an event that did not "
            "occur in those rows. If it occurred in all rows, impute them with",
        )
    by_condition: dict[str, list[Any]] = {}
    for j, event in sorted(structure.events.items()):
        filter_column = columns[event.filter_column]
        labels = "not blank" if filter_column.column_type == "flag" else format_items(event.labels)
        by_condition.setdefault(f"{filter_column.name!r} is {labels}", []).append(columns[j].name)
    clauses = [f"{format_items(names)} only where {text}" for text, names in by_condition.items()]
    if clauses:
        message = (
            "Some columns are observed only in certain rows, and are imputed only there: "
            f"{'; '.join(clauses[:_MAX_LISTED])}. To state another condition for one, name it in"
        )
        warn_at_caller(AdviceWarning.from_finding(message, "only_if.", ["--only-if"]))


def _warn_with_type_options(columns: Sequence[Column], template: str) -> None:
    """Warn with `template`, formatted with the names, and the options that declare their types."""
    options: dict[str, list[Any]] = {}
    arguments = []
    for column in columns[:_MAX_LISTED]:
        option = "categorical" if column.levels else "numeric"
        options.setdefault(option, []).append(column.name)
        arguments += [f"--{option}", str(column.name)]
    message = template.format(format_items([column.name for column in columns], _MAX_LISTED))
    keywords = ", ".join(f"{option}={names!r}" for option, names in options.items())
    warn_at_caller(AdviceWarning.from_finding(message, keywords, arguments))
