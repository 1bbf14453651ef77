"""Periodic columns: each is cut where its density is lowest, and then imputed as linear."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats, Range
from kernfill.impute.constraints.bounds import is_column_name, read_constant_limits
from kernfill.impute.constraints.rule_set import find_computed_columns
from kernfill.tabular.columns import Column
from kernfill.tabular.data_warnings import AdviceWarning, warn_at_caller
from kernfill.tabular.name_heuristics import ColumnName
from kernfill.tabular.parameter_checks import check_positive_number
from kernfill.tabular.schema import Schema, resolve_column_indices

_SECONDS_PER_DAY, _FULL_CIRCLE = 86400.0, 360.0
_PERIODIC_TYPES = ("number", "integer", "time", "duration")
_MAX_CELLS = 5000  # from which the cut is chosen
_CANDIDATE_CUTS = 360
_CUT_BANDWIDTH = 0.06  # of the density's exponential kernel, as a fraction of the period
_MIN_CELLS = 10
_DIRECTION_WORDS = {"dir", "direction", "bearing", "heading", "azimuth", "wd", "wdir", "winddir"}
_LONGITUDE_WORDS = {"longitude", "lon", "long", "lng"}
_ANGLE_WORDS = {"aspect", "angle", "deg", "degrees", "course", "orientation", "hue", "phase"}


def unroll_periodic_columns(
    schema: Schema, values: Floats, options: Mapping[str, Any]
) -> tuple[Schema, Floats]:
    """Unroll each periodic column in `schema` and `values`. A period of None keeps one linear."""
    cyclic = options.get("cyclic")
    if not isinstance(cyclic, Mapping | None):
        raise ValueError('cyclic must map each column to a period, as in {"wind_direction": 360}.')
    indices = resolve_column_indices(cyclic, schema.names, "cyclic")
    periods = dict(zip(indices, (cyclic or {}).values(), strict=True))
    columns = list(schema.columns)
    computed_columns = find_computed_columns(options.get("rules"), schema)
    arcs = _read_arcs(options["bounds"], schema)
    # Bounds narrower than a full circle make a column linear, unless it is listed in `cyclic`.
    narrow_columns = {j for j, (low, high) in arcs.items() if not high - low >= _FULL_CIRCLE - 1}
    linear_columns = computed_columns | narrow_columns
    periods = _find_named_angles(schema, _DIRECTION_WORDS, linear_columns) | periods
    longitudes = _find_named_angles(schema, _LONGITUDE_WORDS, linear_columns)
    times_of_day = {j: _SECONDS_PER_DAY for j, c in enumerate(columns) if c.column_type == "time"}
    computed_columns |= {
        j for j in times_of_day if j not in periods and np.isnan(arcs.get(j, 0)).any()
    }
    for j, period in (times_of_day | longitudes | periods).items():
        column = columns[j]
        if period is None or not column.is_used or (j in computed_columns and j not in periods):
            continue
        if j in computed_columns:
            raise ValueError(
                f"{column.name!r} is cyclic, so it has no order or sum, but a rule computes with "
                "it. Remove it from cyclic, or from rules."
            )
        _check_period(column, period)
        observed = values[~np.isnan(values[:, j]), j]
        start = _infer_origin(observed, period)
        cut = _find_cut(observed, start, period)
        if j in arcs:
            cut = _move_cut_outside_arc(cut, arcs[j], start, period)
        if j in periods or cut != start:
            column = replace(column, period=float(period), cut=cut, period_start=start)
            values[:, j] = column.unwrap_periodic(values[:, j])
            low, high = float(np.nanmin(values[:, j])), float(np.nanmax(values[:, j]))
            columns[j] = replace(column, low=low, high=high)
    for j, column in enumerate(columns):
        if j not in periods | longitudes and _is_likely_angle(column, values[:, j]):
            advice = AdviceWarning.from_finding(
                f"Column {column.name!r} looks like compass degrees, whose imputed values should "
                "wrap around. If so, add",
                f"cyclic={{{column.name!r}: 360}}",
                ["--cyclic", f"{column.name}=360"],
            )
            warn_at_caller(advice)
    return replace(schema, columns=tuple(columns)), values


def _read_arcs(bounds: Any, schema: Schema) -> dict[int, Range]:
    """Read the `bounds` of possibly periodic columns.

    The limits are NaN for a column that bounds another column or is bounded by one.
    """
    arcs: dict[int, Range] = {}
    if not isinstance(bounds, Mapping):
        return arcs
    for name, pair in bounds.items():
        (j,) = resolve_column_indices([name], schema.names, "bounds")
        if schema.columns[j].column_type not in _PERIODIC_TYPES or np.shape(pair) != (2,):
            continue
        if limit_names := [limit for limit in pair if is_column_name(limit, schema)]:
            limit_indices = [schema.names.index(n) for n in limit_names if n in schema.names]
            arcs |= dict.fromkeys([j, *limit_indices], (np.nan, np.nan))
        elif j not in arcs:
            arcs[j] = read_constant_limits(schema.columns[j], *pair)
    return arcs


def _check_period(column: Column, period: Any) -> None:
    check_positive_number(f"The period of {column.name!r} in cyclic", period)
    if column.column_type not in _PERIODIC_TYPES:
        raise ValueError(
            f"cyclic names {column.name!r}, whose column type is {column.column_type}. Only "
            "numbers and times of day can be periodic. If it holds numbers, list it in numeric."
        )
    if column.column_type == "time" and period != _SECONDS_PER_DAY:
        raise ValueError(f"{column.name!r} holds times of day, so its period is 86400 seconds.")
    if column.step and abs(period / column.step - round(period / column.step)) > 1e-3:
        raise ValueError(
            f"{column.name!r} has a step of {column.step:g}, which does not divide its period "
            f"of {period:g}. Convert it to floats."
        )
    if column.high - column.low > 1.01 * period:
        raise ValueError(
            f"{column.name!r} ranges from {column.low:g} to {column.high:g}, more than its period "
            f"of {period:g}. Give the full period, such as 360, and replace any sentinels with "
            "missing values."
        )


def _infer_origin(observed: Floats, period: float) -> float:
    """Infer where the column's range begins: at 0, at 1 as for months, or at `-period / 2`."""
    low, high = float(observed.min()), float(observed.max())
    if low < 0:
        return min(low, -period / 2)
    if low >= 1 and high == period and not (observed % 1).any():
        return 1.0
    return 0.0 if high <= 1.01 * period else low


