"""The `caution` field of `report_`: unreliable error estimates and structural missingness."""

from collections.abc import Sequence, Set

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.impute.constraints.structural import find_constant_events, find_event_columns
from kernfill.impute.contrasts import compute_contrasts
from kernfill.tabular.columns import Column
from kernfill.tabular.encoding import TableEncoder

_MIN_CELLS = 10  # for an estimate of an error or of a difference of means
_MIN_Z_SCORE = 5  # significant even among thousands of contrasts
_MIN_INDICATOR_STD = 0.35  # a floor, so that a rare indicator must still differ in many rows


def build_cautions(
    columns: Sequence[Column],
    encoder: TableEncoder,
    values: Floats,
    missing_fractions: Floats,
    conditional_columns: Set[int],
    is_pattern_matched: bool,
    time_index: int | None,
) -> tuple[dict[int, list[str]], dict[int, int]]:
    """Build the cautions of each incomplete column. The rows of `values` are in random order.

    The `conditional_columns` are known to be structurally missing in some rows. The second result
    maps each other column that appears so to its likely filter column. If `is_pattern_matched`,
    the errors were estimated with pattern-matched masking, so co-missing columns give no caution.
    """
    incomplete = [
        j
        for j, c in enumerate(columns)
        if c.is_used and c.column_type != "flag" and missing_fractions[j] > 0
    ]
    messages: dict[int, list[str]] = {j: [] for j in incomplete}
    for j in incomplete:
        if missing_fractions[j] > 0.5:
            messages[j].append(f"mostly missing ({missing_fractions[j]:.0%})")
        if (observed_count := np.count_nonzero(~np.isnan(values[:, j]))) < _MIN_CELLS:
            messages[j].append(f"only {observed_count} observed")
    if not incomplete:
        return messages, {}
    missing = np.isnan(values)
    unconditional = [j for j in incomplete if j not in conditional_columns]
    events = find_constant_events(columns, missing)
    events_by_column = find_event_columns(columns, missing, events, unconditional, time_index)
    filter_columns = {j: event.filter_column for j, event in events_by_column.items()}
    features, by_column = compute_contrasts(columns, encoder, values, incomplete)
    is_missing_indicator = np.array([feature.is_missing_indicator for feature in features])
    is_level = np.array([feature.level is not None for feature in features])
    min_std = np.where(is_missing_indicator | is_level, _MIN_INDICATOR_STD, 0.0)
    is_accounted_for = is_missing_indicator & is_pattern_matched
    for j, difference, std, z, min_count, skipped_count in by_column:
        if j in conditional_columns:
            continue
        is_significant = (np.abs(z) > _MIN_Z_SCORE) & (min_count >= _MIN_CELLS)
        is_significant &= ~(is_accounted_for & (z > 0))
        effect_size = np.abs(difference) / np.maximum(std, min_std) * is_significant
        if j in filter_columns or skipped_count.any():
            feature = features[np.argmax(skipped_count)]
            level = "empty" if j in filter_columns else repr(feature.level)
            filter_index = filter_columns.setdefault(j, feature.column)
            condition = f"{columns[filter_index].name!r} is {level}"
            messages[j].append(
                f"never observed where {condition}, so those values may be structurally missing"
            )
        elif effect_size.max() > 1:
            feature = features[np.argmax(effect_size)]
            qualifier = "whether they have" if feature.is_missing_indicator else "their"
            name = columns[feature.column].name
            messages[j].append(
                f"rows to impute differ from the observed ones in {qualifier} {name!r}"
            )
    return messages, filter_columns
