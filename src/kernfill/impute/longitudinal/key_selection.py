"""Select the group and time keys on which the rows depend, by the gains from `KeyScorer`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.impute.longitudinal.key_scoring import MAX_SAMPLE_ROWS, KeyScorer
from kernfill.impute.longitudinal.timeline import MIN_GROUPS, Timeline, factorise_groups
from kernfill.tabular.frames import Frame
from kernfill.tabular.keys import (
    KeyColumn,
    find_candidate_keys,
    hash_group_column,
    identifies_entities,
)
from kernfill.tabular.measurements import MeasurementEvidence
from kernfill.tabular.schema import ColumnSelector, Schema, resolve_column_indices

_MIN_ROWS = 20
_MAX_ROWS_PER_TIME = 8  # on average within a group, for the time to order the rows
# These are not tuned.
_MEAN_GAIN_THRESHOLD, _BEST_GAIN_THRESHOLD = 0.03, 0.25  # Keys must exceed one of these.
_KEY_PENALTY = 0.003  # subtracted from the score for each inferred key


def choose_keys(
    frame: Frame, schema: Schema, values: Floats, options: Mapping[str, Any]
) -> tuple[Schema, Floats, tuple[KeyColumn | None, KeyColumn | None]]:
    """Select keys under `options`. Also return the table, with its group hashed if needed."""
    group, time = find_keys(
        frame, schema, values, options.get("group"), options.get("time"), options["numeric"]
    )
    if group and (index := group.column_index) is not None:
        categorical, ordinal, numeric = (
            index in resolve_column_indices(options[name], frame.names, name)
            for name in ("categorical", "ordinal", "numeric")
        )
        is_private = group.is_declared or identifies_entities(schema.columns[index])
        is_imputed = np.isnan(values[:, index]).any() and (categorical or ordinal or not is_private)
        evidence = MeasurementEvidence(schema.columns, values)
        is_measurement = index in schema.numeric_indices and (
            numeric or evidence.is_measurement(index, values[:, index], strict=True)
        )
        if not (is_imputed or is_measurement):
            schema, values = hash_group_column(frame, schema, values, group)
    return schema, values, (group, time)


def find_keys(
    frame: Frame,
    schema: Schema,
    values: Floats,
    group: Any = "auto",
    time: Any = "auto",
    numeric: ColumnSelector = None,
) -> tuple[KeyColumn | None, KeyColumn | None]:
    """Return the best (group, time) keys. A key that the user specified is always used."""
    candidates = find_candidate_keys(frame, schema, values, group, time, numeric)
    group_keys, time_keys = (
        [*keys] if keys and keys[0].is_declared else [None, *keys] for keys in candidates
    )
    if time_keys == [None]:  # Without a time, a group with few levels is only a category.
        group_keys = [key for key in group_keys if not (key and _is_plain_category(schema, key))]
    best_keys = group_keys[0], time_keys[0]
    if len(group_keys) * len(time_keys) == 1 or len(values) < _MIN_ROWS:
        return best_keys
    column_indices = range(len(schema.columns))
    times_by_key = {
        key: key.read_values(frame, column_indices) if key else np.full(len(values), np.nan)
        for key in time_keys
    }
    scorer = KeyScorer(schema, values, [*candidates[0], *candidates[1]])
    best_score = 0.0
    for group_key in group_keys:
        group_codes = np.zeros(len(values), np.intp)
        if group_key:
            group_codes = factorise_groups(group_key.read_values(frame, column_indices))
        for time_key, times in times_by_key.items():
            keys = [key for key in (group_key, time_key) if key]
            is_one_column = len({(key.name, key.column_index) for key in keys}) < len(keys)
            if not keys or is_one_column:
                continue
            timeline, rows = _sample_leading_rows(group_codes, times)
            if not _is_plausible(group_key, time_key, timeline, group_codes):
                continue
            gains = scorer.compute_gains(timeline, rows, group_key, time_key)
            inferred_count = sum(not key.is_declared for key in keys)
            score, is_significant = 0.0, False
            if len(gains):
                score = -np.log1p(1e-4 - gains).mean() - _KEY_PENALTY * inferred_count
                is_significant = (
                    gains.mean() > _MEAN_GAIN_THRESHOLD or gains.max() > _BEST_GAIN_THRESHOLD
                )
            min_score = best_score - 1e-9
            if best_keys == (None, None):  # Significant keys beat none, despite their penalty.
                min_score -= 1
            if (is_significant or not inferred_count) and score > min_score:
                best_keys, best_score = (group_key, time_key), score
    return best_keys


def _is_plain_category(schema: Schema, key: KeyColumn) -> bool:
    """Return whether `key` is inferred and categorical, with fewer than `MIN_GROUPS` levels."""
    if key.is_declared or key.column_index is None:
        return False
    return 0 < len(schema.columns[key.column_index].levels) < MIN_GROUPS


def _is_plausible(
    group_key: KeyColumn | None,
    time_key: KeyColumn | None,
    timeline: Timeline,
    group_codes: Indices,
) -> bool:
    if time_key:
        time_count = np.count_nonzero(timeline.steps)
        return bool(time_key.is_declared or _MAX_ROWS_PER_TIME * time_count >= len(timeline))
    group_count = np.sum(np.bincount(group_codes) > 1)
    return bool((group_key and group_key.is_declared) or group_count >= MIN_GROUPS)


def _sample_leading_rows(groups: Indices, times: Floats) -> tuple[Timeline, Indices]:
    """Return the timeline and indices of the first rows of the first groups."""
    sizes = np.minimum(np.bincount(groups), MAX_SAMPLE_ROWS // min(MIN_GROUPS, groups.max() + 1))
    rows = np.flatnonzero(groups <= np.searchsorted(np.cumsum(sizes), MAX_SAMPLE_ROWS))
    timeline, order = Timeline.from_unsorted(groups[rows], times[rows])
    group_starts = np.flatnonzero(timeline.is_group_start)
    within_group_indices = np.arange(len(rows)) - group_starts[timeline.groups]
    selected = np.flatnonzero(within_group_indices < sizes[timeline.groups])
    # The model ignores the order of rows with equal times, so shuffle them.
    time_ids = np.cumsum(timeline.steps[selected] != 0)
    shuffled_order = np.lexsort((np.random.default_rng(0).random(len(selected)), time_ids))
    return timeline.take(selected), rows[order[selected[shuffled_order]]]
