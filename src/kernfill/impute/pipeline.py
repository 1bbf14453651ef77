"""The driver: point estimates, intervals, probabilities and draws, on a matrix of values.

Each gets distributions from the conditional model, truncates them to the constraints, evaluates
them, and reconciles the results with the constraints within each row.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kernfill.backend import progress
from kernfill.backend.arrays import Floats, Mask
from kernfill.backend.threads import split_range
from kernfill.impute.constraints.constraint_set import ConstraintSet
from kernfill.impute.constraints.reconciliation import Predictions, find_feasible_codes
from kernfill.impute.constraints.row_context import RowContext
from kernfill.impute.constraints.shift_conflicts import shift_determined_values
from kernfill.impute.distributions.batch import (
    CellIndex,
    ConditionalModel,
    DistributionBatch,
    KeyedRows,
    Predictor,
    SamplingStep,
    index_cells,
)
from kernfill.impute.distributions.column import ColumnDistribution
from kernfill.impute.distributions.shifts import Shifts

_MAX_BATCH_COST = 2**24  # in floats, which bounds the memory of a batch of distributions
_CELL_COST, _LEVEL_COST = 64, 2
_MAX_STACKED_CELLS = 2**22  # of the copies of the table that are drawn together


@dataclass(frozen=True)
class Pipeline:
    """The fitted stages, bound to the rows of one table."""

    constraints: ConstraintSet
    predictor: Predictor
    context: RowContext
    determined_values: Floats  # the observed values, and those deduced from them
    output_mask: Mask  # the applicable cells to impute
    prediction_mask: Mask  # the undetermined ones among those and the cells that constrain them

    @classmethod
    def from_rows(
        cls,
        constraints: ConstraintSet,
        model: ConditionalModel,
        rows: KeyedRows,
        context: RowContext,
        selection: Mask | None = None,
        cache: Any = None,
    ) -> "Pipeline":
        """Bind `model` to `rows`. If `selection` is given, only its cells are imputed."""
        predictor = model.bind(rows, context.limits, cache)
        determined = _deduce_with_groups(constraints, predictor, predictor.values, context)
        imputable = context.missing & constraints.build_column_mask(constraints.ranges)
        imputable &= constraints.get_applicable_mask(determined, context)
        output_mask = required_mask = imputable
        if selection is not None:
            output_mask = imputable & selection
            constraint_columns = {*constraints.filter_columns, *constraints.rules.columns}
            constraint_cells = imputable & constraints.build_column_mask(constraint_columns)
            is_selected_row = output_mask.any(axis=1, keepdims=True)
            required_mask = output_mask | (constraint_cells & is_selected_row)
        prediction_mask = required_mask & np.isnan(determined)
        return cls(constraints, predictor, context, determined, output_mask, prediction_mask)

    def estimate_values(self) -> tuple[Floats, Mask]:
        """Return the point estimates and the mask of the imputed cells."""
        estimates = self.determined_values.copy("K")
        for rows, batch in self._predict_cells(self._cells):
            estimates[rows] = self._reconcile_means(rows, batch)
        return estimates, self._check_output(estimates)

    def compute_intervals(self, level: float) -> tuple[Floats, Mask]:
        """Return the numeric cells' prediction intervals, of shape (2, rows, columns), and mask.

        Each interval contains its point estimate.
        """
        constraints, columns = self.constraints, self.constraints.schema.columns
        is_numeric = np.array([not column.levels for column in columns])
        self.predictor.calibrate(j for j in self._cells if is_numeric[j])

        def compute_interval(distribution: ColumnDistribution) -> Floats:
            j = distribution.column
            is_ordered = j in constraints.rules.ordered_columns
            intervals = np.array(distribution.compute_interval(level, is_ordered))
            intervals = columns[j].round_to_valid(intervals, *constraints.supports[j])
            limits = np.broadcast_arrays(distribution.lower, distribution.upper)
            return columns[j].round_to_valid(intervals, *limits)

        estimates = self.determined_values.copy("K")
        intervals = np.full((2, *self.determined_values.shape), np.nan)
        for rows, batch in self._predict_cells(self._cells):
            estimates[rows] = self._reconcile_means(rows, batch)
            numeric = batch.select(np.flatnonzero(is_numeric).tolist())
            numeric = _truncate_batch(constraints, numeric, self.determined_values, self.context)
            numeric.evaluate(compute_interval, intervals)
        mask = self._check_output(estimates) & is_numeric
        solver = constraints.build_solver(self.determined_values, self.context)
        is_rule_column = constraints.build_column_mask(constraints.rules.columns)
        deduced = mask & ~self.prediction_mask & is_rule_column
        for j, indices in index_cells(deduced).items():
            limits = np.array(solver.compute_rounding_limits(j, indices))
            intervals[:, indices, j] = columns[j].round_to_valid(limits, -np.inf, np.inf)
        np.fmin(intervals[0], estimates, intervals[0])
        np.fmax(intervals[1], estimates, intervals[1])
        return intervals, mask

    def compute_probabilities(self, column: int, codes: Floats) -> Floats:
        """Return shape (rows, codes) for a categorical `column`, as if it applied to every row."""
        determined = self.determined_values[:, column]
        rows = np.flatnonzero(np.isnan(determined))
        result = (determined[:, None] == codes).astype(float)
        result[rows] = 1.0
        self.predictor.calibrate([column])
        for _, batch in self._predict_cells({column: rows}):
            for distribution in batch.distributions:
                result[distribution.rows] = distribution.compute_untruncated_probabilities(codes)
        lower, upper = self.constraints.get_bounds(column).constant_limits
        feasible = np.tile((lower <= codes) & (codes <= upper), (len(rows), 1))
        if column in self.constraints.rules.columns:
            solver = self.constraints.build_solver(self.determined_values, self.context)
            feasible &= find_feasible_codes(solver, column, rows, codes)
        feasible[~feasible.any(axis=1)] = True
        weights = np.maximum(result[rows], 1e-12) * feasible
        result[rows] = weights / weights.sum(axis=1, keepdims=True)
        return result

    def draw_samples(
        self, count: int, rng: np.random.Generator, shifts: Shifts
    ) -> Iterator[tuple[Floats, Mask]]:
        """Yield `count` joint draws by the chain rule, each with the mask of its imputed cells."""
        context, observed = self.context, self.predictor.values
        constraints, values = shift_determined_values(
            self.constraints, observed, self.output_mask, context, shifts, rng
        )
        if values is not observed:
            determined = _deduce_with_groups(constraints, self.predictor, values, context)
            mask = (self.prediction_mask | self.output_mask) & np.isnan(determined)
            self = replace(
                self, constraints=constraints, determined_values=determined, prediction_mask=mask
            )
        steps = self.predictor.plan_steps(self.prediction_mask, self._list_priority_cells(shifts))
        self.predictor.calibrate(self._cells)
        batches = split_range(count, _MAX_STACKED_CELLS // max(values.size, 1))
        for batch in progress.track_progress(batches, len(batches), "Drawing"):
            size = batch.stop - batch.start
            determined = np.tile(self.determined_values, (size, 1))
            mask = np.tile(self.prediction_mask, (size, 1))
            predictions = self._draw_cells(steps, size, rng, shifts)
            stacked = constraints.reconcile_values(determined, predictions, mask, context)
            for sample in stacked.reshape(size, *values.shape):
                yield sample, self._check_output(sample)

    @cached_property
    def _cells(self) -> CellIndex:
        return index_cells(self.prediction_mask)

    def _predict_cells(self, cells: CellIndex) -> Iterator[tuple[slice, DistributionBatch]]:
        return self._predict_batches(self.predictor, self.predictor.values, cells)

    def _predict_batches(
        self, predictor: Predictor, values: Floats, cells: CellIndex, draw_count: int = 1
    ) -> Iterator[tuple[slice, DistributionBatch]]:
        """Yield the distributions of `cells` in row slices that cost about `_MAX_BATCH_COST`."""
        columns, row_count = self.constraints.schema.columns, len(self.determined_values)
        costs = {j: draw_count * (_CELL_COST + _LEVEL_COST * len(columns[j].levels)) for j in cells}
        total_cost = sum(costs[j] * len(rows) for j, rows in cells.items())
        if total_cost <= _MAX_BATCH_COST:
            if total_cost:
                yield slice(0, row_count), predictor.predict_distribution(values, cells)
            return
        row_costs = sum(costs[j] * np.bincount(rows, None, row_count) for j, rows in cells.items())
        thresholds = range(_MAX_BATCH_COST, total_cost, _MAX_BATCH_COST)
        stops = np.cumsum(row_costs).searchsorted(thresholds).tolist()
        for start, stop in zip([0, *stops], [*stops, row_count], strict=True):
            chunk = {j: rows[slice(*rows.searchsorted([start, stop]))] for j, rows in cells.items()}
            chunk = {j: rows for j, rows in chunk.items() if len(rows)}
            yield slice(start, stop), predictor.predict_distribution(values, chunk)

    def _reconcile_means(self, rows: slice, batch: DistributionBatch) -> Floats:
        determined, mask = self.determined_values, self.prediction_mask
        return reconcile_means(self.constraints, batch, determined, mask, self.context, rows)

    def _list_priority_cells(self, shifts: Shifts) -> CellIndex:
        """List the cells to draw first, so that their rows are conditioned on the shifted values.

        Those are the shifted cells, preceded by their filter columns.
        """
        filters = [c.filter_column for c in self.constraints.conditions if c.column in shifts]
        is_shifted = np.zeros(len(self.determined_values), bool)
        for j, amounts in shifts.items():
            is_shifted |= amounts.any(axis=1) & self.prediction_mask[:, j]
        return {
            j: np.flatnonzero(is_shifted & self.prediction_mask[:, j]) for j in (*filters, *shifts)
        }

    def _draw_cells(
        self, steps: list[SamplingStep], count: int, rng: np.random.Generator, shifts: Shifts
    ) -> Predictions:
        """Draw the cells of each step in order, in `count` stacked copies of the table."""
        constraints, columns = self.constraints, self.constraints.schema.columns
        cells, row_count = self._cells, len(self.determined_values)
        predictor = self.predictor.start_draws(count, rng)
        # Each cell has its own random numbers, so a shift in one row leaves the others unchanged.
        uniforms = {j: rng.random((count, len(rows), 3), np.float32) for j, rows in cells.items()}
        values = np.tile(self.determined_values, (count, 1))
        variances = np.zeros(values.shape)
        priority_columns = set(shifts)

        def draw_column(shifts: Shifts, distribution: ColumnDistribution) -> Floats:
            j = distribution.column
            draws, rows = np.divmod(distribution.rows, row_count)
            # A censored cell has separate uniforms, and its column may be absent from `cells`.
            cell_uniforms: Floats = np.zeros((len(rows), 3))
            if j in cells:
                cell_uniforms = uniforms[j][draws, cells[j].searchsorted(rows) % len(cells[j])]
            cell_shifts = shifts[j][rows] if j in shifts else None
            return distribution.draw_values(columns[j], cell_uniforms, cell_shifts)

        for index, (step, is_burn_in) in enumerate(steps):
            drawn_columns = set()
            inputs = values if index else self.determined_values
            for _, batch in self._predict_batches(predictor, inputs, step, count):
                batch = _truncate_batch(constraints, batch, values, self.context)
                batch.evaluate(partial(draw_column, {} if is_burn_in else shifts), values)
                rule_batch = batch.select(constraints.rules.columns)
                rule_batch.evaluate(ColumnDistribution.compute_variances, variances)
                drawn_columns |= {distribution.column for distribution in batch.distributions}
                priority_columns |= rule_batch.tied_columns
            for j in step.keys() - drawn_columns:  # The column was constant in training.
                values.reshape(count, row_count, -1)[:, step[j], j] = columns[j].low
        for j in shifts.keys() & set(constraints.rules.columns):
            variances[np.tile(shifts[j].any(axis=1), count), j] *= 1e-12
        return Predictions(values, variances, {}, priority_columns, rng)

    def _check_output(self, values: Floats) -> Mask:
        """Check `values` against the declared constraints, and return the mask to write."""
        mask = self.output_mask & self.constraints.get_applicable_mask(values, self.context)
        self.constraints.check_values(values, mask, self.context)
        return mask


def _deduce_with_groups(
    constraints: ConstraintSet, predictor: Predictor, values: Floats, context: RowContext
) -> Floats:
    """Deduce values, and propagate each deduced group-level value to the rest of its group."""
    determined = constraints.deduce_values(values, context)
    propagated = predictor.propagate_values(determined) if constraints.rules else determined
    if propagated is determined:
        return determined
    return constraints.deduce_values(propagated, context)


def _truncate_batch(
    constraints: ConstraintSet, batch: DistributionBatch, values: Floats, context: RowContext
) -> DistributionBatch:
    """Truncate each distribution to its feasible interval, given its row's `values`."""
    if constraints.constrained_columns.isdisjoint(d.column for d in batch.distributions):
        return batch
    solver = constraints.build_solver(values, context)
    return batch.truncate(partial(constraints.get_feasible_interval, solver))


def reconcile_means(
    constraints: ConstraintSet,
    batch: DistributionBatch,
    determined: Floats,
    mask: Mask,
    context: RowContext,
    rows: slice = slice(0, None),
) -> Floats:
    """Return the `rows` of `determined`, with point estimates from `batch` in the cells of `mask`.

    Bounds truncate the means. Rules only project them, which cannot raise their error.
    """
    batch = _truncate_batch(constraints.without_rules, batch, determined, context)
    determined, mask = determined[rows], mask[rows]
    # A column that was constant in training has no distribution.
    means = np.where(mask, [column.low for column in constraints.schema.columns], determined)
    batch.evaluate(ColumnDistribution.compute_means, means, rows.start)
    rule_batch = batch.select(constraints.rules.columns)
    variances = np.zeros(determined.shape)
    rule_batch.evaluate(ColumnDistribution.compute_variances, variances, rows.start)
    probabilities = rule_batch.collect_probabilities(rows.start)
    predictions = Predictions(means, variances, probabilities, rule_batch.tied_columns)
    return constraints.reconcile_values(determined, predictions, mask, context.take(rows))
