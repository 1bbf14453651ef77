"""Adapters for NumPy arrays, masked arrays and array-likes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from kernfill.backend.arrays import Floats, Mask
from kernfill.tabular.cells import MAX_NANOSECOND_OFFSET, Cells, ColumnUpdate, cells_from_array
from kernfill.tabular.frames.base import Frame


class ArrayFrame(Frame):
    """Adapter for a two-dimensional array. Its column names are the column indices."""

    has_names = False

    def __init__(self, table: Any) -> None:
        if issparse(table):
            raise TypeError(
                "Sparse matrices are not supported, since missing values are ambiguous in them. "
                "Convert it with .toarray()."
            )
        if isinstance(table, str | os.PathLike):
            raise TypeError("Expected a table, not a path. Read it with kernfill.read_table().")
        array = np.asarray(table)
        if array.dtype.kind == "U" and not isinstance(table, np.ndarray):
            array = np.array(table, object)  # Do not convert the numbers of mixed lists to text.
        if array.ndim == 0 and array.dtype == object:
            raise TypeError(
                f"Expected a table, but got a {type(table).__name__}. Convert it to a pandas, "
                "polars or Arrow table, a two-dimensional array or a list of records."
            )
        if array.ndim != 2:
            raise ValueError(
                f"Expected a table with rows and columns, but got {array.ndim} dimensions. "
                "Reshape your data: for one row, give a frame of one row or an array of shape "
                "(1, n)."
            )
        self.array = array
        self.row_count, self.names = len(array), list(range(array.shape[1]))

    def read_cells(self, column_index: int) -> Cells:
        return cells_from_array(self.array[:, column_index])

    def apply_updates(
        self,
        column_indices: Sequence[int],
        updates: Mapping[int, ColumnUpdate],
        indicators: Mapping[str, Mask],
    ) -> Any:
        array = self.array.copy()
        for column_index, update in updates.items():
            values: Any = None
            if array.dtype.kind == "f":
                values = update.clip_magnitude(float(np.finfo(array.dtype).max)).to_floats()
            if array.dtype.kind in "mM":
                max_seconds = MAX_NANOSECOND_OFFSET if "[ns" in array.dtype.str else np.inf
                values = update.clip_magnitude(max_seconds).to_array()
            elif values is None:
                array = array.astype(object, copy=False)
                values = update.to_objects()
            array[update.rows, column_index] = values
        return np.column_stack([array, *indicators.values()]) if indicators else array

    def create_like(self, columns: Mapping[Any, Floats]) -> Any:
        return np.column_stack(list(columns.values()))

    def mask_cells(self, hidden_mask: Mask) -> Any:
        if self.array.dtype.kind in "fmM":  # These dtypes have NaN or NaT.
            array = self.array.copy(order="K")
        else:
            array = self.array.astype(float if self.array.dtype.kind in "iu" else object)
        array[hidden_mask] = None
        return array

    def select_subset(self, rows: Any, columns: Sequence[int]) -> Any:
        return self.array[rows][:, list(columns)]


class MaskedFrame(ArrayFrame):
    """Adapter for a masked array. Results keep a numeric dtype, and mask the missing cells."""

    def __init__(self, table: Any) -> None:
        super().__init__(table)
        self.table = table
        if np.ma.is_masked(table):
            self.array = super().mask_cells(table.mask)

    def read_cells(self, column_index: int) -> Cells:
        cells = super().read_cells(column_index)
        return replace(cells, storage="integer") if self.table.dtype.kind in "iu" else cells

    def apply_updates(
        self,
        column_indices: Sequence[int],
        updates: Mapping[int, ColumnUpdate],
        indicators: Mapping[str, Mask],
    ) -> Any:
        dtype_kind = self.table.dtype.kind
        mask = np.ma.getmaskarray(self.table).copy()
        for column_index, update in updates.items():
            mask[update.rows, column_index] = False
        if dtype_kind in "iu" and all(u.to_floats() is not None for u in updates.values()):
            array = np.array(self.table)  # float64 would round observed integers beyond 2**53.
            for column_index, update in updates.items():
                array[update.rows, column_index] = update.to_integers(array.dtype)
        else:
            array = super().apply_updates(column_indices, updates, {})
        if dtype_kind == "b" and all(u.cells.storage == "boolean" for u in updates.values()):
            array = array.astype(bool)
        fill_value = self.table.fill_value if array.dtype == self.table.dtype else None
        result = np.ma.array(array, mask=mask, fill_value=fill_value)
        return np.ma.column_stack([result, *indicators.values()]) if indicators else result

    def create_like(self, columns: Mapping[Any, Floats]) -> Any:
        return np.ma.array(super().create_like(columns))

    def mask_cells(self, hidden_mask: Mask) -> Any:
        """Mask cells. Floats also become NaN, so code that ignores the mask cannot read them."""
        is_float = self.table.dtype.kind == "f"
        array = super().mask_cells(hidden_mask) if is_float else np.array(self.table)
        mask = np.ma.getmaskarray(self.table) | hidden_mask
        return np.ma.array(array, mask=mask, fill_value=self.table.fill_value)
