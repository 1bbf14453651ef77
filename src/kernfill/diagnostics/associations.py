"""Associations of a column's missingness with other columns' missingness and values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.backend.threads import split_range
from kernfill.impute.contrasts import compute_contrasts
from kernfill.tabular.encoding import TableEncoder
from kernfill.tabular.results import ResultTable
from kernfill.tabular.schema import Schema

_MAX_PAIRS = 100  # of columns with correlated missingness
_MAX_PREDICTORS = 3  # per incomplete column
_MIN_CONTRAST_ROWS = 5  # the usual minimum for a normal approximation
_FAMILYWISE_ERROR_RATE = 0.01  # probability of any finding in a result table under MCAR


def find_correlated_missingness(
    patterns: Mask, pattern_counts: Indices, missing_counts: Indices, names: Sequence[Any]
) -> ResultTable:
    """Tabulate the pairs of columns whose missing indicators have a significant correlation."""
    row_count = int(pattern_counts.sum())
    partial_columns = np.flatnonzero((missing_counts > 0) & (missing_counts < row_count))
    partial_names = [names[j] for j in partial_columns.tolist()]
    indicators = patterns[:, partial_columns].astype(np.float32)
    fractions = missing_counts[partial_columns] / row_count
    std = np.sqrt(fractions * (1 - fractions))
    tail_probability = _FAMILYWISE_ERROR_RATE / max(len(partial_columns), 2) ** 2
    min_correlation = ndtri(1 - tail_probability) / np.sqrt(row_count)
    records = []
    for chunk in split_range(len(partial_columns), 512):
        joint_counts = (indicators[:, chunk].T * pattern_counts.astype(np.float32)) @ indicators
        phi = joint_counts / row_count - np.outer(fractions[chunk], fractions)
        phi = phi / np.outer(std[chunk], std)
        phi = np.triu(phi, chunk.start + 1) * ((joint_counts > 1) | (phi < 0))
        top_indices = np.argsort(-np.abs(phi), axis=None)[:_MAX_PAIRS]
        for a, b in zip(*np.unravel_index(top_indices, phi.shape), strict=True):
            if abs(phi[a, b]) > min_correlation:
                pair = partial_names[chunk.start + a], partial_names[b]
                records.append((*pair, int(joint_counts[a, b]), float(phi[a, b])))
    records.sort(key=lambda record: -abs(record[-1]))
    headers = ["column", "other", "both_missing", "correlation"]
    return ResultTable.from_rows(headers, records[:_MAX_PAIRS])


def find_missingness_predictors(
    schema: Schema, encoder: TableEncoder, sample: Floats, incomplete_columns: list[int]
) -> ResultTable:
    """Tabulate the columns whose values predict the missingness of each of `incomplete_columns`."""
    headers = ["column", "predictor", "more_gaps_when", "shift", "p_value"]
    if not incomplete_columns:
        return ResultTable.from_rows(headers, [])
    features, contrasts = compute_contrasts(schema.columns, encoder, sample, incomplete_columns)
    is_value_feature = np.array([not feature.is_missing_indicator for feature in features])
    test_count = len(features) * len(incomplete_columns)
    records = []
    for contrast in contrasts:
        p_values = np.minimum(2 * test_count * ndtr(-np.abs(contrast.z_score).astype(float)), 1)
        is_testable = is_value_feature & (contrast.min_count >= _MIN_CONTRAST_ROWS)
        significant_indices = np.flatnonzero(is_testable & (p_values < _FAMILYWISE_ERROR_RATE))
        z = contrast.z_score[significant_indices]
        best_by_column: dict[int, int] = {}
        # Ties are broken in favour of a positive association with missingness.
        for k in significant_indices[np.argsort(-np.abs(z) - 1e-3 * np.sign(z))]:
            best_by_column.setdefault(features[k].column, k)
        for column_index, k in list(best_by_column.items())[:_MAX_PREDICTORS]:
            level = features[k].level
            if contrast.z_score[k] > 0:
                direction = "high" if level is None else repr(level)
            else:
                direction = "low" if level is None else f"not {level!r}"
            shift = abs(contrast.difference[k] / contrast.std[k])
            pair = schema.names[contrast.column], schema.names[column_index]
            records.append((*pair, direction, float(shift), float(p_values[k])))
    return ResultTable.from_rows(headers, records)
