"""Two-sample contrasts between the rows where a column is missing and where it is observed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Mask
from kernfill.backend.threads import split_range
from kernfill.tabular.columns import Column
from kernfill.tabular.encoding import TableEncoder

_MAX_LEVELS = 60  # compared per column, which bounds the number of features
_MAX_CODES = 10  # A numeric column with at most this many values may hold category codes.
_MAX_COST = 2e9  # multiply-adds; a wide table is compared on fewer rows to stay within it
_MIN_ROWS, _MAX_ROWS = 200, 20_000  # compared, regardless of `_MAX_COST`
_COST_PER_COORDINATE = 4  # approximate multiply-adds per row and incomplete column
_CHUNK_COLUMNS = 128  # contrasted at once, which bounds the memory
_MIN_VARIANCE = 1e-6  # prevents a division by zero for a constant feature
_SKIP_ALPHA = 1e-3  # family-wise error rate of the test that a column is missing at a whole level
_MIN_SKIPPED_ROWS = 5  # at such a level


class ContrastFeature(NamedTuple):
    """A column's value, the indicator of one of its levels, or its missing indicator."""

    column: int
    level: object = None
    is_missing_indicator: bool = False


class MissingnessContrast(NamedTuple):
    """The statistics of one incomplete column. Each array has one entry per `ContrastFeature`."""

    column: int
    difference: Floats  # the feature's mean where `column` is missing, minus where it is observed
    std: Floats  # of the feature
    z_score: Floats
    min_count: Floats  # rows in the smaller of the two samples
    skipped_count: Floats  # a level's rows if `column` is significantly all-missing there, else 0


def compute_contrasts(
    columns: Sequence[Column], encoder: TableEncoder, values: Floats, incomplete: list[int]
) -> tuple[list[ContrastFeature], Iterator[MissingnessContrast]]:
    """Contrast each `incomplete` column. Only the first rows are used, so shuffle them first."""
    row_cost = len(incomplete) * _COST_PER_COORDINATE * encoder.offsets[-1] + 1
    values = values[: int(np.clip(_MAX_COST / row_cost, _MIN_ROWS, _MAX_ROWS))]
    features, matrix = _build_features(columns, encoder, values, incomplete)
    observed_mask = (~np.isnan(matrix)).astype(np.float32)
    matrix = np.nan_to_num(matrix, copy=False)
    counts = np.maximum(observed_mask.sum(axis=0), 1)
    sums = matrix.sum(axis=0)
    variance = np.square(matrix).sum(axis=0) / counts - (sums / counts) ** 2
    std = np.sqrt(np.maximum(variance, _MIN_VARIANCE))
    sources = np.array([feature.column for feature in features])
    is_level: Mask = np.array([feature.level is not None for feature in features])
    max_log_p_value = np.log(_SKIP_ALPHA / max(len(features), 1))

    def compute_contrast(
        j: int, missing_sums: Floats, missing_counts: Floats
    ) -> MissingnessContrast:
        is_other_column = sources != j
        observed_counts = counts - missing_counts
        missing_means = missing_sums / np.maximum(missing_counts, 1)
        difference = missing_means - (sums - missing_sums) / np.maximum(observed_counts, 1)
        z = is_other_column * difference / std * np.sqrt(missing_counts * observed_counts / counts)
        log_p_value = sums * np.log(missing_counts / counts + 1e-9)
        is_significant = (log_p_value < max_log_p_value) & (sums >= _MIN_SKIPPED_ROWS)
        is_skipped = is_other_column & is_level & (missing_sums == sums) & is_significant
        min_count = np.minimum(missing_counts, observed_counts)
        return MissingnessContrast(j, difference, std, z, min_count, sums * is_skipped)

    def generate_contrasts() -> Iterator[MissingnessContrast]:
        for chunk in split_range(len(incomplete), _CHUNK_COLUMNS):
            indices = incomplete[chunk]
            missing = np.isnan(values[:, indices]).T.astype(np.float32)
            yield from map(compute_contrast, indices, missing @ matrix, missing @ observed_mask)

    return features, generate_contrasts()


def _build_features(
    columns: Sequence[Column], encoder: TableEncoder, values: Floats, incomplete: list[int]
) -> tuple[list[ContrastFeature], Floats]:
    features = [ContrastFeature(j, is_missing_indicator=True) for j in incomplete]
    feature_blocks = [np.isnan(values[:, incomplete])]
    for j, column_encoder in zip(encoder.column_indices, encoder.column_encoders, strict=True):
        column, cells = columns[j], values[:, j, None]
        if column.column_type == "code":
            continue
        has_few_values = len(getattr(column_encoder, "knots", ())) <= _MAX_CODES
        if column.levels:
            labels: Sequence[object] = column.levels[:_MAX_LEVELS]
            codes: Floats = np.arange(len(labels), dtype=float)
        elif column.column_type in ("number", "integer") and has_few_values:
            codes = np.unique(cells[~np.isnan(cells)])[:_MAX_LEVELS]
            labels = [int(code) if code.is_integer() else code for code in codes.tolist()]
        else:
            features.append(ContrastFeature(j))
            feature_blocks.append(column_encoder.encode(cells[:, 0]))
            continue
        features += [ContrastFeature(j, label) for label in labels]
        feature_blocks.append(np.where(np.isnan(cells), np.float32(np.nan), cells == codes))
    return features, np.hstack(feature_blocks, dtype=np.float32)
