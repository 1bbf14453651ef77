"""Adapter for polars frames through narwhals, which is also the base of the Arrow adapter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np

from kernfill.backend.arrays import Floats, Mask
from kernfill.tabular.cells import (
    MAX_NANOSECOND_OFFSET,
    Cells,
    ColumnUpdate,
    cells_from_array,
    create_unsupported_cells,
)
from kernfill.tabular.frames.base import Frame

_MAX_PYTHON_LOOP_ROWS = 2000  # Up to this row count, a Python loop is faster than starting a query.
_INT128_TYPES = (nw.Int128, nw.UInt128)  # NumPy has no 128-bit integers.


class ColumnarFrame(Frame):
    """Adapter for a polars DataFrame, and the base class of `ArrowFrame`."""

    def __init__(self, table: Any) -> None:
        self.frame = nw.from_native(table, eager_only=True)
        self.library: Any = nw.get_native_namespace(self.frame)
        self.row_count, self.names = len(self.frame), list(self.frame.columns)

    def _get_column(self, column_index: int) -> Any:
        # Drop the name, since polars interprets one such as ^a$ as a regular expression.
        return self.frame.get_column(str(self.names[column_index])).alias("")

    def read_cells(self, column_index: int) -> Cells:
        column = self._get_column(column_index)
        dtype = column.dtype
        if dtype.is_integer() or dtype.is_float():
            numpy_compatible = column.cast(nw.Float64) if dtype in _INT128_TYPES else column
            values = numpy_compatible.to_numpy().astype(float, copy=False)
            return Cells("integer" if dtype.is_integer() else "float", values)
        if dtype in (nw.Date, nw.Datetime, nw.Duration):
            cells = cells_from_array(column.to_numpy())
            if dtype == nw.Date or getattr(dtype, "time_zone", None):
                return replace(cells, storage="date" if dtype == nw.Date else "instant")
            return cells
        if column.null_count() == self.row_count:
            return Cells("float", np.full(self.row_count, np.nan))
        if self.row_count <= _MAX_PYTHON_LOOP_ROWS and dtype in (nw.String, nw.Categorical):
            cells = cells_from_array(np.array(column.to_list(), object))
            return replace(cells, storage="text" if dtype == nw.String else "category")
        if dtype == nw.Enum:
            codes = _encode_labels(column.cast(nw.String), dtype.categories)
            return Cells("ordered", codes, dtype.categories)
        if dtype in (nw.String, nw.Categorical):
            column = column.cast(nw.String)
            labels = column.drop_nulls().unique(maintain_order=True).to_list()
            codes = _encode_labels(column, labels)
            return Cells("text" if dtype == nw.String else "category", codes, labels)
        if dtype.is_nested():
            return create_unsupported_cells(column.is_null().to_numpy())
        return cells_from_array(np.fromiter(column.to_list(), object, self.row_count))

    def is_text(self, column_index: int) -> bool:
        return bool(self._get_column(column_index).dtype == nw.String)

    def apply_updates(
        self,
        column_indices: Sequence[int],
        updates: Mapping[int, ColumnUpdate],
        indicators: Mapping[str, Mask],
    ) -> Any:
        columns = {}
        for j in column_indices:
            column = self._get_column(j)
            if j in updates:
                column = self._update_column(column, updates[j])
            columns[str(self.names[j])] = column
        columns.update({name: self._create_series(values) for name, values in indicators.items()})
        return self._build_table(columns)

    def create_like(self, columns: Mapping[Any, Floats]) -> Any:
        arrays = {str(name): np.ascontiguousarray(cells) for name, cells in columns.items()}
        return nw.from_dict(arrays, backend=self.library).to_native()

    def mask_cells(self, hidden_mask: Mask) -> Any:
        columns = {}
        for column_index, mask in enumerate(hidden_mask.T):
            native = self._get_column(column_index).to_native()
            masked = self._mask_column(native, np.ascontiguousarray(mask))
            columns[str(self.names[column_index])] = nw.from_native(masked, series_only=True)
        return self._build_table(columns)

    def select_subset(self, rows: Any, columns: Sequence[int]) -> Any:
        selected = self.frame.select([str(self.names[column_index]) for column_index in columns])
        return selected[np.arange(self.row_count)[rows]].to_native()

    def _mask_column(self, native: Any, hidden_mask: Mask) -> Any:
        if not hidden_mask.any():
            return native
        return native.zip_with(self.library.Series(~hidden_mask), native.clear(1))

    def _build_table(self, columns: dict[str, Any]) -> Any:
        return self.library.DataFrame({name: cells.to_native() for name, cells in columns.items()})

    def _create_series(self, values: Any) -> Any:
        return nw.new_series("", values, backend=self.library)

    def _update_column(self, column: Any, update: ColumnUpdate) -> Any:
        dtype = column.dtype
        if dtype == nw.Enum:
            categories = [*dtype.categories, *update.find_label_indices(dtype.categories)[1]]
            text = self._update_column(column.cast(nw.String), update).to_native()
            return nw.from_native(text.cast(self.library.Enum(categories)), series_only=True)
        if getattr(dtype, "time_unit", None) == "ns":
            update = update.clip_magnitude(MAX_NANOSECOND_OFFSET)
        elif dtype == nw.Float32:
            update = update.clip_magnitude(float(np.finfo(np.float32).max))
        numbers = update.to_floats()
        if numbers is not None and dtype in _INT128_TYPES:
            low, high = (0, 2.0**128) if dtype == nw.UInt128 else (-(2.0**127), 2.0**127)
            values = self._create_series(np.rint(numbers).clip(low, np.nextafter(high, 0)))
        elif numbers is not None and dtype == nw.Decimal:
            decimal_type = self._get_native_type(column)
            decimals = update.to_decimals(decimal_type.precision, decimal_type.scale)
            values = self._create_series(decimals)
        elif numbers is not None and dtype.is_integer():
            values = self._create_series(update.to_integers(str(dtype).lower()))
        elif numbers is not None and dtype.is_float():
            values = self._create_series(numbers)
        elif update.cells.storage in ("date", "datetime", "duration"):
            values = self._create_series(update.to_array())
        else:
            values = self._create_series(update.to_objects())
        if column.null_count() == self.row_count and not _is_compatible_dtype(dtype, values.dtype):
            column = self._cast_like(self._create_series([None] * self.row_count), values)
        return self._scatter_values(column, update.rows, self._cast_like(values, column))

    def _get_native_type(self, column: Any) -> Any:
        return column.to_native().dtype

    def _cast_like(self, values: Any, column: Any) -> Any:
        native = values.to_native().cast(self._get_native_type(column))
        return nw.from_native(native, series_only=True)

    def _scatter_values(self, column: Any, rows: Any, values: Any) -> Any:
        source_indices = np.arange(self.row_count)
        source_indices[rows] = self.row_count + np.arange(len(rows))
        concatenated = self._concatenate_columns(column.to_native(), values.to_native())
        return nw.from_native(concatenated, series_only=True)[source_indices]

    def _concatenate_columns(self, first: Any, second: Any) -> Any:
        return self.library.concat([first, second])


def _encode_labels(column: Any, labels: Sequence[str]) -> Any:
    codes = column.replace_strict(list(labels), list(range(len(labels))), return_dtype=nw.Int32)
    return codes.to_numpy().astype(float)


def _is_compatible_dtype(dtype: Any, values_dtype: Any) -> bool:
    """Test whether an all-null column's `dtype` can store `values_dtype`, or is a placeholder."""
    if dtype == nw.Categorical:
        return bool(values_dtype == nw.String)
    are_numeric = dtype.is_numeric() and values_dtype.is_numeric()
    return are_numeric or dtype.base_type() == values_dtype.base_type()
