"""Predictive distributions of rows that depend on each other through a group or a time.

In draws, each cell keeps its marginal distribution, and its quantile level comes from one joint
sample of the kriging errors over all rows (a Gaussian copula). A gap in time therefore gets a
correlated path, and a group's missing values share its random effect.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import ndtr

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.backend.threads import parallel_map
from kernfill.impute.conditional.independent_predictor import (
    CalibratedDistribution,
    IndependentPredictor,
)
from kernfill.impute.conditional.kriging_prediction import KrigingPrediction
from kernfill.impute.distributions.batch import (
    CellIndex,
    DistributionBatch,
    KeyedRows,
    Predictor,
    SamplingStep,
    index_cells,
)
from kernfill.impute.longitudinal.group_level import collect_group_values
from kernfill.impute.longitudinal.kriging import PanelCompletion, PanelData
from kernfill.impute.longitudinal.model import LongitudinalModel
from kernfill.impute.longitudinal.timeline import Timeline, factorise_groups


class MergedPanelRows:
    """Query rows merged with the training rows of their groups; `indices` locates them.

    A query row that equals a training row is matched to it. With explicit keys, the other query
    rows inform predictions like training rows, and replace any of the same group and time. With
    inferred keys they inform no other row, so the result does not depend on the batch.
    """

    def __init__(self, model: LongitudinalModel, query_rows: KeyedRows) -> None:
        self.model = model
        self._training_rows = training_rows = model.select_training_rows(query_rows.groups)
        training_count = len(training_rows.values)
        indices = _match_rows(
            [query_rows.groups, query_rows.times, *query_rows.values.T],
            [training_rows.groups, training_rows.times, *training_rows.values.T],
        )
        new_rows = np.flatnonzero(indices < 0)
        self._has_new_information = bool(model.has_explicit_key and len(new_rows))
        is_informative = np.repeat([True, model.has_explicit_key], [training_count, len(new_rows)])
        if self._has_new_information:
            unmatched_rows = np.setdiff1d(np.flatnonzero(~np.isnan(training_rows.times)), indices)
            key_matches = _match_rows(
                [query_rows.groups[new_rows], query_rows.times[new_rows]],
                [training_rows.groups[unmatched_rows], training_rows.times[unmatched_rows]],
            )
            is_informative[unmatched_rows[key_matches[key_matches >= 0]]] = False
        indices[new_rows] = training_count + np.arange(len(new_rows))
        values, groups, times = map(
            np.concatenate, zip(training_rows, query_rows.take(new_rows), strict=True)
        )
        group_codes = factorise_groups(groups)
        self._timeline, order = Timeline.from_unsorted(group_codes, times, model.time_step)
        self._values = values[order]
        self._is_informative = is_informative[order]
        self.indices = np.argsort(order)[indices]

        # A row whose group has no informative row forms a singleton group.
        group_codes = self._timeline.groups
        is_singleton = np.bincount(group_codes, self._is_informative)[group_codes] == 0
        singleton_codes = group_codes[-1] + np.cumsum(is_singleton)
        self._groups = group_codes = np.where(is_singleton, singleton_codes, group_codes)
        self._source_rows = source_rows = np.flatnonzero(self._is_informative | is_singleton)

        columns = model.group_level_columns
        source_values = self._values[:, columns][source_rows]
        self._group_values = collect_group_values(
            group_codes[source_rows], source_values, range(len(columns)), group_codes.max() + 1
        )
        _broadcast_group_values(self._values, columns, self._group_values[group_codes])
        self.values = self._values[self.indices]
        self.groups = group_codes[self.indices]

    @cached_property
    def panel(self) -> PanelData:
        series_model = self.model.series_model
        training_rows = self._training_rows
        other_groups = series_model.cross_section if self._has_new_information else None
        if other_groups and len(training_rows.values):
            group_codes = factorise_groups(training_rows.groups)
            timeline = Timeline(group_codes, training_rows.times, self.model.time_step)
            other_groups += -series_model.compute_cross_section(timeline, training_rows.values)
        return series_model.build_panel(
            self._timeline, self._values, self._is_informative, other_groups
        )

    @cached_property
    def completion(self) -> PanelCompletion:
        return self.model.series_model.complete_panel(self.panel)

    @cached_property
    def group_predictor(self) -> IndependentPredictor:
        """The predictor of the table with one row per group; group-level columns come first."""
        model = self.model.group_model
        assert model, "A group-level column was requested, but group_model is None."
        rows = self._source_rows
        table = model.build_table(self._group_values, self._groups[rows], self.panel.Z[rows])
        return IndependentPredictor(model.model, table)


@dataclass(frozen=True)
class GroupedPredictor(Predictor):
    """Computes kriging predictions, which `row_predictor` combines with the rest of each row."""

    rows: MergedPanelRows
    row_predictor: IndependentPredictor
    kriging_predictions: dict[int, KrigingPrediction] = field(default_factory=dict)  # a cache

    @property
    def values(self) -> Floats:
        return self.rows.values

    def predict_distribution(self, values: Floats, cells: CellIndex) -> DistributionBatch:
        rows, model = self.rows, self.rows.model
        skipped_columns = {*model.group_level_columns, *self.kriging_predictions}
        columns = [j for j in cells if j not in skipped_columns]
        if columns and not self.row_predictor.is_cached(values):
            self.kriging_predictions.update(
                model.series_model.predict_columns(
                    rows.panel, rows.completion, rows.indices, columns
                )
            )
        distributions = self.row_predictor.predict_columns(values, cells, self.kriging_predictions)
        return DistributionBatch([*distributions, *self._predict_group_level(values, cells)])

    def propagate_values(self, values: Floats) -> Floats:
        columns = self.rows.model.group_level_columns
        if not np.isnan(values[:, columns]).any():
            return values
        groups = self.rows.groups
        by_group = collect_group_values(groups, values, columns, groups.max() + 1)
        propagated = values.copy("K")
        _broadcast_group_values(propagated, columns, by_group[groups])
        return propagated

    def calibrate(self, columns: Iterable[int]) -> None:
        columns = list(columns)
        self.row_predictor.calibrate(columns)
        indices = [k for k, j in enumerate(self.rows.model.group_level_columns) if j in columns]
        if indices:
            self.rows.group_predictor.calibrate(indices)

    def plan_steps(self, mask: Mask, leading: CellIndex) -> list[SamplingStep]:
        """Sample one whole column per step, starting with the group-level columns."""
        cells = index_cells(mask)
        order = self.row_predictor.order_columns(leading)
        order.sort(key=lambda j: j not in self.rows.model.group_level_columns)
        return [SamplingStep({j: cells[j]}) for j in order if j in cells]

    def start_draws(self, count: int, rng: np.random.Generator) -> Predictor:
        completions = [self.rows.completion.copy() for _ in range(count)]
        stale_columns = set(self.rows.model.series_model.encoder.column_indices)
        row_predictor = self.row_predictor.start_draws(count, rng)
        return CopulaPredictor(
            self.rows, row_predictor, rng=rng, completions=completions, stale_columns=stale_columns
        )

    def _predict_group_level(
        self, values: Floats, cells: CellIndex
    ) -> list[CalibratedDistribution]:
        """Predict the group-level columns once per group, and tie its rows' cells together."""
        group_level_columns = self.rows.model.group_level_columns
        groups = self.rows.groups
        requested = {k: cells[j] for k, j in enumerate(group_level_columns) if j in cells}
        if not requested:
            return []
        draw_count, seed = self.row_predictor.draw_count, self.row_predictor.seed
        predictor = replace(self.rows.group_predictor, draw_count=draw_count, seed=seed)
        tables = np.tile(predictor.values, (draw_count, 1, 1))
        values_by_draw = values.reshape(-1, *self.values.shape)
        for k, j in enumerate(group_level_columns):
            is_drawn = np.isnan(self.values[:, j]) & ~np.isnan(values_by_draw[0, :, j])
            tables[:, groups[is_drawn], k] = values_by_draw[:, is_drawn, j]
        group_cells = {k: np.unique(groups[rows]) for k, rows in requested.items()}
        for k in group_cells:  # A rule may have given a value to some rows of the group.
            tables[:, group_cells[k], k] = np.nan
        stacked_tables = tables.reshape(-1, tables.shape[2])
        distributions = []
        for distribution in predictor.predict_columns(stacked_tables, group_cells):
            rows = requested[distribution.column]
            lookup = np.full(tables.shape[:2], -1)
            lookup.flat[distribution.rows] = np.arange(len(distribution.rows))
            lookup = lookup[:, groups[rows]]
            draw_indices, cell_indices = np.nonzero(lookup >= 0)
            indices = lookup[draw_indices, cell_indices]
            _, first_indices, inverse = np.unique(indices, return_index=True, return_inverse=True)
            prediction = distribution.prediction.take(indices)
            stacked_rows = draw_indices * len(groups) + rows[cell_indices]
            broadcast = predictor.build_distribution(distribution.key, stacked_rows, prediction)
            column = group_level_columns[distribution.column]
            ties = first_indices[inverse]
            distributions.append(
                replace(broadcast, column=column, draw_indices=draw_indices, tie_indices=ties)
            )
        return distributions


