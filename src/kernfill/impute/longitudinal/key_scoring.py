"""Score candidate group and time keys by their gain: the fraction of residual variance explained.

Each cell's residual, after a linear regression on the rest of its row, is held out and predicted
from the other rows of its group and from the previous row. Keys are used only if that reduces the
error. A time that rows share may be an ordinary feature, such as a car's model year, so the
variance that it explains as a column is not counted.
"""

from functools import cached_property
from math import ceil

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.impute.longitudinal.group_level import find_group_level_columns
from kernfill.impute.longitudinal.group_means import sum_by_group
from kernfill.impute.longitudinal.timeline import MIN_GROUPS, Timeline
from kernfill.tabular.encoding import CategoricalEncoder, TableEncoder
from kernfill.tabular.keys import KeyColumn
from kernfill.tabular.schema import Schema

MAX_SAMPLE_ROWS, _MAX_COLUMNS = 5000, 32  # They bound the run time.
# These are not tuned.
_NULL_GAIN_FACTOR = 12  # divided by the row count: a gain that chance almost never reaches
_MAX_TIED_TIME_FRACTION = 0.1  # If more rows repeat the previous time, it may be a feature.
_MAX_SEGMENTS, _ROWS_PER_SEGMENT = 6, 50  # of the piecewise linear time trend


class KeyScorer:
    """Scores candidate keys on the residuals of a linear regression on the rest of the row."""

    def __init__(self, schema: Schema, values: Floats, keys: list[KeyColumn]) -> None:
        self.key_positions = {
            k.column_index
            for k in keys
            if k.role == "time" or k.is_declared or not _has_missing_values(values, k)
        }
        self.schema = schema
        self.values = values
        self.candidate_positions = {k.column_index for k in keys}

    def compute_gains(
        self,
        timeline: Timeline,
        rows: Indices,
        group_key: KeyColumn | None,
        time_key: KeyColumn | None,
    ) -> Floats:
        """Return the gain of each non-key column to impute, evaluated on the sorted `rows`."""
        encoder, contrasts, target_columns = self._linear_model
        values = self.values[rows]
        group_position = group_key.column_index if group_key else None
        coders = zip(encoder.column_indices, encoder.column_encoders, strict=True)
        gains: Floats = np.zeros(len(target_columns))
        positions = [encoder.column_indices[column] for column in target_columns]
        categorical_positions = [j for j, coder in coders if isinstance(coder, CategoricalEncoder)]
        # Without a time, a group that the regression already encodes has no further gain.
        if time_key or (group_key and group_position not in categorical_positions):
            Z = encoder.encode(values, linear=True)
            residuals = _append_intercept(Z) @ contrasts + 0 * Z[:, encoder.offsets[target_columns]]
            uses_time = np.array([bool(time_key) and j != group_position for j in positions], bool)
            is_time_feature = bool(time_key and time_key.column_index in self.schema.used_indices)
            gains = _compute_residual_gains(timeline, residuals, uses_time, is_time_feature)
        if group_key and np.sum(np.bincount(timeline.groups) > 1) >= MIN_GROUPS:
            incomplete = [
                j for j in positions if j != group_position and np.isnan(values[:, j]).any()
            ]
            group_level_columns = find_group_level_columns(timeline.groups, values, incomplete)
            gains[np.isin(positions, group_level_columns)] = 1
        return gains

    @cached_property
    def _linear_model(self) -> tuple[TableEncoder, Floats, list[int]]:
        """The encoder, the matrix from encoded rows to residuals, and the residuals' columns."""
        schema = self.schema
        sample = self.values[:: ceil(len(self.values) / MAX_SAMPLE_ROWS)]
        usable_positions = [j for j in schema.used_indices if not np.isnan(sample[:, j]).all()]
        incomplete_columns = [j for j in schema.imputable_indices if np.isnan(sample[:, j]).any()]
        target_positions = set(incomplete_columns or schema.imputable_indices) - self.key_positions
        stride = ceil(len(usable_positions) / _MAX_COLUMNS) or 1
        encoder = TableEncoder.fit(schema.columns, sample, usable_positions[::stride])
        # Drop high-cardinality candidates: their encoded levels would mask the group effect.
        coders = zip(encoder.column_indices, encoder.column_encoders, strict=True)
        high_cardinality = [
            j
            for j, coder in coders
            if isinstance(coder, CategoricalEncoder) and coder.has_merged_levels
        ]
        encoder = encoder.drop_columns(
            [j for j in high_cardinality if j in self.candidate_positions]
        )
        Z = encoder.encode(sample, linear=True)
        X = _append_intercept(Z)
        columns = [c for c, j in enumerate(encoder.column_indices) if j in target_positions]
        products = X.T @ X + np.eye(X.shape[1])
        contrasts = np.zeros((X.shape[1], len(columns)))
        for index, column in enumerate(columns):  # Fit on the rows that observe it.
            start, stop = encoder.offsets[column : column + 2]
            missing_rows = X[np.isnan(Z[:, start])]
            gram = products - missing_rows.T @ missing_rows
            others = np.delete(np.arange(len(gram)), slice(start, stop))
            slopes = np.linalg.solve(gram[np.ix_(others, others)], gram[others, start])
            contrasts[start, index] = 1
            contrasts[others, index] = -slopes
        return encoder, contrasts, columns


