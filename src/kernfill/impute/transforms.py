"""Convert between a table's cells and the matrix of values that the other stages use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats, Mask, check_no_nan
from kernfill.impute.constraints.bounds import DeclaredBounds
from kernfill.impute.constraints.conditions import Condition
from kernfill.impute.constraints.detection_limits import read_detection_limits
from kernfill.impute.constraints.row_context import RowContext
from kernfill.impute.distributions.batch import KeyedRows
from kernfill.tabular.cells import Cells, ColumnUpdate
from kernfill.tabular.formatting import format_items
from kernfill.tabular.frames import Frame
from kernfill.tabular.frames.output import rename_columns
from kernfill.tabular.keys import KeyColumn
from kernfill.tabular.schema import Schema
from kernfill.tabular.text_output import match_text_format

Keys = tuple[KeyColumn | None, KeyColumn | None]  # the group and the time


def get_time_index(keys: Keys) -> int | None:
    """Return the index of the time column, or None if the time is absent or an index level."""
    return keys[1].column_index if keys[1] else None


@dataclass(frozen=True)
class ColumnTransform:
    """The transform of one `frame`, in which `column_order` locates the fitted columns.

    A level becomes its index, a date its seconds and a sentinel NaN. A periodic value is mapped to
    the period that begins at its column's cut. `formats` are those of a model fitted from a file.
    """

    schema: Schema
    frame: Frame
    column_order: Sequence[Any]
    formats: Mapping[Any, Any]
    inapplicable_masks: Mapping[str, Mask]  # from the marker columns, by column name

    def transform_values(self) -> Floats:
        return self.schema.read_values(self.frame, self.column_order, self.formats)

    def attach_keys(self, values: Floats, keys: Keys) -> KeyedRows:
        def read_key(key: KeyColumn | None, default: float) -> Floats:
            if key is None:
                return np.full(len(values), default)
            return key.read_values(self.frame, self.column_order, self.formats)

        return KeyedRows(values, read_key(keys[0], 0.0), read_key(keys[1], np.nan))

    def read_context(
        self,
        values: Floats,
        conditions: Sequence[Condition],
        censored: Sequence[int],
        bounds: Mapping[int, DeclaredBounds],
    ) -> RowContext:
        schema, inapplicable = self.schema, np.zeros_like(values, bool)
        for name in self.inapplicable_masks.keys() & set(schema.names):
            inapplicable[:, schema.names.index(name)] = self.inapplicable_masks[name]
        matches = np.zeros((len(values), len(conditions)), bool)
        for k, condition in enumerate(conditions):
            j = condition.filter_column
            has_unseen_level = schema.columns[j].levels and (values[:, j] < 0).any()
            if has_unseen_level or not schema.columns[j].is_used:
                matches[:, k] = condition.match_labels(self._read_cells(j))
        limits = {
            j: read_detection_limits(schema, self.frame, values, j, bounds.get(j)) for j in censored
        }
        return RowContext(np.isnan(values), inapplicable, matches, limits)

    def invert_values(self, values: Floats, mask: Mask, indicators: Mapping[str, int]) -> Any:
        """Copy the table, write `values` to the empty cells of `mask`, and append `indicators`."""
        frame, imputed_cells = self.frame, {}
        for j in np.flatnonzero(mask.any(axis=0)).tolist():
            column, source = self.schema.columns[j], self.column_order[j]
            rows = np.flatnonzero(mask[:, j])
            if column.sentinels or column.detects_sentinels:
                rows = rows[self._get_empty_mask(j)[rows]]
            if not len(rows):
                continue
            imputed = check_no_nan(values[rows, j], f"the imputed {column.name!r}")
            cells = column.write_cells(imputed)
            if column.name in self.formats and frame.read_cells(source).storage == "text":
                cells = self.formats[column.name].format_cells(cells)
            cells = match_text_format(cells, column, frame, source)
            imputed_cells[source] = ColumnUpdate(rows, cells)
        if duplicates := [name for name in indicators if name in frame.names]:
            raise ValueError(
                f"The table already has {format_items(duplicates)}. Rename that column."
            )
        indicator_masks = {name: self._get_empty_mask(j) for name, j in indicators.items()}
        table = frame.apply_updates(self.column_order, imputed_cells, indicator_masks)
        if frame.has_names and not self.schema.has_names:  # The fit was on an array.
            names = [f"x{j}" for j in range(len(self.column_order))]
            return rename_columns(table, [*names, *indicators])
        return table

    @cached_property
    def _empty_masks(self) -> dict[int, Mask]:
        return {}

    def _get_empty_mask(self, column: int) -> Mask:
        """Return the mask of empty cells. A sentinel is missing too, but is never overwritten."""
        if column not in self._empty_masks:
            self._empty_masks[column] = self._read_cells(column).missing_mask
        return self._empty_masks[column]

    def _read_cells(self, column: int) -> Cells:
        cells, name = self.frame.read_cells(self.column_order[column]), self.schema.names[column]
        return self.formats[name].parse_cells(cells) if name in self.formats else cells