@dataclass(frozen=True, kw_only=True)
class CopulaPredictor(GroupedPredictor):
    """Samples one batch of draws, keeping each draw's completion as input for later columns."""

    rng: np.random.Generator
    completions: list[PanelCompletion]
    stale_columns: set[int]  # columns whose sampled values `completions` may lack
    uniforms: dict[int, Floats] = field(default_factory=dict)  # a cache, by column

    def predict_distribution(self, values: Floats, cells: CellIndex) -> DistributionBatch:
        if len(values) < len(self.completions) * len(self.values):
            values = np.tile(values, (len(self.completions), 1))
        # A long column comes in several chunks, and only the first samples its errors.
        if not cells.keys() & self.kriging_predictions.keys():
            self._update_completions(values.reshape(-1, *self.values.shape))
            self.stale_columns.update(cells)
            self._draw_kriging_errors(*cells)
        is_serial = not np.isnan(self.rows.model.times).all()
        distributions = self.row_predictor.predict_columns(values, cells, self.kriging_predictions)
        for index, distribution in enumerate(distributions):
            if distribution.column in self.uniforms:
                uniforms = self.uniforms[distribution.column][distribution.rows]
                distributions[index] = replace(distribution, uniforms=uniforms, is_serial=is_serial)
        return DistributionBatch([*distributions, *self._predict_group_level(values, cells)])

    def _update_completions(self, values_by_draw: Floats) -> None:
        series_model = self.rows.model.series_model
        for column, j in enumerate(series_model.encoder.column_indices):
            if j in self.stale_columns:
                draws = values_by_draw[:, :, j]
                is_new = (draws != self.values[:, j]) & ~np.isnan(draws)
                rows = np.flatnonzero(is_new.any(axis=0))
                index = self.rows.indices[rows], self.rows.panel.get_slice(column)
                for drawn_values, completion in zip(draws[:, rows], self.completions, strict=True):
                    completion.Z[index] = series_model.encode_column(column, drawn_values)
                    completion.variance[index] = 0
        for cache in (self.stale_columns, self.kriging_predictions, self.uniforms):
            cache.clear()

    def _draw_kriging_errors(self, column: int) -> None:
        """Set `kriging_predictions[column]` and `uniforms[column]` for all rows of all draws."""
        series_model = self.rows.model.series_model
        panel = self.rows.panel
        indices = self.rows.indices
        completions = self.completions
        models = series_model.get_models(stage=-1)
        if column not in models:
            return
        predict = partial(series_model.predict_column, models[column], panel, rows=indices)
        predictions = parallel_map(predict, completions)
        self.kriging_predictions[column] = KrigingPrediction.concatenate(predictions)
        kalman_filter, noise = models[column].build_filter(panel, completions[0])
        errors, variance = kalman_filter.sample_errors(len(completions), self.rng)
        # Noise from unsampled regressors gets the autocorrelation of the column's own series.
        if noise[indices].any():
            first_stage = series_model.get_models(stage=0)[column]
            series_filter, _ = first_stage.build_filter(panel, completions[0])
            series_errors, series_variance = series_filter.sample_errors(len(completions), self.rng)
            errors += series_errors * np.sqrt(noise / series_variance)[:, None]
        deviations = np.sqrt(variance + noise)[indices]
        self.uniforms[column] = ndtr(errors[indices].T / deviations).ravel()


