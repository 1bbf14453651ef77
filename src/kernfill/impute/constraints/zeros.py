"""Structural zeros: `fee = 0 if plan in ['free']`, `solar_kw = 0 if hour(time) >= 20`."""

import ast
import re
import warnings
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kernfill.backend.arrays import Floats, Mask
from kernfill.impute.constraints.quantities import list_codes
from kernfill.impute.constraints.rule_parser import MAX_RULE_LENGTH, resolve_names
from kernfill.tabular.columns import Column
from kernfill.tabular.formatting import format_items
from kernfill.tabular.schema import Schema

NUMERIC_TYPES = ("number", "integer", "duration")
TEMPORAL_TYPES = ("date", "time")

_COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_QUOTED = r"`(?:[^`]|``)*`"
_NAME = rf"({_QUOTED}|[^\W\d][\w.]*)"
_SYNTAX = re.compile(
    rf"{_NAME}\s*==?\s*0(?:\.0*)?\s+if\s+(?:hour\(\s*{_NAME}\s*\)|{_NAME})"
    rf"\s*(\bin\b|[<>]=?)\s*(.{{1,{MAX_RULE_LENGTH}}})",
    re.DOTALL,
)
_USAGE = (
    "Write it as fee = 0 if plan in ['free', 'trial'], snow = 0 if temperature >= 4.5 or "
    "solar_kw = 0 if hour(time) >= 20, with unusual names in `backticks`"
)


@dataclass(frozen=True)
class ZeroRule:
    """`column` is 0 in the rows where `source`, or its hour if `is_hourly`, meets a condition.

    If `operator` is "in", `operands` are the matching values or level indices. Otherwise they hold
    the threshold. `replacements` has, for each operand, the nearest value that does not match.
    """

    text: str
    column: int
    source: int
    operator: str
    operands: tuple[float, ...]
    replacements: tuple[float, ...]
    is_hourly: bool

    relation: ClassVar[str] = "if"

    @property
    def columns(self) -> list[int]:
        return [self.column, self.source]

    @property
    def defined_column(self) -> int:
        return self.column

    def find_matches(self, source_values: Floats) -> Mask:
        """Return the mask of the `source_values` that meet the condition. NaN does not."""
        if self.is_hourly:
            source_values = compute_hours(source_values)
        if self.operator == "in":
            return np.isin(source_values, self.operands)
        return np.asarray(_COMPARISONS[self.operator](source_values, self.operands[0]))

    def find_nearest_nonmatching(self, source_values: Floats) -> Floats:
        """Return the nearest valid non-matching value for each of the matching `source_values`.

        Dates and times under `hour` are returned unchanged.
        """
        if self.is_hourly:
            return source_values
        indices = np.abs(source_values[..., None] - np.array(self.operands)).argmin(axis=-1)
        return np.asarray(np.array(self.replacements)[indices])


def compute_hours(seconds: Floats) -> Floats:
    """Convert seconds since 1970 or since midnight to the integer hour, from 0 to 23."""
    with np.errstate(invalid="ignore"):
        return np.asarray(seconds // 3600 % 24)


def parse_zero_rule(text: str, schema: Schema) -> ZeroRule | None:
    """Parse `column = 0 if condition` without evaluating code. Text without `if` gives None."""
    if not isinstance(text, str) or not re.search(r"\sif\b(?!\.)", re.sub(_QUOTED, "_", text)):
        return None
    error_prefix = f"rules has {text.strip()!r:.200}, which"
    if not (match := _SYNTAX.fullmatch(text.strip())):
        raise ValueError(f"{error_prefix} cannot be parsed. {_USAGE}.")
    target_name, hour_name, source_name, operator, literal = match.groups()
    names = [_unquote_name(target_name), _unquote_name(hour_name or source_name)]
    target_index, source_index = resolve_names(names, schema, error_prefix)
    target, source = schema.columns[target_index], schema.columns[source_index]
    if target.column_type not in NUMERIC_TYPES or target.period or target_index == source_index:
        raise ValueError(
            f"{error_prefix} cannot set {target.name!r} ({target.column_type}) to 0. Name a "
            "numeric column that is neither periodic nor part of the condition."
        )
    if hour_name:
        is_supported = source.column_type in TEMPORAL_TYPES
    elif source.levels:
        is_supported = operator == "in" and source.column_type != "code"
    else:
        is_supported = source.column_type in NUMERIC_TYPES and not source.period
    if not is_supported:
        raise ValueError(
            f"{error_prefix} cannot test {source.name!r} ({source.column_type}) in this way. Use "
            "in [...] for categories, a comparison for numbers that are not periodic, and hour() "
            "for dates and times."
        )
    operands = _parse_operands(literal, operator, source, error_prefix)
    replacements = () if hour_name else tuple(_find_replacements(source, operator, operands))
    return ZeroRule(
        text.strip(), target_index, source_index, operator, operands, replacements, bool(hour_name)
    )


def _unquote_name(name: str) -> str:
    return name[1:-1].replace("``", "`") if name[0] == "`" else name


def _parse_operands(
    literal: str, operator: str, source: Column, error_prefix: str
) -> tuple[float, ...]:
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed: Any = ast.literal_eval(literal)
        labels = parsed if operator == "in" else [parsed]
        types = (int, float, str) if source.levels else (int, float)
        if not (isinstance(labels, list) and labels and all(isinstance(x, types) for x in labels)):
            raise ValueError
        if not source.levels:
            return tuple(np.asarray_chkfinite(labels, float).tolist())
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        raise ValueError(
            f"{error_prefix} has an invalid value after {operator}. {_USAGE}."
        ) from None
    indices = {level: float(index) for index, level in enumerate(source.levels)}
    if set(labels) - set(indices) or set(labels) == set(indices):
        raise ValueError(
            f"{error_prefix} must list some, but not all, of the levels of {source.name!r}: "
            f"{format_items(source.levels)}."
        )
    return tuple(indices[label] for label in labels)


def _find_replacements(source: Column, operator: str, operands: tuple[float, ...]) -> list[float]:
    """Find, for each operand, the nearest valid value of `source` that fails the condition."""
    points = np.array(operands)
    step = source.step or 1e-6 * max(source.high - source.low, np.abs(points).max(), 1e-6)
    if operator != "in":
        margin = 0.0
        if "=" in operator:
            margin = step / 1000 if source.step else step
        bounds = (points[0] + margin, np.inf) if "<" in operator else (-np.inf, points[0] - margin)
        return list(source.round_to_valid(points, *bounds).tolist())
    candidates = np.setdiff1d(list_codes(source), points)
    if source.levels and source.column_type != "ordered":
        return [float(candidates[0])] * len(points)  # the most frequent level
    if not len(candidates):
        candidates = np.setdiff1d(np.round([points - step, points + step], 12), points)
        if (is_in_range := (candidates >= source.low) & (candidates <= source.high)).any():
            candidates = candidates[is_in_range]
    return [float(candidates[np.abs(candidates - point).argmin()]) for point in points]
