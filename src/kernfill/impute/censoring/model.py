"""Imputation of censored cells, which comes first so that other imputed values depend on them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.impute.censoring.tobit import Tobit
from kernfill.impute.distributions.batch import (
    CellIndex,
    DetectionLimits,
    DistributionBatch,
    Predictor,
    SamplingStep,
    index_cells,
)
from kernfill.impute.distributions.column import ColumnDistribution
from kernfill.tabular.columns import Column

_SWEEP_COUNT = 4  # over several censored columns, each given the latest values of the others
_MAX_ROWS = 20_000  # bounds the time of a fit


def fit_regressions(
    columns: Sequence[Column], values: Floats, limits: DetectionLimits, rng: np.random.Generator
) -> tuple[dict[int, Tobit], Floats]:
    """Fit a Tobit model per censored column. Also return `values` with censored cells sampled."""
    completed = _initialise_at_limits(values, limits)
    regressions = {}
    for j, rows in _list_sweeps(limits):
        bounds = np.where(np.isnan(limits[j]), values[:, j], limits[j])
        training_rows = rng.permutation(np.flatnonzero(~np.isnan(bounds[0])))[:_MAX_ROWS]
        regressions[j] = Tobit.fit(columns, completed[training_rows], j, *bounds[:, training_rows])
        truncated = regressions[j].predict(completed[rows]).truncate(*bounds[:, rows])
        draws = truncated.compute_quantiles(rng.random(len(rows)))
        completed[rows, j] = columns[j].round_to_valid(draws, *bounds[:, rows])
    return regressions, completed


def estimate_censored_values(
    regressions: Mapping[int, Tobit], values: Floats, limits: DetectionLimits
) -> Floats:
    """Return a copy of `values` with the truncated mean in each censored cell."""
    completed = _initialise_at_limits(values, limits)
    for j, rows in _list_sweeps(limits):
        truncated = regressions[j].predict(completed[rows]).truncate(*limits[j][:, rows])
        completed[rows, j] = truncated.compute_means()
    return completed


def find_censored_cells(limits: DetectionLimits, shape: tuple[int, ...]) -> Mask:
    mask = np.zeros(shape, bool)
    for j, bounds in limits.items():
        mask[:, j] = ~np.isnan(bounds[0])
    return mask


@dataclass(frozen=True)
class CensoredPredictor(Predictor):
    """Predicts censored cells with `regressions`, and other missing values with `inner`.

    `inner` holds the truncated means of the censored cells. The constraints truncate the returned
    distributions at the detection limits.
    """

    inner: Predictor
    censored_mask: Mask
    regressions: Sequence[Mapping[int, Tobit]]  # for each draw
    rng: np.random.Generator | None = None

    @property
    def values(self) -> Floats:
        return np.where(self.censored_mask, np.nan, self.inner.values)

    def predict_distribution(self, values: Floats, cells: CellIndex) -> DistributionBatch:
        tables = values.reshape(-1, *self.censored_mask.shape)
        tables = np.where(self.censored_mask & np.isnan(tables), self.inner.values, tables)
        distributions = []
        other_cells = {}
        for j, rows in cells.items():
            is_censored = self.censored_mask[rows, j]
            if is_censored.any():
                distributions.append(self._predict_censored(tables, j, rows[is_censored]))
            if not is_censored.all():
                other_cells[j] = rows[~is_censored]
        if other_cells:
            batch = self.inner.predict_distribution(tables.reshape(values.shape), other_cells)
            distributions += batch.distributions
        return DistributionBatch(distributions)

    def propagate_values(self, values: Floats) -> Floats:
        return self.inner.propagate_values(values)

    def calibrate(self, columns: Iterable[int]) -> None:
        self.inner.calibrate([j for j in columns if np.isnan(self.inner.values[:, j]).any()])

    def plan_steps(self, mask: Mask, leading: CellIndex) -> list[SamplingStep]:
        """Plan Gibbs sweeps over the censored cells, and then the other missing values."""
        cells = index_cells(self.censored_mask)
        sweep_count = _count_sweeps(len(cells))
        steps = [
            SamplingStep({j: cells[j]}, is_burn_in=sweep < sweep_count - 1)
            for sweep in range(sweep_count)
            for j in cells
        ]
        leading = {j: rows[~self.censored_mask[rows, j]] for j, rows in leading.items()}
        return [*steps, *self.inner.plan_steps(mask & ~self.censored_mask, leading)]

    def start_draws(self, count: int, rng: np.random.Generator) -> Predictor:
        regressions = [
            {j: model.draw_parameters(rng) for j, model in self.regressions[0].items()}
            for _ in range(count)
        ]
        inner = self.inner.start_draws(count, rng)
        return replace(self, inner=inner, regressions=regressions, rng=rng)

    def _predict_censored(self, tables: Floats, column: int, rows: Indices) -> ColumnDistribution:
        distributions = [
            regressions[column].predict(tables[draw % len(tables), rows])
            for draw, regressions in enumerate(self.regressions)
        ]
        centres, scales = np.hstack([(d.centres, d.scales) for d in distributions])
        stacked = replace(distributions[0], centres=centres, scales=scales)
        return ColumnDistribution(
            column=column,
            rows=(len(self.censored_mask) * np.arange(len(distributions))[:, None] + rows).ravel(),
            estimates=stacked.compute_means() if self.rng is None else centres,
            smooth_distribution=stacked,
            uniforms=self.rng.random(len(centres)) if self.rng else None,
        )


def _list_sweeps(limits: DetectionLimits) -> list[tuple[int, Indices]]:
    sweep = [(j, np.flatnonzero(~np.isnan(bounds[0]))) for j, bounds in limits.items()]
    return sweep * _count_sweeps(len(sweep))


def _count_sweeps(column_count: int) -> int:
    return _SWEEP_COUNT if column_count > 1 else 1


def _initialise_at_limits(values: Floats, limits: DetectionLimits) -> Floats:
    initial_values = values.copy(order="K")
    for j, (lower, upper) in limits.items():
        finite_limits = np.where(np.isfinite(upper), upper, lower)
        np.copyto(initial_values[:, j], finite_limits, where=~np.isnan(lower))
    return initial_values
