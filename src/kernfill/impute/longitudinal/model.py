"""The fitted model of dependent rows: training data, kriging models and the group-level model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from kernfill.backend.arrays import ALLOW_NAN, Floats, Indices, Positive, Shape
from kernfill.impute.conditional.block_model import BoundsByColumn
from kernfill.impute.conditional.column_model import select_held_out_rows
from kernfill.impute.conditional.shuffled_rows import ShuffledRows
from kernfill.impute.distributions.batch import KeyedRows
from kernfill.impute.longitudinal.cross_validation import krige_held_out_cells
from kernfill.impute.longitudinal.group_level import (
    GroupLevelModel,
    collect_group_values,
    find_group_level_columns,
    scale_held_out_error,
)
from kernfill.impute.longitudinal.kriging import PanelCompletion, PanelData
from kernfill.impute.longitudinal.series_model import SeriesModel
from kernfill.impute.longitudinal.timeline import Timeline, factorise_groups
from kernfill.impute.report import HeldOutPredictions
from kernfill.tabular.columns import Column
from kernfill.tabular.encoding import TableEncoder
from kernfill.tabular.keys import KeyColumn


@dataclass(frozen=True)
class LongitudinalModel:
    has_explicit_key: bool  # whether the user specified a key, so new rows may inform each other
    # The training rows, sorted by group and time:
    values: Annotated[Floats, Shape("rows _"), ALLOW_NAN]
    groups: Annotated[Floats, Shape("rows"), ALLOW_NAN]
    times: Annotated[Floats, Shape("rows"), ALLOW_NAN]
    time_step: Positive  # the median interval between consecutive times
    series_model: SeriesModel
    group_level_columns: tuple[int, ...]
    group_model: GroupLevelModel | None

    @classmethod
    def fit(
        cls,
        keys: tuple[KeyColumn | None, KeyColumn | None],
        keyed_rows: KeyedRows,
        columns: Sequence[Column],
        encoder: TableEncoder,
        sample_rows: Indices,
        supports: BoundsByColumn,
        constrained_columns: Collection[int],
        rng: np.random.Generator,
    ) -> tuple["LongitudinalModel", ShuffledRows, dict[int, HeldOutPredictions]]:
        """Fit the kriging models and the group-level model.

        Also return the rows at `sample_rows` with their kriging predictions, and the held-out
        predictions of the group-level columns.
        """
        group_codes = factorise_groups(keyed_rows.groups)
        timeline, order = Timeline.from_unsorted(group_codes, keyed_rows.times)
        keyed_rows = keyed_rows.take(order)
        sample_rows = np.argsort(order)[sample_rows]
        encoder = encoder.drop_columns([key.column_index for key in keys if key])
        group_level_columns = find_group_level_columns(
            timeline.groups, keyed_rows.values, encoder.column_indices
        )
        group_table = collect_group_values(
            timeline.groups, keyed_rows.values, group_level_columns, timeline.groups[-1] + 1
        )
        values = keyed_rows.values.copy() if group_level_columns else keyed_rows.values
        values[:, group_level_columns] = group_table[timeline.groups]
        has_dates = bool(keys[1] and keys[1].is_date)
        series_model, panel, completion = SeriesModel.fit(
            encoder, columns, timeline, values, has_dates, group_level_columns
        )
        rows = _build_shuffled_rows(
            series_model, panel, completion, values, sample_rows, supports, rng
        )

        group_model = None
        held_out: dict[int, HeldOutPredictions] = {}
        if supports.keys() & set(group_level_columns):
            is_varying = [j not in group_level_columns for j in encoder.column_indices]
            varying_coordinates = np.flatnonzero(np.repeat(is_varying, np.diff(encoder.offsets)))
            group_model, held_out = GroupLevelModel.fit(
                columns,
                group_table,
                group_level_columns,
                timeline.groups,
                panel.Z,
                varying_coordinates,
                supports,
                constrained_columns,
                rng,
            )
            for j, column_held_out in held_out.items():
                if missing_count := np.isnan(keyed_rows.values[:, j]).sum():
                    predicted_fraction = np.isnan(values[:, j]).sum() / missing_count
                    held_out[j] = scale_held_out_error(column_held_out, predicted_fraction)
        has_explicit_key = any(key.is_declared for key in keys if key)
        model = cls(
            has_explicit_key,
            *keyed_rows,
            timeline.time_step,
            series_model,
            group_level_columns,
            group_model,
        )
        return model, rows, held_out

    def select_training_rows(self, groups: Floats) -> KeyedRows:
        """Return the training rows that belong to `groups`."""
        starts, stops = self._group_ranges
        is_selected = np.isin(self.groups[starts], groups)
        sizes = (stops - starts)[is_selected]
        rows = np.arange(sizes.sum()) + np.repeat(stops[is_selected] - np.cumsum(sizes), sizes)
        all_rows = KeyedRows(self.values, self.groups, self.times)
        return all_rows if is_selected.all() else all_rows.take(rows)

    @cached_property
    def _group_ranges(self) -> tuple[Indices, Indices]:
        starts = np.flatnonzero(np.append(True, self.groups[1:] != self.groups[:-1]))
        return starts, np.append(starts[1:], len(self.groups))


def _build_shuffled_rows(
    series_model: SeriesModel,
    panel: PanelData,
    completion: PanelCompletion,
    values: Floats,
    sample_rows: Indices,
    imputed_columns: Collection[int],
    rng: np.random.Generator,
) -> ShuffledRows:
    """Select `sample_rows`, with kriging predictions of their missing and held-out cells."""
    held_out_rows = {}
    for j, kriging in series_model.get_models(stage=-1).items():
        if j in imputed_columns:
            observed_rows = np.flatnonzero(~np.isnan(values[sample_rows, j]))
            coder = series_model.encoder.column_encoders[kriging.column]
            held_out_rows[j] = select_held_out_rows(observed_rows, coder)
    predictions = series_model.predict_columns(panel, completion, sample_rows, list(held_out_rows))
    panel_rows = {j: sample_rows[rows] for j, rows in held_out_rows.items()}
    for j, held_out in krige_held_out_cells(series_model, panel, panel_rows, rng).items():
        predictions[j] = replace(predictions[j], run_ids=held_out.run_ids)
        predictions[j].assign_rows(held_out_rows[j], held_out)
    unit_ids = panel.timeline.sample_run_ids([np.isnan(values[:, j]) for j in held_out_rows], rng)
    return ShuffledRows(np.asfortranarray(values[sample_rows]), unit_ids[sample_rows], predictions)
