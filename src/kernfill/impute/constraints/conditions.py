"""Columns that apply only to some rows. Elsewhere they are structurally missing."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats, Mask
from kernfill.impute.constraints.row_context import RowContext
from kernfill.tabular.cells import Cells, cells_from_array, normalise_level
from kernfill.tabular.columns import Column
from kernfill.tabular.formatting import format_items
from kernfill.tabular.schema import Schema, resolve_column_indices

OnlyIf = Mapping[Any, Mapping[Any, Any]] | None
_EXAMPLE = 'only_if={"cigarettes": {"smoker": ["yes"]}}'


@dataclass(frozen=True)
class Condition:
    """The column at index `column` applies only where `filter_column` has one of `values`."""

    column: int
    filter_column: int
    values: tuple[Any, ...]
    is_implied: bool  # An observed `column` implies the filter value, as cigarettes imply smoker.

    def encode_allowed_values(self, filter_column: Column) -> Floats:
        """Encode `values` as the filter's numbers or level indices, without unseen levels."""
        codes = filter_column.read_cells(self._to_cells())[0]
        return codes[codes >= 0] if filter_column.levels else codes

    def match_labels(self, cells: Cells) -> Mask:
        """Return the mask of the filter's `cells` that match, even by a label unseen in `fit`."""
        labels = set(map(normalise_level, self._to_cells().to_labelled().labels))
        cells = cells.to_labelled()
        is_match = [normalise_level(label) in labels for label in cells.labels]
        return np.asarray(cells.map_labels(is_match) == 1)

    def _to_cells(self) -> Cells:
        return cells_from_array(np.fromiter(self.values, object))


def parse_conditions(
    only_if: OnlyIf, schema: Schema, values: Floats | None = None
) -> tuple[Condition, ...]:
    """Parse `only_if`. The training `values`, if given, determine `Condition.is_implied`."""
    if only_if is None:
        return ()
    if not (isinstance(only_if, Mapping) and all(isinstance(v, Mapping) for v in only_if.values())):
        raise ValueError(f"only_if must map each column to its conditions, as in {_EXAMPLE}.")
    return tuple(
        _parse_condition(schema, column, filter_column, allowed, values)
        for column, filters in _locate_items(only_if, schema)
        for filter_column, allowed in _locate_items(filters, schema)
    )


def _locate_items(by_name: Mapping[Any, Any], schema: Schema) -> Iterable[tuple[int, Any]]:
    indices = resolve_column_indices(by_name, schema.names, "only_if")
    return zip(indices, by_name.values(), strict=True)


def _parse_condition(
    schema: Schema, index: int, filter_index: int, allowed_values: Any, values: Floats | None
) -> Condition:
    filter_column = schema.columns[filter_index]
    is_scalar = isinstance(allowed_values, str) or not np.iterable(allowed_values)
    labels = (allowed_values,) if is_scalar else tuple(allowed_values)
    condition = Condition(index, filter_index, labels, is_implied=False)
    if index == filter_index or not condition.values:
        raise ValueError(
            f"only_if for {schema.names[index]!r} needs another column and at least one of its "
            f"values, as in {_EXAMPLE}."
        )
    if not filter_column.is_imputable:
        return condition
    allowed_codes = condition.encode_allowed_values(filter_column)
    if not len(allowed_codes):
        raise ValueError(
            f"only_if names {format_items(labels)} in {filter_column.name!r}, whose only "
            f"categories are {format_items(filter_column.levels)}. Name one of those."
        )
    if values is None or len(labels) > 1:
        return condition
    observed_codes = values[~np.isnan(values[:, [index, filter_index]]).any(axis=1), filter_index]
    is_implied = bool(len(observed_codes) and (observed_codes == allowed_codes[0]).all())
    return replace(condition, is_implied=is_implied)


def imply_filters(conditions: Sequence[Condition], schema: Schema, values: Floats) -> Floats:
    """Return `values` with each missing filter set where a dependent value implies it."""
    implied = [condition for condition in conditions if condition.is_implied]
    determined = values.copy("K") if implied else values
    for condition in implied * len(implied):  # Repeat to follow chains of filters.
        j = condition.filter_column
        rows = np.isnan(determined[:, j]) & ~np.isnan(determined[:, condition.column])
        determined[rows, j] = condition.encode_allowed_values(schema.columns[j])[0]
    return determined


def find_inapplicable(
    conditions: Sequence[Condition],
    schema: Schema,
    values: Floats,
    context: RowContext,
    imputed_columns: Collection[int],
) -> Mask:
    """Return the mask of missing cells that do not apply. `values` may have a leading draw axis.

    An inapplicable filter cell matches no condition. A NaN in `imputed_columns` may still match.
    """
    missing = context.missing
    inapplicable = np.broadcast_to(context.inapplicable & missing, values.shape).copy()
    for condition, is_met in zip(conditions, context.label_matches.T, strict=True):
        j = condition.filter_column
        if schema.columns[j].is_used:
            allowed_codes = condition.encode_allowed_values(schema.columns[j])
            is_undecided = np.isnan(values[..., j]) & (j in imputed_columns)
            is_met = is_met | np.isin(values[..., j], allowed_codes) | is_undecided
        inapplicable[..., condition.column] |= missing[:, condition.column] & ~is_met
    for condition in [*conditions] * len(conditions):  # Repeat to follow chains of filters.
        column, filter_index = condition.column, condition.filter_column
        inapplicable[..., column] |= missing[:, column] & inapplicable[..., filter_index]
    return inapplicable
