"""Statistical tests of whether an integer column is a measurement or a set of labels.

The order of labels is arbitrary, so a measurement shows in two ways: other columns follow a trend
in it, and neighbouring values are about equally frequent.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.tabular.columns import Column
from kernfill.tabular.name_heuristics import ColumnName

_MAX_ROWS, _MAX_COLUMNS = 5000, 48  # bound the run time
_MAX_LEVELS = 3  # indicators for each categorical column
_MAX_Z_SCORE = 3.0
_MIN_TREND_CHI_SQUARE = 20.0  # one degree of freedom; p < 0.001 over _MAX_COLUMNS tests
_MIN_EFFECT_Z = 5.0
# A line through k arbitrary labels explains 1 / (k - 1) of the variance between their means. A
# trend must explain this multiple of that, clipped to the range.
_TREND_MULTIPLE, _TREND_FRACTION_RANGE = 10.0, (0.15, 0.8)
_MIN_SERIAL_NUMBERS = 10**5, 10**4  # for one-word names ("record") and longer ones ("record_no")
_BIN_COUNT_RANGE = 6, 16
_MAX_ROUGHNESS = 0.3  # von Neumann's ratio over 2, which is 1 for independent bin counts


class AssociationResult(NamedTuple):
    """How other columns depend on a column's distinct values."""

    has_trend: bool  # some column rises or falls with the values
    has_effects: bool  # some column's mean differs between the values, in any order


class MeasurementEvidence:
    """Tests integer columns against the other columns of a value matrix."""

    def __init__(self, columns: Sequence[Column], values: Floats) -> None:
        self.columns, self.values = columns, values
        self.row_slice = slice(None, None, math.ceil(len(values) / _MAX_ROWS))

    def is_measurement(self, index: int, cells: Floats, strict: bool) -> bool:
        """Test whether `cells`, the numbers of column `index`, have a trend or a smooth histogram.

        Both are required if `strict`, or if the name may refer to people. A personal key or a long
        serial number is never a measurement.
        """
        name = ColumnName.from_name(self.columns[index].name)
        if (
            name.is_personal_key
            or name.is_personal_name
            or name.is_personal_number
            or name.is_person
        ):
            return False
        observed = cells[~np.isnan(cells)]
        # Record numbers are issued over time, so they too have trends and smooth histograms.
        min_serial = _MIN_SERIAL_NUMBERS[len(name.words) > 1]
        has_key_name = name.is_key or name.is_serial_number or name.is_category_code
        if has_key_name and np.median(observed) >= min_serial:
            return False
        peak = find_smooth_peak(observed)
        if strict or name.is_person_role:
            return peak is not None and self.test_association(index, cells).has_trend
        # Groups that are numbered by size have a smooth histogram too, with its peak at an end.
        return peak == "interior" or self.test_association(index, cells).has_trend

    def test_association(self, index: int, cells: Floats) -> AssociationResult:
        """Run a one-way ANOVA of each other column by `cells`, with a linear contrast."""
        source_indices, z_scores = self._predictors
        cells = cells[self.row_slice]
        observed_rows = np.flatnonzero(~np.isnan(cells))
        if len(observed_rows) < 2 or (source_indices == index).all():
            return AssociationResult(False, False)
        observed_rows = observed_rows[np.argsort(cells[observed_rows], kind="stable")]
        distinct, starts = np.unique(cells[observed_rows], return_index=True)
        z_scores = z_scores[np.ix_(observed_rows, source_indices != index)]
        counts = np.add.reduceat(~np.isnan(z_scores), starts, dtype=float)
        sums = np.add.reduceat(np.nan_to_num(z_scores), starts)
        totals = np.maximum(counts.sum(axis=0), 1)
        sums -= counts * sums.sum(axis=0) / totals
        between_sum_squares = np.sum(sums**2 / np.maximum(counts, 1), axis=0)
        dof = np.maximum(np.count_nonzero(counts, axis=0) - 1, 1)  # degrees of freedom

        trend_sum_squares = np.zeros(len(between_sum_squares))
        midranks = (starts + np.append(starts[1:], len(observed_rows))) / 2
        for scores in (distinct - distinct[0], midranks):
            centred = scores[:, None] - scores @ counts / totals
            sum_squares = np.sum(counts * centred**2, axis=0) + 1e-12
            contrast_sum_squares = np.sum(centred * sums, axis=0) ** 2 / sum_squares
            trend_sum_squares = np.maximum(trend_sum_squares, contrast_sum_squares)
        nonlinear_sum_squares = np.maximum(between_sum_squares - trend_sum_squares - (dof - 1), 0)
        min_fraction = np.clip(_TREND_MULTIPLE / dof, *_TREND_FRACTION_RANGE)
        is_linear = trend_sum_squares >= min_fraction * (trend_sum_squares + nonlinear_sum_squares)
        has_trend = (trend_sum_squares > _MIN_TREND_CHI_SQUARE) & is_linear
        has_effects = between_sum_squares > dof + _MIN_EFFECT_Z * np.sqrt(2 * dof) + _MIN_EFFECT_Z
        return AssociationResult(bool(has_trend.any()), bool(has_effects.any()))

    @cached_property
    def _predictors(self) -> tuple[np.ndarray, Floats]:
        """The source column indices, and the z-scores, of numeric columns and level indicators."""
        names = {
            j: ColumnName.from_name(c.name) for j, c in enumerate(self.columns) if c.is_imputable
        }
        # Nested keys are numbered in the same order, which is no evidence of a measurement.
        usable_indices = [
            j for j, name in names.items() if not (name.is_group or name.is_identifier)
        ]
        source_indices, z_score_columns = [], []
        for j in usable_indices[:: math.ceil(len(usable_indices) / _MAX_COLUMNS) or 1]:
            column, cells = self.columns[j], self.values[self.row_slice, j]
            if column.levels and column.column_type != "ordered":
                level_count = min(len(column.levels) - 1, _MAX_LEVELS)
                is_missing = np.isnan(cells)
                variables = [np.where(is_missing, np.nan, cells == k) for k in range(level_count)]
            else:
                variables = [(cells / 2 - column.low / 2) / (column.high / 2 - column.low / 2 or 1)]
            for variable in variables:
                observed = variable[~np.isnan(variable)]
                if len(observed) and (std := observed.std()):
                    z_scores = (variable - observed.mean()) / std
                    z_scores = z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
                    source_indices.append(j)
                    z_score_columns.append(z_scores / np.nanstd(z_scores))
        return np.array(source_indices), np.transpose(z_score_columns)


def find_smooth_peak(observed: Floats) -> Literal["interior", "end"] | None:
    """Locate the histogram peak of the integers `observed`. Return None if uniform or rough."""
    offsets = observed - observed.min()
    span = offsets.max() + 1
    bin_count = int(min(span, _BIN_COUNT_RANGE[1], np.sqrt(len(observed))))
    if bin_count < _BIN_COUNT_RANGE[0]:
        return None
    edges = np.ceil(np.linspace(0, span, bin_count + 1))
    density = np.histogram(offsets, edges)[0] / np.diff(edges) * span / bin_count
    sqrt_density = np.sqrt(density)  # The root of a Poisson count has a variance of 1/4.
    sum_squares = np.sum(np.square(sqrt_density - sqrt_density.mean()))
    is_uniform = 4 * sum_squares < bin_count + _MIN_EFFECT_Z * np.sqrt(2 * bin_count)
    if is_uniform or np.sum(np.diff(sqrt_density) ** 2) >= 2 * _MAX_ROUGHNESS * sum_squares:
        return None
    return "interior" if density.max() > 2 * max(density[0], density[-1]) else "end"
