"""The conditional model of `KernelImputer`: independent rows, groups and time, and censoring."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.impute.censoring.model import (
    CensoredPredictor,
    estimate_censored_values,
    find_censored_cells,
    fit_regressions,
)
from kernfill.impute.censoring.tobit import Tobit
from kernfill.impute.conditional.independent_model import IndependentModel
from kernfill.impute.conditional.independent_predictor import IndependentPredictor, TrainingCache
from kernfill.impute.conditional.shuffled_rows import ShuffledRows
from kernfill.impute.conditional.table_model import TableModel
from kernfill.impute.conditional.tuning import TUNING, Tuning
from kernfill.impute.distributions.batch import DetectionLimits, KeyedRows, Predictor
from kernfill.impute.fitting import ModelFit
from kernfill.impute.longitudinal.grouped_predictor import GroupedPredictor, MergedPanelRows
from kernfill.impute.longitudinal.model import LongitudinalModel
from kernfill.impute.preparation import TrainingTable
from kernfill.impute.report import HeldOutPredictions
from kernfill.tabular.encoding import TableEncoder
from kernfill.tabular.sampling import create_rng, sample_training_rows


@dataclass(frozen=True)
class KernelModel:
    independent: IndependentModel
    dependence: LongitudinalModel | None
    regressions: dict[int, Tobit]  # of the censored columns
    tuning: Tuning = TUNING

    @property
    def training_values(self) -> Floats:
        return self.independent.table_model.rows.values

    def bind(self, rows: KeyedRows, limits: DetectionLimits, cache: Any = None) -> Predictor:
        if (censored := find_censored_cells(limits, rows.values.shape)).any():
            values = estimate_censored_values(self.regressions, rows.values, limits)
            inner = self.bind(rows._replace(values=values), {})
            return CensoredPredictor(inner, censored, [self.regressions])
        if not (self.dependence and len(rows.values)):
            return IndependentPredictor(self.independent, rows.values, cache)
        merged = MergedPanelRows(self.dependence, rows)
        independent = IndependentPredictor(self.independent, merged.values, cache)
        return GroupedPredictor(merged, independent)


def fit_kernel_model(
    random_state: Any, table: TrainingTable, regressions: Mapping[int, Tobit] = {}
) -> ModelFit:
    """Fit a `KernelModel`. If `regressions` are given, the censored cells already hold draws."""
    constraints, values = table.constraints, table.rows.values
    columns, supports = constraints.schema.columns, constraints.supports
    constrained = constraints.constrained_columns
    rng = create_rng(random_state)
    if constraints.censored_columns and not regressions:
        regressions, values = fit_regressions(columns, values, table.context.limits, rng)
    sample_indices = sample_training_rows(np.isnan(values), rng)
    rows = ShuffledRows.from_independent_rows(values[sample_indices])
    encoder = TableEncoder.fit(columns, rows.values)
    dependence = None
    held_out: dict[int, HeldOutPredictions] = {}
    if any(table.keys):
        keyed_rows = table.rows._replace(values=values)
        dependence, rows, held_out = LongitudinalModel.fit(
            table.keys, keyed_rows, columns, encoder, sample_indices, supports, constrained, rng
        )
    bounds = {
        j: supports[j] if j in constraints.bounds else pair
        for j, pair in constraints.ranges.items()
        if not (dependence and j in dependence.group_level_columns)
    }
    for j in constraints.censored_columns:
        if j in bounds:
            bounds[j] = float(np.nanmin(rows.values[:, j])), float(np.nanmax(rows.values[:, j]))
    table_model, table_held_out, completed = TableModel.fit(
        encoder, rows, bounds, {j: supports[j] for j in constrained}, rng
    )
    held_out = held_out | table_held_out
    independent = IndependentModel(table_model, supports)
    cache = TrainingCache(sample_indices, completed) if len(sample_indices) == len(values) else None
    model = KernelModel(independent, dependence, dict(regressions))
    return ModelFit(model, sample_indices, values, encoder, held_out, independent, cache)
