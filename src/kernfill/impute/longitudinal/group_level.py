"""Group-level columns, which are constant within each group, such as a school's size.

A missing value takes its group's value. If the whole group lacks it, it is imputed in a table with
one row per group, which also holds the group means of the other columns.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from kernfill.backend.arrays import Floats, IndexVector, Indices
from kernfill.impute.conditional.block_model import BoundsByColumn
from kernfill.impute.conditional.independent_model import IndependentModel
from kernfill.impute.conditional.shuffled_rows import ShuffledRows
from kernfill.impute.conditional.table_model import TableModel
from kernfill.impute.conditional.tuning import TUNING
from kernfill.impute.longitudinal.group_means import sum_by_group
from kernfill.impute.report import HeldOutPredictions
from kernfill.tabular.columns import Column
from kernfill.tabular.encoding import TableEncoder
from kernfill.tabular.sampling import sample_training_rows

# A column is group-level only if independent values would give this many within-group mismatches.
_MIN_EXPECTED_MISMATCHES = 10
_MAX_MEAN_FEATURES = 16  # coordinates whose group means are features


def find_group_level_columns(
    groups: Indices, values: Floats, positions: Sequence[int]
) -> tuple[int, ...]:
    """Return the `positions` of columns constant within groups. Rows must be sorted by group."""

    def is_group_level(column_values: Floats) -> bool:
        observed_mask = ~np.isnan(column_values)
        column_values = column_values[observed_mask]
        is_same_group = np.diff(groups[observed_mask]) == 0
        is_changed = column_values[1:] != column_values[:-1]
        if not is_same_group.any() or is_changed[is_same_group].any():
            return False
        frequencies = np.unique(column_values, return_counts=True)[1] / len(column_values)
        expected_mismatches = is_same_group.sum() * (1 - frequencies @ frequencies)
        return bool(expected_mismatches >= _MIN_EXPECTED_MISMATCHES)

    return tuple(j for j in positions if is_group_level(values[:, j]))


def collect_group_values(
    groups: Indices, values: Floats, positions: Sequence[int], group_count: int
) -> Floats:
    """Return each group's observed value or NaN, in shape (group_count, len(positions))."""
    table = np.full((group_count, len(positions)), np.nan)
    for k, position in enumerate(positions):
        observed_mask = ~np.isnan(values[:, position])
        table[groups[observed_mask], k] = values[observed_mask, position]
    return table


@dataclass(frozen=True)
class GroupLevelModel:
    """The imputer of the table with one row per group, whose first columns are group-level."""

    positions: tuple[int, ...]  # of the group-level columns
    mean_coordinates: IndexVector  # those whose group means form the remaining columns
    model: IndependentModel

    @classmethod
    def fit(
        cls,
        columns: Sequence[Column],
        group_values: Floats,
        positions: tuple[int, ...],
        groups: Indices,
        Z: Floats,
        varying_coordinates: Indices,
        supports: BoundsByColumn,
        constrained_columns: Collection[int],
        rng: np.random.Generator,
    ) -> tuple["GroupLevelModel", dict[int, HeldOutPredictions]]:
        """Fit on `group_values` and the group means of the `varying_coordinates` of `Z`."""
        means = _compute_shrunk_means(groups, Z[:, varying_coordinates], len(group_values))
        sums_of_squares = np.nansum(means**2, axis=0)
        selected = np.sort(np.argsort(-sums_of_squares, kind="stable")[:_MAX_MEAN_FEATURES])
        table = np.hstack([group_values, means[:, selected]])
        table = table[sample_training_rows(np.isnan(table), rng)]
        mean_column = Column("mean", "number", "float", low=-1.0, high=1.0)
        table_columns = [columns[j] for j in positions] + [mean_column] * len(selected)
        bounds = {k: supports[j] for k, j in enumerate(positions) if j in supports}
        constrained_supports = {k: bounds[k] for k in bounds if positions[k] in constrained_columns}
        encoder = TableEncoder.fit(table_columns, table)
        rows = ShuffledRows.from_independent_rows(table)
        model, held_out, _ = TableModel.fit(encoder, rows, bounds, constrained_supports, rng)
        group_model = cls(positions, varying_coordinates[selected], IndependentModel(model, bounds))
        return group_model, {positions[k]: held_out[k] for k in held_out}

    def build_table(self, group_values: Floats, groups: Indices, Z: Floats) -> Floats:
        means = _compute_shrunk_means(groups, Z[:, self.mean_coordinates], len(group_values))
        return np.hstack([group_values, means])


def scale_held_out_error(
    held_out: HeldOutPredictions, predicted_fraction: float
) -> HeldOutPredictions:
    """Scale the error by `predicted_fraction`: other missing values are copied within groups."""
    cell_count = len(held_out.targets)
    weights = np.full(cell_count, 1 / cell_count) if held_out.weights is None else held_out.weights
    return held_out._replace(
        weights=predicted_fraction * weights,
        extrapolation_error=np.sqrt(predicted_fraction) * held_out.extrapolation_error,
    )


def _compute_shrunk_means(groups: Indices, Z: Floats, group_count: int) -> Floats:
    sums, counts = sum_by_group(groups, Z, group_count)
    return np.where(counts > 0, sums / (counts + TUNING.group_model_prior_rows), np.nan)
