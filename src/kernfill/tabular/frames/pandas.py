"""Adapter for pandas, whose object columns, categoricals and indexes need its native API."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kernfill.backend.arrays import Floats, Mask
from kernfill.tabular.cells import (
    DATETIME_STORAGE_TYPES,
    MAX_NANOSECOND_OFFSET,
    Cells,
    ColumnUpdate,
    cells_from_array,
    cells_from_codes,
    create_unsupported_cells,
)
from kernfill.tabular.frames.arrow import ArrowFrame
from kernfill.tabular.frames.arrow_layouts import get_plain_type
from kernfill.tabular.frames.base import Frame


class PandasFrame(Frame):
    """Adapter for a pandas DataFrame."""

    def __init__(self, table: Any) -> None:
        self.table = table
        self.row_count, self.names = len(table), table.columns.tolist()
        self.columns = [column for _, column in table.items()]

    def read_cells(self, column_index: int) -> Cells:
        return _read_series(self.columns[column_index])

    def read_key_cells(self, column_index: int) -> Cells:
        return _read_key_series(self.columns[column_index])

    @property
    def index_names(self) -> list[Hashable]:
        names = self.table.index.names  # Unnamed levels get the names that `reset_index` gives.
        default_name = "index" if len(names) == 1 else "level_{}"
        return [default_name.format(k) if name is None else name for k, name in enumerate(names)]

    def read_index_cells(self, level: int) -> Cells:
        return _read_key_series(pd.Series(self.table.index.get_level_values(level)))

    def is_text(self, column_index: int) -> bool:
        column = self.columns[column_index]
        if arrow_frame := _open_as_arrow(column):
            return arrow_frame.is_text(0)
        return column.dtype.kind in "OU" and pd.api.types.infer_dtype(column) == "string"

    def apply_updates(
        self,
        column_indices: Sequence[int],
        updates: Mapping[int, ColumnUpdate],
        indicators: Mapping[str, Mask],
    ) -> Any:
        columns = [
            _update_series(self.columns[j], updates[j]) if j in updates else self.columns[j]
            for j in column_indices
        ]
        names = self.table.columns[list(column_indices)]
        if indicators:
            names = names.append(pd.Index(list(indicators), name=names.name, dtype=None))
        return self._build_table([*columns, *indicators.values()], names)

    def create_like(self, columns: Mapping[Any, Floats]) -> Any:
        return self.table._constructor(dict(columns), index=self.table.index)

    def mask_cells(self, hidden_mask: Mask) -> Any:
        columns = []
        for column, mask in zip(self.columns, hidden_mask.T, strict=True):
            if mask.any() and isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub":
                column = column.convert_dtypes()
            if arrow_frame := _open_as_arrow(column):
                columns.append(_extract_column(arrow_frame.mask_cells(mask[:, None])))
            else:
                columns.append(column.mask(mask))
        return self._build_table(columns, self.table.columns)

    def select_subset(self, rows: Any, columns: Sequence[int]) -> Any:
        if not any(_needs_arrow(self.columns[j].dtype) for j in columns):
            return self.table.iloc[rows, list(columns)]
        selected = [
            _extract_column(arrow_frame.select_subset(rows, [0]))
            if (arrow_frame := _open_as_arrow(self.columns[j]))
            else self.columns[j].iloc[rows]
            for j in columns
        ]
        return self._build_table(selected, self.table.columns[list(columns)], rows)

    def _build_table(self, columns: list[Any], names: Any, rows: Any = None) -> Any:
        index = self.table.index if rows is None else self.table.index[rows]
        # Object columns need an explicit dtype, or pandas would infer another.
        arrays = [column.array if isinstance(column, pd.Series) else column for column in columns]
        data = {
            column_index: pd.Series(array, dtype=object) if column.dtype == object else array
            for column_index, (column, array) in enumerate(zip(columns, arrays, strict=True))
        }
        result = pd.DataFrame(data, copy=True)
        result.index, result.columns, result.attrs = index, names, self.table.attrs
        if type(self.table) is pd.DataFrame:
            return result
        return self.table._constructor(result).__finalize__(self.table)  # pandas' subclass API


def _needs_arrow(dtype: Any) -> bool:
    """Test whether `dtype` is an Arrow type that pandas cannot index, or whose order it drops."""
    if not isinstance(dtype, pd.ArrowDtype):
        return False
    data_type = dtype.pyarrow_dtype
    if pa.types.is_dictionary(data_type):
        return data_type.ordered or not pa.types.is_primitive(data_type.value_type)
    return bool(get_plain_type(data_type) != data_type)


def _open_as_arrow(column: Any) -> Frame | None:
    if not _needs_arrow(column.dtype):
        return None
    return ArrowFrame(pa.table({"column": pa.array(column.array)}))


def _extract_column(table: Any) -> Any:
    return pd.arrays.ArrowExtensionArray(table.column(0))


def _read_series(column: Any) -> Cells:
    dtype = column.dtype
    if arrow_frame := _open_as_arrow(column):
        return arrow_frame.read_cells(0)
    if isinstance(dtype, pd.CategoricalDtype):
        codes = column.array.codes
        codes = np.where(codes < 0, np.nan, codes)
        labels = np.asarray(dtype.categories, object).tolist()
        return Cells("ordered" if dtype.ordered else "category", codes, labels)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return cells_from_array(column.to_numpy())
    if isinstance(dtype, pd.DatetimeTZDtype):
        return replace(cells_from_array(column.dt.tz_convert(None).to_numpy()), storage="instant")
    if dtype.kind in "fiu":
        values = column.to_numpy(float, na_value=np.nan)
        return Cells("float" if dtype.kind == "f" else "integer", values)
    try:
        codes, distinct = column.factorize()
    except (TypeError, NotImplementedError):  # Lists and dictionaries cannot be hashed.
        return create_unsupported_cells(column.isna().to_numpy())
    return cells_from_codes(codes, distinct.tolist())


def _read_key_series(column: Any) -> Cells:
    is_period = isinstance(column.dtype, pd.PeriodDtype)
    return _read_series(column.dt.start_time if is_period else column)


def _update_series(column: Any, update: ColumnUpdate) -> Any:
    dtype = column.dtype
    if arrow_frame := _open_as_arrow(column):
        return _extract_column(arrow_frame.apply_updates([0], {0: update}, {}))
    if isinstance(dtype, pd.CategoricalDtype):
        label_indices, new_labels = update.find_label_indices(dtype.categories.tolist())
        codes = column.array.codes.astype(np.intp)
        codes[update.rows] = label_indices
        dtype = column.array.add_categories(new_labels).dtype if new_labels else dtype
        return pd.Categorical.from_codes(codes, dtype=dtype)
    if isinstance(dtype, pd.SparseDtype):
        return pd.array(_update_series(column.sparse.to_dense(), update), dtype=dtype)
    if "[ns" in str(dtype):
        update = update.clip_magnitude(MAX_NANOSECOND_OFFSET)
    values = _cast_to_column_dtype(column, update)
    if values is None:
        values = update.to_objects()
        # pandas gives these dtypes to an all-missing column, so they do not indicate its type.
        is_untyped = isinstance(dtype, np.dtype) or str(dtype) in ("null[pyarrow]", "Float64")
        if is_untyped or (pd.api.types.is_string_dtype(dtype) and not isinstance(values[0], str)):
            if len(update.rows) == len(column):
                return pd.Series(values)
            column = column.astype(object)
    array = (column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array).copy()
    array[update.rows] = values
    return array


def _cast_to_column_dtype(column: Any, update: ColumnUpdate) -> Any:
    """Return `update` as an array for a numeric or temporal `column`, or None if incompatible."""
    dtype, storage = column.dtype, update.cells.storage
    if dtype.kind == "f" and (storage != "boolean" or len(update.rows) < len(column)):
        return update.clip_magnitude(float(np.finfo(f"f{dtype.itemsize}").max)).to_floats()
    if str(dtype).startswith("decimal"):
        return update.to_decimals(dtype.pyarrow_dtype.precision, dtype.pyarrow_dtype.scale)
    if dtype.kind in "iu":
        return update.to_integers(dtype.numpy_dtype)
    is_datetime = dtype.kind == "M" and storage in DATETIME_STORAGE_TYPES
    is_duration = dtype.kind == "m" and storage == "duration"
    if not (is_datetime or is_duration) or isinstance(dtype, pd.ArrowDtype):
        return None
    values = update.to_array().astype(f"{dtype.kind}8[{column.array.unit}]")
    return pd.array(values).tz_localize("UTC") if isinstance(dtype, pd.DatetimeTZDtype) else values
