"""Adapter for narwhals frames, xarray arrays and Dask arrays, which delegates to another."""

import importlib
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from narwhals.dependencies import is_narwhals_dataframe

from kernfill.backend.arrays import Floats, Mask
from kernfill.tabular.cells import Cells, ColumnUpdate
from kernfill.tabular.frames.base import Frame


class WrappedFrame(Frame):
    """Delegates to `inner`, and applies `wrap` to each table that it returns."""

    def __init__(self, inner: Frame, wrap: Callable[[Any], Any]) -> None:
        self.inner, self.wrap = inner, wrap
        self.row_count, self.names, self.has_names = inner.row_count, inner.names, inner.has_names

    def read_cells(self, column_index: int) -> Cells:
        return self.inner.read_cells(column_index)

    def read_key_cells(self, column_index: int) -> Cells:
        return self.inner.read_key_cells(column_index)

    @property
    def index_names(self) -> list[Hashable]:
        return self.inner.index_names

    def read_index_cells(self, level: int) -> Cells:
        return self.inner.read_index_cells(level)

    def is_text(self, column_index: int) -> bool:
        return self.inner.is_text(column_index)

    def apply_updates(
        self,
        column_indices: Sequence[int],
        updates: Mapping[int, ColumnUpdate],
        indicators: Mapping[str, Mask],
    ) -> Any:
        return self.wrap(self.inner.apply_updates(column_indices, updates, indicators))

    def create_like(self, columns: Mapping[Any, Floats]) -> Any:
        return self.wrap(self.inner.create_like(columns))

    def mask_cells(self, hidden_mask: Mask) -> Any:
        return self.wrap(self.inner.mask_cells(hidden_mask))

    def select_subset(self, rows: Any, columns: Sequence[int]) -> Any:
        """Return the subset unwrapped: only estimators receive it, and they need no wrapper."""
        return self.inner.select_subset(rows, columns)


def unwrap_narwhals(table: Any) -> Any:
    """Return the native table of a narwhals frame, and any other table unchanged."""
    return table.to_native() if is_narwhals_dataframe(table) else table


def wrap_as_narwhals(original: Any, table: Any) -> Any:
    """Wrap `table` in the API version of `original`, such as `narwhals.stable.v1`."""
    namespace = importlib.import_module(type(original).__module__.removesuffix(".dataframe"))
    return namespace.from_native(table, eager_only=True)


def wrap_as_data_array(original: Any, array: np.ndarray) -> Any:
    """Wrap `array` with the xarray labels of `original`; only row labels if the shapes differ."""
    if array.shape == original.shape:
        return original.copy(data=array)
    coordinates = {k: v for k, v in original.coords.items() if original.dims[1] not in v.dims}
    return type(original)(array, coordinates, original.dims)


def wrap_as_dask_array(original: Any, array: np.ndarray) -> Any:
    """Wrap the computed `array` as a Dask array with as many row chunks as `original`."""
    import dask.array

    chunk_rows = math.ceil(len(array) / original.numblocks[0])
    return dask.array.from_array(array, (chunk_rows, -1))
