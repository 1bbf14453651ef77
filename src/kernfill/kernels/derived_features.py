"""Derived features for the learned kernel: calendar phases and target encodings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Positive, Shape
from kernfill.tabular.columns import Column

_SECONDS_PER_DAY = 86400.0
_CALENDAR_PERIODS = (_SECONDS_PER_DAY, 7 * _SECONDS_PER_DAY, 365.2425 * _SECONDS_PER_DAY)
# In seconds. Rows in one time bin may share an effect, such as weather.
_TIME_BIN_WIDTHS = (_SECONDS_PER_DAY, _SECONDS_PER_DAY / 4)
_MAX_UNENCODED_LEVELS = 8  # Columns with more levels are also target-encoded.
_PRIOR_WEIGHT_BOUNDS = (2.0, 200.0)  # in rows; the prior shrinks each mean towards the overall mean


class CalendarCycle(NamedTuple):
    """The daily, weekly or yearly cycle of a date column, with its `period` in seconds."""

    column_index: int
    period: Positive

    def compute_phase(self, values: Floats) -> Floats:
        return np.asarray(values[:, self.column_index] % self.period / self.period)


def find_calendar_cycles(columns: Sequence[Column]) -> tuple[CalendarCycle, ...]:
    """Find the cycles whose period exceeds a date column's resolution and is within its range."""
    return tuple(
        CalendarCycle(column_index, period)
        for column_index, column in enumerate(columns)
        for period in _CALENDAR_PERIODS
        if column.column_type == "date" and column.step < period < column.high - column.low
    )


@dataclass(frozen=True)
class TargetEncoding:
    """The deviation of each level's or time bin's mean target from the overall mean."""

    column_index: int
    bin_width: Positive  # The key of a value is floor(value / bin_width).
    keys: Annotated[Floats, Shape("keys")]
    effects: Annotated[Floats, Shape("keys outputs")]

    def encode_values(self, values: Floats) -> Floats:
        """Return the effects (rows, outputs), which are 0 for missing values and unseen keys."""
        keys = np.floor(values[:, self.column_index] / self.bin_width)
        key_indices = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        return np.asarray(self.effects[key_indices] * (self.keys[key_indices] == keys)[:, None])


class TargetStatistics:
    """The per-fold sums of a `TargetEncoding`, for cross-fitting without target leakage."""

    def __init__(
        self,
        column_index: int,
        bin_width: float,
        values: Floats,
        Y: Floats,
        weights: Floats,
        folds: Indices,
    ) -> None:
        self.column_index, self.bin_width, self.folds = column_index, bin_width, folds
        keys = np.floor(values[:, column_index] / bin_width)
        self.keys = np.unique(keys[~np.isnan(keys)])
        self.key_indices = self.keys.searchsorted(keys)  # NaN gets the index len(keys).
        centred = Y.T - Y @ weights / weights.sum()
        # The last axis has the weight, then each output's weighted sum.
        self.fold_sums = np.zeros((folds.max() + 1, len(self.keys) + 1, len(Y) + 1))
        row_terms = np.c_[weights, centred * weights[:, None]]
        np.add.at(self.fold_sums, (folds, self.key_indices), row_terms)
        self.fold_sums[:, -1] = 0
        self.total_sums = self.fold_sums.sum(axis=0)
        variances = weights @ centred**2 / weights.sum()
        self.prior_weight = _estimate_prior_weight(self.total_sums[:-1], variances)

    def _compute_shrunken_means(self, sums: Floats) -> Floats:
        return np.asarray(sums[:, 1:] / (sums[:, :1] + self.prior_weight))

    def to_encoding(self) -> TargetEncoding:
        effects = self._compute_shrunken_means(self.total_sums[:-1])
        return TargetEncoding(self.column_index, self.bin_width, self.keys, effects)

    def encode_out_of_fold(self, excluded_fold: int | None = None) -> Floats:
        """Compute each row's effects from all folds except its own and `excluded_fold`."""
        sums = self.total_sums[self.key_indices] - self.fold_sums[self.folds, self.key_indices]
        if excluded_fold is not None:
            other_fold_mask = self.folds != excluded_fold
            sums -= self.fold_sums[excluded_fold, self.key_indices] * other_fold_mask[:, None]
        return self._compute_shrunken_means(sums)


def compute_target_statistics(
    columns: Sequence[Column], values: Floats, Y: Floats, weights: Floats, folds: Indices
) -> list[TargetStatistics]:
    """Compute the statistics of each high-cardinality column, and of each date's time bins."""
    return [
        TargetStatistics(column_index, bin_width, values, Y, weights, folds)
        for column_index, column in enumerate(columns)
        for bin_width in _list_bin_widths(column)
    ]


def _list_bin_widths(column: Column) -> list[float]:
    """List the bin width of each target encoding of `column`. A level is a bin of width 1."""
    if column.column_type == "date":
        return [w for w in _TIME_BIN_WIDTHS if w == _SECONDS_PER_DAY or w > column.step]
    has_many_levels = len(column.levels) > _MAX_UNENCODED_LEVELS
    return [1.0] if has_many_levels and column.column_type != "ordered" else []


def _estimate_prior_weight(sums: Floats, variances: Floats) -> Floats:
    """Estimate the ratio of within-key to between-key variance by the method of moments."""
    counts = sums[:, :1] + 1e-12
    excess = (sums[:, 1:] ** 2 / counts).sum(axis=0) - len(sums) * variances
    between_variances = np.maximum(excess / max(counts.sum() - len(sums), 1), 1e-12)
    return np.asarray(np.clip(variances / between_variances - 1, *_PRIOR_WEIGHT_BOUNDS))