def _broadcast_group_values(values: Floats, columns: Sequence[int], group_values: Floats) -> None:
    """Overwrite the missing values in `columns` with `group_values`, of shape (rows, columns)."""
    current = values[:, columns]
    values[:, columns] = np.where(np.isnan(current), group_values, current)


def _match_rows(query_columns: list[Floats], training_columns: list[Floats]) -> Indices:
    """Return for each query row the index of an equal, not yet matched training row, or -1."""
    if not len(training_columns[0]):
        return np.full(len(query_columns[0]), -1)
    query_hashes, training_hashes = _hash_rows(query_columns), _hash_rows(training_columns)
    query_order = np.argsort(query_hashes, kind="stable")
    training_order = np.argsort(training_hashes, kind="stable")
    query_hashes, training_hashes = query_hashes[query_order], training_hashes[training_order]
    duplicate_ranks = np.arange(len(query_hashes)) - np.searchsorted(query_hashes, query_hashes)
    indices = np.searchsorted(training_hashes, query_hashes) + duplicate_ranks
    is_in_range = indices < len(training_hashes)
    indices %= len(training_hashes)
    is_match = is_in_range & (training_hashes[indices] == query_hashes)
    matches = np.empty(len(query_hashes), np.intp)
    matches[query_order] = np.where(is_match, training_order[indices], -1)
    return matches


def _hash_rows(columns: list[Floats]) -> np.ndarray:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for values in columns:
        hashes ^= np.where(np.isnan(values), np.inf, values).view(np.uint64)
        hashes = (hashes ^ hashes >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes
