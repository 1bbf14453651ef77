"""Baseline imputers: group means, interpolation and gradient boosting."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor

from kernfill.backend.arrays import Floats, Indices
from kernfill.diagnostics.panel_index import PanelIndex
from kernfill.tabular.schema import Schema


class GroupMeanBaseline(BaseEstimator):
    """Imputes the group's mean or mode, or the table's if the group has no observed value."""

    def impute(self, schema: Schema, values: Floats, panel_index: PanelIndex) -> Floats:
        imputed = values.copy()
        for j in schema.imputable_indices:
            missing_mask = np.isnan(values[:, j])
            if missing_mask.any() and not missing_mask.all():
                is_categorical = bool(schema.columns[j].levels)
                predictions = self._predict_column(values[:, j], is_categorical, panel_index)
                imputed[missing_mask, j] = predictions[missing_mask]
        return imputed

    def _predict_column(
        self, cells: Floats, is_categorical: bool, panel_index: PanelIndex
    ) -> Floats:
        aggregate = _compute_group_modes if is_categorical else _compute_group_means
        observed_mask = ~np.isnan(cells)
        group_ids = panel_index.group_ids
        grouped_mask = observed_mask & (group_ids >= 0)
        global_value = aggregate(cells[observed_mask], np.zeros(observed_mask.sum(), np.intp))[1]
        # The last entry is for group ID -1.
        by_group = np.repeat(global_value, group_ids.max() + 2)
        present_groups, group_values = aggregate(cells[grouped_mask], group_ids[grouped_mask])
        by_group[present_groups] = group_values
        return by_group[group_ids]


class InterpolationBaseline(GroupMeanBaseline):
    """Interpolates numbers linearly in time, and carries categories forward, within each group."""

    def _predict_column(
        self, cells: Floats, is_categorical: bool, panel_index: PanelIndex
    ) -> Floats:
        predictions = super()._predict_column(cells, is_categorical, panel_index)
        times = panel_index.times
        for group_rows in panel_index.rows_by_group:
            rows = group_rows[~np.isnan(times[group_rows])]
            observed_rows = rows[~np.isnan(cells[rows])]
            if not len(observed_rows) or panel_index.group_ids[observed_rows[0]] < 0:
                continue
            observed_times, observed_values = times[observed_rows], cells[observed_rows]
            if is_categorical:
                previous_indices = np.searchsorted(observed_times, times[rows], "right") - 1
                predictions[rows] = observed_values[np.maximum(previous_indices, 0)]
            else:
                predictions[rows] = np.interp(times[rows], observed_times, observed_values)
        return predictions


def build_baselines(panel_index: PanelIndex) -> dict[str, GroupMeanBaseline]:
    """Return the baselines that the keys of `panel_index` allow, by name."""
    methods: dict[str, GroupMeanBaseline] = {}
    if panel_index.time_name is not None:
        methods["interpolation"] = InterpolationBaseline()
    if panel_index.group_name is not None:
        methods["group means"] = GroupMeanBaseline()
    return methods


def _compute_group_means(cells: Floats, group_ids: Indices) -> tuple[Indices, Floats]:
    present_groups, inverse, counts = np.unique(group_ids, return_inverse=True, return_counts=True)
    return present_groups, np.bincount(inverse, cells / counts[inverse]).astype(float)


def _compute_group_modes(cells: Floats, group_ids: Indices) -> tuple[Indices, Floats]:
    pairs, counts = np.unique(np.column_stack([group_ids, cells]), axis=0, return_counts=True)
    pairs = pairs[np.argsort(-counts, kind="stable")]
    present_groups, mode_indices = np.unique(pairs[:, 0], return_index=True)
    return present_groups.astype(np.intp), pairs[mode_indices, 1]


class BoostingImputer(TransformerMixin, BaseEstimator):
    """Imputes each column by gradient boosting on the other columns, with their NaN left in."""

    def fit(self, X: Floats, y: Any = None) -> Self:
        self.rows_ = X
        return self

    def transform(self, X: Floats) -> Floats:
        imputed = X.copy()
        observed_mask = ~np.isnan(self.rows_)
        for j in np.flatnonzero(np.isnan(X).any(axis=0)):
            train_rows = self.rows_[observed_mask[:, j]]
            is_feature = ~np.isnan(train_rows).all(axis=0)
            # The one-hot columns of one variable are missing together and would leak the target.
            is_feature &= (observed_mask != observed_mask[:, j, None]).any(axis=0)
            model = HistGradientBoostingRegressor(
                max_iter=50, max_leaf_nodes=15, max_bins=63, random_state=0
            )
            if not is_feature.any():
                model = DummyRegressor()
            model.fit(train_rows[:, is_feature], train_rows[:, j])
            missing_mask = np.isnan(X[:, j])
            imputed[missing_mask, j] = model.predict(X[missing_mask][:, is_feature])
        return imputed