def _append_intercept(Z: Floats) -> Floats:
    return np.column_stack([np.nan_to_num(Z), np.ones(len(Z))])


def _has_missing_values(values: Floats, key: KeyColumn) -> bool:
    return key.column_index is not None and bool(np.isnan(values[:, key.column_index]).any())


def _compute_residual_gains(
    timeline: Timeline, residuals: Floats, uses_time: Mask, is_time_feature: bool
) -> Floats:
    """Return each column's gain in excess of chance.

    The time is used for the columns in `uses_time`. `is_time_feature` is True if it is a regressor.
    """
    sums, counts = sum_by_group(timeline.groups, residuals, timeline.groups[-1] + 1)
    observed_mask = ~np.isnan(residuals)
    zero_filled = np.where(observed_mask, residuals, 0)
    loo_group_means = (sums[timeline.groups] - zero_filled) / np.maximum(counts[timeline.groups], 1)
    loo_group_means *= observed_mask * (timeline.groups[-1] > 0)
    gains = _compute_squared_correlation(loo_group_means, zero_filled)
    if uses_time.any():
        observed_rows = np.where(observed_mask, np.arange(len(residuals))[:, None], -1)
        previous_rows = np.maximum.accumulate(observed_rows, axis=0)
        previous_rows = np.vstack([np.full(zero_filled.shape[1], -1), previous_rows[:-1]])
        is_same_group = timeline.groups[previous_rows] == timeline.groups[:, None]
        has_previous = observed_mask & (previous_rows >= 0) & is_same_group
        remainder: Floats = zero_filled - loo_group_means * (gains > 0)
        if is_time_feature and np.mean(timeline.steps == 0) > _MAX_TIED_TIME_FRACTION:
            remainder = _subtract_time_trend(timeline.times, remainder, observed_mask)
        lagged = has_previous * np.take_along_axis(remainder, previous_rows, axis=0)
        gains += uses_time * (1 - gains) * _compute_squared_correlation(lagged, remainder)
    null_gains = _NULL_GAIN_FACTOR / np.maximum(observed_mask.sum(axis=0), 1)
    return np.asarray(np.maximum(gains - null_gains, 0))


def _subtract_time_trend(times: Floats, residuals: Floats, observed_mask: Mask) -> Floats:
    """Subtract a piecewise linear function of `times` from each column's observed `residuals`."""
    has_time = np.isfinite(times)
    segment_count = min(_MAX_SEGMENTS, int(has_time.sum()) // _ROWS_PER_SEGMENT)
    if segment_count < 2:  # The regression already includes a linear term.
        return residuals
    knots = np.unique(np.quantile(times[has_time], np.linspace(0, 1, segment_count + 1)))
    hat_functions = [np.interp(times, knots, row) for row in np.eye(len(knots))]
    hat_basis = has_time * np.nan_to_num(hat_functions)
    trends = np.zeros(residuals.shape)
    for column, observed in enumerate(observed_mask.T):
        basis = hat_basis * observed
        gram = basis @ basis.T + np.eye(len(knots))
        trends[:, column] = np.linalg.solve(gram, basis @ residuals[:, column]) @ basis
    return residuals - trends


def _compute_squared_correlation(predictions: Floats, residuals: Floats) -> Floats:
    """Return each column's squared uncentred correlation, or 0 if the correlation is negative."""
    products = np.maximum(np.sum(predictions * residuals, axis=0), 0)
    squared_norms = np.sum(predictions**2, axis=0) * np.sum(residuals**2, axis=0)
    return np.asarray(products**2 / (squared_norms + 1e-300))