def _find_cut(observed: Floats, start: float, period: float) -> float:
    """Find the point of lowest kernel density, or return `start` unless it is clearly denser."""
    phases = (observed[:: len(observed) // _MAX_CELLS + 1] - start) / period % 1
    size = _CANDIDATE_CUTS
    counts = np.bincount((phases * size).astype(np.intp), minlength=size)[:size]
    distances = np.abs((np.arange(size)[:, None] - np.arange(size) - 0.5) / size)
    density = np.exp(-np.minimum(distances, 1 - distances) / _CUT_BANDWIDTH) @ counts
    best = int(density.argmin())
    if density[0] <= 1.2 * density[best] or not phases.min() < best / size <= phases.max():
        return start
    return start + period * (best + 1e-3) / size  # just off the grid, so that no cell lies on it


def _move_cut_outside_arc(cut: float, arc: Range, start: float, period: float) -> float:
    low, high = np.where(np.isinf(arc), (start, start + period), arc)
    if high - low < period and 0 < (cut - low) % period <= (high - low) % period:
        return start + ((high - start) + (low - high) % period * 0.499) % period
    return cut


def _spans_circle(column: Column) -> bool:
    """Return whether the values nearly cover 0 to 360, or -180 to 180."""
    start = -_FULL_CIRCLE / 2 if column.low < 0 else 0
    is_numeric = column.column_type in ("number", "integer")
    return is_numeric and 0 <= column.low - start <= 30 and 330 <= column.high - start <= 360


def _is_named_angle(column: Column, words: set[str]) -> bool:
    return _spans_circle(column) and bool(words & set(ColumnName.from_name(column.name).words))


def _find_named_angles(schema: Schema, words: set[str], excluded: set[int]) -> dict[int, float]:
    """Map each column that spans a circle and has one of `words` in its name to its period."""
    columns = enumerate(schema.columns)
    return {j: _FULL_CIRCLE for j, c in columns if j not in excluded and _is_named_angle(c, words)}


def _is_likely_angle(column: Column, cells: Floats) -> bool:
    """Return whether the values span a circle, under an angle's name or with few in the middle."""
    if not _spans_circle(column):
        return False
    observed = cells[~np.isnan(cells)] + _FULL_CIRCLE / 2 * (column.low < 0)
    if len(observed) < _MIN_CELLS or not np.isnan(cells).any():
        return False
    if _is_named_angle(column, _DIRECTION_WORDS | _ANGLE_WORDS):
        return True
    first, middle, last = (np.mean(np.abs(observed - angle) <= 30) for angle in (30, 180, 330))
    return bool(observed.max() >= 355 and min(first, last) > max(0.15, 4 * middle))
